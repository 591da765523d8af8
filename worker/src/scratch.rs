//! Folders that tests write in.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// A new folder, removed when this is dropped.
#[derive(Debug)]
pub(crate) struct Scratch(PathBuf);

impl Scratch {
    pub fn create(parent: &Path, prefix: &str) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        Ok(Self(tempfile::Builder::new().prefix(prefix).tempdir_in(parent)?.keep()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// False also if a test has removed the folder itself.
    pub fn is_untouched(&self) -> bool {
        fs::read_dir(&self.0).is_ok_and(|mut entries| entries.next().is_none())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What stays goes with the spool that it is in.
        let _ = remove_tree(&self.0);
    }
}

/// Also removes folders that were shipped or left read-only.
pub(crate) fn remove_tree(folder: &Path) -> io::Result<()> {
    fs::remove_dir_all(folder).or_else(|_| {
        let mut closed = vec![folder.to_owned()];
        while let Some(next) = closed.pop() {
            fs::set_permissions(&next, Permissions::from_mode(0o700))?;
            let entries = fs::read_dir(next)?.flatten();
            closed.extend(
                entries.filter(|e| e.file_type().is_ok_and(|kind| kind.is_dir())).map(|e| e.path()),
            );
        }
        fs::remove_dir_all(folder)
    })
}
