//! A CMake build folder, and asking `ctest` what is in it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use gpulane_model::Span;

use super::listed::{Listed, ListedTest, missing_commands};
use crate::display_text::shorten;

#[derive(Debug, thiserror::Error)]
pub enum CtestError {
    #[error("cannot start {program}: {cause}; install CMake, or name ctest with `tool`")]
    NotStarted { program: PathBuf, cause: io::Error },
    #[error("ctest could not list the tests: {0}")]
    Failed(String),
    #[error("cannot read ctest's list, which needs CMake 3.14 or later: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error("this tree has several configurations ({0}); choose one with -C or `build_config`")]
    NoConfig(String),
}

pub(crate) struct BuildTree {
    pub folder: PathBuf,
    /// Empty if the tests were not made by CMake.
    cache: String,
}

impl BuildTree {
    pub const TEST_FILE: &str = "CTestTestfile.cmake";

    pub fn new(folder: PathBuf) -> Self {
        let cache = folder.ancestors().find_map(|up| fs::read(up.join("CMakeCache.txt")).ok());
        Self { cache: String::from_utf8_lossy(&cache.unwrap_or_default()).into_owned(), folder }
    }

    fn cached(&self, name: &str) -> Option<&str> {
        let mut lines = self.cache.lines();
        let entry = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        Some(entry.split_once('=')?.1)
    }

    pub fn project_name(&self) -> Option<&str> {
        self.cached("CMAKE_PROJECT_NAME")
    }

    /// The project's own default, which `include(CTest)` sets.
    pub fn default_timeout(&self) -> Option<Span> {
        let settings = fs::read_to_string(self.folder.join("DartConfiguration.tcl")).ok()?;
        let seconds = settings.lines().find_map(|line| line.strip_prefix("TimeOut:"))?;
        seconds.trim().parse().ok().map(timeout_of)
    }

    /// `tool` may be empty.
    pub(super) fn list(
        &self,
        tool: &[String],
        config: Option<&str>,
    ) -> Result<Vec<ListedTest>, CtestError> {
        let generator = self.cached("CMAKE_GENERATOR").unwrap_or_default();
        if config.is_none() && generator.contains("Multi-Config") {
            let configs = self.cached("CMAKE_CONFIGURATION_TYPES").unwrap_or_default();
            return Err(CtestError::NoConfig(configs.replace(';', ", ")));
        }
        let json = self.ask(tool, config, &["--show-only=json-v1"])?;
        // A project's scripts may print before it.
        let start = if json.starts_with('{') { 0 } else { json.rfind("\n{\n").unwrap_or(0) };
        let Listed { mut tests } = serde_json::from_str(&json[start..])?;

        let may_be_built = |test: &ListedTest| {
            test.command.is_empty()
                && !test.properties.depends.is_empty()
                && !test.properties.disabled
        };
        if tests.iter().any(may_be_built) {
            for (number, words) in missing_commands(&self.ask(tool, config, &["-N", "-V"])?) {
                let test = number.checked_sub(1).and_then(|index| tests.get_mut(index));
                if let Some(test) = test.filter(|test| may_be_built(test)) {
                    test.command = words;
                }
            }
        }
        Ok(tests)
    }

    fn ask(
        &self,
        tool: &[String],
        config: Option<&str>,
        args: &[&str],
    ) -> Result<String, CtestError> {
        // An older ctest than the tree's own would drop the properties that it does not know.
        let own = self.cached("CMAKE_CTEST_COMMAND").filter(|path| Path::new(path).is_file());
        let program = tool.first().map(String::as_str).or(own).unwrap_or("ctest");
        let mut command = Command::new(program);
        command.args(tool.iter().skip(1)).args(args).args(config.iter().flat_map(|c| ["-C", c]));
        let output = command.current_dir(&self.folder).stdin(Stdio::null()).output();
        let output =
            output.map_err(|cause| CtestError::NotStarted { program: program.into(), cause })?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(CtestError::Failed(shorten(said.trim(), 2000)));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// To CTest, 0 means no limit.
pub(super) fn timeout_of(seconds: f64) -> Span {
    if seconds > 0.0 { Span::from_ms((seconds * 1000.0).ceil() as u64) } else { Span::LONGEST }
}
