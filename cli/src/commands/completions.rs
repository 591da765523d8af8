use std::io::{self, Write};

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use crate::exit::Exit;

/// Print a shell's completion script
#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn execute(args: &Args) -> Result<Exit> {
    // The library panics if it cannot write, as when the reader has left.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "gpulane", &mut script);
    io::stdout().write_all(&script)?;
    Ok(Exit::Success)
}
