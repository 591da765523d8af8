//! Other runners' reports: JUnit XML and lit's JSON.

mod case;
mod junit;
mod lit;
mod reader;
mod xml;

pub use reader::{ImportError, ReportReader};
