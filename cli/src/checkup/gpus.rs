//! Drivers, masks, and each GPU.

use std::collections::BTreeSet;

use anyhow::Result;
use gpulane_devices::health::{Probe, ProbeSettings, Sensors, probe};
use gpulane_devices::locks::{Lane, LockFolder, Share, Turn, Waiter, Want};
use gpulane_devices::mps::Mps;
use gpulane_devices::{Gpu, Masks, Unavailable, Visible};
use gpulane_model::{DeviceState, Vendor};

use super::Finding;
use crate::gpu_state::observe;

const SEE_THE_DRIVER: &str = "See `dmesg`, and what `nvidia-smi` or `rocm-smi` says as this user.";

/// `all` is before any mask. A host that only submits to a server needs no GPU.
pub fn drivers(all: &Visible, needs_a_gpu: bool) -> Vec<Finding> {
    if all.gpus.is_empty() {
        let seen = [&["no GPU can be used".to_owned()], &all.notes[..]].concat().join("; ");
        let advice = "Install the driver, and in a container pass the GPUs in. \
                      To try gpulane without one, add --simulate sm_90:2.";
        let finding = if needs_a_gpu {
            Finding::problem("driver", seen, advice)
        } else {
            Finding::note("driver", seen, "That matters only if this host is to be a worker.")
        };
        return vec![finding];
    }
    let driver = |gpu: &Gpu| {
        let unknown = if gpu.simulated { "simulated" } else { "of an unknown version" };
        format!("{} {}", gpu.arch.vendor(), gpu.driver.as_deref().unwrap_or(unknown))
    };
    let drivers: BTreeSet<String> = all.gpus.iter().map(driver).collect();
    drivers.into_iter().map(|driver| Finding::ok("driver", driver)).collect()
}

pub fn masks(masks: &Masks, all: &Visible, visible: &Visible) -> Finding {
    let own_notes = visible.notes.iter().filter(|note| !all.notes.contains(note));
    let seen = own_notes.cloned().collect::<Vec<_>>().join("; ");
    if seen.is_empty() {
        Finding::ok("masks", format!("no GPU is hidden ({masks})"))
    } else if visible.gpus.is_empty() {
        Finding::problem("masks", seen, "Unset it, or name an id from `gpulane devices` in it.")
    } else {
        Finding::note("masks", seen, "gpulane uses only the others. Unset it to use them all.")
    }
}

pub fn unavailable(gpu: &Unavailable) -> Finding {
    Finding::problem("gpu", format!("{} is unavailable: {}", gpu.id, gpu.reason), SEE_THE_DRIVER)
}

pub fn state(gpu: &Gpu, locks: &LockFolder, sensors: &Sensors) -> Result<Finding> {
    let (state, why) = observe(gpu, locks, sensors)?;
    let why = why.map(|why| format!(": {why}")).unwrap_or_default();
    let seen = format!("{} ({}, {}) is {state}{why}", gpu.id, gpu.name, gpu.arch);
    let resume = format!("`gpulane resume {}` puts it back in service.", gpu.id);
    Ok(match state {
        DeviceState::Idle | DeviceState::Running => Finding::ok("gpu", seen),
        DeviceState::Busy => Finding::note(
            "gpu",
            seen,
            "Have that program take the lock, by starting it with `gpulane exec --`.",
        ),
        DeviceState::Drained => Finding::note("gpu", seen, &resume),
        DeviceState::Quarantined => {
            Finding::problem("gpu", seen, &format!("Once it is mended, {resume}"))
        }
        DeviceState::Unavailable => Finding::problem("gpu", seen, SEE_THE_DRIVER),
    })
}

/// It changes no quarantine.
pub fn computes(gpu: &Gpu, locks: &LockFolder, settings: &ProbeSettings) -> Result<Finding> {
    let id = &gpu.id;
    let want = Want { accepted: vec![(id.clone(), 0)], count: 1, share: Share::Whole };
    let Turn::Granted(lanes) = Waiter::new(locks, want).try_take(|_| false)? else {
        let seen = format!("{id} was skipped: others hold its lock or wait for it");
        return Ok(Finding::note("probe", seen, "Try again when it is idle."));
    };
    let probed = probe(gpu, locks, settings);
    lanes.into_iter().for_each(Lane::release);
    Ok(match probed {
        Probe::Healthy => Finding::ok("probe", format!("{id} gave the right answer")),
        Probe::Busy(why) => {
            Finding::note("probe", format!("{id} is busy: {why}"), "Try again when it is idle.")
        }
        Probe::Sick(why) => Finding::problem(
            "probe",
            format!("{id} is sick: {why}"),
            "See `dmesg`. It may need a reset or a reboot, which gpulane never does.",
        ),
        Probe::Impossible(why) => {
            let seen = format!("{id} cannot be probed: {why}");
            match (&settings.command, gpu.arch.vendor()) {
                (Some(_), _) => Finding::problem("probe", seen, "Check --probe-command."),
                (None, Vendor::Nvidia) => Finding::problem(
                    "probe",
                    seen,
                    "Install the driver's libraries, and keep CUDA's stubs out of LD_LIBRARY_PATH.",
                ),
                // Tests can use ROCr without HIP.
                (None, Vendor::Amd) => Finding::note(
                    "probe",
                    seen,
                    "Install HIP, set ROCM_PATH, or give --probe-command.",
                ),
            }
        }
    })
}

/// `None` where there is no GPU that it could serve.
pub fn mps(gpus: &[Gpu]) -> Option<Finding> {
    let gpu = gpus.iter().find(|gpu| !gpu.simulated && gpu.arch.vendor() == Vendor::Nvidia)?;
    Some(match Mps::obstacle(gpu) {
        None => Finding::ok("mps", "it is installed"),
        Some(why) => Finding::note(
            "mps",
            why,
            "Without it, tests that share a GPU are time-sliced. It comes with NVIDIA's driver.",
        ),
    })
}
