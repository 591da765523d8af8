//! One test over many runs.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Arch, KnownFailure, RunId, Verdict};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TestQuery {
    pub test: String,
    pub arch: Arch,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct History {
    pub test: String,
    pub arch: Arch,
    /// Newest first.
    pub points: Vec<HistoryPoint>,
    pub flakiness: Flakiness,
    /// Set if its latest answer is a failure.
    pub breakage: Option<Breakage>,
    pub known: Option<KnownFailure>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct HistoryPoint {
    pub run: RunId,
    pub revision: Option<String>,
    pub created_at_ms: u64,
    pub verdict: Verdict,
    pub duration_ms: u64,
    pub driver: Option<String>,
}

/// The flake rate is `flakes / answers`. What the infrastructure spoiled is in neither.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Flakiness {
    /// `flaky` verdicts, and failures at a revision at which it also passed.
    pub flakes: u32,
    pub answers: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Breakage {
    /// Null if it has always failed.
    pub last_good: Option<HistoryPoint>,
    pub first_bad: HistoryPoint,
    /// Says so if the driver changed between the two.
    pub note: Option<String>,
}

/// The flakiest tests of a run and those before it, and its own slowest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Trends {
    /// How many runs the flakes were counted in.
    pub runs: u32,
    pub flaky: Vec<FlakyTest>,
    pub slowest: Vec<SlowTest>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FlakyTest {
    pub test: String,
    pub arch: Arch,
    pub flakiness: Flakiness,
    pub last_flake: RunId,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SlowTest {
    pub test: String,
    pub arch: Arch,
    pub verdict: Verdict,
    pub duration_ms: u64,
}

impl Flakiness {
    pub fn of(points: &[HistoryPoint]) -> Self {
        let passes =
            points.iter().filter(|p| matches!(p.verdict, Verdict::Passed | Verdict::Flaky));
        let passed_at: HashSet<&String> = passes.filter_map(|p| p.revision.as_ref()).collect();
        let is_flake = |point: &&HistoryPoint| match point.verdict {
            Verdict::Failed => point.revision.as_ref().is_some_and(|at| passed_at.contains(at)),
            verdict => verdict == Verdict::Flaky,
        };
        Self {
            flakes: points.iter().filter(is_flake).count() as u32,
            answers: points.iter().filter(|point| point.verdict.is_answer()).count() as u32,
        }
    }

    pub fn percent(self) -> f64 {
        100.0 * f64::from(self.flakes) / f64::from(self.answers.max(1))
    }
}

impl Breakage {
    /// `points` are newest first. Those without an answer neither start a breakage nor end one.
    pub fn of(points: &[HistoryPoint]) -> Option<Self> {
        let answers = || points.iter().filter(|point| point.verdict.is_answer());
        let first_bad = answers().take_while(|point| point.verdict.is_failure()).last()?.clone();
        let last_good = answers().find(|point| !point.verdict.is_failure()).cloned();
        let drivers = last_good.as_ref().and_then(|good| good.driver.as_ref());
        let note = (drivers.zip(first_bad.driver.as_ref()).filter(|(good, bad)| good != bad))
            .map(|(good, bad)| format!("the driver changed from {good} to {bad}"));
        Some(Self { last_good, first_bad, note })
    }
}
