//! The helper that runs one kernel through the CUDA driver.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::process::ExitCode;
use std::ptr::{from_mut, null, null_mut};

use super::cuda::Cuda;
use crate::health::{Probe, Workload, answer};
use crate::helper::Role;
use crate::runtime::{CallError, call};

pub(crate) const CUDA_PROBE: Role = Role { name: "__probe-cuda", main };

const PTX: &str = concat!(include_str!("probe.ptx"), "\0");

type Handle = *mut c_void;

fn main() -> ExitCode {
    answer(&Cuda::init().and_then(|cuda| run_kernel(&cuda)).unwrap_or_else(judge))
}

/// Nothing is freed, since the process ends at once.
#[expect(unsafe_code, reason = "calls into libcuda")]
fn run_kernel(Cuda(cuda): &Cuda) -> Result<Probe, CallError> {
    let workload = Workload::new();
    let (mut device, mut context, mut module, mut kernel) = (0, null_mut(), null_mut(), null_mut());
    let (mut memory, mut multiplier, mut seed) = (0_u64, Workload::MULTIPLIER, workload.seed);
    let mut words = vec![0_u32; Workload::WORDS];
    // SAFETY: these are the signatures in cuda.h, the kernel's parameters are those in the PTX, and
    // `words` is as long as what is copied into it.
    unsafe {
        call!(cuda, cuDeviceGet(&mut device => &mut c_int, 0 => c_int))?;
        call!(cuda, cuDevicePrimaryCtxRetain(&mut context => &mut Handle, device => c_int))?;
        call!(cuda, cuCtxSetCurrent(context => Handle))?;
        call!(cuda, cuModuleLoadData(&mut module => &mut Handle, PTX.as_ptr() => *const u8))?;
        call!(cuda, cuModuleGetFunction(
            &mut kernel => &mut Handle, module => Handle, c"probe".as_ptr() => *const c_char
        ))?;
        call!(cuda, cuMemAlloc_v2(&mut memory => &mut u64, Workload::BYTES => usize))?;
        let parameters: [Handle; 3] = [
            from_mut(&mut memory).cast(),
            from_mut(&mut multiplier).cast(),
            from_mut(&mut seed).cast(),
        ];
        call!(cuda, cuLaunchKernel(
            kernel => Handle,
            Workload::BLOCKS => c_uint, 1 => c_uint, 1 => c_uint,
            Workload::THREADS => c_uint, 1 => c_uint, 1 => c_uint,
            0 => c_uint, null_mut() => Handle,
            parameters.as_ptr() => *const Handle, null() => *const Handle
        ))?;
        call!(cuda, cuCtxSynchronize())?;
        call!(cuda, cuMemcpyDtoH_v2(
            words.as_mut_ptr() => *mut u32, memory => u64, Workload::BYTES => usize
        ))?;
    }
    Ok(workload.check_kernel(&words))
}

fn judge(error: CallError) -> Probe {
    let CallError::Call { code, .. } = error else {
        return Probe::Impossible(error.to_string());
    };
    let (verdict, meaning): (fn(String) -> Probe, _) = match code {
        2 => (Probe::Busy, "out of memory"),
        46 => (Probe::Busy, "the device is busy or unavailable"),
        34 => (Probe::Impossible, "libcuda.so.1 is the SDK's stub, not the driver"),
        209 | 218 | 221..=223 => (Probe::Impossible, "the driver cannot compile the probe's PTX"),
        100 => (Probe::Sick, "CUDA does not find the device"),
        214 => (Probe::Sick, "an uncorrectable memory error"),
        220 => (Probe::Sick, "an uncorrectable NVLink error"),
        802 => (Probe::Sick, "the system is not ready; is the fabric manager running?"),
        803 | 804 => (Probe::Sick, "libcuda.so.1 does not match the kernel's driver"),
        _ => return Probe::Sick(error.to_string()),
    };
    verdict(format!("{error}: {meaning}"))
}
