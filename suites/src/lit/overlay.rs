//! Our side of `gpulane_overlay.py`: the folder that lit is given instead of the suite's.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FILES: [(&str, &str); 3] = [
    ("lit.cfg", include_str!("overlay.cfg")),
    ("gpulane_overlay.py", include_str!("gpulane_overlay.py")),
    ("gpulane_execution.py", include_str!("gpulane_execution.py")),
];

#[derive(Debug, Serialize)]
pub struct Order<'a> {
    /// The real suite, or a folder or file in it.
    pub suite: &'a Path,
    /// Shell words that put a command on a GPU. Empty if there is none to be had.
    pub hook: &'a str,
    /// With none, the suite is only listed.
    pub job: Option<Shard<'a>>,
}

#[derive(Debug, Serialize)]
pub struct Shard<'a> {
    /// By lit's names.
    pub tests: Vec<&'a str>,
    pub gpulane: &'a Path,
    /// For each step.
    pub gpus: u32,
    /// Variables that tests get as lit has them, although lit would drop them.
    pub forced_variables: Vec<&'a str>,
    /// For all of a test but its waits for a GPU, where lit has no limit of its own.
    pub longest_test_s: f64,
}

/// What lit made of one test. `Entry` is a line of the hook's journal.
#[derive(Debug, Deserialize)]
pub struct Record<Entry> {
    pub code: String,
    /// Whether lit counts the code as a failure. It matters only for a suite's own codes.
    pub is_failure: bool,
    pub started_at_ms: u64,
    pub elapsed_ms: u64,
    pub journal: Vec<Entry>,
}

#[derive(Debug)]
pub struct Overlay(PathBuf);

impl Overlay {
    /// `folder` is empty, and lit's last argument must name it.
    pub fn install(folder: &Path, order: &Order) -> io::Result<Self> {
        FILES.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
        fs::write(folder.join("order.json"), serde_json::to_vec(order)?)?;
        for name in ["journals", "logs", "results"] {
            fs::create_dir(folder.join(name))?;
        }
        Ok(Self(folder.to_owned()))
    }

    pub fn journals(&self) -> PathBuf {
        self.0.join("journals")
    }

    pub(super) fn listing(&self) -> PathBuf {
        self.0.join("listing.json")
    }

    /// For the shard's test at `index`. Each is written as its test ends, so it outlasts a crash.
    pub fn record<Entry: DeserializeOwned>(&self, index: usize) -> io::Result<Record<Entry>> {
        Ok(serde_json::from_slice(&fs::read(self.0.join(format!("results/{index}")))?)?)
    }

    pub fn log(&self, index: usize) -> PathBuf {
        self.0.join(format!("logs/{index}"))
    }
}
