//! gpulane's vocabulary, wire types and pure rules. Nothing here does I/O or reads a clock.

mod access;
pub mod api;
mod arch;
mod artifact;
mod cause;
mod compare;
mod condition;
mod ctest_rules;
mod device;
pub mod fair_share;
mod feature;
mod field;
mod fleet;
mod history;
mod ids;
mod import;
mod job;
mod known;
pub mod limits;
pub mod nightly;
mod overview;
mod pattern;
mod plan;
pub mod protocol;
mod report;
mod reproduce;
mod request;
mod run;
mod runner;
mod selection;
mod share;
mod sheet;
mod span;
mod suite;
mod suite_check;
mod text_form;
mod ties;
mod timeline;
mod verdict;

pub use access::{Role, Token};
pub use arch::{Arch, ArchError, Vendor};
pub use artifact::{Attachment, Digest, Entry, EntryKind, Manifest, Shipment};
pub use cause::{Cause, Causes};
pub use compare::{
    ArchComparison, Baseline, Change, Changes, Comparison, DiffQuery, Difference, Side,
};
pub use condition::{Condition, ConditionError};
pub use ctest_rules::{
    Allocation, CtestRules, EnvChange, EnvOperation, ResourceIds, TimeoutAfterMatch, TimeoutSignal,
};
pub use device::{Device, DeviceState};
pub use feature::{Feature, Features};
pub use field::{FieldError, FieldPath, Step, closest};
pub use fleet::{FleetDevice, QueueEntry, RunningTest, WaitCause, WorkerInfo};
pub use history::{
    Breakage, Flakiness, FlakyTest, History, HistoryPoint, SlowTest, TestQuery, Trends,
};
pub use ids::{AttemptId, BuildId, DeviceId, RunId, TokenId, WorkerId};
pub use import::{Import, ImportLabels, ImportedResults, ImportedTest};
pub use job::{Card, Checks, Need, Process, RunContext};
pub use known::{KnownFailure, NewKnownFailure};
pub use overview::{RunGlance, Standing, StandingFilter};
pub use pattern::{Pattern, PatternError};
pub use plan::{DecidedTest, Plan, PlannedJob, PlannedTest};
pub use report::{Attempt, Log, Page, Progress, Report, ResultFilter, RunFilter, TestResult};
pub use reproduce::reproduce_command;
pub use request::{Origin, RunRequest, Selection};
pub use run::{ArchSummary, Counts, Run, RunStatus};
pub use runner::{Case, Runner};
pub use share::{CONTEXT_MS, Share};
pub use sheet::{Cell, Column, Sheet};
pub use span::{Span, SpanError};
pub use suite::{Command, Discover, DiscoverKind, LoaderKey, Pin, Suite, Test};
pub use suite_check::MASK_VARIABLES;
pub use text_form::UnknownWord;
pub use ties::{Fate, Ties};
pub use timeline::{Bar, GpuTimeline, GpuUse, HOUR_MS, Place, Timeline};
pub use verdict::{Outcome, Remark, Settlement, Tries, Verdict};
