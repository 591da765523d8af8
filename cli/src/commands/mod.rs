//! A file for each command.

mod cancel;
mod cli;
mod devices;
mod logs;
mod rerun;
mod run;
mod runs;
mod show;

pub use cli::Cli;
