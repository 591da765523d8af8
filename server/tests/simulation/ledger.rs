//! What really happened, noted outside the store, for the checks to hold the store against.

use std::collections::{BTreeMap, BTreeSet};

use gpulane_model::protocol::JobReport;
use gpulane_model::{AttemptId, Plan, RunId, WorkerId};

#[derive(Default)]
pub struct Ledger {
    pub runs: BTreeMap<RunId, Plan>,
    pub cancelled: BTreeSet<RunId>,
    pub executions: BTreeMap<AttemptId, Execution>,
    /// Leases that have neither run out nor been given up.
    pub live_leases: BTreeSet<WorkerId>,
    pub coverage: Coverage,
}

pub struct Execution {
    pub lease: WorkerId,
    /// `None` while it runs, and if its worker died first.
    pub report: Option<JobReport>,
    /// Whether its report came too late to count. `None` until it reaches the store.
    pub came_late: Option<bool>,
    pub is_acknowledged: bool,
}

impl Ledger {
    pub fn start(&mut self, attempt: AttemptId, lease: WorkerId) {
        let execution = Execution { lease, report: None, came_late: None, is_acknowledged: false };
        let earlier = self.executions.insert(attempt, execution);
        assert!(earlier.is_none(), "{attempt:?} was started twice");
    }

    pub fn execution(&mut self, attempt: AttemptId) -> &mut Execution {
        self.executions.get_mut(&attempt).unwrap()
    }

    pub fn arrive(&mut self, attempt: AttemptId) {
        let execution = self.executions.get_mut(&attempt).unwrap();
        let is_late =
            !self.live_leases.contains(&execution.lease) || self.cancelled.contains(&attempt.run);
        execution.came_late.get_or_insert(is_late);
    }
}

/// The note by which a stored attempt is traced to its execution.
pub fn signature(attempt: AttemptId) -> String {
    format!("execution {}/{}/{}", attempt.run, attempt.job, attempt.fence)
}

/// The rare events that came about, so that the seeds cannot quietly stop reaching them.
#[derive(Default)]
pub struct Coverage(BTreeSet<&'static str>);

impl Coverage {
    pub fn note_if(&mut self, happened: bool, event: &'static str) {
        self.0.extend(happened.then_some(event));
    }

    pub fn add(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn assert_everything_happened(&self) {
        for event in [
            "late result",
            "lost attempt",
            "lease lost",
            "lost reply",
            "repeated request",
            "overtaken request",
            "returned job",
            "report through a newer lease",
            "passed",
            "flaky",
            "failed",
            "errored",
            "cancelled",
        ] {
            assert!(self.0.contains(event), "no seed brought about: {event}");
        }
    }
}
