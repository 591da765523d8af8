//! Asking lit for a suite's tests, and dividing them into shards.

use std::io;
use std::path::{Path, PathBuf};

use gpulane_model::{Arch, Case, Command, Runner, Span, Test, Vendor};
use serde::Deserialize;

use super::{Order, Overlay};
use crate::discovery::{ARCH, DiscoveryError, Search};

/// Results arrive a shard at a time, but each shard pays for lit's start and for its last test.
const SHARD_TESTS: usize = 500;
const MOST_SHARDS: usize = 32;
/// libc++ first builds and runs dozens of programs to find its features.
const LISTING_TIMEOUT: Span = Span::from_secs(3600);

#[derive(Deserialize)]
struct Listed {
    tests: Vec<String>,
    features: Vec<String>,
}

pub(crate) fn expand(search: &Search) -> Result<Vec<Test>, DiscoveryError> {
    let rule = search.rule;
    let settings = rule.tool.iter().chain(&rule.args).chain(rule.env.values());
    let is_per_arch = settings.chain([&rule.path]).any(|text| text.contains(ARCH));
    let archs_per_listing = if is_per_arch { 1 } else { search.archs.len() };
    let mut tests = Vec::new();
    for archs in search.archs.chunks(archs_per_listing) {
        let path = rule.path.replace(ARCH, &archs[0].to_string());
        let suite: PathBuf = search.root.join(&path).components().collect();
        let mut words =
            if rule.tool.is_empty() { vec![usual_tool(&suite)] } else { rule.tool.clone() };
        words.extend_from_slice(&rule.args);
        match list(search, &suite, &words, archs[0]) {
            Ok(listed) => {
                let archs = if is_per_arch { archs.to_vec() } else { fitting(search, &listed)? };
                tests.extend(shards(search, &listed, &path, &words, &archs));
            }
            Err(error) => {
                let reason = format!("lit could not list its tests: {error}");
                tests.push(search.errored(&rule.path, archs.to_vec(), reason));
            }
        }
    }
    Ok(tests)
}

/// An LLVM build has a lit of its own, which also knows the build folder of each source folder.
fn usual_tool(suite: &Path) -> String {
    let mut builds = suite.ancestors().filter(|folder| folder.join("CMakeCache.txt").is_file());
    let own = builds.find_map(|build| Some(build.join("bin/llvm-lit")).filter(|lit| lit.is_file()));
    own.map_or_else(|| "lit".to_owned(), |lit| lit.to_string_lossy().into_owned())
}

fn list(search: &Search, suite: &Path, words: &[String], arch: Arch) -> io::Result<Listed> {
    if !suite.exists() {
        return Err(io::Error::other(format!("{} does not exist", suite.display())));
    }
    // Only the programs that the config runs take a GPU, through the executor. Their hook is not a
    // job's, word for word, so nothing that libc++ caches here is used in a run.
    let hook = (search.options.on_gpus)(arch, 1).filter(|_| search.rule.gpus != Some(0));
    let hook = hook.map(shell_words).transpose()?.unwrap_or_default();
    let sample = search.rule.test(String::new(), Command::Words(Vec::new()));
    let sample = Test { gpus: Some(0), timeout: Some(LISTING_TIMEOUT), ..sample };

    let mut listing = search.listing(&sample, words, arch)?;
    let folder = listing.scratch.path().to_owned();
    let overlay = Overlay::install(&folder, &Order { suite, hook: &hook, job: None })?;
    listing.command.arg(folder);
    let listed: Listed = serde_json::from_slice(&listing.read(&overlay.listing())?)?;
    if listed.tests.is_empty() { Err(io::Error::other("it found none")) } else { Ok(listed) }
}

fn shell_words(mut exec: Vec<String>) -> io::Result<String> {
    // In lit, /proc/self/exe is Python.
    exec[0] = Path::new(&exec[0]).canonicalize()?.to_string_lossy().into_owned();
    shlex::try_join(exec.iter().map(String::as_str).chain(["--"])).map_err(io::Error::other)
}

/// Nothing is built yet, so only the suite's features can say which GPUs it is for.
fn fitting(search: &Search, listed: &Listed) -> Result<Vec<Arch>, DiscoveryError> {
    let mentions = |words: &[&str]| {
        let mut features =
            listed.features.iter().map(|feature| feature.trim_start_matches("target="));
        features.any(|feature| words.iter().any(|word| feature.starts_with(word)))
    };
    let mut archs = search.archs.clone();
    archs.retain(|arch| match arch.vendor() {
        Vendor::Nvidia => mentions(&["nvptx64-", "nvidiagpu"]),
        Vendor::Amd => mentions(&["amdgcn-", "amdgpu"]),
    });
    let were_named = search.options.archs_were_named || !search.rule.archs.is_empty();
    if archs.len() == 1 && !were_named { Ok(archs) } else { Ok(search.fit(Vec::new())?.archs) }
}

fn shards(
    search: &Search,
    listed: &Listed,
    path: &str,
    words: &[String],
    archs: &[Arch],
) -> Vec<Test> {
    let case = |id: &String| {
        let name = search.name(&format!("{}{id}", search.rule.prefix));
        Case { id: (name != *id).then(|| id.clone()), name }
    };
    let cases: Vec<Case> =
        listed.tests.iter().map(case).filter(|c| search.keeps(&c.name)).collect();
    let count = cases.len().div_ceil(SHARD_TESTS).clamp(1, MOST_SHARDS);
    let shard = |(index, cases): (usize, &[Case])| {
        let name = search.name(&format!("lit {path}, shard {}", index + 1));
        Test {
            archs: archs.to_vec(),
            runner: Runner::Lit { suite: path.to_owned() },
            cases: cases.to_vec(),
            ..search.rule.test(name, Command::Words(words.to_vec()))
        }
    };
    cases.chunks(cases.len().div_ceil(count).max(1)).enumerate().map(shard).collect()
}
