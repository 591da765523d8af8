//! Our side of `gpulane_pytest.py`.

use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

const MODULE: &str = "gpulane_pytest";
const SOURCE: &str = include_str!("gpulane_pytest.py");

/// The id of a case that stands for a file which could not be listed.
pub const WHOLE_FILE: &str = "::";

#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Request<'a> {
    List {
        answer: &'a Path,
    },
    Run {
        ids: Vec<&'a str>,
        /// It goes before each event in the output.
        marker: &'a str,
        /// Stop rather than run a case whose failure could not be believed.
        stop_in_doubt: bool,
    },
}

/// What a pytest command needs to load the plugin.
pub struct Plugin {
    pub args: [String; 2],
    pub env: [(&'static str, String); 2],
}

impl Plugin {
    /// `python_path` is the value that the process would otherwise have.
    pub fn install(
        folder: &Path,
        request: &Request,
        python_path: Option<&str>,
    ) -> io::Result<Self> {
        let request_file = folder.join("request.json");
        fs::write(folder.join(format!("{MODULE}.py")), SOURCE)?;
        fs::write(&request_file, serde_json::to_vec(request)?)?;
        let folder = folder.to_string_lossy();
        let path: Vec<&str> =
            python_path.filter(|p| !p.is_empty()).into_iter().chain([&*folder]).collect();
        let request_file = request_file.to_string_lossy().into_owned();
        Ok(Self {
            args: ["-p".into(), MODULE.into()],
            env: [("PYTHONPATH", path.join(":")), ("GPULANE_PYTEST", request_file)],
        })
    }
}

/// Cases are given by their index in the request.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Collected {
        /// All of the file's cases, asked for or not.
        count: u32,
        missing: Vec<usize>,
        /// Why the file as a whole was skipped.
        skipped: Option<String>,
        error: Option<String>,
    },
    Start(usize),
    End(CaseEnd),
}

#[derive(Debug, Deserialize)]
pub struct CaseEnd {
    pub status: Status,
    pub note: String,
    /// A plugin ran it again after a failure.
    pub was_rerun: bool,
    pub context: Context,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Passed,
    Failed,
    Skipped,
    Xfailed,
    /// Under a strict `xfail`.
    Xpassed,
}

/// What the process's GPU context is good for after a case.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Context {
    Sound,
    /// A later failure might not be that case's own.
    InDoubt,
    /// The process ends here.
    Spoiled,
}
