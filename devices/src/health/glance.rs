//! Whether a GPU is busy, for `gpulane exec`, which may load no driver and has little time.

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use super::sensors::read_usage;
use super::{SensorError, Usage, simulated};
use crate::helper::{Helper, Role};
use crate::locks::LockFolder;
use crate::{Gpu, nvidia};

/// Prints one GPU's usage as a line of JSON.
pub(crate) const USAGE: Role = Role { name: "__usage", main: print_usage };

const ORDER: &str = "GPULANE_USAGE_OF";
const PATIENCE: Duration = Duration::from_secs(30);

/// Why a test cannot start on the GPU now. Asking a driver takes several times as long as the rest
/// of a call, so a real GPU is looked at only if discovery found that it is easily blocked.
pub fn obstacle_at_a_glance(gpu: &Gpu, locks: &LockFolder) -> Option<String> {
    let usage = match (gpu.simulated, gpu.is_easily_blocked) {
        (true, _) => Ok(simulated::usage(gpu, locks)),
        (false, true) => ask_helper(gpu, locks)?,
        (false, false) => return None,
    };
    match usage {
        Ok(usage) => usage.obstacle(0),
        Err(SensorError::Unsupported(_)) => None,
        Err(error) => Some(error.to_string()),
    }
}

fn ask_helper(gpu: &Gpu, locks: &LockFolder) -> Option<Result<Usage, SensorError>> {
    let order = serde_json::to_string(&(gpu, locks.lock_file(&gpu.id))).ok()?;
    match Helper::ask(&USAGE, &[(ORDER, Some(order))], PATIENCE) {
        Err(error) if error.kind() == ErrorKind::TimedOut => Some(Err(SensorError::Hung)),
        // A preloaded profiler or interposer may print lines of its own.
        output => output.ok()?.lines().find_map(|line| serde_json::from_str(line).ok()),
    }
}

fn print_usage() -> ExitCode {
    let print = || -> io::Result<()> {
        let order = std::env::var(ORDER).map_err(io::Error::other)?;
        let (gpu, lock_file): (Gpu, PathBuf) = serde_json::from_str(&order)?;
        let usage = read_usage(&gpu, &mut nvidia::Meter::default(), &lock_file);
        writeln!(io::stdout(), "\n{}", serde_json::to_string(&usage)?)
    };
    print().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
