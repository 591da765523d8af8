//! A job whose process has ended, on its way to being reported.

use std::ops::Range;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use gpulane_devices::Gpu;
use gpulane_devices::health::Xid;
use gpulane_model::protocol::{CaseReport, JobReport};
use gpulane_model::{AttemptId, DeviceId, Outcome, Remark};

use crate::backlog::Job;
use crate::health::Signs;
use crate::lane::Cancel;
use crate::scratch::Scratch;
use crate::workspace::Workspace;

pub(crate) struct Done {
    pub job: Job,
    pub workspace: Arc<Workspace>,
    pub report: JobReport,
    /// The GPUs that it used.
    pub gpus: Vec<Gpu>,
    pub signs: Signs,
    /// `None` if the test left nothing in it.
    pub output_folder: Option<Scratch>,
    pub cancel: Cancel,
}

/// The test ran and did not pass, which a bad GPU or a neighbour could be the cause of. That goes
/// for a skip too: tests skip when they find no GPU.
pub(crate) fn is_in_doubt(case: &CaseReport) -> bool {
    matches!(
        case.outcome,
        Outcome::Failed | Outcome::Crashed | Outcome::TimedOut | Outcome::Skipped
    )
}

/// Of the cases in doubt, those that would block the run.
pub(crate) fn is_failure(case: &CaseReport) -> bool {
    let is_expected = case.remark == Some(Remark::FailureExpected);
    is_in_doubt(case) && case.outcome != Outcome::Skipped && !is_expected
}

/// What the device shows can trail the end of a process.
fn ran_during(case: &CaseReport, span_ms: &Range<u64>) -> bool {
    const SLACK_MS: u64 = 1000;
    case.started_at_ms < span_ms.end
        && span_ms.start < case.started_at_ms + case.duration_ms + SLACK_MS
}

impl Done {
    pub fn attempt(&self) -> AttemptId {
        self.report.attempt
    }

    pub fn has(&self, outcome: Outcome) -> bool {
        self.report.cases.iter().any(|case| case.outcome == outcome)
    }

    pub fn is_in_doubt(&self) -> bool {
        self.report.cases.iter().any(is_in_doubt)
    }

    /// It ran beside others or with lean contexts, so only a pass counts as it is.
    pub fn needs_confirming(&self) -> bool {
        self.report.cases.iter().any(|case| case.company.is_some())
    }

    pub fn used(&self, gpu: &DeviceId) -> bool {
        self.gpus.iter().any(|used| used.id == *gpu)
    }

    /// Adds a note to each test that did not pass.
    pub fn note(&mut self, note: &str) {
        self.doubtful().for_each(|case| case.notes.push(note.to_owned()));
    }

    /// Notes an event on the tests that did not pass and were on that GPU at the time.
    pub fn note_event(&mut self, gpu: &DeviceId, xid: &Xid) {
        let at_ms = xid.at.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64);
        let (note, is_only) = (xid.to_string(), self.report.cases.len() == 1);
        for case in
            self.doubtful().filter(|case| case.devices.is_empty() || case.devices.contains(gpu))
        {
            if (is_only || ran_during(case, &(at_ms..at_ms + 1))) && !case.notes.contains(&note) {
                case.notes.push(note.clone());
            }
        }
    }

    /// The GPU is to blame, so the tests that did not pass run again without spending a retry.
    pub fn excuse(&mut self, gpu: &DeviceId, reason: &str, remark: Option<Remark>) {
        self.excuse_during(&(0..u64::MAX), gpu, reason, remark);
    }

    pub fn excuse_during(
        &mut self,
        span_ms: &Range<u64>,
        gpu: &DeviceId,
        reason: &str,
        remark: Option<Remark>,
    ) {
        // A job that takes its own lanes cannot be given a probed GPU to prove itself on.
        let has_lanes = !self.report.devices.is_empty();
        let remark = remark.filter(|_| has_lanes);
        let on_gpu = self.doubtful().filter(|case| has_lanes || case.devices.contains(gpu));
        for case in on_gpu.filter(|case| ran_during(case, span_ms)) {
            (case.outcome, case.remark, case.code) = (Outcome::DeviceError, remark, None);
            case.notes.insert(0, reason.to_owned());
        }
    }

    pub fn doubtful(&mut self) -> impl Iterator<Item = &mut CaseReport> {
        self.report.cases.iter_mut().filter(|case| is_in_doubt(case))
    }
}
