//! A run's status and counts.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::text_form::word_enum;
use crate::{Arch, Changes, Origin, RunId, Verdict};

word_enum! {
    RunStatus, "run status" {
        Queued = "queued",
        Running = "running",
        Passed = "passed",
        Failed = "failed",
        Incomplete = "incomplete",
        Cancelled = "cancelled",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub id: RunId,
    pub status: RunStatus,
    /// Why the run is incomplete or cancelled.
    pub reason: Option<String>,
    pub suite: String,
    pub variant: String,
    pub revision: Option<String>,
    pub branch: Option<String>,
    /// Its GPUs were simulated, so it says nothing about real ones.
    pub simulated: bool,
    /// Some of the suite's tests were left out on purpose.
    pub partial: bool,
    /// Another runner ran it, and its results come from that runner's report.
    #[serde(default)]
    pub imported: bool,
    pub priority: i32,
    #[serde(default)]
    pub share: crate::Share,
    #[serde(default)]
    pub lean_contexts: bool,
    /// The name of the token that submitted it. Null for a run without a server.
    pub submitter: Option<String>,
    /// Times are milliseconds since 1970, UTC.
    pub created_at_ms: u64,
    pub started_at_ms: Option<u64>,
    pub finished_at_ms: Option<u64>,
    pub origin: Option<Origin>,
    pub archs: Vec<ArchSummary>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ArchSummary {
    pub arch: Arch,
    /// Tests planned. Those that `counts` lacks have no verdict yet.
    pub total: u32,
    pub counts: Counts,
    /// The sum of its attempts' durations.
    pub duration_ms: u64,
    /// The sum of past durations of its tests that have no verdict yet.
    pub predicted_remaining_ms: u64,
    /// Against its baseline. Null until the run has ended.
    pub changes: Option<Changes>,
}

/// Tests by verdict.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Counts {
    pub passed: u32,
    pub flaky: u32,
    pub expected_failure: u32,
    pub skipped: u32,
    pub failed: u32,
    pub unexpected_pass: u32,
    pub errored: u32,
    pub cancelled: u32,
}

impl RunStatus {
    pub fn is_finished(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }

    /// The status of a run in which every test has its verdict, and why if it is incomplete.
    pub fn conclude(archs: &[ArchSummary]) -> (Self, Option<String>) {
        let all = Counts::sum(archs);
        if all.cancelled > 0 {
            return (Self::Cancelled, Some("interrupted".to_owned()));
        }
        if all.count(Verdict::is_failure) > 0 {
            return (Self::Failed, None);
        }
        let unanswered = archs.iter().find(|arch| arch.counts.count(Verdict::is_answer) == 0);
        let reason = match (all.count(Verdict::blocks), unanswered) {
            _ if all.total() == 0 => "no test was selected".to_owned(),
            (0, None) => return (Self::Passed, None),
            (0, Some(arch)) if arch.total == 0 => format!("no test was selected for {}", arch.arch),
            (0, Some(arch)) => format!("every test was skipped on {}", arch.arch),
            (1, _) => "1 test could not be run".to_owned(),
            (count, _) => format!("{count} tests could not be run"),
        };
        (Self::Incomplete, Some(reason))
    }
}

impl Run {
    pub fn counts(&self) -> Counts {
        Counts::sum(&self.archs)
    }

    pub fn total(&self) -> u32 {
        self.archs.iter().map(|arch| arch.total).sum()
    }
}

impl Counts {
    pub fn of(mut self, verdict: Verdict) -> u32 {
        *self.of_mut(verdict)
    }

    pub fn of_mut(&mut self, verdict: Verdict) -> &mut u32 {
        match verdict {
            Verdict::Passed => &mut self.passed,
            Verdict::Flaky => &mut self.flaky,
            Verdict::ExpectedFailure => &mut self.expected_failure,
            Verdict::Skipped => &mut self.skipped,
            Verdict::Failed => &mut self.failed,
            Verdict::UnexpectedPass => &mut self.unexpected_pass,
            Verdict::Errored => &mut self.errored,
            Verdict::Cancelled => &mut self.cancelled,
        }
    }

    pub fn count(self, wanted: impl Fn(Verdict) -> bool) -> u32 {
        Verdict::ALL.iter().filter(|verdict| wanted(**verdict)).map(|v| self.of(*v)).sum()
    }

    pub fn total(self) -> u32 {
        self.count(|_| true)
    }

    fn sum(archs: &[ArchSummary]) -> Self {
        let mut sum = Self::default();
        for &verdict in Verdict::ALL {
            *sum.of_mut(verdict) = archs.iter().map(|arch| arch.counts.of(verdict)).sum();
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conclude(verdicts_by_arch: &[&[Verdict]]) -> RunStatus {
        let summary = |verdicts: &&[Verdict]| {
            let mut counts = Counts::default();
            verdicts.iter().for_each(|verdict| *counts.of_mut(*verdict) += 1);
            let (arch, total) = (Arch::nvidia(9, 0), counts.total());
            ArchSummary {
                arch,
                total,
                counts,
                duration_ms: 0,
                predicted_remaining_ms: 0,
                changes: None,
            }
        };
        RunStatus::conclude(&verdicts_by_arch.iter().map(summary).collect::<Vec<_>>()).0
    }

    #[test]
    fn green_needs_an_answer_on_every_architecture_and_nothing_missing() {
        use Verdict::*;
        assert_eq!(conclude(&[&[Passed, Skipped], &[Flaky, ExpectedFailure]]), RunStatus::Passed);
        assert_eq!(conclude(&[&[Errored], &[UnexpectedPass]]), RunStatus::Failed);
        assert_eq!(conclude(&[&[Passed, Cancelled]]), RunStatus::Cancelled);
        for archs in
            [&[][..], &[&[Passed][..], &[]], &[&[Passed], &[Skipped]], &[&[Passed, Errored]]]
        {
            assert_eq!(conclude(archs), RunStatus::Incomplete, "{archs:?}");
        }
    }
}
