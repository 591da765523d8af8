//! The helper that runs one kernel through HIP. It passes no structure, since those change from one
//! version of ROCm to the next.
#![expect(unsafe_code, reason = "calls into HIP")]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::PathBuf;
use std::process::ExitCode;
use std::ptr::{from_mut, null, null_mut};

use libloading::Library;

use crate::health::{Probe, Workload, answer};
use crate::helper::Role;
use crate::runtime::{CallError, call};

pub(crate) const HIP_PROBE: Role = Role { name: "__probe-hip", main };

const SOURCE: &CStr = cr#"
extern "C" __global__ void probe(unsigned *out, unsigned multiplier, unsigned seed) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = i * multiplier + seed;
}"#;

type Handle = *mut c_void;
type Text = *const c_char;

fn main() -> ExitCode {
    let Some((hip, file)) = candidates().find_map(|file| Some((load(&file)?, file))) else {
        return answer(&Probe::Impossible("libamdhip64.so, the HIP runtime, was not found".into()));
    };
    // Before ROCm 6, the runtime's own library had the compiler's calls too.
    let compiler = load(&file.replace("libamdhip64", "libhiprtc")).unwrap_or(hip);
    answer(&run(hip, compiler).unwrap_or_else(judge))
}

fn candidates() -> impl Iterator<Item = String> {
    let rocm = std::env::var_os("ROCM_PATH").map_or_else(|| "/opt/rocm".into(), PathBuf::from);
    [PathBuf::new(), rocm.join("lib")].into_iter().flat_map(|folder| {
        [".7", ".6", ".5", ""]
            .map(|major| folder.join(format!("libamdhip64.so{major}")).display().to_string())
    })
}

/// It is never unloaded, since it has threads of its own.
fn load(file: &str) -> Option<&'static Library> {
    // SAFETY: ROCm's libraries are made to be loaded at run time.
    Some(Box::leak(Box::new(unsafe { Library::new(file) }.ok()?)))
}

/// Nothing is freed, since the process ends at once.
fn run(hip: &Library, compiler: &Library) -> Result<Probe, CallError> {
    let workload = Workload::new();
    let (mut memory, mut multiplier, mut seed) = (null_mut(), Workload::MULTIPLIER, workload.seed);
    let mut words = vec![0_u32; Workload::WORDS];
    // SAFETY: these are the signatures in hip_runtime_api.h, the kernel's parameters are those in
    // its source, and `words` is as long as what is copied into it.
    unsafe {
        call!(hip, hipInit(0 => c_uint))?;
        call!(hip, hipSetDevice(0 => c_int))?;
        call!(hip, hipMalloc(&mut memory => &mut Handle, Workload::BYTES => usize))?;
        let kernel = build_kernel(hip, compiler).ok();
        if let Some(kernel) = kernel {
            let parameters: [Handle; 3] = [
                from_mut(&mut memory).cast(),
                from_mut(&mut multiplier).cast(),
                from_mut(&mut seed).cast(),
            ];
            call!(hip, hipModuleLaunchKernel(
                kernel => Handle,
                Workload::BLOCKS => c_uint, 1 => c_uint, 1 => c_uint,
                Workload::THREADS => c_uint, 1 => c_uint, 1 => c_uint,
                0 => c_uint, null_mut() => Handle,
                parameters.as_ptr() => *const Handle, null() => *const Handle
            ))?;
        } else {
            call!(hip, hipMemsetD32(
                memory => Handle, seed.cast_signed() => c_int, Workload::WORDS => usize
            ))?;
        }
        call!(hip, hipDeviceSynchronize())?;
        call!(hip, hipMemcpyDtoH(
            words.as_mut_ptr() => *mut u32, memory => Handle, Workload::BYTES => usize
        ))?;
        Ok(if kernel.is_some() {
            workload.check_kernel(&words)
        } else {
            workload.check_fill(&words)
        })
    }
}

/// Given no option, hiprtc compiles for the current device.
fn build_kernel(hip: &Library, compiler: &Library) -> Result<Handle, CallError> {
    let (mut program, mut module, mut kernel, mut size) = (null_mut(), null_mut(), null_mut(), 0);
    // SAFETY: these are the signatures in hiprtc.h and hip_runtime_api.h, and `code` is as long as
    // the compiler says, and is never freed.
    unsafe {
        call!(compiler, hiprtcCreateProgram(
            &mut program => &mut Handle, SOURCE.as_ptr() => Text, c"probe.hip".as_ptr() => Text,
            0 => c_int, null() => *const Text, null() => *const Text
        ))?;
        call!(compiler, hiprtcCompileProgram(program => Handle, 0 => c_int, null() => *const Text))?;
        call!(compiler, hiprtcGetCodeSize(program => Handle, &mut size => &mut usize))?;
        let code = vec![0_u8; size].leak();
        call!(compiler, hiprtcGetCode(program => Handle, code.as_mut_ptr() => *mut u8))?;
        call!(hip, hipModuleLoadData(&mut module => &mut Handle, code.as_ptr() => *const u8))?;
        call!(hip, hipModuleGetFunction(
            &mut kernel => &mut Handle, module => Handle, c"probe".as_ptr() => Text
        ))?;
    }
    Ok(kernel)
}

fn judge(error: CallError) -> Probe {
    match error {
        CallError::Load(_) => Probe::Impossible(error.to_string()),
        CallError::Call { code: 2, .. } => Probe::Busy(format!("{error}: out of memory")),
        // Tests may bring a newer runtime than the host's, or use none.
        CallError::Call { function: "hipInit" | "hipSetDevice", .. }
        | CallError::Call { code: 98 | 209 | 303, .. } => {
            Probe::Impossible(format!("{error}: this HIP runtime may not support the GPU"))
        }
        CallError::Call { .. } => Probe::Sick(error.to_string()),
    }
}
