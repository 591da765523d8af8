//! Schedules, their builds, the search for the commit that broke a test, and reports of it all.

mod bisection;
mod build;
mod delivery;
mod firing;
mod schedule;
mod search;

pub use bisection::{BisectRequest, Bisection, BisectionState, Suspect};
pub use build::{
    Build, BuildClaim, BuildEnd, BuildLease, BuildOrder, BuildOutcome, BuildProgress, BuildState,
    BuildTarget, BuildWanted, Commit, FailedBuild,
};
pub use delivery::{Delivery, DeliveryState};
pub use firing::{Approval, Firing, FiringCause, FiringState};
pub use schedule::{BuildCommand, Recipe, Schedule, ScheduleInfo, check_commit_id};
pub use search::{Finding, Next, REPEATS, Tally, Trail};
