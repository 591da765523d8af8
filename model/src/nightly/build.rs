//! A checkout and build: work that holds no GPU, leased to one host at a time.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Recipe;
use crate::text_form::word_enum;
use crate::{Arch, BuildId, Log, RunRequest};

word_enum! {
    BuildState, "build state" {
        Queued = "queued",
        Running = "running",
        Done = "done",
        /// The code does not build, for one architecture or for all.
        Failed = "failed",
        /// The code was not tried: the checkout failed, or no host took it.
        Errored = "errored",
        Cancelled = "cancelled",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Build {
    pub id: BuildId,
    pub schedule: String,
    pub target: BuildTarget,
    pub state: BuildState,
    pub reason: Option<String>,
    pub host: Option<String>,
    pub created_at_ms: u64,
    pub finished_at_ms: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BuildOrder {
    pub recipe: Recipe,
    /// What to fetch, such as `refs/heads/main`.
    pub git_ref: String,
    pub target: BuildTarget,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BuildTarget {
    /// The newest commit, unless it is this one.
    Tip {
        unless: Option<String>,
    },
    Commit {
        id: String,
    },
    /// No build, but a list of the commits from `good` to `bad` along first parents.
    History {
        good: String,
        bad: String,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BuildOutcome {
    /// `request` has the suite, the shipment, the revision and the architectures that built.
    Built {
        request: Box<RunRequest>,
        failed: Vec<FailedBuild>,
    },
    Failed {
        revision: String,
        reason: String,
    },
    Errored {
        reason: String,
    },
    Unchanged {
        revision: String,
    },
    History {
        commits: Vec<Commit>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FailedBuild {
    pub arch: Arch,
    pub reason: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Commit {
    pub id: String,
    pub author: String,
    pub subject: String,
}

/// A host asks for something to build.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct BuildClaim {
    pub host: String,
    pub labels: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BuildLease {
    pub id: BuildId,
    /// Only the latest hand-out can end the build.
    pub fence: u32,
    pub lease_ms: u64,
    pub order: BuildOrder,
    /// For a recipe and a suite that name no architecture.
    pub present: Vec<Arch>,
}

/// Renews the lease.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct BuildProgress {
    pub fence: u32,
    pub log_tail: Log,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct BuildWanted {
    /// False once it has been cancelled or given to another host.
    pub wanted: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BuildEnd {
    pub fence: u32,
    pub outcome: BuildOutcome,
    pub log: Log,
}

impl BuildState {
    pub fn is_finished(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

impl BuildOutcome {
    pub fn state(&self) -> BuildState {
        match self {
            Self::Errored { .. } => BuildState::Errored,
            _ if self.reason().is_some() => BuildState::Failed,
            _ => BuildState::Done,
        }
    }

    /// What went wrong, if anything.
    pub fn reason(&self) -> Option<String> {
        match self {
            Self::Built { failed, .. } => FailedBuild::describe(failed),
            Self::Failed { reason, .. } | Self::Errored { reason } => Some(reason.clone()),
            Self::Unchanged { .. } | Self::History { .. } => None,
        }
    }
}

impl FailedBuild {
    pub fn describe(failed: &[Self]) -> Option<String> {
        let each: Vec<String> =
            failed.iter().map(|one| format!("{} ({})", one.arch, one.reason)).collect();
        (!each.is_empty()).then(|| format!("the build failed for {}", each.join(", ")))
    }
}
