//! Keeps the CUDA driver warm between tests.

use std::io;
use std::process::{ExitCode, Stdio};

use gpulane_model::{Pin, Vendor};

use super::cuda::Cuda;
use crate::helper::{Helper, Role};
use crate::{Gpu, pin_environment};

pub(crate) const WARM_HOLDER: Role = Role { name: "__warm-holder", main: hold };

/// A process that has called `cuInit` for one GPU and does nothing else. While it lives, `cuInit`
/// in a test is about ten times as fast. It has no context, so it takes no turn on the GPU and does
/// not occupy one that is in exclusive mode.
///
/// It ends when it is dropped, which waits for it at most a second, or when this process dies.
#[derive(Debug)]
pub struct WarmHolder(Helper);

impl WarmHolder {
    /// Does not wait for the driver. `None` for AMD and simulated GPUs, which have nothing to warm.
    pub fn start(gpu: &Gpu) -> io::Result<Option<Self>> {
        if gpu.simulated || gpu.arch.vendor() != Vendor::Nvidia {
            return Ok(None);
        }
        let helper =
            Helper::start(&WARM_HOLDER, &pin_environment(&[gpu], Pin::Uuid), Stdio::null())?;
        Ok(Some(Self(helper)))
    }

    pub fn pid(&self) -> u32 {
        self.0.pid()
    }
}

fn hold() -> ExitCode {
    // Tests only start more slowly without it, and report a broken driver themselves.
    let Ok(_driver) = Cuda::init() else { return ExitCode::FAILURE };
    loop {
        std::thread::park();
    }
}
