//! Results as users read them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::text_form::base64_bytes;
use crate::{Arch, DeviceId, Outcome, Run, Verdict};

/// A run with all of its results: what `--json` writes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Report {
    #[serde(flatten)]
    pub run: Run,
    pub results: Vec<TestResult>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TestResult {
    /// Counts up from 1 in the order that a run's verdicts were reached. Results page by it.
    pub sequence: u32,
    pub test: String,
    pub arch: Arch,
    pub verdict: Verdict,
    /// Why, when no attempt says: a skip by condition, or a test that never got a GPU.
    pub reason: Option<String>,
    pub attempts: Vec<Attempt>,
}

/// One execution of one test.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    /// From 1, in the order recorded.
    pub number: u32,
    pub outcome: Outcome,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub devices: Vec<DeviceId>,
    pub host: String,
    pub driver: Option<String>,
    pub started_at_ms: u64,
    pub duration_ms: u64,
    /// The cause of the outcome, and anything else that was noticed, such as a leaked process.
    pub notes: Vec<String>,
    /// How much the test printed. The stored log may be shorter.
    pub output_bytes: u64,
    /// It arrived after the test was given to another worker or cancelled, and changed no verdict.
    pub late: bool,
}

/// A test's standard output and error as one stream of bytes, with the middle cut if too long.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String, format = Byte)]
pub struct Log(#[serde(with = "base64_bytes")] pub Vec<u8>);

impl TestResult {
    /// The attempts that the verdict rests on.
    pub fn counted_attempts(&self) -> impl DoubleEndedIterator<Item = &Attempt> {
        self.attempts.iter().filter(|attempt| !attempt.late)
    }

    /// The attempt that best explains the verdict: the last failure, else the last of all.
    pub fn telling_attempt(&self) -> Option<&Attempt> {
        let failed = |a: &&Attempt| {
            matches!(a.outcome, Outcome::Failed | Outcome::Crashed | Outcome::TimedOut)
        };
        let blamed = matches!(self.verdict, Verdict::Failed | Verdict::Flaky);
        let failure = self.counted_attempts().rfind(failed).filter(|_| blamed);
        failure.or_else(|| self.counted_attempts().next_back())
    }

    /// One line that says why the test has its verdict. Empty for a plain pass.
    pub fn cause(&self) -> String {
        match (&self.reason, self.verdict) {
            (Some(reason), _) => reason.clone(),
            (None, Verdict::UnexpectedPass) => "passed, but `xfail` expects it to fail".to_owned(),
            (None, _) => self.telling_attempt().map(|a| a.notes.join("; ")).unwrap_or_default(),
        }
    }

    pub fn duration_ms(&self) -> u64 {
        self.counted_attempts().next_back().map_or(0, |attempt| attempt.duration_ms)
    }
}
