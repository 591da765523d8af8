//! One timed `gpulane run` on a shared GPU.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::suite::{Report, Suite};
use crate::runners::{Device, with_defaults};
use crate::scratch::Scratch;
use crate::tool;

pub const CAP: u32 = 32;
const SHOWN_DIFFERENCES: usize = 5;

/// One GPU, with a lock folder of its own so that the cap binds nobody else.
pub struct Rig<'a> {
    pub gpulane: &'a Path,
    pub scratch: &'a Scratch,
    pub gpu: &'a Device,
    pub spin: &'a str,
}

pub struct Trial {
    pub elapsed_s: f64,
    /// Tests that did not end as they do alone.
    pub differing: usize,
    /// For the table: the attempts, what gpulane said of sharing, and some differing tests.
    pub notes: Vec<String>,
}

impl Rig<'_> {
    pub fn set_cap(&self) -> Result<()> {
        tool::output(self.command()?.args(["cap", &CAP.to_string()])).map(drop)
    }

    /// Runs that are given one `folder` share their history. The report and the output are left in
    /// `record`, with `.json` and `.txt` added.
    pub fn run(
        &self,
        suite: &Suite,
        options: &[&str],
        folder: &Path,
        record: &Path,
    ) -> Result<Trial> {
        let [report, output] = ["json", "txt"].map(|extension| record.with_extension(extension));
        let suite_file = folder.join("gpulane.toml");
        fs::write(&suite_file, suite.to_toml(self.spin)?)?;
        // An earlier benchmark's report must not stand in for a missing one.
        File::create(&report)?;
        let log = File::create(&output)?;
        let mut command = self.command()?;
        command.arg("run").arg(suite_file).args(["--arch", &self.gpu.arch]).args(options);
        command.arg("--data-dir").arg(folder.join("data")).arg("--json").arg(&report);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);

        self.scratch.flush()?;
        let started = Instant::now();
        let status = command.status()?;
        let elapsed_s = started.elapsed().as_secs_f64();

        let output = String::from_utf8_lossy(&fs::read(output)?).into_owned();
        ensure!(matches!(status.code(), Some(0 | 1 | 3)), "gpulane ended with {status}\n{output}");
        let report: Report = serde_json::from_slice(&fs::read(report)?)
            .with_context(|| format!("gpulane wrote no report\n{output}"))?;
        let differences = suite.differences(&report);
        let mut notes = vec![format!("{} attempts", report.attempts())];
        notes.extend(output.lines().filter(|line| line.contains("sharing")).map(str::to_owned));
        notes.extend(differences.iter().take(SHOWN_DIFFERENCES).map(|d| format!("WRONG: {d}")));
        Ok(Trial { elapsed_s, differing: differences.len(), notes })
    }

    fn command(&self) -> Result<Command> {
        let mut command = with_defaults(self.gpulane);
        command.env("GPULANE_LOCK_DIR", self.scratch.path_of("locks")?);
        command.env("CUDA_VISIBLE_DEVICES", &self.gpu.id);
        Ok(command)
    }
}
