//! A place in the host's queue: a locked file, named for its time, that lists the GPUs it accepts.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use gpulane_model::DeviceId;

use super::folder::{Access, at, boot_time_ns, open_existing};
use super::{LockError, LockFolder};

pub(super) const FOLDER: &str = "tickets";

/// A waiter that is stopped (Ctrl-Z, a debugger) keeps its lock but must not hold up the host. So
/// waiters touch their tickets, and one left untouched for this long is passed over.
const ABANDONED_AFTER: Duration = Duration::from_secs(5);
const TOUCH_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Ticket {
    name: String,
    path: PathBuf,
    file: File,
    touched: Instant,
}

impl Ticket {
    pub fn file<'a>(
        folder: &LockFolder,
        accepted: impl Iterator<Item = &'a DeviceId>,
    ) -> Result<Self, LockError> {
        let tickets = folder.subfolder(FOLDER)?;
        let name = format!("{:020}-{}", boot_time_ns(), folder.owner);
        let path = tickets.join(&name);
        let list: String = accepted.map(|gpu| format!("{gpu}\n")).collect();
        // It is locked and complete before it has its name, or a reader would take it for dead.
        let publish = || -> io::Result<File> {
            let mut draft = tempfile::Builder::new().prefix(".").tempfile_in(&tickets)?;
            draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
            draft.as_file().lock()?;
            draft.write_all(list.as_bytes())?;
            Ok(draft.persist(&path)?)
        };
        let file = publish().map_err(at(&tickets))?;
        Ok(Self { name, path, file, touched: Instant::now() })
    }

    pub fn keep_fresh(&mut self) {
        if self.touched.elapsed() > TOUCH_EVERY {
            // At worst this waiter loses its place.
            let _ = self.file.set_modified(SystemTime::now());
            self.touched = Instant::now();
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Removes from `gpus` those that another process has waited for since before `mine`.
pub(super) fn leave_to_older_waiters<T>(
    folder: &LockFolder,
    mine: Option<&Ticket>,
    gpus: &mut Vec<T>,
    id_of: impl Fn(&T) -> &DeviceId,
) -> Result<(), LockError> {
    let tickets = folder.path().join(FOLDER);
    let entries = match fs::read_dir(&tickets) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries.map_err(at(&tickets))?,
    };
    for entry in entries {
        let entry = entry.map_err(at(&tickets))?;
        let name = entry.file_name();
        let Some((name, (_, owner))) = name.to_str().and_then(|n| Some((n, n.split_once('-')?)))
        else {
            continue;
        };
        if *owner == *folder.owner || mine.is_some_and(|mine| *mine.name < *name) {
            continue;
        }
        if let Some(accepted) = read_if_live(&entry.path()) {
            gpus.retain(|gpu| !accepted.lines().any(|id| id == id_of(gpu).as_str()));
        }
        if gpus.is_empty() {
            break;
        }
    }
    Ok(())
}

fn read_if_live(path: &Path) -> Option<String> {
    let file = open_existing(path, Access::Read).ok()?;
    if file.try_lock_shared().is_ok() {
        let _ = fs::remove_file(path);
        return None;
    }
    let age = file.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
    let mut accepted = String::new();
    file.take(1 << 20).read_to_string(&mut accepted).ok()?;
    (age < ABANDONED_AFTER).then_some(accepted)
}
