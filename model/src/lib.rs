//! gpulane's vocabulary, wire types and pure rules. Nothing here does I/O or reads a clock.

mod arch;
mod condition;
mod device;
mod feature;
mod field;
mod ids;
mod job;
pub mod limits;
mod pattern;
mod plan;
pub mod protocol;
mod report;
mod request;
mod run;
mod span;
mod suite;
mod suite_check;
mod text_form;
mod verdict;

pub use arch::{Arch, ArchError, Vendor};
pub use condition::{Condition, ConditionError};
pub use device::{Device, DeviceState};
pub use feature::{Feature, Features};
pub use field::{FieldError, FieldPath, Step, closest};
pub use ids::{AttemptId, DeviceId, RunId, WorkerId};
pub use job::{Checks, Need, Process, RunContext};
pub use pattern::{Pattern, PatternError};
pub use plan::{Plan, PlannedJob, PlannedTest, SkippedTest};
pub use report::{Attempt, Log, Report, TestResult};
pub use request::{Origin, RunRequest, Selection};
pub use run::{ArchSummary, Counts, Run, RunStatus};
pub use span::{Span, SpanError};
pub use suite::{Command, Discover, DiscoverKind, LoaderKey, Pin, Suite, Test};
pub use suite_check::MASK_VARIABLES;
pub use text_form::UnknownWord;
pub use verdict::{Outcome, Settlement, Tries, Verdict};
