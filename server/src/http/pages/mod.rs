//! The dashboard. Its handlers fetch the data, and the `web` crate turns that into HTML.

mod actions;
mod exports;
mod router;
mod run;
mod schedules;
mod shell;
mod suites;

pub(super) use router::router;
pub(super) use shell::SameOrigin;
