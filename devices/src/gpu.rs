//! The GPUs that discovery finds.

use gpulane_model::{Arch, Card, DeviceId, Vendor};
use serde::{Deserialize, Serialize};

/// A GPU, MIG instance or AMD partition that can run tests.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    pub id: DeviceId,
    pub arch: Arch,
    pub name: String,
    /// 0 where the driver does not say.
    pub memory_mib: u32,
    pub driver: Option<String>,
    pub simulated: bool,
    pub(crate) address: Address,
    /// When it was found, it was in exclusive mode or nearly full.
    #[serde(default)]
    pub(crate) is_easily_blocked: bool,
}

/// How the vendor's runtime is told to use one GPU.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Address {
    /// The id is the UUID.
    Cuda {
        /// In PCI order. `None` where only CUDA knows which devices it counts.
        index: Option<usize>,
    },
    Rocr {
        index: usize,
        /// `None` where ROCr would refuse it: it is zero, or another partition has it too.
        uuid: Option<String>,
        beside_nvidia: bool,
    },
}

impl Gpu {
    pub fn card(&self) -> Card {
        Card::new(&self.id, self.arch, self.memory_mib)
    }
}

/// A GPU that its driver lists but that cannot run tests.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unavailable {
    pub id: DeviceId,
    pub vendor: Vendor,
    pub arch: Option<Arch>,
    pub name: String,
    pub reason: String,
}

/// One vendor's GPUs, before any mask.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Listing {
    /// Those that the vendor's runtime counts, in the order that a mask's indices refer to.
    pub counted: Vec<Entry>,
    /// Those that the runtime cannot reach, which no mask can name.
    pub unopened: Vec<Unavailable>,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub gpu: Result<Gpu, Unavailable>,
    /// As a mask spells it.
    pub uuid: Option<String>,
    /// The card that a MIG instance is part of.
    pub card_uuid: Option<String>,
}

impl Listing {
    pub fn nothing(why: String) -> Self {
        Self { notes: vec![why], ..Self::default() }
    }
}

pub(crate) fn whole_mib(bytes: u64) -> u32 {
    u32::try_from(bytes >> 20).unwrap_or(u32::MAX)
}
