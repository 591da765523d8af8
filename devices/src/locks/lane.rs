//! Holding a GPU, whole or shared.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gpulane_model::DeviceId;

use super::folder::{Access, is_still_at};
use super::{LockError, LockFolder, slots};

/// How much of a GPU to take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Share {
    Whole,
    /// One of at most `width` lanes, with `memory_mib` set aside for it.
    Slot {
        width: u32,
        memory_mib: u32,
    },
}

/// The right to run on one GPU.
///
/// Dropping it only closes this process's descriptors, so the lock lasts as long as any process
/// that inherited one. [`Lane::release`] ends it for all of them.
#[derive(Debug)]
pub struct Lane {
    gpu: DeviceId,
    path: PathBuf,
    lock: File,
    slot: Option<File>,
}

impl Lane {
    pub(super) fn try_take(
        folder: &LockFolder,
        gpu: &DeviceId,
        gpu_memory_mib: u32,
        share: Share,
    ) -> Result<Option<Self>, LockError> {
        let path = folder.lock_file(gpu);
        let lock = if share == Share::Whole { File::try_lock } else { File::try_lock_shared };
        let Some(lock) = folder.try_lock(&path, Access::Read, lock)? else { return Ok(None) };
        let mut lane = Self { gpu: gpu.clone(), path, lock, slot: None };
        if let Share::Slot { width, memory_mib } = share {
            let claim = slots::Claim { width, memory_mib };
            lane.slot = slots::admit(folder, gpu, &lane.lock, gpu_memory_mib, claim)?;
            if lane.slot.is_none() {
                lane.release();
                return Ok(None);
            }
        }
        Ok(Some(lane))
    }

    pub fn gpu(&self) -> &DeviceId {
        &self.gpu
    }

    pub fn is_shared(&self) -> bool {
        self.slot.is_some()
    }

    /// A lock folder in which the holder's own processes can take turns on this GPU. It is named
    /// for the slot, so it is this holder's alone and needs no clearing away.
    pub fn inner_folder(&self) -> PathBuf {
        let slot = self.slot.as_ref().and_then(|slot| slot.metadata().ok());
        let name = slot.map_or_else(|| "inner".to_owned(), |slot| format!("inner-{}", slot.ino()));
        self.path.with_file_name(name)
    }

    pub fn is_inner_folder(folder: &Path) -> bool {
        let rest = folder.file_name().and_then(|name| name.to_str()?.strip_prefix("inner"));
        rest.is_some_and(|rest| rest.trim_start_matches('-').bytes().all(|b| b.is_ascii_digit()))
    }

    /// What a supervisor and its test must hold.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.slot.iter().chain([&self.lock]).map(File::as_fd)
    }

    /// The lock file's path if it was deleted or replaced, after which it excluded nobody.
    pub fn deleted_file(&self) -> Option<&Path> {
        (!is_still_at(&self.lock, &self.path)).then_some(&self.path)
    }

    /// Call it once every process of the test is gone, and never before.
    pub fn release(self) {
        for file in self.slot.iter().chain([&self.lock]) {
            // If this fails, closing the last descriptor still ends the lock.
            let _ = file.unlock();
        }
    }
}
