//! Where each suite stands.

use serde::Deserialize;

use crate::{Run, RunId, RunStatus};

/// One variant of one suite, on real GPUs or on simulated ones.
#[derive(Debug, Clone, PartialEq)]
pub struct Standing {
    /// The latest run of the whole suite that has ended; failing that, the latest of any kind.
    pub run: Run,
    /// The latest runs on that run's branch, newest first.
    pub recent: Vec<RunGlance>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunGlance {
    pub id: RunId,
    pub status: RunStatus,
    pub partial: bool,
    pub revision: Option<String>,
    pub created_at_ms: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct StandingFilter {
    pub suite: Option<String>,
    pub variant: Option<String>,
    /// By default `main` or `master` for a suite that has run there, else its latest run's.
    pub branch: Option<String>,
}
