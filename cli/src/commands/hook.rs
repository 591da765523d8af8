use std::path::PathBuf;

use anyhow::Result;
use gpulane_worker::exec::write_hook;

use super::exec::Wish;
use crate::exit::{BadInput, Exit};
use crate::settings::Settings;

/// Write `gpulane exec` with its options as one file, for CMake's emulator or lit's executor
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    #[command(flatten)]
    wish: Wish,
}

pub fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    let options = args.wish.options(settings)?;
    // A slip would otherwise show only when a test runs. Any real GPU's name passes.
    for arch in &options.archs {
        arch.check_exists(&[]).map_err(|error| BadInput(format!("--arch: {error}")))?;
    }
    let written = write_hook(&args.output, &std::env::current_exe()?, &options);
    written.map_err(|error| BadInput(error.to_string()))?;
    Ok(Exit::Success)
}
