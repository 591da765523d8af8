//! What a gpulane process tells the `gpulane exec` calls among its descendants.
//!
//! It keeps the text in a file in memory, which they find through /proc. The file needs no agreed
//! folder, cannot be planted by another user, and goes when its process does.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use gpulane_devices::Gpu;
use gpulane_devices::locks::Lane;
use gpulane_model::{DeviceId, Pin};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::ancestry::Ancestor;
use super::error::ExecError;

const FILE_NAME: &str = "gpulane-enclosure";
/// What `ps` calls a process that supervises a test.
pub(super) const SUPERVISOR_NAME: &CStr = c"gpulane-lane";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Enclosure {
    /// The only GPUs that a call may use.
    pub gpus: Vec<Gpu>,
    /// Where calls take turns.
    pub locks: PathBuf,
    pub tenure: Tenure,
    pub pin: Pin,
    /// These two replace a call's own.
    pub wait_ms: Option<u64>,
    pub timeout_ms: Option<u64>,
    /// The folder of journals that calls report to.
    pub journals: Option<PathBuf>,
    /// The file by which calls wait as one.
    pub company: Option<PathBuf>,
    /// What sharing adds to the environment of a call on each GPU.
    pub sharing: Vec<(DeviceId, Vec<(String, String)>)>,
}

/// How much of its GPUs the enclosing process holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tenure {
    Whole,
    Slot,
    /// Each call takes a lane of its own, of at most this width.
    Nothing {
        width: u32,
    },
}

impl Enclosure {
    /// For the processes of a test that holds `lanes`. `None` if it holds no GPU.
    pub fn of_lanes(gpus: Vec<Gpu>, lanes: &[Lane], pin: Pin) -> Option<Self> {
        let first = lanes.first()?;
        Some(Self {
            gpus,
            locks: first.inner_folder(),
            tenure: if first.is_shared() { Tenure::Slot } else { Tenure::Whole },
            pin,
            wait_ms: None,
            timeout_ms: None,
            journals: None,
            company: None,
            sharing: Vec::new(),
        })
    }

    /// It binds this process's descendants for as long as the file is open.
    pub fn publish(&self) -> io::Result<File> {
        let mut file = File::from(memfd_create(FILE_NAME, MemfdFlags::CLOEXEC)?);
        file.write_all(&serde_json::to_vec(self)?)?;
        Ok(file)
    }

    pub fn of_this_process() -> Option<Self> {
        Self::nearest(&super::ancestry::ancestors()).ok().flatten()
    }

    /// The host's own lock folder. Each enclosing lane has put [`Self::locks`] one level below it.
    pub fn host_locks(&self) -> &Path {
        let is_host = |folder: &&Path| !Lane::is_inner_folder(folder);
        self.locks.ancestors().find(is_host).unwrap_or(&self.locks)
    }

    pub(super) fn nearest(ancestors: &[Ancestor]) -> Result<Option<Self>, ExecError> {
        for &Ancestor { pid, ref name } in ancestors {
            if !name.starts_with("gpulane") {
                continue;
            }
            match Self::published_by(pid) {
                Ok(None) => {}
                Ok(found) => return Ok(found),
                // Going on would wait for the very lock that this supervisor holds for us.
                Err(cause) if name.as_bytes() == SUPERVISOR_NAME.to_bytes() => {
                    return Err(ExecError::Enclosure { pid, cause });
                }
                Err(_) => {}
            }
        }
        Ok(None)
    }

    fn published_by(pid: u32) -> io::Result<Option<Self>> {
        for entry in fs::read_dir(format!("/proc/{pid}/fd"))? {
            let path = entry?.path();
            let target = match fs::read_link(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                target => target?,
            };
            if target.to_string_lossy().starts_with(&format!("/memfd:{FILE_NAME}")) {
                return Ok(Some(serde_json::from_slice(&fs::read(path)?)?));
            }
        }
        Ok(None)
    }
}
