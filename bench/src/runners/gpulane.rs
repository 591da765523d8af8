//! gpulane, through its command line and JSON alone.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Runner;
use crate::tool;
use crate::workload::Workload;

pub struct Gpulane {
    binary: PathBuf,
    gpus: Gpus,
    /// The options of `run` under study. They appear in the runner's name.
    options: Vec<String>,
}

enum Gpus {
    Simulated { count: usize },
    Real { arch: String },
}

/// An entry of `gpulane devices --json`.
#[derive(Debug, Clone, Deserialize)]
pub struct Device {
    pub id: String,
    pub vendor: String,
    pub arch: String,
    pub name: String,
    pub state: String,
    pub lock_file: PathBuf,
}

#[derive(Serialize)]
struct Suite<'a> {
    name: &'a str,
    test: Vec<Test<'a>>,
}

#[derive(Serialize)]
struct Test<'a> {
    name: String,
    command: &'a [String],
}

#[derive(Deserialize)]
struct Report {
    status: String,
    results: Vec<TestResult>,
}

#[derive(Deserialize)]
struct TestResult {
    test: String,
    verdict: String,
}

impl Gpulane {
    pub fn simulating(binary: &Path, count: usize) -> Self {
        Self { binary: binary.to_owned(), gpus: Gpus::Simulated { count }, options: Vec::new() }
    }

    /// Runs on `gpu`'s architecture. The workload's mask narrows that to one GPU.
    pub fn on(binary: &Path, gpu: &Device, options: &[&str]) -> Self {
        let options = options.iter().map(|&option| option.to_owned()).collect();
        Self { binary: binary.to_owned(), gpus: Gpus::Real { arch: gpu.arch.clone() }, options }
    }

    /// This host's real GPUs.
    pub fn devices(binary: &Path) -> Result<Vec<Device>> {
        let json = tool::output(with_defaults(binary).args(["devices", "--json"]))?;
        serde_json::from_str(&json).context("cannot read `gpulane devices --json`")
    }
}

/// Drops the caller's settings, such as a server or a database. The lock folder stays, since it is
/// how the host's other users are kept off the GPU.
pub fn with_defaults(binary: &Path) -> Command {
    let mut command = Command::new(binary);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"GPULANE_") && name != "GPULANE_LOCK_DIR" {
            command.env_remove(name);
        }
    }
    command
}

impl Runner for Gpulane {
    fn name(&self) -> String {
        self.options.iter().fold("gpulane".to_owned(), |name, option| name + " " + option)
    }

    fn version(&self) -> Result<String> {
        tool::first_line(with_defaults(&self.binary).arg("--version"))
    }

    fn prepare(&self, workload: &Workload, folder: &Path) -> Result<Command> {
        let test = workload.test_names().map(|name| Test { name, command: &workload.command });
        let suite = folder.join("gpulane.toml");
        fs::write(&suite, toml::to_string(&Suite { name: "bench", test: test.collect() })?)?;

        let mut command = with_defaults(&self.binary);
        command.arg("run").arg(suite).arg("--data-dir").arg(folder.join("data"));
        match &self.gpus {
            Gpus::Simulated { count } => command
                .args(["--simulate", &format!("sm_90:{count}"), "--lock-dir"])
                .arg(folder.join("locks")),
            Gpus::Real { arch } => command.args(["--arch", arch]),
        };
        command.args(&self.options);
        Ok(command)
    }

    /// Only results that a new process can read back from the store count.
    fn count_passed(&self, folder: &Path, _output: &str) -> Result<usize> {
        let mut show = with_defaults(&self.binary);
        show.args(["show", "1", "--json", "--data-dir"]).arg(folder.join("data"));
        let report: Report = serde_json::from_str(&tool::output(&mut show)?)
            .context("cannot read `gpulane show --json`")?;
        ensure!(report.status == "passed", "gpulane stored its run as {}", report.status);
        let passed = report.results.iter().filter(|result| result.verdict == "passed");
        Ok(passed.map(|result| &result.test).collect::<HashSet<_>>().len())
    }
}
