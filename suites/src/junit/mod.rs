//! JUnit XML.

mod text;
mod write;

pub use write::{JunitError, write_junit};
