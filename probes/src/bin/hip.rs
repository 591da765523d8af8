//! Has the first visible AMD GPU fill memory through `hip-runtime-sys`, and checks the result.
//!
//! The runtime fills with a kernel of its own, so no code has to be built for the architecture.

use std::process::ExitCode;
use std::ptr::null_mut;

use gpulane_probes::{Fault, check, fresh_seed, report};
use hip_runtime_sys::{
    hipDeviceSynchronize, hipError_t, hipInit, hipMalloc, hipMemcpyDtoH, hipMemsetD32, hipSetDevice,
};

const WORDS: usize = 1 << 18;
const BYTES: usize = WORDS * size_of::<u32>();

fn main() -> ExitCode {
    report(probe())
}

#[expect(unsafe_code, reason = "calls into HIP")]
fn probe() -> Result<(), Fault> {
    let (seed, mut memory, mut words) = (fresh_seed(), null_mut(), vec![0_u32; WORDS]);
    // SAFETY: `memory` and `words` are both `BYTES` long.
    unsafe {
        succeed("hipInit", hipInit(0))?;
        succeed("hipSetDevice", hipSetDevice(0))?;
        succeed("hipMalloc", hipMalloc(&mut memory, BYTES))?;
        succeed("hipMemsetD32", hipMemsetD32(memory, seed.cast_signed(), WORDS))?;
        succeed("hipDeviceSynchronize", hipDeviceSynchronize())?;
        succeed("hipMemcpyDtoH", hipMemcpyDtoH(words.as_mut_ptr().cast(), memory, BYTES))?;
    }
    check(&words, |_| seed)
}

/// The number is shown, since a newer runtime has errors that these bindings have no name for.
fn succeed(function: &str, result: hipError_t) -> Result<(), Fault> {
    let why = format!("{function} returned error {}", result as u32);
    match result {
        hipError_t::hipSuccess => Ok(()),
        hipError_t::hipErrorOutOfMemory => Err(Fault::Busy(why)),
        _ => Err(Fault::Sick(why)),
    }
}
