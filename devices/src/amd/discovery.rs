//! Works out which KFD nodes ROCr will count, and so which can be given to tests.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::Path;

use gpulane_model::Vendor;
use rustix::fs::{Access, access};
use rustix::io::Errno;

use super::kfd::{self, Node};
use crate::gpu::{Address, Entry, Listing};
use crate::health::usage::is_nearly_full;
use crate::{Gpu, Unavailable};

/// `root` holds `sys` and `dev`.
pub(crate) fn discover(root: &Path, beside_nvidia: bool) -> Listing {
    let (nodes, withheld) = match read_nodes(root) {
        Ok(found) => found,
        Err(error) => return Listing::nothing(format!("AMD: /{}: {error}", kfd::NODES)),
    };
    let mut listing = Listing::default();
    if withheld > 0 {
        listing.notes.push(format!("AMD: this process may not read {withheld} of the KFD nodes"));
    } else if nodes.is_empty() {
        listing.notes.push("AMD: the driver lists no GPU".to_owned());
    }
    let obstacles = obstacles(root, &nodes);
    let mut sharers = HashMap::new();
    for uuid in nodes.iter().filter_map(Node::uuid) {
        *sharers.entry(uuid).or_insert(0) += 1;
    }
    let driver = kfd::driver_version(root);
    for (node, obstacle) in nodes.iter().zip(obstacles) {
        let (id, arch, name) = (node.id(), node.arch(), node.name(root));
        let gpu = match (obstacle, arch) {
            (Some(reason), _) => {
                listing.unopened.push(Unavailable { id, vendor: Vendor::Amd, arch, name, reason });
                continue;
            }
            (None, None) => {
                let reason = "the kernel is too old to report its architecture \
                              (no `gfx_target_version` in sysfs)";
                Err(Unavailable { id, vendor: Vendor::Amd, arch, name, reason: reason.to_owned() })
            }
            (None, Some(arch)) => Ok(Gpu {
                id,
                arch,
                name,
                memory_mib: node.memory_mib(),
                driver: driver.clone(),
                simulated: false,
                is_easily_blocked: is_nearly_full(node.free_mib(root)),
                address: Address::Rocr {
                    index: listing.counted.len(),
                    uuid: node.uuid().filter(|uuid| sharers[uuid] == 1),
                    beside_nvidia,
                },
            }),
        };
        listing.counted.push(Entry { gpu, uuid: node.uuid(), card_uuid: None });
    }
    listing
}

/// The GPU nodes, and how many more a device cgroup withholds.
fn read_nodes(root: &Path) -> io::Result<(Vec<Node>, usize)> {
    let (mut nodes, mut withheld) = (Vec::new(), 0);
    for folder in kfd::node_folders(root)? {
        match Node::read(folder) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::PERM) => withheld += 1,
            node => nodes.extend(node?),
        }
    }
    Ok((nodes, withheld))
}

/// For each node, why ROCr cannot reach it.
fn obstacles(root: &Path, nodes: &[Node]) -> Vec<Option<String>> {
    let stop_all = |device: &str, error| {
        vec![Some(format!("ROCm cannot start: {}", cannot_open(device, &error))); nodes.len()]
    };
    // Opening it would register this process with the driver for the rest of its life.
    if let Err(errno) = access(root.join("dev/kfd"), Access::READ_OK | Access::WRITE_OK) {
        return stop_all("dev/kfd", errno.into());
    }
    let mut obstacles = Vec::new();
    for device in nodes.iter().map(Node::render_device) {
        obstacles.push(match File::options().read(true).write(true).open(root.join(&device)) {
            Ok(_) => None,
            // ROCr passes over a GPU that a container lacks, but gives up on any other error.
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::NOENT | Errno::PERM) => Some(cannot_open(&device, &error)),
                _ => return stop_all(&device, error),
            },
        });
    }
    obstacles
}

fn cannot_open(device: &str, error: &io::Error) -> String {
    let advice = match Errno::from_io_error(error) {
        Some(Errno::ACCESS) => "; is this user in the `render` and `video` groups?",
        _ => "",
    };
    format!("/{device} cannot be opened: {error}{advice}")
}
