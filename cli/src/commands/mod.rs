//! A file for each command.

mod cancel;
mod cli;
mod cmake_module;
mod devices;
pub mod exec;
mod hook;
mod import;
mod logs;
mod rerun;
mod run;
mod runs;
mod show;

pub use cli::Cli;
