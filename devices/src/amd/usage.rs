//! Reads which processes use a GPU from KFD's files in sysfs.

use std::fs;
use std::path::Path;

use gpulane_model::DeviceId;

use super::kfd::{self, Node, number_in};
use crate::gpu::whole_mib;
use crate::health::SensorError;
use crate::health::usage::{Client, Reading};

const PROCESSES: &str = "sys/class/kfd/kfd/proc";

/// `root` holds `sys`. The card's own count of used memory is not reported: it includes graphics
/// clients, which KFD does not list, and they would look like a leak.
pub(crate) fn read_usage(root: &Path, gpu: &DeviceId) -> Result<Reading, SensorError> {
    let unreadable = |folder, error| SensorError::Unsupported(format!("/{folder}: {error}"));
    let folders = kfd::node_folders(root).map_err(|error| unreadable(kfd::NODES, error))?;
    let mut nodes = folders.into_iter().filter_map(|folder| Node::read(folder).ok().flatten());
    let gone = || SensorError::Lost("KFD no longer lists it".to_owned());
    let node = nodes.find(|node| node.id() == *gpu).ok_or_else(gone)?;
    let gpu_id = node.gpu_id().ok_or_else(|| SensorError::Unsupported("no gpu_id".to_owned()))?;

    let processes = fs::read_dir(root.join(PROCESSES)).map_err(|e| unreadable(PROCESSES, e))?;
    let clients = processes.flatten().filter_map(|entry| client(&entry.path(), gpu_id)).collect();
    Ok(Reading { free_mib: node.free_mib(root), clients, ..Reading::default() })
}

/// A process is listed from the moment that it opens /dev/kfd, whichever GPUs it goes on to use.
fn client(folder: &Path, gpu_id: u64) -> Option<Client> {
    let pid = folder.file_name()?.to_str()?.parse().ok()?;
    let bytes = number_in(&folder.join(format!("vram_{gpu_id}")));
    let mut queues = fs::read_dir(folder.join("queues")).into_iter().flatten().flatten();
    let uses_it = bytes.is_some_and(|bytes| bytes > 0)
        || queues.any(|queue| number_in(&queue.path().join("gpuid")) == Some(gpu_id));
    uses_it.then(|| Client { pid, memory_mib: bytes.map(whole_mib), is_graphics: false })
}
