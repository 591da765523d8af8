//! What one of this host's GPUs is doing now.

use anyhow::Result;
use gpulane_devices::Gpu;
use gpulane_devices::health::{Quarantine, SensorError, Sensors, lock_holders};
use gpulane_devices::locks::LockFolder;
use gpulane_model::DeviceState;

/// Less than this is the driver's own.
const NOTABLE_UNOWNED_MIB: u32 = 256;

/// The state, and why or who.
pub fn observe(
    gpu: &Gpu,
    locks: &LockFolder,
    sensors: &Sensors,
) -> Result<(DeviceState, Option<String>)> {
    let is_held = locks.is_held(&gpu.id)?;
    let holders = if is_held { lock_holders(locks, &gpu.id) } else { Vec::new() };
    let holders: Vec<String> = holders.iter().map(ToString::to_string).collect();
    let held_by = (!holders.is_empty()).then(|| format!("locked by {}", holders.join(", ")));
    if let Some(record) = Quarantine::read(locks, &gpu.id) {
        return Ok((record.state(), join([Some(record.to_string()), held_by])));
    }
    let usage = match sensors.usage(gpu) {
        Err(error @ (SensorError::Hung | SensorError::Lost(_))) => {
            return Ok((DeviceState::Unavailable, join([Some(error.to_string()), held_by])));
        }
        usage => usage.unwrap_or_default(),
    };
    let used_by = usage.others().map(|others| format!("used by {others}"));
    if is_held {
        return Ok((DeviceState::Running, join([held_by, used_by])));
    }
    let obstacle = usage.obstacle(0);
    if obstacle.is_some() || usage.foreign.iter().any(|process| !process.is_graphics) {
        return Ok((DeviceState::Busy, obstacle.or(used_by)));
    }
    let unowned = (usage.unowned_mib >= NOTABLE_UNOWNED_MIB)
        .then(|| format!("{} MiB are used by no process that can be seen", usage.unowned_mib));
    Ok((DeviceState::Idle, unowned))
}

fn join(parts: [Option<String>; 2]) -> Option<String> {
    parts.into_iter().flatten().reduce(|first, second| format!("{first}; {second}"))
}
