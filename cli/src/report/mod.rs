//! What people and other tools read of a run.

mod files;
mod live;
mod messages;
mod reproduce;
mod summary;
pub mod table;
pub mod text;

pub use files::{ReportFiles, ReportOptions};
pub use live::Reporter;
pub use messages::show_messages;
pub use summary::{result_line, write_summary, write_totals};
