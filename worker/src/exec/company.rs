//! The calls of one job wait as one: time behind each other does not count against `--wait`, and
//! once one has given up, the rest do not each wait as long again.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, fcntl_getlk};

/// Each call that has a GPU holds a record lock on it, which unlike `flock` can be looked at
/// without being taken. It is not empty while they are out of patience.
pub(super) struct Company(File);

impl Company {
    pub fn join(path: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).create(true).truncate(false).open(path).map(Self)
    }

    pub fn has_a_gpu(&self) -> bool {
        fcntl_getlk(&self.0, &Flock::from(FlockType::WriteLock)).is_ok_and(|held| held.is_some())
    }

    pub fn has_given_up(&self) -> bool {
        self.0.metadata().is_ok_and(|about| about.len() > 0)
    }

    pub fn give_up(&self) -> io::Result<()> {
        self.0.set_len(1)
    }

    /// It holds until this value is dropped.
    pub fn announce_gpu(&self) -> io::Result<()> {
        fcntl_lock(&self.0, FlockOperation::LockShared)?;
        self.0.set_len(0)
    }
}
