//! Reads the KFD topology in sysfs.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use gpulane_model::{Arch, DeviceId};

use crate::gpu::whole_mib;

pub(super) const NODES: &str = "sys/class/kfd/kfd/topology/nodes";

/// The two kinds of memory bank that are video memory.
const FRAME_BUFFER_HEAPS: [u64; 2] = [1, 2];

/// The folder of each node, CPUs included, in the numeric order that ROCr counts them in.
pub(super) fn node_folders(root: &Path) -> io::Result<Vec<PathBuf>> {
    let mut numbered = Vec::new();
    for entry in fs::read_dir(root.join(NODES))? {
        let entry = entry?;
        let number = entry.file_name().to_str().and_then(|name| name.parse::<u32>().ok());
        numbered.extend(number.map(|number| (number, entry.path())));
    }
    numbered.sort();
    Ok(numbered.into_iter().map(|(_, folder)| folder).collect())
}

/// A `properties` file. Keys come and go with the kernel's version; a missing one reads as 0.
struct Properties(HashMap<String, u64>);

impl Properties {
    fn read(folder: &Path) -> io::Result<Self> {
        let pair = |line: &str| {
            let (key, value) = line.split_once(' ')?;
            Some((key.to_owned(), value.trim().parse().ok()?))
        };
        Ok(Self(fs::read_to_string(folder.join("properties"))?.lines().filter_map(pair).collect()))
    }

    fn get(&self, key: &str) -> u64 {
        self.0.get(key).copied().unwrap_or(0)
    }
}

/// A GPU, or one partition of it.
pub(super) struct Node {
    folder: PathBuf,
    properties: Properties,
}

impl Node {
    /// `None` for a CPU.
    pub fn read(folder: PathBuf) -> io::Result<Option<Self>> {
        let properties = Properties::read(&folder)?;
        Ok((properties.get("simd_count") > 0).then_some(Self { folder, properties }))
    }

    /// As ROCr spells it. A card's partitions may share one, and some cards have none.
    pub fn uuid(&self) -> Option<String> {
        let unique_id = self.properties.get("unique_id");
        (unique_id != 0).then(|| format!("GPU-{unique_id:016x}"))
    }

    /// The PCI address is always part of it. Adding that only to a shared UUID would make the id
    /// depend on the other nodes, which a container may hide, and one GPU would have two locks.
    pub fn id(&self) -> DeviceId {
        let uuid = self.uuid().unwrap_or_else(|| "GPU-XX".to_owned());
        let function = self.properties.get("location_id") & 7;
        DeviceId::new(format!("{uuid}-{}.{function}", self.pci_slot().replace(':', "-")))
    }

    /// The PCI address without its function, in whose place the kernel numbers the partitions.
    fn pci_slot(&self) -> String {
        let (domain, location) =
            (self.properties.get("domain"), self.properties.get("location_id"));
        format!("{domain:04x}:{:02x}:{:02x}", location >> 8, location >> 3 & 0x1f)
    }

    pub fn arch(&self) -> Option<Arch> {
        let version = u32::try_from(self.properties.get("gfx_target_version")).ok()?;
        (version != 0).then(|| Arch::amd(version / 10_000, version / 100 % 100, version % 100))
    }

    /// Relative to the root.
    pub fn render_device(&self) -> String {
        format!("dev/dri/renderD{}", self.properties.get("drm_render_minor"))
    }

    /// KFD's own `name` is empty or "ip discovery", and only server cards have a product name.
    /// The compute units tell a partition from a whole card.
    pub fn name(&self, root: &Path) -> String {
        let file = root.join(format!("sys/bus/pci/devices/{}.0/product_name", self.pci_slot()));
        let product = line_in(&file)
            .unwrap_or_else(|| format!("AMD device {:04x}", self.properties.get("device_id")));
        match self.properties.get("simd_count").checked_div(self.properties.get("simd_per_cu")) {
            Some(units) => format!("{product} ({units} CUs)"),
            None => product,
        }
    }

    pub fn memory_mib(&self) -> u32 {
        let banks = fs::read_dir(self.folder.join("mem_banks")).into_iter().flatten().flatten();
        let bytes = banks
            .filter_map(|bank| Properties::read(&bank.path()).ok())
            .filter(|bank| FRAME_BUFFER_HEAPS.contains(&bank.get("heap_type")))
            .fold(0, |sum: u64, bank| sum.saturating_add(bank.get("size_in_bytes")));
        whole_mib(bytes)
    }

    /// What KFD's files about processes call it. It can change with a reboot.
    pub fn gpu_id(&self) -> Option<u64> {
        number_in(&self.folder.join("gpu_id"))
    }

    /// `None` for a partition, since the kernel counts only for the whole card.
    pub fn free_mib(&self, root: &Path) -> Option<u32> {
        let card = root.join(format!("sys/bus/pci/devices/{}.0", self.pci_slot()));
        let total_mib = whole_mib(number_in(&card.join("mem_info_vram_total"))?);
        let used_mib = whole_mib(number_in(&card.join("mem_info_vram_used"))?);
        let is_whole_card = total_mib.abs_diff(self.memory_mib()) < total_mib / 10;
        is_whole_card.then(|| total_mib.saturating_sub(used_mib))
    }
}

/// Only AMD's packaged module has a version. The one in the kernel's tree goes by the kernel's.
pub(super) fn driver_version(root: &Path) -> Option<String> {
    line_in(&root.join("sys/module/amdgpu/version"))
        .or_else(|| Some(format!("Linux {}", line_in(&root.join("proc/sys/kernel/osrelease"))?)))
}

pub(super) fn number_in(file: &Path) -> Option<u64> {
    line_in(file)?.parse().ok()
}

fn line_in(file: &Path) -> Option<String> {
    Some(fs::read_to_string(file).ok()?.trim().to_owned()).filter(|line| !line.is_empty())
}
