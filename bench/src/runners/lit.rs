//! lit, with a wrapper that locks a device around each test.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::runner::{Runner, passed_in_summary};
use crate::scratch::Scratch;
use crate::tool;
use crate::workload::Workload;

const WRAPPER: &str = include_str!("../../programs/take_device.c");
const FORMAT: &str = include_str!("../../programs/command_format.py");
/// The format is a module of its own because lit's workers have to unpickle it.
const CONFIG: &str = r#"import json, pathlib, sys
here = pathlib.Path(__file__).parent
sys.path.insert(0, str(here))
import command_format
config.name = "bench"
config.test_format = command_format.CommandFormat(json.loads((here / "command.json").read_bytes()))
"#;

pub struct Lit {
    wrapper: String,
    devices: usize,
}

impl Lit {
    /// Runs as many tests at once as there are devices.
    pub fn new(scratch: &Scratch, devices: usize) -> Result<Self> {
        Ok(Self { wrapper: scratch.compile_c("take_device", WRAPPER)?, devices })
    }
}

impl Runner for Lit {
    fn name(&self) -> String {
        format!("lit -j{}", self.devices)
    }

    fn version(&self) -> Result<String> {
        tool::first_line(Command::new("lit").arg("--version"))
    }

    fn prepare(&self, workload: &Workload, folder: &Path) -> Result<Command> {
        fs::create_dir(folder.join("locks"))?;
        let wrapper = [self.wrapper.clone(), "locks".to_owned(), self.devices.to_string()];
        let wrapped = [wrapper.as_slice(), &workload.command].concat();
        let names: Vec<_> = workload.test_names().collect();
        fs::write(folder.join("command.json"), json!(wrapped).to_string())?;
        fs::write(folder.join("names.json"), json!(names).to_string())?;
        fs::write(folder.join("command_format.py"), FORMAT)?;
        fs::write(folder.join("lit.cfg"), CONFIG)?;

        let mut command = Command::new("lit");
        command.arg(format!("-j{}", self.devices)).args(["--succinct", "--no-progress-bar", "."]);
        command.env_remove("LIT_OPTS");
        Ok(command)
    }

    fn count_passed(&self, _folder: &Path, output: &str) -> Result<usize> {
        Ok(passed_in_summary(output))
    }
}
