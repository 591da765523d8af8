use std::path::PathBuf;
use std::{fs, io};

use anyhow::{Context, Result};
use clap::CommandFactory;

use super::Cli;
use crate::exit::Exit;

const EXIT_STATUSES: &str = "The exit status is 0 for success, 1 if a test failed, 2 for bad \
    input, 3 if no test failed but the answer is not whole, and 130 after an interruption.";

/// Print the manual page, for `man -l -`
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Write it there instead, with a page for each command
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub fn execute(args: &Args) -> Result<Exit> {
    let command = Cli::command().after_long_help(EXIT_STATUSES);
    match &args.output {
        None => clap_mangen::Man::new(command).render(&mut io::stdout())?,
        Some(folder) => fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(command, folder))
            .with_context(|| format!("cannot write to {}", folder.display()))?,
    }
    Ok(Exit::Success)
}
