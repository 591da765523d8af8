//! The small, single-threaded process behind each lane. It is this same binary, executed again.

mod ctest_lines;
mod entry;
mod execute;
mod message;
mod output;
mod pattern;
mod reference;
mod sections;
mod signals;
pub(crate) mod tree;

pub(crate) use entry::GUARD;
pub use entry::helper_main;
pub(crate) use execute::{KILL_PATIENCE, LEAK_GRACE, TERMINATION_GRACE};
pub(crate) use message::{
    Difference, Ending, Execution, Findings, FromSupervisor, Launch, Section, ToSupervisor, frame,
    send_start,
};
