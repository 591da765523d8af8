use std::io::{self, Write};

use anyhow::Result;

use crate::exit::Exit;

/// Print Gpulane.cmake, which gives a CMake project a check target for each architecture
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn execute() -> Result<Exit> {
    io::stdout().write_all(include_bytes!("../../cmake/Gpulane.cmake"))?;
    Ok(Exit::Success)
}
