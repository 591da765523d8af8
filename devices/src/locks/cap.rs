//! The most lanes that a GPU may carry, whatever their holders ask for.
//!
//! A cap is an empty file, `<id>.cap-<N>.<random>`, and the lowest counts. The folder is sticky and
//! the name cannot be taken first, so another user can lower a cap but not lift it.

use std::fs::{self, DirEntry};
use std::io;
use std::num::NonZeroU32;
use std::os::unix::fs::MetadataExt;

use gpulane_model::DeviceId;

use super::folder::{at, file_stem};
use super::{LockError, LockFolder};

impl LockFolder {
    pub fn share_cap(&self, gpu: &DeviceId) -> Option<u32> {
        self.lowest_cap(gpu).ok().flatten()
    }

    /// Replaces this user's cap, or everyone's for root. Lanes that are already held stay.
    pub fn set_share_cap(&self, gpu: &DeviceId, cap: Option<NonZeroU32>) -> Result<(), LockError> {
        let user = rustix::process::geteuid();
        let replace = || -> io::Result<()> {
            let earlier = self.caps(gpu)?;
            // The new one comes first, so that there is no moment without a cap.
            if let Some(cap) = cap {
                let name = format!("{}{cap}.", prefix(gpu));
                tempfile::Builder::new().prefix(&name).tempfile_in(self.path())?.keep()?;
            }
            for (_, file) in earlier {
                if user.is_root() || file.metadata()?.uid() == user.as_raw() {
                    fs::remove_file(file.path())?;
                }
            }
            Ok(())
        };
        replace().map_err(at(self.path()))
    }

    pub(super) fn lowest_cap(&self, gpu: &DeviceId) -> Result<Option<u32>, LockError> {
        Ok(self.caps(gpu).map_err(at(self.path()))?.iter().map(|(cap, _)| cap.get()).min())
    }

    fn caps(&self, gpu: &DeviceId) -> io::Result<Vec<(NonZeroU32, DirEntry)>> {
        let prefix = prefix(gpu);
        let cap_of = |file: DirEntry| {
            let name = file.file_name();
            Some((name.to_str()?.strip_prefix(&prefix)?.split_once('.')?.0.parse().ok()?, file))
        };
        fs::read_dir(self.path())?.filter_map(|file| file.map(cap_of).transpose()).collect()
    }
}

fn prefix(gpu: &DeviceId) -> String {
    format!("{}.cap-", file_stem(gpu))
}
