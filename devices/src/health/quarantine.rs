//! A GPU that is out of service, for every user of the host and across restarts.

use std::time::{Duration, SystemTime};
use std::{fmt, io};

use gpulane_model::{DeviceId, DeviceState};
use serde::{Deserialize, Serialize};

use super::record::{Record, epoch_ms};
use crate::locks::LockFolder;

const KIND: &str = "quarantine";
/// The end of the year 9999, after which a time cannot be printed.
const LAST_MS: u64 = 253_402_300_799_000;

/// Times are in milliseconds since the epoch. It is displayed as its reason and its time.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quarantine {
    pub reason: String,
    pub since_ms: u64,
    /// Someone drained the GPU, so no probe brings it back.
    pub is_manual: bool,
    pub next_probe_ms: u64,
    pub failed_probes: u32,
    pub clean_probes: u32,
    /// After a leak, the GPU stays out while more memory than this has no owner.
    pub most_unowned_mib: Option<u32>,
}

impl Quarantine {
    pub fn manual(reason: String) -> Self {
        Self { reason, since_ms: epoch_ms(SystemTime::now()), is_manual: true, ..Self::default() }
    }

    /// A record that cannot be read counts as a quarantine.
    pub fn read(locks: &LockFolder, gpu: &DeviceId) -> Option<Self> {
        let record = Record::new(locks, gpu, KIND);
        record.read().unwrap_or_else(|error| {
            let reason = format!("{} cannot be read: {error}", record.path.display());
            let written = record.path.symlink_metadata().and_then(|about| about.modified());
            Some(Self { reason, since_ms: written.map_or(0, epoch_ms), ..Self::default() })
        })
    }

    pub fn write(&self, locks: &LockFolder, gpu: &DeviceId) -> io::Result<()> {
        Record::new(locks, gpu, KIND).write(self)
    }

    pub fn clear(locks: &LockFolder, gpu: &DeviceId) -> io::Result<()> {
        Record::new(locks, gpu, KIND).remove()
    }

    pub fn state(&self) -> DeviceState {
        if self.is_manual { DeviceState::Drained } else { DeviceState::Quarantined }
    }
}

impl fmt::Display for Quarantine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let since = SystemTime::UNIX_EPOCH + Duration::from_millis(self.since_ms.min(LAST_MS));
        write!(f, "{} (since {})", self.reason, humantime::format_rfc3339_seconds(since))
    }
}
