//! The lock folder, and opening files in a place that every user can write to.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpulane_model::DeviceId;
use rustix::fs::{CWD, Mode, OFlags, RenameFlags};
use rustix::time::{ClockId, clock_gettime};

#[derive(Debug, thiserror::Error)]
#[error("cannot use the lock file or folder {}: {cause}", path.display())]
pub struct LockError {
    path: PathBuf,
    cause: io::Error,
}

/// One user of the locks. Its clones count as the same user, whose waiters never queue behind one
/// another.
#[derive(Debug, Clone)]
pub struct LockFolder {
    path: Arc<Path>,
    pub(super) owner: Arc<str>,
}

/// Sticky, so that nobody can delete another user's lock file.
const FOLDER_MODE: u32 = 0o1777;
/// Not sticky, so that anyone can clear away what a dead process left.
const SUBFOLDER_MODE: u32 = 0o777;

impl LockFolder {
    /// Any user can create it, it outlives a reboot, and no environment variable moves it.
    pub const DEFAULT: &str = "/var/tmp/gpulane";

    pub fn open(path: &Path) -> Result<Self, LockError> {
        let path = std::path::absolute(path).map_err(at(path))?;
        let owner = format!("{}.{}", std::process::id(), boot_time_ns());
        let folder = Self { path: path.into(), owner: owner.into() };
        folder.subfolder(super::ticket::FOLDER)?;
        Ok(folder)
    }

    /// The same folder, for waiters that this user's other waiters must queue behind.
    #[must_use]
    pub fn as_another_user(&self) -> Self {
        Self { path: self.path.clone(), owner: format!("{}+", self.owner).into() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file that `flock(1)` can take to have this GPU to itself.
    pub fn lock_file(&self, gpu: &DeviceId) -> PathBuf {
        self.path.join(format!("{}.lock", file_stem(gpu)))
    }

    /// Whether anyone holds the GPU or a lane of it. Also creates its lock file, for `flock(1)`.
    pub fn is_held(&self, gpu: &DeviceId) -> Result<bool, LockError> {
        let held = self.try_lock(&self.lock_file(gpu), Access::Read, File::try_lock)?;
        Ok(held.map(|file| file.unlock()).is_none())
    }

    /// A folder inside this one, created for all users if it is missing.
    pub(crate) fn subfolder(&self, name: &str) -> Result<PathBuf, LockError> {
        let path = self.path.join(name);
        ensure_folder(&self.path, FOLDER_MODE).map_err(at(&self.path))?;
        ensure_folder(&path, SUBFOLDER_MODE).map_err(at(&path))?;
        Ok(path)
    }

    /// Opens or creates `path` and tries `lock` on it. `None` means that someone else holds it.
    pub(crate) fn try_lock(
        &self,
        path: &Path,
        access: Access,
        lock: fn(&File) -> Result<(), TryLockError>,
    ) -> Result<Option<File>, LockError> {
        let file = match open_or_create(path, access) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                ensure_folder(&self.path, FOLDER_MODE).and_then(|()| open_or_create(path, access))
            }
            opened => opened,
        };
        let file = file.map_err(at(path))?;
        match lock(&file) {
            // A lock on a file that was deleted in the meantime excludes nobody.
            Ok(()) => Ok(is_still_at(&file, path).then_some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(at(path)(error)),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Access {
    /// Enough for `flock`, so a file that `flock(1)` created for another user still works.
    Read,
    Write,
}

pub(super) fn at(path: &Path) -> impl FnOnce(io::Error) -> LockError + '_ {
    move |cause| LockError { path: path.to_owned(), cause }
}

/// A clock that all processes on the host share, and that never steps.
pub(super) fn boot_time_ns() -> u64 {
    let now = clock_gettime(ClockId::Boottime);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

pub(crate) fn file_stem(gpu: &DeviceId) -> String {
    gpu.as_str().replace('/', "_")
}

pub(super) fn is_still_at(file: &File, path: &Path) -> bool {
    match (file.metadata(), fs::symlink_metadata(path)) {
        (Ok(held), Ok(named)) => (held.dev(), held.ino()) == (named.dev(), named.ino()),
        _ => false,
    }
}

/// Follows no link and blocks on no FIFO that another user may have left there.
pub(crate) fn open_existing(path: &Path, access: Access) -> io::Result<File> {
    let access = match access {
        Access::Read => OFlags::RDONLY,
        Access::Write => OFlags::RDWR,
    };
    let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
}

/// `O_CREAT` on another user's file in a sticky folder is refused (`fs.protected_regular`), so
/// creating is a separate step.
fn open_or_create(path: &Path, access: Access) -> io::Result<File> {
    match open_existing(path, access) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        opened => return opened,
    }
    let draft = tempfile::Builder::new().tempfile_in(path.parent().unwrap_or(path))?;
    draft.as_file().set_permissions(Permissions::from_mode(0o666))?;
    match draft.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error),
        _ => open_existing(path, access),
    }
}

/// The folder appears with its final mode, so another user never finds it closed. One that exists
/// keeps its mode: an administrator may have given it to a group.
fn ensure_folder(path: &Path, mode: u32) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent)?;
    let draft = tempfile::Builder::new().tempdir_in(parent)?;
    fs::set_permissions(&draft, Permissions::from_mode(mode))?;
    match rustix::fs::renameat_with(CWD, draft.path(), CWD, path, RenameFlags::NOREPLACE) {
        Ok(()) => Ok(()),
        Err(_) if path.is_dir() => Ok(()),
        Err(rustix::io::Errno::EXIST) => Err(ErrorKind::NotADirectory.into()),
        // NFS and some sandboxes have no RENAME_NOREPLACE.
        Err(_) => fs::rename(&draft, path),
    }
}
