//! Small JSON files about a GPU in the lock folder, which every user can read and replace.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::SystemTime;

use gpulane_model::DeviceId;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::locks::{Access, LockFolder, file_stem, open_existing};

const FOLDER: &str = "health";
const MAX_BYTES: u64 = 1 << 20;

pub(super) struct Record<'a> {
    locks: &'a LockFolder,
    pub path: PathBuf,
}

impl<'a> Record<'a> {
    pub fn new(locks: &'a LockFolder, gpu: &DeviceId, kind: &str) -> Self {
        Self { locks, path: locks.path().join(format!("{FOLDER}/{}.{kind}", file_stem(gpu))) }
    }

    pub fn folder(&self) -> io::Result<PathBuf> {
        self.locks.subfolder(FOLDER).map_err(io::Error::other)
    }

    pub fn read<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        let file = match open_existing(&self.path, Access::Read) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let mut bytes = Vec::new();
        file.take(MAX_BYTES).read_to_end(&mut bytes)?;
        Ok(Some(serde_json::from_slice(&bytes)?))
    }

    pub fn write(&self, value: &impl Serialize) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(self.folder()?)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
        draft.write_all(&serde_json::to_vec(value)?)?;
        // A sick GPU often ends in a hard reset of its host.
        draft.as_file().sync_data()?;
        Ok(draft.into_temp_path().persist(&self.path)?)
    }

    pub fn remove(&self) -> io::Result<()> {
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }
}

pub(super) fn epoch_ms(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}
