//! Admission to a shared GPU. Each holder locks one slot file and writes its claim into it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use gpulane_model::DeviceId;

use super::folder::{Access, at, boot_time_ns, file_stem, open_existing};
use super::{LockError, LockFolder};

#[derive(Debug, Clone, Copy)]
pub(super) struct Claim {
    pub width: u32,
    pub memory_mib: u32,
}

/// Held while counting slots, so that two arrivals cannot both take the last one.
const GATE: &str = "gate";

/// Returns the locked slot file if the GPU has room. The caller holds `gpu_lock` shared.
pub(super) fn admit(
    folder: &LockFolder,
    gpu: &DeviceId,
    gpu_lock: &File,
    gpu_memory_mib: u32,
    claim: Claim,
) -> Result<Option<File>, LockError> {
    let slots = folder.subfolder(&format!("{}.slots", file_stem(gpu)))?;
    let Some(gate) = folder.try_lock(&slots.join(GATE), Access::Write, File::try_lock)? else {
        return Ok(None);
    };
    let holders = live_claims(&slots).map_err(at(&slots))?;
    let claims = || holders.iter().map(|(_, claim)| claim).chain([&claim]);
    let widths = claims().map(|claim| claim.width).chain(folder.lowest_cap(gpu)?);
    let narrowest = widths.min().unwrap_or(1) as usize;
    let reserved_mib: u64 = claims().map(|claim| u64::from(claim.memory_mib)).sum();
    let has_room = holders.len() < narrowest
        && (gpu_memory_mib == 0 || reserved_mib <= u64::from(gpu_memory_mib));

    let mut slot = None;
    if has_room && !must_yield(&gate, gpu_lock, !holders.is_empty()).map_err(at(&slots))? {
        let free = (0..).find(|number| holders.iter().all(|(held, _)| held != number));
        let path = slots.join(free.unwrap_or_default().to_string());
        slot = folder.try_lock(&path, Access::Write, File::try_lock)?;
        if let Some(file) = &slot {
            write_pair(file, claim.width.into(), claim.memory_mib.into()).map_err(at(&path))?;
        }
    }
    gate.unlock().map_err(at(&slots))?;
    Ok(slot)
}

fn live_claims(slots: &Path) -> io::Result<Vec<(u32, Claim)>> {
    let mut claims = Vec::new();
    for entry in fs::read_dir(slots)? {
        let entry = entry?;
        let Some(number) = entry.file_name().to_str().and_then(|n| n.parse().ok()) else {
            continue;
        };
        let file = open_existing(&entry.path(), Access::Read)?;
        if file.try_lock_shared().is_ok() {
            file.unlock()?;
            continue;
        }
        // A holder whose claim cannot be read is taken to want the GPU to itself.
        let (width, memory_mib) = read_pair(&file).unwrap_or((1, 0));
        claims.push((number, Claim { width: width as u32, memory_mib: memory_mib as u32 }));
    }
    Ok(claims)
}

/// Whether a plain `flock(1)` is waiting for the GPU. It has no ticket, and would starve behind
/// lanes that overlap. Reading /proc/locks is slow, so the gate file keeps the answer for a second.
fn must_yield(gate: &File, gpu_lock: &File, overlapping: bool) -> io::Result<bool> {
    let now_ms = boot_time_ns() / 1_000_000;
    let (looked_at_ms, seen) = read_pair(gate).unwrap_or_default();
    if now_ms.abs_diff(looked_at_ms) < 1000 {
        return Ok(seen == 1);
    }
    if !overlapping {
        return Ok(false);
    }
    let table = fs::read_to_string("/proc/locks").unwrap_or_default();
    let seen = lists_waiter(&table, gpu_lock.metadata()?.ino());
    write_pair(gate, now_ms, seen.into())?;
    Ok(seen)
}

/// A waiter's line is `2: -> FLOCK ADVISORY WRITE 811 fe:01:5678 0 EOF`. The device is not
/// compared, because btrfs and overlayfs show another one here than in `stat`.
fn lists_waiter(table: &str, inode: u64) -> bool {
    let file = format!(":{inode} ");
    table.lines().any(|line| line.contains("-> FLOCK") && line.contains(&file))
}

/// Fixed width, so that a file is overwritten and never truncated.
fn write_pair(file: &File, first: u64, second: u64) -> io::Result<()> {
    file.write_all_at(format!("{first:<20} {second:<20}\n").as_bytes(), 0)
}

fn read_pair(file: &File) -> Option<(u64, u64)> {
    let mut line = [0; 42];
    file.read_exact_at(&mut line, 0).ok()?;
    let mut numbers = str::from_utf8(&line).ok()?.split_whitespace().map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
