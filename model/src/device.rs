use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::text_form::word_enum;
use crate::{Arch, Card, DeviceId, Vendor};

word_enum! {
    DeviceState, "device state" {
        Idle = "idle",
        /// Someone holds its lock.
        Running = "running",
        /// A process that holds no lock is using it.
        Busy = "busy",
        Quarantined = "quarantined",
        Drained = "drained",
        /// Listed by its driver, but it cannot be used.
        Unavailable = "unavailable",
    }
}

/// A GPU, a MIG instance or an AMD partition, as users see it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Device {
    pub id: DeviceId,
    pub vendor: Vendor,
    /// Null only for an unavailable GPU that could not be asked.
    pub arch: Option<Arch>,
    pub name: String,
    /// 0 where the driver does not say.
    pub memory_mib: u32,
    pub state: DeviceState,
    /// Why it takes no tests.
    pub reason: Option<String>,
    pub driver: Option<String>,
    pub lock_file: String,
    pub simulated: bool,
}

impl Device {
    pub fn card(&self) -> Option<Card> {
        Some(Card::new(&self.id, self.arch?, self.memory_mib))
    }
}
