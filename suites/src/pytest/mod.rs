//! `kind = "pytest"`: a process for each file and a result for each case, by way of a small plugin.

mod discover;
mod plugin;

pub(crate) use discover::expand;
pub use plugin::{CaseEnd, Context, Event, Plugin, Request, Status, WHOLE_FILE};
