//! Suites whose verdicts are known beforehand.

use std::collections::HashMap;

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

pub const TIMEOUT_S: u32 = 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Short,
    Long,
    Fault,
    Overrun,
}

/// Tests of `spin`, in the order in which they are listed.
pub struct Suite(pub Vec<Kind>);

#[derive(Deserialize)]
pub struct Report {
    results: Vec<TestResult>,
}

#[derive(Deserialize)]
struct TestResult {
    test: String,
    verdict: String,
    attempts: Vec<Attempt>,
}

#[derive(Deserialize)]
struct Attempt {
    outcome: String,
}

impl Kind {
    pub fn arguments(self) -> &'static [&'static str] {
        match self {
            Self::Short => &["1"],
            Self::Long => &["2000"],
            Self::Fault => &["50", "fault"],
            Self::Overrun => &["15000"],
        }
    }

    /// The verdict, and the outcome behind it.
    fn alone(self) -> (&'static str, &'static str) {
        match self {
            Self::Short | Self::Long => ("passed", "passed"),
            Self::Fault => ("failed", "failed"),
            Self::Overrun => ("failed", "timed_out"),
        }
    }
}

impl Suite {
    /// Long tests, of which four, evenly spread, fault and the middle one overruns.
    pub fn with_faults(tests: usize) -> Self {
        let mut kinds = vec![Kind::Long; tests];
        [1, 3, 5, 7].into_iter().for_each(|eighth| kinds[tests * eighth / 8] = Kind::Fault);
        kinds[tests / 2] = Kind::Overrun;
        Self(kinds)
    }

    pub fn count(&self, kind: Kind) -> usize {
        self.0.iter().filter(|&&other| other == kind).count()
    }

    pub fn to_toml(&self, spin: &str) -> Result<String> {
        let test = |(name, kind): (String, Kind)| {
            let command = [&[spin], kind.arguments()].concat();
            json!({"name": name, "command": command})
        };
        let mut suite =
            json!({"name": "bench", "test": self.named().map(test).collect::<Vec<_>>()});
        if self.count(Kind::Overrun) > 0 {
            suite["timeout"] = json!(format!("{TIMEOUT_S}s"));
        }
        Ok(toml::to_string(&suite)?)
    }

    /// A line for each test that did not end as it does alone.
    pub fn differences(&self, report: &Report) -> Vec<String> {
        let results: HashMap<_, _> = report.results.iter().map(|r| (r.test.as_str(), r)).collect();
        let difference = |(name, kind): (String, Kind)| {
            let got = results.get(name.as_str()).map_or(("missing", "none"), |result| {
                let last = result.attempts.last();
                (result.verdict.as_str(), last.map_or("none", |last| last.outcome.as_str()))
            });
            (got != kind.alone())
                .then(|| format!("{name} is {got:?}, and {:?} alone", kind.alone()))
        };
        self.named().filter_map(difference).collect()
    }

    fn named(&self) -> impl Iterator<Item = (String, Kind)> {
        self.0.iter().enumerate().map(|(index, &kind)| (format!("t{index:05}"), kind))
    }
}

impl Report {
    pub fn attempts(&self) -> usize {
        self.results.iter().map(|result| result.attempts.len()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::Kind::*;
    use super::*;

    #[test]
    fn a_suite_of_any_size_has_four_faults_and_an_overrun() {
        for tests in 8..=130 {
            let suite = Suite::with_faults(tests);
            assert_eq!([Fault, Overrun, Long].map(|kind| suite.count(kind)), [4, 1, tests - 5]);
        }
    }

    #[test]
    fn flaky_missing_and_failing_for_another_reason_all_differ() {
        let result = |index: usize, verdict: &str, outcomes: &[&str]| TestResult {
            test: format!("t{index:05}"),
            verdict: verdict.into(),
            attempts: outcomes.iter().map(|&outcome| Attempt { outcome: outcome.into() }).collect(),
        };
        let results = vec![
            result(0, "passed", &["failed", "passed"]),
            result(1, "flaky", &["failed", "passed"]),
            result(2, "failed", &["failed", "failed"]),
            result(3, "failed", &["failed"]),
        ];
        let differences =
            Suite(vec![Long, Long, Fault, Overrun, Short]).differences(&Report { results });
        let names: Vec<_> = differences.iter().map(|line| &line[..6]).collect();
        assert_eq!(names, ["t00001", "t00003", "t00004"]);
    }
}
