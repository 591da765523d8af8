//! The GPUs that a batch scheduler was asked to grant a worker.

use std::str::FromStr;

use gpulane_devices::Gpu;
use gpulane_model::Arch;

use crate::exit::BadInput;

#[derive(Debug, Clone, Copy)]
pub struct Allocation {
    arch: Arch,
    gpus: usize,
}

impl FromStr for Allocation {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(arch, gpus): (&str, &str)| {
            Some(Self { arch: arch.parse().ok()?, gpus: gpus.parse().ok()? })
        };
        text.split_once(':').and_then(parse).ok_or("write it like sm_90:2")
    }
}

impl Allocation {
    /// Keeps the architecture's GPUs. If there are too many, some are other people's.
    pub fn confine(self, visible: &mut Vec<Gpu>) -> Result<(), BadInput> {
        let Self { arch, gpus } = self;
        visible.retain(|gpu| gpu.arch == arch);
        match visible.len() {
            0 => Err(BadInput(format!("the allocation has no {arch} GPU"))),
            seen if seen > gpus => Err(BadInput(format!(
                "{seen} {arch} GPUs are visible, but the allocation is {gpus}; the scheduler must \
                 hide the others, by a mask or a cgroup"
            ))),
            _ => Ok(()),
        }
    }
}
