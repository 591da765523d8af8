//! Who holds a GPU's lock.

use std::fs;
use std::os::unix::fs::MetadataExt;

use gpulane_model::DeviceId;
use rustix::fs::{major, minor};

use super::GpuProcess;
use super::process::Process;
use crate::locks::LockFolder;

/// Those that took the lock, are still alive and can be seen from here. It is slow, so it is for
/// showing to people.
pub fn lock_holders(locks: &LockFolder, gpu: &DeviceId) -> Vec<GpuProcess> {
    let Ok(file) = fs::metadata(locks.lock_file(gpu)) else { return Vec::new() };
    let device = format!("{:02x}:{:02x}", major(file.dev()), minor(file.dev()));
    let table = fs::read_to_string("/proc/locks").unwrap_or_default();
    let live = holders(&table, &device, file.ino()).into_iter().filter_map(Process::read);
    live.map(|process| GpuProcess::of(process.pid, Some(process))).collect()
}

/// A holder's line is `2: FLOCK ADVISORY WRITE 811 fe:01:5678 0 EOF`.
fn holders(table: &str, device: &str, inode: u64) -> Vec<u32> {
    let holder = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "FLOCK", _, _, pid, file, ..] => {
            let its_device = file.strip_suffix(&format!(":{inode}"))?;
            Some((pid.parse().ok()?, its_device == device))
        }
        _ => None,
    };
    let found: Vec<(u32, bool)> = table.lines().filter_map(holder).collect();
    // btrfs and overlayfs show another device here than in `stat`.
    let device_tells = found.iter().any(|&(_, is_on_device)| is_on_device);
    let on_device = found.into_iter().filter(|&(_, is_on_device)| is_on_device == device_tells);
    let mut pids: Vec<u32> = on_device.map(|(pid, _)| pid).collect();
    pids.sort_unstable();
    pids.dedup();
    pids
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiters_and_other_files_are_left_out() {
        let table = "1: FLOCK  ADVISORY  READ 7 fe:01:56 0 EOF\n\
                     1: -> FLOCK  ADVISORY  WRITE 8 fe:01:56 0 EOF\n\
                     2: FLOCK  ADVISORY  READ 7 fe:01:56 0 EOF\n\
                     3: FLOCK  ADVISORY  WRITE 9 00:2a:56 0 EOF\n\
                     4: FLOCK  ADVISORY  WRITE 10 00:2a:156 0 EOF\n\
                     5: POSIX  ADVISORY  WRITE 11 fe:01:56 0 EOF\n";
        assert_eq!(holders(table, "fe:01", 56), [7]);
        assert_eq!(holders(table, "00:2b", 156), [10]);
    }
}
