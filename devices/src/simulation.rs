//! Stand-in GPUs. Only discovery is simulated: masks, pinning and locks treat them as real.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use gpulane_model::{Arch, ArchError, DeviceId, Vendor};

use crate::Gpu;
use crate::gpu::{Address, Entry, Listing};

const ORDINAL_BITS: u32 = 10;
const MAX_GPUS: u32 = 1 << ORDINAL_BITS;
const DEFAULT_MEMORY_MIB: u32 = 80 << 10;

/// A pretended host, written `ARCH[:COUNT[:MEMORY]],...` as in `sm_90:2:10GiB,gfx942`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Simulation(Vec<Group>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Group {
    arch: Arch,
    count: u32,
    memory_mib: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SimulationError {
    #[error("no GPU to simulate; write a list like `sm_90:2,gfx942`")]
    Empty,
    #[error(transparent)]
    Arch(#[from] ArchError),
    #[error("`{0}` is not a number of GPUs from 1 to {MAX_GPUS}; write it like `sm_90:2`")]
    Count(String),
    #[error("`{0}` is not a memory size in whole MiB or GiB; write it like `sm_90:2:10GiB`")]
    Memory(String),
    #[error("at most {MAX_GPUS} GPUs can be simulated in all")]
    TooMany,
}

impl FromStr for Simulation {
    type Err = SimulationError;

    fn from_str(text: &str) -> Result<Self, SimulationError> {
        let mut groups = Vec::new();
        let mut total = 0;
        for entry in text.split(',').filter(|entry| !entry.trim().is_empty()) {
            let group = Group::parse(entry)?;
            total += group.count;
            if total > MAX_GPUS {
                return Err(SimulationError::TooMany);
            }
            groups.push(group);
        }
        if groups.is_empty() { Err(SimulationError::Empty) } else { Ok(Self(groups)) }
    }
}

impl Group {
    fn parse(entry: &str) -> Result<Self, SimulationError> {
        let mut fields = entry.splitn(3, ':').map(str::trim);
        let arch = fields.next().unwrap_or_default().parse::<Arch>()?.check_exists(&[])?;
        let count = fields.next().map_or(Ok(1), |text| {
            let count = text.parse().ok().filter(|count| (1..=MAX_GPUS).contains(count));
            count.ok_or_else(|| SimulationError::Count(text.to_owned()))
        })?;
        let memory_mib = fields.next().map_or(Ok(DEFAULT_MEMORY_MIB), |text| {
            parse_mib(text).ok_or_else(|| SimulationError::Memory(text.to_owned()))
        })?;
        Ok(Self { arch, count, memory_mib })
    }
}

fn parse_mib(text: &str) -> Option<u32> {
    let text = text.to_ascii_lowercase();
    let (number, unit_mib) = match text.strip_suffix("gib") {
        Some(number) => (number, 1024),
        None => (text.strip_suffix("mib")?, 1),
    };
    number.trim().parse::<u32>().ok()?.checked_mul(unit_mib).filter(|&mib| mib > 0)
}

impl fmt::Display for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let entry = |&Group { arch, count, memory_mib }| match (count, memory_mib) {
            (1, DEFAULT_MEMORY_MIB) => arch.to_string(),
            (_, DEFAULT_MEMORY_MIB) => format!("{arch}:{count}"),
            _ if memory_mib % 1024 == 0 => format!("{arch}:{count}:{}GiB", memory_mib / 1024),
            _ => format!("{arch}:{count}:{memory_mib}MiB"),
        };
        f.pad(&self.0.iter().map(entry).collect::<Vec<_>>().join(","))
    }
}

impl Simulation {
    /// NVIDIA's and AMD's, each in the order written.
    pub(crate) fn listings(&self) -> (Listing, Listing) {
        let beside_nvidia = self.0.iter().any(|group| group.arch.vendor() == Vendor::Nvidia);
        let (mut nvidia, mut amd) = (Listing::default(), Listing::default());
        let mut made_so_far = HashMap::new();
        for &Group { arch, count, memory_mib } in &self.0 {
            let made = made_so_far.entry(arch).or_insert(0);
            for ordinal in *made..*made + count {
                let uuid = simulated_uuid(arch, ordinal);
                let (address, entries) = match arch.vendor() {
                    Vendor::Nvidia => {
                        (Address::Cuda { index: Some(nvidia.counted.len()) }, &mut nvidia.counted)
                    }
                    Vendor::Amd => {
                        let (index, uuid) = (amd.counted.len(), Some(uuid.clone()));
                        (Address::Rocr { index, uuid, beside_nvidia }, &mut amd.counted)
                    }
                };
                let gpu = Gpu {
                    id: DeviceId::new(uuid.as_str()),
                    arch,
                    name: format!("Simulated {arch}"),
                    memory_mib,
                    driver: None,
                    simulated: true,
                    address,
                    is_easily_blocked: false,
                };
                entries.push(Entry { gpu: Ok(gpu), uuid: Some(uuid), card_uuid: None });
            }
            *made += count;
        }
        (nvidia, amd)
    }
}

/// Lock files and stored results carry these ids, so they must never change.
fn simulated_uuid(arch: Arch, ordinal: u32) -> String {
    let name = arch.to_string();
    // `sm_` has no hex digit and `gfx` has one, which keeps the vendors apart.
    let arch_key =
        name.chars().filter_map(|c| c.to_digit(16)).fold(0, |key, digit| key << 4 | digit);
    // Ids are often cut to eight digits. Multiplying by an odd number scatters those digits and,
    // unlike a hash, cannot make two of them equal.
    let short_id = (arch_key << ORDINAL_BITS | ordinal).wrapping_mul(0x9e37_79b1);
    let mut bytes = [0; 16];
    bytes[..4].copy_from_slice(&short_id.to_be_bytes());
    bytes[4..]
        .copy_from_slice(&blake3::hash(format!("{name}:{ordinal}").as_bytes()).as_bytes()[..12]);
    let uuid = uuid::Uuid::from_bytes(bytes);
    match arch.vendor() {
        Vendor::Nvidia => format!("GPU-{uuid}"),
        Vendor::Amd => format!("GPU-{:016x}", uuid.as_u64_pair().0),
    }
}
