//! What the hook tells the run that it works for. No exit status can say "gpulane failed": under
//! `not` or `XFAIL`, any of them is a pass.
//!
//! A harness's process makes a file named for its pid before each test. Calls append a line of JSON
//! to the file of their nearest ancestor that has one.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use gpulane_model::DeviceId;
use serde::{Deserialize, Serialize};

use super::ancestry::Ancestor;
use crate::supervisor::Ending;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    /// One that no `Ended` matches is a call that was killed.
    Began {
        pid: u32,
    },
    Granted {
        pid: u32,
        devices: Vec<DeviceId>,
        waited_ms: u64,
    },
    /// The GPUs went out of service, so the test may yet run later or elsewhere.
    TurnedAway {
        pid: u32,
    },
    /// `Ending::NotStarted` stands for every fault of the call's own.
    Ended {
        pid: u32,
        ending: Ending,
        notes: Vec<String>,
    },
}

pub(super) struct Journal(File);

impl Journal {
    pub fn find(folder: &Path, ancestors: &[Ancestor]) -> Option<Self> {
        let open =
            |of: &Ancestor| File::options().append(true).open(folder.join(of.pid.to_string()));
        ancestors.iter().find_map(|ancestor| open(ancestor).ok()).map(Self)
    }

    /// In one write, so that the lines of calls in a pipeline do not mix.
    pub fn add(&self, entry: &Entry) -> io::Result<()> {
        (&self.0).write_all(format!("{}\n", serde_json::to_string(entry)?).as_bytes())
    }
}
