//! A file for each command.

mod attachments;
mod bisect;
mod backup;
mod cancel;
mod cap;
mod causes;
mod cli;
mod cmake_module;
mod devices;
mod diff;
mod doctor;
mod drain;
pub mod exec;
mod history;
mod hook;
mod import;
mod known;
mod logs;
mod queue;
mod rerun;
mod restore;
mod resume;
mod retention;
mod run;
mod runs;
mod schedule;
mod serve;
mod show;
mod simulate;
mod token;
mod trends;
mod worker;
mod workers;

pub use cli::Cli;
pub use run::RunOptions;
