//! What happened (an outcome) and what it means (a verdict).

use serde::{Deserialize, Serialize};

use crate::limits;
use crate::text_form::{is_default, word_enum};

word_enum! {
    /// What happened in one attempt. An expectation never changes it.
    Outcome, "outcome" {
        Passed = "passed",
        Failed = "failed",
        Crashed = "crashed",
        TimedOut = "timed_out",
        Skipped = "skipped",
        NotStarted = "not_started",
        DeviceError = "device_error",
        Lost = "lost",
        Cancelled = "cancelled",
    }
}

word_enum! {
    /// What a test's attempts mean. A test gets one verdict in a run, and it never changes.
    Verdict, "verdict" {
        Passed = "passed",
        Flaky = "flaky",
        ExpectedFailure = "expected_failure",
        Skipped = "skipped",
        Failed = "failed",
        UnexpectedPass = "unexpected_pass",
        Errored = "errored",
        Cancelled = "cancelled",
    }
}

word_enum! {
    /// What a test's own tool, or its worker, says about an outcome.
    Remark, "remark" {
        /// The test is marked to fail, as by pytest's `xfail` or lit's `XFAIL`.
        FailureExpected = "failure_expected",
        /// It was tried again after a failure: by the tool itself, or alone after sharing a GPU.
        FailedFirst = "failed_first",
        /// Its GPU was found sick after it.
        MayHaveBrokenGpu = "may_have_broken_gpu",
        /// It has done so to a second GPU, which was healthy just before.
        BrokeGpus = "broke_gpus",
    }
}

impl Verdict {
    /// The code is at fault.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::UnexpectedPass)
    }

    /// The run cannot be green.
    pub fn blocks(self) -> bool {
        self.is_failure() || matches!(self, Self::Errored | Self::Cancelled)
    }

    /// The test ran to an answer.
    pub fn is_answer(self) -> bool {
        !matches!(self, Self::Skipped | Self::Errored | Self::Cancelled)
    }
}

/// A test's attempts so far. The two kinds of retry have separate budgets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tries {
    #[serde(skip_serializing_if = "is_default")]
    pub failures: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub losses: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub is_suspect: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Settlement {
    Final(Verdict),
    Again(Tries),
}

impl Tries {
    /// Like [`Tries::settle`], for an outcome that the test's tool may have remarked on.
    pub fn settle_remarked(
        self,
        outcome: Outcome,
        remark: Option<Remark>,
        expect_failure: bool,
        retries: u32,
    ) -> Settlement {
        let expect_failure = expect_failure || remark == Some(Remark::FailureExpected);
        match self.settle(outcome, expect_failure, retries) {
            _ if remark == Some(Remark::BrokeGpus) => Settlement::Final(Verdict::Failed),
            Settlement::Again(tries) if remark == Some(Remark::MayHaveBrokenGpu) => {
                Settlement::Again(Self { is_suspect: true, ..tries })
            }
            Settlement::Final(Verdict::Passed) if remark == Some(Remark::FailedFirst) => {
                Settlement::Final(Verdict::Flaky)
            }
            settlement => settlement,
        }
    }

    pub fn settle(self, outcome: Outcome, expect_failure: bool, retries: u32) -> Settlement {
        use Settlement::{Again, Final};
        match outcome {
            Outcome::Passed if expect_failure => Final(Verdict::UnexpectedPass),
            Outcome::Passed if self.failures > 0 => Final(Verdict::Flaky),
            Outcome::Passed => Final(Verdict::Passed),
            Outcome::Failed | Outcome::Crashed if expect_failure => Final(Verdict::ExpectedFailure),
            Outcome::Failed | Outcome::Crashed | Outcome::TimedOut if self.failures < retries => {
                Again(Self { failures: self.failures + 1, ..self })
            }
            Outcome::Failed | Outcome::Crashed | Outcome::TimedOut => Final(Verdict::Failed),
            Outcome::DeviceError | Outcome::Lost if self.losses + 1 < limits::LOSSES => {
                Again(Self { losses: self.losses + 1, ..self })
            }
            Outcome::DeviceError | Outcome::Lost | Outcome::NotStarted => {
                Final(self.without_answer(Verdict::Errored))
            }
            Outcome::Skipped => Final(self.without_answer(Verdict::Skipped)),
            Outcome::Cancelled => Final(self.without_answer(Verdict::Cancelled)),
        }
    }

    /// Only a pass clears an earlier failure; a retry that gives no answer leaves it standing.
    pub fn without_answer(self, otherwise: Verdict) -> Verdict {
        if self.failures > 0 { Verdict::Failed } else { otherwise }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The verdict, and how many of the outcomes it took.
    fn play(outcomes: &[Outcome], expect_failure: bool, retries: u32) -> Option<(Verdict, usize)> {
        let mut tries = Tries::default();
        for (index, outcome) in outcomes.iter().enumerate() {
            match tries.settle(*outcome, expect_failure, retries) {
                Settlement::Final(verdict) => return Some((verdict, index + 1)),
                Settlement::Again(next) => tries = next,
            }
        }
        None
    }

    #[test]
    fn outcomes_become_verdicts() {
        use Outcome::*;
        for (outcomes, expect_failure, retries, verdict) in [
            (&[Passed][..], false, 0, Verdict::Passed),
            (&[Crashed], false, 0, Verdict::Failed),
            (&[Crashed], true, 2, Verdict::ExpectedFailure),
            (&[TimedOut], true, 0, Verdict::Failed),
            (&[NotStarted], true, 2, Verdict::Errored),
            (&[Passed], true, 2, Verdict::UnexpectedPass),
            (&[TimedOut, Failed, Passed], false, 2, Verdict::Flaky),
            (&[Failed, Skipped], false, 1, Verdict::Failed),
            (&[Lost, DeviceError, Passed], false, 0, Verdict::Passed),
            (&[Lost, Lost, Lost], false, 9, Verdict::Errored),
        ] {
            assert_eq!(play(outcomes, expect_failure, retries), Some((verdict, outcomes.len())));
        }
    }

    #[test]
    fn a_tools_remark_changes_the_verdict() {
        for (outcome, remark, verdict) in [
            (Outcome::Failed, Remark::FailureExpected, Verdict::ExpectedFailure),
            (Outcome::Passed, Remark::FailureExpected, Verdict::UnexpectedPass),
            (Outcome::TimedOut, Remark::FailureExpected, Verdict::Failed),
            (Outcome::Passed, Remark::FailedFirst, Verdict::Flaky),
            (Outcome::Failed, Remark::FailedFirst, Verdict::Failed),
        ] {
            let settlement = Tries::default().settle_remarked(outcome, Some(remark), false, 0);
            assert_eq!(settlement, Settlement::Final(verdict));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn attempts_are_bounded_and_blame_needs_a_failure(
            outcomes in prop::collection::vec(prop::sample::select(Outcome::ALL), 8),
            retries in 0..4u32,
        ) {
            let (verdict, count) = play(&outcomes, false, retries).unwrap();
            let own_fault = |o: &Outcome| matches!(o, Outcome::Failed | Outcome::Crashed | Outcome::TimedOut);
            let failed = outcomes[..count].iter().any(own_fault);
            prop_assert!(count as u32 <= retries + limits::LOSSES);
            prop_assert_eq!(failed, matches!(verdict, Verdict::Failed | Verdict::Flaky));
            let passed_last = outcomes[count - 1] == Outcome::Passed;
            prop_assert_eq!(passed_last, matches!(verdict, Verdict::Passed | Verdict::Flaky));
        }
    }
}
