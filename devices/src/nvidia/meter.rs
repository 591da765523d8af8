//! Reads a GPU's processes and memory through NVML. Any of these calls can hang.

use std::sync::OnceLock;

use gpulane_model::DeviceId;
use nvml_wrapper::enum_wrappers::device::ComputeMode;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::nvml::{describe, optional};
use crate::gpu::whole_mib;
use crate::health::SensorError;
use crate::health::usage::{Client, Reading};

/// It is never shut down, since other threads may be inside it when the process exits.
pub(super) fn library() -> Result<&'static Nvml, SensorError> {
    static NVML: OnceLock<Result<Nvml, String>> = OnceLock::new();
    let nvml = NVML.get_or_init(|| Nvml::init().map_err(|error| describe(&error)));
    nvml.as_ref().map_err(|why| SensorError::Unsupported(why.clone()))
}

/// Keeps one GPU's handle, since finding it asks every card for its UUID.
#[derive(Default)]
pub(crate) struct Meter(Option<Device<'static>>);

impl Meter {
    pub fn read(&mut self, gpu: &DeviceId) -> Result<Reading, SensorError> {
        let device = match &mut self.0 {
            Some(device) => device,
            // This fails with `GpuLost` when any card is lost, which says nothing of ours.
            none => none.insert(
                library()?
                    .device_by_uuid(gpu.as_str())
                    .map_err(|error| SensorError::Unsupported(describe(&error)))?,
            ),
        };
        read(device).map_err(|error| SensorError::Lost(describe(&error)))
    }
}

fn read(device: &Device) -> Result<Reading, NvmlError> {
    let before = optional(device.memory_info())?;
    let compute = optional(device.running_compute_processes())?;
    let graphics = optional(device.running_graphics_processes())?;
    let after = optional(device.memory_info())?;
    // The smaller, or a process that came or went meanwhile would look like a leak.
    let memory = before.into_iter().chain(after).min_by_key(|memory| memory.used);

    let can_list = compute.is_some();
    let mut clients: Vec<Client> = Vec::new();
    for (listed, is_graphics) in [(compute, false), (graphics, true)] {
        let earlier = clients.len();
        for process in listed.into_iter().flatten() {
            let memory_mib = match process.used_gpu_memory {
                UsedGpuMemory::Used(bytes) => Some(whole_mib(bytes)),
                UsedGpuMemory::Unavailable => None,
            };
            if clients[..earlier].iter().all(|client| client.pid != process.pid) {
                clients.push(Client { pid: process.pid, memory_mib, is_graphics });
            }
        }
    }
    Ok(Reading {
        is_exclusive: optional(device.compute_mode())? == Some(ComputeMode::ExclusiveProcess),
        used_mib: memory.as_ref().filter(|_| can_list).map(|memory| whole_mib(memory.used)),
        free_mib: memory.map(|memory| whole_mib(memory.free)),
        clients,
    })
}
