//! How many GPUs of an architecture the fleet has, which every sync that takes work asks.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use gpulane_model::Arch;

use crate::StoreError;
use crate::database::Tx;
use crate::sql::sql;

/// From here on, one worker more or less changes little, and counting in every sync would cost the
/// square of the fleet's size.
const LARGE_GPUS: u32 = 128;
const REMEMBERED: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct FleetSizes(Mutex<HashMap<(Arch, bool), (u32, Instant)>>);

impl FleetSizes {
    pub async fn gpus(&self, tx: &mut Tx, arch: Arch, simulated: bool) -> Result<u32, StoreError> {
        let sizes = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = sizes().get(&(arch, simulated)).copied();
        if let Some((gpus, _)) = known.filter(|(_, at)| at.elapsed() < REMEMBERED) {
            return Ok(gpus);
        }
        let count = "SELECT count(*) AS gpus FROM gpu JOIN worker ON id = worker_id
                     WHERE arch = ? AND owner IS NULL AND simulated = ?";
        let gpus: u32 = tx.one(sql!(count, arch, simulated)).await?.get("gpus")?;
        if gpus >= LARGE_GPUS {
            sizes().insert((arch, simulated), (gpus, Instant::now()));
        }
        Ok(gpus)
    }
}
