//! Workers that the server starts on a Slurm cluster when work waits.

mod commands;
mod config;
mod launcher;
mod script;

pub use config::{SlurmConfig, SlurmConfigError};
