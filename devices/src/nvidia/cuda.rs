//! The CUDA driver, which only helper processes load.

use std::ffi::{c_int, c_uint};
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use libloading::Library;

use crate::Masks;
use crate::helper::{Helper, Role};
use crate::masks::{CUDA, CUDA_ORDER};
use crate::runtime::CallError;

const NO_DEVICE: c_int = 100;
/// The mask names a GPU twice.
const INVALID_DEVICE: c_int = 101;

/// Prints `ok` and the UUID of each GPU that CUDA shows it, on one line; or else an error.
pub(crate) const CUDA_DEVICES: Role = Role { name: "__cuda-devices", main: print_uuids };

/// An initialised driver, with no context. It is never unloaded, since it has threads of its own.
pub(super) struct Cuda(pub &'static Library);

#[expect(unsafe_code, reason = "calls into libcuda")]
impl Cuda {
    pub fn init() -> Result<Self, CallError> {
        // SAFETY: the driver's library is made to be loaded at run time.
        let library = Box::leak(Box::new(unsafe { Library::new("libcuda.so.1") }?));
        // SAFETY: this is the signature in cuda.h.
        let code = unsafe { library.get::<unsafe extern "C" fn(c_uint) -> c_int>(b"cuInit")?(0) };
        check("cuInit", code).map(|()| Self(library))
    }

    fn uuids(&self) -> Result<Vec<uuid::Uuid>, CallError> {
        type GetCount = unsafe extern "C" fn(&mut c_int) -> c_int;
        type Get = unsafe extern "C" fn(&mut c_int, c_int) -> c_int;
        type GetUuid = unsafe extern "C" fn(&mut [u8; 16], c_int) -> c_int;
        // SAFETY: these are the signatures in cuda.h, and each call only writes its first argument.
        unsafe {
            let get_count = self.0.get::<GetCount>(b"cuDeviceGetCount")?;
            let get = self.0.get::<Get>(b"cuDeviceGet")?;
            // Only the newer call tells a MIG instance from its card.
            let newer = self.0.get::<GetUuid>(b"cuDeviceGetUuid_v2");
            let get_uuid = newer.or_else(|_| self.0.get(b"cuDeviceGetUuid"))?;
            let mut count = 0;
            check("cuDeviceGetCount", get_count(&mut count))?;
            let uuid = |ordinal| {
                let (mut device, mut bytes) = (0, [0; 16]);
                check("cuDeviceGet", get(&mut device, ordinal))?;
                check("cuDeviceGetUuid", get_uuid(&mut bytes, device))?;
                Ok(uuid::Uuid::from_bytes(bytes))
            };
            (0..count).map(uuid).collect()
        }
    }
}

fn check(function: &'static str, code: c_int) -> Result<(), CallError> {
    if code == 0 { Ok(()) } else { Err(CallError::Call { function, code }) }
}

fn print_uuids() -> ExitCode {
    let answer = match Cuda::init().and_then(|cuda| cuda.uuids()) {
        Ok(uuids) => uuids.iter().fold("ok".to_owned(), |line, uuid| format!("{line} {uuid}")),
        Err(CallError::Call { function: "cuInit", code: NO_DEVICE | INVALID_DEVICE }) => {
            "ok".into()
        }
        Err(error) => error.to_string(),
    };
    writeln!(io::stdout(), "{answer}").map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// The GPUs that CUDA shows a process with these masks, as UUIDs without a prefix.
pub(super) fn visible_uuids(masks: &Masks, patience: Duration) -> io::Result<Vec<String>> {
    let environment = [CUDA, CUDA_ORDER].map(|name| (name, masks.get(name).map(str::to_owned)));
    let output = Helper::ask(&CUDA_DEVICES, &environment, patience)?;
    // A preloaded profiler or interposer may print lines of its own.
    let uuids = output.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next() == Some("ok")).then(|| words.map(str::to_owned).collect())
    });
    let complaint = || output.lines().next_back().unwrap_or("its process ended without an answer");
    uuids.ok_or_else(|| io::Error::other(complaint()))
}
