//! Failures grouped by cause, so that one bug that breaks a hundred tests reads as one.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Selection, Verdict};

/// The end of a log that is searched.
const TAIL_BYTES: usize = 8 << 10;
const LINE_BYTES: usize = 300;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Causes {
    /// The largest first.
    pub groups: Vec<Cause>,
    /// Failures past the limit, which are in no group.
    pub unexamined: u32,
}

/// Its words are those of its first test. The others' may differ in numbers, folders and names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Cause {
    pub verdict: Verdict,
    /// How the process ended, such as `killed by SIGABRT`.
    pub ending: String,
    /// The line of its log that best tells why.
    pub line: Option<String>,
    pub tests: Vec<Selection>,
}

impl Cause {
    pub fn of(test: Selection, verdict: Verdict, ending: String, log: &[u8]) -> Self {
        Self { verdict, ending, line: telling_line(log), tests: vec![test] }
    }

    /// Merges those that are alike.
    pub fn group(mut failures: Vec<Self>) -> Vec<Self> {
        let key = |one: &Self| one.tests.first().map(|first| (first.test.clone(), first.arch));
        failures.sort_by_cached_key(key);
        let (mut groups, mut places) = (Vec::<Self>::new(), HashMap::new());
        for failure in failures {
            let place = *places.entry(failure.likeness()).or_insert(groups.len());
            match groups.get_mut(place) {
                Some(group) => group.tests.extend(failure.tests),
                None => groups.push(failure),
            }
        }
        groups.sort_by_key(|group| Reverse(group.tests.len()));
        groups
    }

    fn likeness(&self) -> (Verdict, String, String) {
        static PARTICULARS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"[^ ]*/|0x[0-9a-fA-F]+|-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?").unwrap()
        });
        let name = self.tests.first().and_then(|first| first.test.rsplit('/').next());
        let general = |text: &str| {
            // A name of a letter or two would be found inside every word.
            let unnamed = name.filter(|name| name.len() > 2).map(|name| text.replace(name, ""));
            PARTICULARS.replace_all(unnamed.as_deref().unwrap_or(text), "").into_owned()
        };
        let is_exit_code = self.ending.starts_with("exit code");
        let ending = if is_exit_code { self.ending.clone() } else { general(&self.ending) };
        (self.verdict, ending, general(self.line.as_deref().unwrap_or_default()))
    }
}

/// The first line that names an error, else the first that speaks of failure.
fn telling_line(log: &[u8]) -> Option<String> {
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [
            r"\x1b\[[0-9;]*[A-Za-z]",
            r"(?i-u)assertion|error:|cuda_?error|hiperror|exception|panicked|illegal|\bfault\b|out of memory",
            r"(?i-u)\bfail|\berror\b|mismatch|expected",
        ]
        .map(|pattern| Regex::new(pattern).unwrap())
    });
    let [colour, signs @ ..] = &*PATTERNS;
    let tail = String::from_utf8_lossy(&log[log.len().saturating_sub(TAIL_BYTES)..]);
    let tail = colour.replace_all(&tail, "");
    let line = signs.iter().find_map(|sign| tail.lines().find(|line| sign.is_match(line)))?.trim();
    Some(line[..line.floor_char_boundary(LINE_BYTES)].to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Arch;

    #[test]
    fn numbers_folders_and_names_do_not_split_a_cause_but_words_and_exit_codes_do() {
        let failures = [
            ("math/sin", "exit code 1", "ok\n/a/sin.cu:12: \x1b[31merror:\x1b[0m 3 ulp at 0x1f\n"),
            ("math/cos", "exit code 1", "1 failure\n/b/c/cos.cu:7: error: 41.5 ulp at 0xa0\n"),
            ("math/tan", "exit code 2", "/a/tan.cu:12: error: 3 ulp at 0x1f\n"),
            ("math/exp", "exit code 1", "error: illegal address\n"),
        ];
        let cause = |(test, ending, log): (&str, &str, &str)| {
            let test = Selection { test: test.into(), arch: Arch::nvidia(9, 0) };
            Cause::of(test, Verdict::Failed, ending.into(), log.as_bytes())
        };
        let groups = Cause::group(failures.map(cause).into());
        assert_eq!(groups.iter().map(|group| group.tests.len()).collect::<Vec<_>>(), [2, 1, 1]);
        assert_eq!(groups[0].line.as_deref(), Some("/b/c/cos.cu:7: error: 41.5 ulp at 0xa0"));
    }
}
