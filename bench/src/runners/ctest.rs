//! CTest, handing out devices from a resource specification file.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::Runner;
use crate::tool;
use crate::workload::Workload;

pub struct Ctest {
    devices: usize,
}

impl Ctest {
    /// Runs as many tests at once as there are devices.
    pub fn new(devices: usize) -> Self {
        Self { devices }
    }
}

impl Runner for Ctest {
    fn name(&self) -> String {
        format!("CTest -j{}", self.devices)
    }

    fn version(&self) -> Result<String> {
        tool::first_line(Command::new("ctest").arg("--version"))
    }

    fn prepare(&self, workload: &Workload, folder: &Path) -> Result<Command> {
        let words = workload.command.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
        let mut tests = String::new();
        for name in workload.test_names() {
            writeln!(tests, "add_test({name} {words})")?;
            writeln!(tests, "set_tests_properties({name} PROPERTIES RESOURCE_GROUPS \"gpus:1\")")?;
        }
        fs::write(folder.join("CTestTestfile.cmake"), tests)?;

        let gpus: Vec<_> =
            (0..self.devices).map(|id| json!({"id": id.to_string(), "slots": 1})).collect();
        let resources = json!({"version": {"major": 1, "minor": 0}, "local": [{"gpus": gpus}]});
        let resource_file = folder.join("resources.json");
        fs::write(&resource_file, resources.to_string())?;

        let mut command = Command::new("ctest");
        command.arg(format!("-j{}", self.devices)).arg("--resource-spec-file").arg(resource_file);
        Ok(command)
    }

    /// CTest's summary counts a skipped test as passed, so this reads each test's own line.
    fn count_passed(&self, _folder: &Path, output: &str) -> Result<usize> {
        let passed = |line: &&str| line.contains(" Test ") && line.contains(" Passed ");
        Ok(output.lines().filter(passed).count())
    }
}

/// A quoted argument of the CMake language.
fn quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\"").replace('$', "\\$"))
}
