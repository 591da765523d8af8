//! JUnit XML.

mod logs;
mod text;
mod write;

pub use logs::JunitLogs;
pub use write::{JunitError, write_junit};
