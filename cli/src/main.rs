//! The `gpulane` command.

mod allocation;
mod backend;
mod builder;
mod checkup;
mod commands;
mod comparing;
mod exit;
mod fleet_worker;
mod gpu_state;
mod host;
mod in_memory;
mod interrupt;
mod local_bisect;
mod local_run;
mod order;
mod pipeline;
mod remote;
mod report;
mod settings;
mod storage;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::Cli;

fn main() -> ExitCode {
    // Helper processes start here, before there is any thread or open file.
    let first = std::env::args_os().nth(1).unwrap_or_default();
    let name = first.to_str().unwrap_or_default();
    if let Some(status) =
        gpulane_worker::helper_main(name).or_else(|| gpulane_devices::helper_main(name))
    {
        return status;
    }
    if let Some(status) = commands::exec::main_if_asked() {
        return status;
    }
    Cli::parse().execute().unwrap_or_else(|error| exit::report(&error)).into()
}
