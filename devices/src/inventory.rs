//! All of a host's GPUs, and those of them that a process may use.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::gpu::{Entry, Listing};
use crate::nvidia::CudaOrder;
use crate::{Gpu, Masks, Simulation, Unavailable, amd, nvidia};

/// Without persistence mode, a driver takes up to three seconds to start each of eight cards.
const PATIENCE: Duration = Duration::from_secs(30);

/// Every GPU that this process could open, whatever its masks say.
///
/// Indices count only the GPUs that can be opened, so a saved inventory holds only for processes
/// with the same access to the device files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    nvidia: Listing,
    cuda_order: CudaOrder,
    amd: Listing,
    /// How long a driver may stay silent.
    patience: Duration,
}

/// What is left of an [`Inventory`] under some [`Masks`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Visible {
    pub gpus: Vec<Gpu>,
    pub unavailable: Vec<Unavailable>,
    /// Why a vendor shows nothing, or less than it has.
    pub notes: Vec<String>,
}

impl Inventory {
    /// A simulation replaces the real GPUs: no driver is touched.
    pub fn discover(simulation: Option<&Simulation>) -> Self {
        let Some(simulation) = simulation else {
            return Self::discover_within(PATIENCE);
        };
        let (nvidia, amd) = simulation.listings();
        Self { nvidia, cuda_order: CudaOrder::AsListed, amd, patience: PATIENCE }
    }

    /// Finds the real GPUs. A driver that is silent for `patience`, here or in
    /// [`visible`](Self::visible), counts as hung.
    pub fn discover_within(patience: Duration) -> Self {
        let nvidia = nvidia::discover(patience);
        let amd = amd::discover(Path::new("/"), nvidia.has_driver);
        Self { nvidia: nvidia.listing, cuda_order: nvidia.order, amd, patience }
    }

    /// Blocks on a helper process when only CUDA can tell what a mask's indices mean.
    pub fn visible(&self, masks: &Masks) -> Visible {
        let mut visible = Visible::default();
        visible.add(&self.nvidia, |entries, notes| {
            nvidia::apply_masks(entries, self.cuda_order, masks, self.patience, notes)
        });
        visible.add(&self.amd, |entries, notes| amd::apply_masks(entries, masks, notes));
        visible
    }
}

impl Visible {
    fn add<'a>(
        &mut self,
        listing: &'a Listing,
        apply_masks: impl FnOnce(&'a [Entry], &mut Vec<String>) -> Vec<&'a Entry>,
    ) {
        self.notes.extend_from_slice(&listing.notes);
        if !listing.counted.is_empty() {
            for entry in apply_masks(&listing.counted, &mut self.notes) {
                match &entry.gpu {
                    Ok(gpu) => self.gpus.push(gpu.clone()),
                    Err(unavailable) => self.unavailable.push(unavailable.clone()),
                }
            }
        }
        self.unavailable.extend_from_slice(&listing.unopened);
    }
}
