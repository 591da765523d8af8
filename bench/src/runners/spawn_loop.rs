//! A C loop that only starts processes and counts their exit codes.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::runner::{Runner, passed_in_summary};
use crate::scratch::Scratch;
use crate::tool;
use crate::workload::Workload;

const SOURCE: &str = include_str!("../../programs/spawn_loop.c");

pub struct SpawnLoop {
    program: String,
    width: usize,
    under_flock: bool,
}

impl SpawnLoop {
    /// The floor: `width` at once, with no locks, logs or stored results.
    pub fn bare(scratch: &Scratch, width: usize) -> Result<Self> {
        Ok(Self { program: scratch.compile_c("spawn_loop", SOURCE)?, width, under_flock: false })
    }

    /// The usual practice on a shared GPU: one by one, each under flock(1).
    pub fn under_flock(scratch: &Scratch) -> Result<Self> {
        Ok(Self { under_flock: true, ..Self::bare(scratch, 1)? })
    }
}

impl Runner for SpawnLoop {
    fn name(&self) -> String {
        if self.under_flock { "flock, one by one" } else { "bare spawn loop" }.to_owned()
    }

    fn version(&self) -> Result<String> {
        let program = if self.under_flock { "flock" } else { "cc" };
        tool::first_line(Command::new(program).arg("--version"))
    }

    fn prepare(&self, workload: &Workload, folder: &Path) -> Result<Command> {
        let mut command = Command::new(&self.program);
        command.args([workload.tests.to_string(), self.width.to_string()]);
        if self.under_flock {
            command.arg("flock").arg(folder.join("gpu.lock"));
        }
        command.args(&workload.command);
        Ok(command)
    }

    fn count_passed(&self, _folder: &Path, output: &str) -> Result<usize> {
        Ok(passed_in_summary(output))
    }
}
