//! Asking pytest for its files and their cases.

use std::collections::HashSet;
use std::path::Path;
use std::{env, io};

use gpulane_model::{Arch, Case, Command, Runner, Test};
use serde::Deserialize;

use super::plugin::{Plugin, Request, WHOLE_FILE};
use crate::discovery::{ARCH, DiscoveryError, Search};
use crate::file_glob::PathPattern;

const HASH_SEED: &str = "PYTHONHASHSEED";

#[derive(Deserialize)]
struct Listed {
    /// Absolute paths, each with its cases' ids.
    files: Vec<(String, Vec<String>)>,
    root: String,
    settings: Option<String>,
}

/// What is collected may depend on the GPU, so each architecture has its own listing.
pub(crate) fn expand(search: &Search) -> Result<Vec<Test>, DiscoveryError> {
    let rule = search.rule;
    let mut words = if rule.tool.is_empty() { usual_tool() } else { rule.tool.clone() };
    words.extend_from_slice(&rule.args);
    let mut sample = rule.test(String::new(), Command::Words(Vec::new()));
    // Parameters drawn from a set must come in the same order in every process.
    if !search.suite.env.contains_key(HASH_SEED) {
        let given = env::var(HASH_SEED).ok().filter(|seed| seed.parse::<u32>().is_ok());
        sample.env.entry(HASH_SEED.into()).or_insert(given.unwrap_or_else(|| "0".into()));
    }

    let mut tests = Vec::new();
    for &arch in &search.archs {
        match paths(search, arch).and_then(|paths| list(search, &sample, &words, &paths, arch)) {
            Ok(listed) => {
                let files = listed.files.iter();
                tests.extend(
                    files.filter_map(|file| test_of(search, &sample, &words, &listed, file, arch)),
                );
            }
            Err(error) => {
                let reason = format!("pytest could not list its cases: {error}");
                tests.push(search.errored(&rule.path, vec![arch], reason));
            }
        }
    }
    Ok(tests)
}

fn usual_tool() -> Vec<String> {
    let folders = env::var_os("PATH").unwrap_or_default();
    let is_on_path = env::split_paths(&folders).any(|folder| folder.join("pytest").is_file());
    let words: &[&str] = if is_on_path { &["pytest"] } else { &["python3", "-m", "pytest"] };
    words.iter().map(|&word| word.to_owned()).collect()
}

/// None for `.`, so that the project's `testpaths` apply.
fn paths(search: &Search, arch: Arch) -> io::Result<Vec<String>> {
    let (path, arch) = (&search.rule.path, arch.to_string());
    let text = |path: &Path| path.to_string_lossy().into_owned();
    if path == "." && search.rule.cwd.is_none() && search.suite.cwd.is_none() {
        return Ok(Vec::new());
    }
    if !path.contains(['*', '?', '[']) {
        return Ok(vec![text(&search.root.join(path.replace(ARCH, &arch)))]);
    }
    let mut paths = Vec::new();
    let mut add = |path: &Path, _| {
        paths.push(text(path));
        Ok(())
    };
    (PathPattern::new(path).and_then(|pattern| pattern.find(search.root, &arch, &mut add)))
        .map_err(io::Error::other)?;
    paths.sort();
    paths.dedup();
    if paths.is_empty() { Err(io::Error::other("no file matches")) } else { Ok(paths) }
}

fn list(
    search: &Search,
    sample: &Test,
    words: &[String],
    paths: &[String],
    arch: Arch,
) -> io::Result<Listed> {
    let mut listing = search.listing(sample, words, arch)?;
    let answer = listing.scratch.path().join("list.json");
    let declared = sample.env.get("PYTHONPATH").or(search.suite.env.get("PYTHONPATH"));
    let declared = declared.map(|path| path.replace(ARCH, &arch.to_string()));
    let python_path = declared.or_else(|| env::var("PYTHONPATH").ok());
    let request = Request::List { answer: &answer };
    let plugin = Plugin::install(listing.scratch.path(), &request, python_path.as_deref())?;
    let options = ["--collect-only", "-qq", "--continue-on-collection-errors", "--maxfail=0"];
    listing.command.args(plugin.args).envs(plugin.env).args(options).args(paths);
    let listed: Listed = serde_json::from_slice(&listing.read(&answer)?)?;
    if listed.files.is_empty() { Err(io::Error::other("it found none")) } else { Ok(listed) }
}

fn test_of(
    search: &Search,
    sample: &Test,
    words: &[String],
    listed: &Listed,
    (path, ids): &(String, Vec<String>),
    arch: Arch,
) -> Option<Test> {
    let file = Path::new(path).strip_prefix(search.root).unwrap_or(Path::new(path));
    let mut file = format!("{}{}", search.rule.prefix, file.display());
    if search.rule.path.contains(ARCH) {
        file = file.replace(&arch.to_string(), ARCH);
    }
    let case = |id: &String| {
        let is_file = id == WHOLE_FILE || id.is_empty();
        let name = if is_file { search.name(&file) } else { search.name(&format!("{file}::{id}")) };
        Case { name, id: Some(id.clone()) }
    };
    let mut seen = HashSet::new();
    let cases = ids.iter().filter(|id| seen.insert(*id)).map(case);
    let cases: Vec<Case> = cases.filter(|case| search.keeps(&case.name)).collect();

    // One file alone could lead pytest to other settings than the listing had.
    let mut words = words.to_vec();
    words.push(format!("--rootdir={}", listed.root));
    words.extend(listed.settings.iter().flat_map(|file| ["-c".to_owned(), file.clone()]));
    words.push(path.clone());
    (!cases.is_empty()).then(|| Test {
        name: search.name(&file),
        command: Command::Words(words),
        archs: vec![arch],
        runner: Runner::Pytest { listed: ids.len() as u32 },
        cases,
        ..sample.clone()
    })
}
