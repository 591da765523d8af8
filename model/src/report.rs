//! Results as users read them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::text_form::base64_bytes;
use crate::{Arch, Attachment, DeviceId, Outcome, Run, RunId, RunStatus, Verdict};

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
    /// What the test's own tool called the result, such as lit's `XFAIL`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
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
    /// Files that the test left in its output folder.
    pub attachments: Vec<Attachment>,
    /// It may have had other tests beside it, so only a pass would count.
    #[serde(default)]
    pub shared: bool,
    /// Some of those tests.
    #[serde(default)]
    pub neighbours: Vec<String>,
    /// It arrived after the test was given to another worker or cancelled, and changed no verdict.
    pub late: bool,
}

/// A test's standard output and error as one stream of bytes, with the middle cut if too long.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String, format = Byte)]
pub struct Log(#[serde(with = "base64_bytes")] pub Vec<u8>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `after` (results) or `before` (runs) for the next page. Null on the last one.
    pub next: Option<i64>,
}

/// A run as it stands, and the results that a follower has not seen.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    pub run: Run,
    pub results: Vec<TestResult>,
    /// The run has ended, and no result comes after these.
    pub is_last: bool,
}

/// Selects runs, newest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RunFilter {
    pub suite: Option<String>,
    pub variant: Option<String>,
    /// A bisection's runs are listed only if this names their branch.
    pub branch: Option<String>,
    pub status: Option<RunStatus>,
    /// Only runs older than this one.
    pub before: Option<RunId>,
    /// 100 by default.
    #[param(minimum = 1, maximum = 5000)]
    pub limit: Option<u32>,
}

/// Selects a run's results, in the order that their verdicts were reached.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ResultFilter {
    pub arch: Option<Arch>,
    pub verdict: Option<Verdict>,
    /// Only verdicts that keep a run from being green (true), or only the others (false).
    pub blocking: Option<bool>,
    /// A test's exact name.
    pub test: Option<String>,
    /// Text that the name contains, in any letter case.
    pub search: Option<String>,
    /// Only results with a higher `sequence`.
    pub after: Option<u32>,
    /// 100 by default.
    #[param(minimum = 1, maximum = 5000)]
    pub limit: Option<u32>,
}

impl TestResult {
    /// The order of reports, which is the same in every run.
    pub fn by_name(&self, other: &Self) -> std::cmp::Ordering {
        (&self.test, self.arch).cmp(&(&other.test, other.arch))
    }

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
        failure.or_else(|| self.counted_attempts().next_back()).or(self.attempts.last())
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
