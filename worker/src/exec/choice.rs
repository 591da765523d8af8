//! Which GPUs will do for a command.

use std::path::Path;

use gpulane_devices::Gpu;
use gpulane_model::{Arch, Need};
use gpulane_suites::device_code;

use super::ExecOptions;
use super::error::ExecError;

/// Those of `present` that the command may be given. `place` is where they are, for a message.
pub(super) fn fitting(
    mut present: Vec<Gpu>,
    place: &'static str,
    options: &ExecOptions,
    image: Option<&Path>,
) -> Result<Vec<Gpu>, ExecError> {
    let mut archs: Vec<Arch> = present.iter().map(|gpu| gpu.arch).collect();
    archs.sort_unstable();
    archs.dedup();
    let no_fit = |wanted| ExecError::NoFit { wanted, place, present: describe(&present, &archs) };

    let mut chosen = archs.clone();
    if !options.archs.is_empty() {
        chosen.retain(|arch| options.archs.contains(arch));
        if chosen.is_empty() {
            let names: Vec<_> = options.archs.iter().map(Arch::to_string).collect();
            return Err(no_fit(format!("--arch asks for {}", names.join(" or "))));
        }
    } else if let Some(image) = image {
        // A program need not be readable to run.
        let code = device_code::read(image).unwrap_or_default();
        chosen = code.choose(&archs);
        if chosen.is_empty() {
            return Err(no_fit(format!("{} is built for {code}", image.display())));
        }
    }

    let count = options.gpu_count();
    let need = |arch| Need { arch, gpus: count as u32, memory_mib: 0 };
    let supply = |arch| present.iter().filter(|gpu| need(arch).accepts(gpu.card())).count();
    if count > 1 {
        // A set is of one architecture.
        let richest = chosen.iter().copied().max_by_key(|&arch| supply(arch));
        chosen = Vec::from_iter(richest.filter(|&arch| supply(arch) >= count));
        if chosen.is_empty() {
            return Err(no_fit(format!("--gpus asks for {count} that fit and are alike")));
        }
    }
    present.retain(|gpu| chosen.iter().any(|&arch| need(arch).accepts(gpu.card())));
    Ok(present)
}

fn describe(gpus: &[Gpu], archs: &[Arch]) -> String {
    let count = |arch: &Arch| gpus.iter().filter(|gpu| gpu.arch == *arch).count();
    archs.iter().map(|arch| format!("{} x {arch}", count(arch))).collect::<Vec<_>>().join(", ")
}
