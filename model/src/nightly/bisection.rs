//! A search for the commits that broke some tests on one architecture.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Commit, Finding, Schedule, Trail};
use crate::text_form::word_enum;
use crate::{Arch, BuildId, RunId};

word_enum! {
    BisectionState, "bisection state" {
        Searching = "searching",
        Done = "done",
        /// It stopped early; `reason` says why.
        Abandoned = "abandoned",
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BisectRequest {
    /// A commit at which the tests passed. By default that of the run's baseline.
    pub good: Option<String>,
    /// Only these architectures.
    pub archs: Vec<Arch>,
    /// Only these of the run's failures. By default its new ones, or with `good` all.
    pub tests: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Bisection {
    pub id: i64,
    pub schedule: Schedule,
    /// The run in which the tests failed.
    pub run: RunId,
    pub git_ref: String,
    pub arch: Arch,
    pub simulated: bool,
    pub good: String,
    pub bad: String,
    /// A run of `good`, whose build is used again.
    pub good_run: Option<RunId>,
    pub state: BisectionState,
    pub reason: Option<String>,
    /// Counts its steps, so that two servers never take the same one.
    pub step: u32,
    /// The build that lists `commits`.
    pub listing: Option<BuildId>,
    /// From `good` to `bad`. Everything else names a commit by its place here.
    pub commits: Vec<Commit>,
    #[schema(value_type = BTreeMap<String, BuildId>)]
    pub builds: BTreeMap<usize, BuildId>,
    /// The runs that it waits for, each with its commit.
    #[schema(value_type = BTreeMap<String, usize>)]
    pub probes: BTreeMap<RunId, usize>,
    pub suspects: Vec<Suspect>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Suspect {
    pub test: String,
    pub trail: Trail,
    pub finding: Option<Finding>,
}

impl Bisection {
    pub const BRANCH_PREFIX: &str = "bisect/";

    /// Of its runs.
    pub fn branch(&self) -> String {
        format!("{}{}", Self::BRANCH_PREFIX, self.id)
    }

    /// False for a pull request's.
    pub fn is_of_the_branch(&self) -> bool {
        self.git_ref.starts_with("refs/heads/")
    }

    /// What was found, in words. `quote` is given whatever comes from the repository.
    pub fn describe(&self, suspect: &Suspect, quote: impl Fn(&str) -> String) -> String {
        let id = |place: usize| self.commits.get(place).map_or("", |commit| &commit.id);
        match suspect.finding {
            None if self.state == BisectionState::Searching => "still searching".to_owned(),
            None => format!("not found: {}", quote(self.reason.as_deref().unwrap_or_default())),
            Some(Finding::Culprit { commit }) => {
                let Commit { id, author, subject } = &self.commits[commit];
                format!("broken by {id} {} by {}", quote(subject), quote(author))
            }
            Some(Finding::Among { first, last }) => format!(
                "broken by one of the {} commits from {} to {}; only the last could be tested",
                last - first + 1,
                id(first),
                id(last),
            ),
            Some(Finding::Flaky { commit }) => {
                format!("no commit: it is flaky, and both passed and failed at {:.12}", id(commit))
            }
            Some(Finding::FailedBefore) => format!(
                "no commit: {:.12} now fails too, so look at the driver, the compilers and the hosts",
                self.good
            ),
            Some(Finding::Untestable { commit }) => {
                format!("no commit: it could not be run at {:.12}", id(commit))
            }
        }
    }
}
