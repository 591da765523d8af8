//! `kind = "gtest"`: a test for each case of each GoogleTest program, and GoogleTest's reports.

use std::io;

use gpulane_model::{Arch, Command, Runner, Test};
use serde::Deserialize;

use crate::build_fit::code_of;
use crate::discovery::{ARCH, DiscoveryError, Search};
use crate::file_glob;

/// Inherited, each of these could leave cases out and still give exit status 0.
pub const SELECTION_VARIABLES: [&str; 8] = [
    "GTEST_FILTER",
    "GTEST_FLAGFILE",
    "GTEST_LIST_TESTS",
    "GTEST_OUTPUT",
    "GTEST_SHARD_INDEX",
    "GTEST_SHARD_STATUS_FILE",
    "GTEST_TOTAL_SHARDS",
    "TESTBRIDGE_TEST_ONLY",
];

/// What `--gtest_output=json` writes, after a listing or a run.
#[derive(Debug, Deserialize)]
pub struct Report {
    testsuites: Vec<ReportedSuite>,
}

#[derive(Debug, Deserialize)]
struct ReportedSuite {
    name: String,
    testsuite: Vec<ReportedCase>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ReportedCase {
    name: String,
    status: String,
    result: String,
    timestamp: String,
    failures: Vec<Failure>,
}

#[derive(Debug, Deserialize)]
struct Failure {
    failure: String,
}

impl Report {
    /// GoogleTest copies the bytes of parameters and messages into it as they are.
    pub fn parse(bytes: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_str(&String::from_utf8_lossy(bytes))
    }

    pub fn cases(&self) -> impl Iterator<Item = &ReportedCase> {
        self.testsuites.iter().flat_map(|suite| &suite.testsuite)
    }

    fn names(&self) -> impl Iterator<Item = String> {
        self.testsuites.iter().flat_map(|suite| {
            suite.testsuite.iter().map(|case| format!("{}.{}", suite.name, case.name))
        })
    }
}

impl ReportedCase {
    /// After a skip in global set-up every case is reported as completed, but has no start time.
    pub fn was_started(&self) -> bool {
        self.status == "RUN"
            && !["1969", "1970"].iter().any(|year| self.timestamp.starts_with(year))
    }

    pub fn was_skipped(&self) -> bool {
        self.result == "SKIPPED"
    }

    pub fn first_failure(&self) -> Option<&str> {
        self.failures.first().map(|failure| failure.failure.as_str())
    }
}

pub(crate) fn expand(search: &Search) -> Result<Vec<Test>, DiscoveryError> {
    let mut tests = Vec::new();
    for mut program in file_glob::expand(search)? {
        let Command::Words(words) = program.command.clone() else { continue };
        let found_on = if program.archs.is_empty() { &search.archs } else { &program.archs };
        let builds: Vec<Vec<Arch>> = if search.rule.path.contains(ARCH) {
            found_on.iter().map(|&arch| vec![arch]).collect()
        } else {
            let fit = search.fit(vec![code_of(&search.program(&words[0]))])?;
            tests.extend(fit.misfits.map(|(archs, why)| search.errored(&program.name, archs, why)));
            program.build_tree.get_or_insert_with(|| search.rule.path.clone());
            Vec::from_iter(Some(fit.archs).filter(|archs| !archs.is_empty()))
        };
        for archs in builds {
            match list(search, &program, &words, archs[0]) {
                Ok(names) => {
                    let cases = names.iter().map(|name| case_of(search, &program, &words, name));
                    let kept = cases.filter(|case| search.keeps(&case.name));
                    tests.extend(kept.map(|case| Test { archs: archs.clone(), ..case }));
                }
                Err(error) => {
                    let reason = format!("its GoogleTest cases could not be listed: {error}");
                    tests.push(search.errored(&program.name, archs, reason));
                }
            }
        }
    }
    Ok(tests)
}

/// The text listing can hold whatever `main` prints, so this reads the JSON one.
fn list(search: &Search, program: &Test, words: &[String], arch: Arch) -> io::Result<Vec<String>> {
    let path = search.program(&words[0].replace(ARCH, &arch.to_string()));
    if !path.exists() {
        return Err(io::Error::other(format!("{} does not exist", path.display())));
    }
    let mut listing = search.listing(program, words, arch)?;
    let answer = listing.scratch.path().join("list.json");
    listing
        .command
        .arg("--gtest_list_tests")
        .arg(format!("--gtest_output=json:{}", answer.display()));
    for name in SELECTION_VARIABLES {
        listing.command.env_remove(name);
    }
    let names: Vec<String> = Report::parse(&listing.read(&answer)?)?.names().collect();
    if names.is_empty() { Err(io::Error::other("it has none")) } else { Ok(names) }
}

fn case_of(search: &Search, program: &Test, words: &[String], case: &str) -> Test {
    let name = match search.rule.path.contains(['*', '?', '[']) {
        true => format!("{}:{case}", program.name),
        false => format!("{}{case}", search.rule.prefix),
    };
    // A filter cannot quote its own punctuation.
    let filter = format!("--gtest_filter={}", case.replace([':', '-', '*'], "?"));
    let is_disabled = case.split(['.', '/']).any(|part| part.starts_with("DISABLED_"))
        && !words.iter().any(|word| word == "--gtest_also_run_disabled_tests");
    Test {
        name: search.name(&name),
        command: Command::Words(words.iter().cloned().chain([filter]).collect()),
        runner: Runner::Gtest,
        skip_reason: is_disabled.then(|| "disabled by its name".to_owned()),
        ..program.clone()
    }
}
