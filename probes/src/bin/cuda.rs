//! Runs a kernel on the first visible NVIDIA GPU through `cust`, and checks its answer.

use std::process::ExitCode;

use cust::device::DeviceAttribute;
use cust::error::{CudaError, CudaResult};
use cust::prelude::*;
use gpulane_probes::{Fault, check, fresh_seed, report};

const BLOCKS: u32 = 1024;
const THREADS: u32 = 256;
const MULTIPLIER: u32 = 2_654_435_761;

fn main() -> ExitCode {
    report(probe())
}

fn probe() -> Result<(), Fault> {
    cust::init(CudaFlags::empty()).map_err(fault("starting CUDA"))?;
    let device = Device::get_device(0).map_err(fault("finding the GPU"))?;
    let is_exclusive = || device.get_attribute(DeviceAttribute::ComputeMode).is_ok_and(|m| m != 0);
    let _context = match Context::new(device) {
        // cust has no name for error 46.
        Err(CudaError::UnknownError) if is_exclusive() => {
            return Err(Fault::Busy("the GPU is in exclusive mode and gave no context".to_owned()));
        }
        context => context.map_err(fault("creating a context"))?,
    };
    let module = Module::from_ptx(include_str!("cuda.ptx"), &[]).map_err(fault("loading PTX"))?;
    let seed = fresh_seed();
    let words = run_kernel(&module, seed).map_err(fault("running a kernel"))?;
    check(&words, |index| index.wrapping_mul(MULTIPLIER).wrapping_add(seed))
}

#[expect(unsafe_code, reason = "launches a kernel")]
fn run_kernel(module: &Module, seed: u32) -> CudaResult<Vec<u32>> {
    let kernel = module.get_function("probe")?;
    let stream = Stream::new(StreamFlags::DEFAULT, None)?;
    let mut words = vec![0_u32; (BLOCKS * THREADS) as usize];
    let memory = DeviceBuffer::from_slice(&words)?;
    let (out, multiplier) = (memory.as_device_ptr(), MULTIPLIER);
    // SAFETY: these are the kernel's parameters, and there is a word for each thread.
    unsafe { launch!(kernel<<<BLOCKS, THREADS, 0, stream>>>(out, multiplier, seed)) }?;
    stream.synchronize()?;
    memory.copy_to(&mut words)?;
    Ok(words)
}

/// The error's name is shown, since its `Display` needs a driver that works.
fn fault(step: &'static str) -> impl Fn(CudaError) -> Fault {
    move |error| {
        let kind = if error == CudaError::OutOfMemory { Fault::Busy } else { Fault::Sick };
        kind(format!("{step} failed: {error:?}"))
    }
}
