//! The inventory, kept for a minute: asking NVML takes ten times as long as the rest of a hook.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::{geteuid, getgroups};
use serde::{Deserialize, Serialize};

use crate::helper::{Helper, Role};
use crate::locks::LockFolder;
use crate::{Inventory, Masks, Visible};

const EXPIRY: Duration = Duration::from_secs(60);
/// Longer than discovery waits for NVML and then for CUDA.
const PATIENCE: Duration = Duration::from_secs(70);

/// Prints what it can see as one line of JSON.
pub(crate) const INVENTORY: Role = Role { name: "__inventory", main: print_visible };

#[derive(Serialize, Deserialize)]
struct Saved {
    circumstances: String,
    visible: Visible,
}

/// This host's real GPUs under `masks`. No driver is loaded into the calling process.
pub fn cached_visible(locks: &LockFolder, masks: &Masks) -> Visible {
    let circumstances = circumstances(masks);
    // One digit, so that a cluster's endless jobs leave a bounded number of files.
    let digit = blake3::hash(circumstances.as_bytes()).to_hex();
    let path = locks.path().join(format!("inventory.{}.{digit:.1}", geteuid().as_raw()));
    if let Some(saved) = read(&path).filter(|saved| saved.circumstances == circumstances) {
        return saved.visible;
    }
    let visible = discover(masks).unwrap_or_else(|error| Visible {
        notes: vec![format!("looking for GPUs failed: {error}")],
        ..Visible::default()
    });
    let saved = Saved { circumstances, visible };
    if !saved.visible.gpus.is_empty() {
        // If another user has taken the name, calls are only slower.
        let _ = write(&path, &saved);
    }
    saved.visible
}

/// All that decides which GPUs a process finds, and how they are numbered.
fn circumstances(masks: &Masks) -> String {
    let text = |path| fs::read_to_string(path).unwrap_or_default();
    let boot = text("/proc/sys/kernel/random/boot_id");
    let (cgroup, mounts) = (text("/proc/self/cgroup"), fs::read_link("/proc/self/ns/mnt").ok());
    let (groups, libraries) = (getgroups().ok(), std::env::var_os("LD_LIBRARY_PATH"));
    let version = env!("CARGO_PKG_VERSION");
    format!("{version} {boot} {cgroup} {mounts:?} {groups:?} {libraries:?} {masks}")
}

/// Anyone can write to the folder, so only a file that is this user's alone is believed.
fn read(path: &Path) -> Option<Saved> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let about = file.metadata().ok()?;
    let is_own = about.is_file() && about.uid() == geteuid().as_raw() && about.mode() & 0o022 == 0;
    if !is_own || about.modified().ok()?.elapsed().ok()? > EXPIRY {
        return None;
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok()?;
    serde_json::from_slice(&bytes).ok()
}

fn write(path: &Path, saved: &Saved) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(&serde_json::to_vec(saved)?)?;
    Ok(draft.into_temp_path().persist(path)?)
}

fn discover(masks: &Masks) -> io::Result<Visible> {
    let output = Helper::ask(&INVENTORY, &masks.environment(), PATIENCE)?;
    // A preloaded profiler or interposer may print lines of its own.
    let visible = output.lines().find_map(|line| serde_json::from_str(line).ok());
    visible.ok_or_else(|| io::Error::other("its process ended without an answer"))
}

fn print_visible() -> ExitCode {
    let visible = Inventory::discover(None).visible(&Masks::from_env());
    let printed = serde_json::to_string(&visible).map(|line| writeln!(io::stdout(), "\n{line}"));
    if matches!(printed, Ok(Ok(()))) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::{PermissionsExt, symlink};
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn only_a_fresh_file_that_no_one_else_can_write_is_believed() {
        let folder = tempfile::tempdir().unwrap();
        let (path, link) = (folder.path().join("saved"), folder.path().join("link"));
        let saved = Saved { circumstances: "these".into(), visible: Visible::default() };
        let save = || write(&path, &saved).and_then(|()| File::open(&path)).unwrap();

        save();
        assert_eq!(read(&path).unwrap().circumstances, "these");
        symlink(&path, &link).unwrap();
        assert!(read(&link).is_none());
        save().set_permissions(Permissions::from_mode(0o666)).unwrap();
        assert!(read(&path).is_none());
        for time in [SystemTime::now() - 2 * EXPIRY, SystemTime::now() + 2 * EXPIRY] {
            save().set_modified(time).unwrap();
            assert!(read(&path).is_none());
        }
    }
}
