//! The private folder that holds one daemon's sockets and logs.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::geteuid;

pub(super) const PIPES: &str = "CUDA_MPS_PIPE_DIRECTORY";
pub(super) const LOGS: &str = "CUDA_MPS_LOG_DIRECTORY";
pub(super) const PROGRAM: &str = "nvidia-cuda-mps-control";

/// Not `TMPDIR`, which can be too long for a socket's address.
const PARENT: &str = "/tmp";
const OUTPUT: &str = "output.txt";
const PREFIX: &str = "gpulane-mps-";
/// Time enough for a keeper to start and take its lock.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Folder(PathBuf);

impl Folder {
    /// One that does not exist yet.
    pub fn unused() -> io::Result<Self> {
        let name = tempfile::Builder::new().prefix(PREFIX).rand_bytes(12).tempdir_in(PARENT)?;
        Ok(Self(name.path().to_owned()))
    }

    /// `None` unless this user's gpulane made it: a program in it is about to be run.
    pub fn recognise(path: &Path) -> Option<Self> {
        let is_named = path.file_name()?.to_str()?.starts_with(PREFIX) && path.parent()? == PARENT;
        let path = Path::new(PARENT).join(path.file_name().filter(|_| is_named)?);
        let found = fs::symlink_metadata(&path).ok()?;
        (found.is_dir() && found.uid() == geteuid().as_raw()).then_some(Self(path))
    }

    pub fn create(&self, program: &Path) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(&self.0)?;
        symlink(program, self.0.join(PROGRAM))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The folder names it, because a hook may run with another `PATH`.
    pub fn program(&self) -> io::Result<PathBuf> {
        Self::recognise(&self.0).ok_or(ErrorKind::NotFound)?;
        fs::read_link(self.0.join(PROGRAM))
    }

    /// Marks it as in use, for [`Folder::remove_abandoned`] and for systemd's cleaner.
    pub fn hold(&self) -> io::Result<File> {
        let folder = File::open(&self.0)?;
        folder.lock().map(|()| folder)
    }

    /// In the foreground, the daemon prints its log and its server's, and writes no file.
    pub fn create_log(&self) -> io::Result<File> {
        File::options().append(true).create(true).open(self.0.join(OUTPUT))
    }

    /// What the server said last. The daemon's own lines only echo our commands.
    pub fn last_logged(&self) -> Option<String> {
        let log = fs::read_to_string(self.0.join(OUTPUT)).ok()?;
        log.lines().rfind(|line| !line.contains(" Control ")).map(str::to_owned)
    }

    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }

    /// A folder stays only if every process was killed at once, as when a container stops.
    pub fn remove_abandoned() {
        let entries = fs::read_dir(PARENT).into_iter().flatten().flatten();
        for folder in entries.filter_map(|entry| Self::recognise(&entry.path())) {
            let Ok(file) = File::open(&folder.0) else { continue };
            let age = file.metadata().ok().and_then(|found| found.modified().ok()?.elapsed().ok());
            if age.is_some_and(|age| age > ABANDONED_AFTER) && file.try_lock().is_ok() {
                folder.remove();
            }
        }
    }
}
