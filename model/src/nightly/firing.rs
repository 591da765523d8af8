//! One occasion on which a schedule was due, or was set off.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Schedule;
use crate::text_form::word_enum;
use crate::{Arch, BuildId, RunId, RunStatus};

word_enum! {
    FiringCause, "cause" {
        Clock = "clock",
        /// The clock, late: no server was running when it was due.
        CatchUp = "catch_up",
        Request = "request",
        Push = "push",
        PullRequest = "pull_request",
    }
}

word_enum! {
    FiringState, "firing state" {
        /// Its code is from a fork.
        AwaitingApproval = "awaiting_approval",
        Building = "building",
        Testing = "testing",
        Done = "done",
        /// Its revision had been tested.
        Skipped = "skipped",
        Missed = "missed",
        Cancelled = "cancelled",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Firing {
    pub id: i64,
    /// As it was then.
    pub schedule: Schedule,
    pub cause: FiringCause,
    pub state: FiringState,
    pub due_at_ms: u64,
    pub git_ref: String,
    pub revision: Option<String>,
    /// The commit that the ref was at before the push that set it off.
    pub replaces: Option<String>,
    pub pull_request: Option<u64>,
    pub approved_by: Option<String>,
    pub build: Option<BuildId>,
    /// The architectures that its code did not build for, while others did.
    pub unbuilt: Vec<Arch>,
    pub run: Option<RunId>,
    /// Its run's, once that has ended.
    pub status: Option<RunStatus>,
    /// Why it tested nothing, or not everything.
    pub reason: Option<String>,
}

/// Leave to build and run one commit of a pull request from a fork.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    /// The commit's whole id.
    pub revision: String,
}

impl FiringState {
    pub fn is_finished(self) -> bool {
        !matches!(self, Self::AwaitingApproval | Self::Building | Self::Testing)
    }
}

impl Firing {
    /// Of the tip of the schedule's branch. The store gives it its id.
    pub fn new(schedule: &Schedule, cause: FiringCause, due_at_ms: u64) -> Self {
        Self {
            id: 0,
            schedule: schedule.clone(),
            cause,
            state: FiringState::Building,
            due_at_ms,
            git_ref: format!("refs/heads/{}", schedule.branch),
            revision: None,
            replaces: None,
            pull_request: None,
            approved_by: None,
            build: None,
            unbuilt: Vec::new(),
            run: None,
            status: None,
            reason: None,
        }
    }

    /// Its run's branch. A pull request has its own, so that it is never the branch's baseline.
    pub fn branch(&self) -> String {
        match self.pull_request {
            Some(number) => format!("pull/{number}"),
            None => self.schedule.branch.clone(),
        }
    }

    pub fn is_by_clock(&self) -> bool {
        matches!(self.cause, FiringCause::Clock | FiringCause::CatchUp)
    }
}
