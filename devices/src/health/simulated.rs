//! The troubles that a simulated GPU can be given while it is in use.

use std::fs::File;
use std::time::{Duration, SystemTime};
use std::{io, thread};

use serde::{Deserialize, Serialize};

use super::record::Record;
use super::xid::HISTORY;
use super::{GpuProcess, Probe, Usage, Xid};
use crate::Gpu;
use crate::locks::LockFolder;

const KIND: &str = "simulated";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Healthy,
    /// It gives wrong answers.
    Sick,
    /// Its kernels never end.
    Hung,
    /// In exclusive mode, with a foreign process.
    Busy,
    /// In the default mode, with a foreign process.
    Shared {
        mib: u32,
    },
    /// Some of its memory is used and has no owner.
    Leaking {
        mib: u32,
    },
    /// An event, which leaves the other conditions as they are.
    Xid(u32),
}

#[derive(Debug, Serialize, Deserialize)]
struct Spell {
    condition: Condition,
    from: SystemTime,
    until: Option<SystemTime>,
}

impl Spell {
    fn is_event(&self) -> bool {
        matches!(self.condition, Condition::Xid(_))
    }
}

/// Those that have not ended, oldest first.
fn spells(gpu: &Gpu, locks: &LockFolder) -> Vec<Spell> {
    let spells = Record::new(locks, &gpu.id, KIND).read::<Vec<Spell>>();
    let mut spells = spells.ok().flatten().unwrap_or_default();
    spells.retain(|spell| spell.until.is_none_or(|until| SystemTime::now() < until));
    spells
}

impl Condition {
    pub const FOREIGN_MIB: u32 = 2048;

    pub fn of(gpu: &Gpu, locks: &LockFolder) -> Self {
        let latest = spells(gpu, locks).into_iter().rfind(|spell| !spell.is_event());
        latest.map_or(Self::Healthy, |spell| spell.condition)
    }

    /// After `length`, the GPU is again as it was before.
    pub fn set(self, gpu: &Gpu, locks: &LockFolder, length: Option<Duration>) -> io::Result<()> {
        let record = Record::new(locks, &gpu.id, KIND);
        // Several tests may do this at once.
        let turn = File::open(record.folder()?)?;
        turn.lock()?;
        let (mut spells, from) = (spells(gpu, locks), SystemTime::now());
        let new = Spell { condition: self, from, until: length.map(|length| from + length) };
        if length.is_none() && !new.is_event() {
            spells.retain(Spell::is_event);
        }
        if spells.len() >= HISTORY {
            spells.remove(spells.iter().position(Spell::is_event).unwrap_or(0));
        }
        spells.extend((self != Self::Healthy || length.is_some()).then_some(new));
        if spells.is_empty() { record.remove() } else { record.write(&spells) }
    }

    /// What a program that runs a kernel on the GPU finds. It blocks while the GPU is hung.
    pub fn run_kernel(gpu: &Gpu, locks: &LockFolder) -> Probe {
        loop {
            return match Self::of(gpu, locks) {
                Self::Hung => {
                    thread::sleep(Duration::from_millis(20));
                    continue;
                }
                Self::Sick => Probe::Sick("a kernel gave a wrong answer".to_owned()),
                Self::Busy => Probe::Busy(
                    "CUDA error 46: CUDA-capable device(s) is/are busy or unavailable".to_owned(),
                ),
                Self::Shared { mib } | Self::Leaking { mib } if mib >= gpu.memory_mib => {
                    Probe::Busy("CUDA error 2: out of memory".to_owned())
                }
                _ => Probe::Healthy,
            };
        }
    }
}

pub(super) fn usage(gpu: &Gpu, locks: &LockFolder) -> Usage {
    let condition = Condition::of(gpu, locks);
    let (foreign_mib, unowned_mib) = match condition {
        Condition::Busy => (Some(Condition::FOREIGN_MIB.min(gpu.memory_mib)), 0),
        Condition::Shared { mib } => (Some(mib.min(gpu.memory_mib)), 0),
        Condition::Leaking { mib } => (None, mib.min(gpu.memory_mib)),
        _ => (None, 0),
    };
    let stranger = |mib| GpuProcess {
        pid: 0,
        name: "simulated".to_owned(),
        user: Some("someone".to_owned()),
        memory_mib: Some(mib),
        is_graphics: false,
    };
    let used_mib = foreign_mib.unwrap_or(unowned_mib);
    Usage {
        is_exclusive: condition == Condition::Busy,
        used_mib,
        free_mib: Some(gpu.memory_mib - used_mib),
        foreign: foreign_mib.map(stranger).into_iter().collect(),
        unowned_mib,
    }
}

pub(super) fn xids_since(gpu: &Gpu, locks: &LockFolder, since: SystemTime) -> Vec<Xid> {
    let event = |spell: Spell| match spell.condition {
        Condition::Xid(code) if spell.from >= since => Some(Xid { code, at: spell.from }),
        _ => None,
    };
    spells(gpu, locks).into_iter().filter_map(event).collect()
}
