//! What people and other tools read of a run.

mod buildbot;
mod files;
mod format;
mod github;
mod lit;
mod live;
mod messages;
mod summary;
pub mod table;
pub mod text;

pub use files::{ReportFiles, ReportOptions};
pub use format::Format;
pub use live::Reporter;
pub use messages::{LogFormat, show_error, show_messages};
pub use summary::{result_line, write_summary, write_totals};
