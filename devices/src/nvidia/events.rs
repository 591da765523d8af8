//! Listens for Xid events. nvml-wrapper's own calls drop an event's MIG instance, and free the whole
//! set when one card refuses to join it.
#![expect(unsafe_code, reason = "calls into NVML")]

use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use gpulane_model::DeviceId;
use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{Device, EventSet, Nvml};
use nvml_wrapper_sys::bindings::{nvmlDevice_t, nvmlEventData_t};

use super::meter::library;
use crate::health::XidHistory;

const XID: u64 = EventTypes::CRITICAL_XID_ERROR.bits();
/// In an event that belongs to no one MIG instance.
const NO_INSTANCE: u32 = u32::MAX;
const WAIT_MS: u32 = 1000;

/// A GPU whose events are wanted.
pub(crate) struct Watch {
    gpu: DeviceId,
    history: XidHistory,
    /// Dropped once its events are being collected, or cannot be.
    _until_listening: Sender<()>,
}

impl Watch {
    pub fn new(gpu: DeviceId, history: XidHistory, until_listening: Sender<()>) -> Self {
        Self { gpu, history, _until_listening: until_listening }
    }
}

struct Source {
    card: nvmlDevice_t,
    /// A MIG device's GPU instance and compute instance.
    instance: Option<[u32; 2]>,
    history: XidHistory,
}

pub(crate) fn listen(watches: Vec<Watch>, is_wanted: impl Fn() -> bool) {
    let Ok(nvml) = library() else { return };
    let Ok(set) = nvml.create_event_set() else { return };
    let mut sources = Vec::new();
    for watch in watches {
        match register(nvml, &set, &watch, &sources) {
            Ok(source) => sources.push(source),
            Err(error) => tracing::debug!(gpu = %watch.gpu, %error, "no Xid events will be seen"),
        }
    }
    while !sources.is_empty() && is_wanted() {
        match wait(&set) {
            Ok(event) if event.eventType & XID != 0 => {
                for source in sources.iter().filter(|source| source.had(&event)) {
                    source.history.add(u32::try_from(event.eventData).unwrap_or(u32::MAX));
                }
            }
            Ok(_) | Err(NvmlError::Timeout) => {}
            // A lost card fails the call at once, but the others still have events.
            Err(_) => thread::sleep(Duration::from_millis(100)),
        }
    }
}

impl Source {
    fn had(&self, event: &nvmlEventData_t) -> bool {
        let covers = |named, own| named == NO_INSTANCE || named == own;
        self.card == event.device
            && self.instance.is_none_or(|[gpu, compute]| {
                covers(event.gpuInstanceId, gpu) && covers(event.computeInstanceId, compute)
            })
    }
}

fn register(
    nvml: &Nvml,
    set: &EventSet,
    watch: &Watch,
    earlier: &[Source],
) -> Result<Source, NvmlError> {
    let device = nvml.device_by_uuid(watch.gpu.as_str())?;
    let (card, instance) = if device.mig_is_mig_device_handle().unwrap_or(false) {
        (device.mig_parent_device()?, Some(instance_ids(nvml, &device)?))
    } else {
        (device, None)
    };
    // SAFETY: a handle is valid until NVML is shut down, which it never is.
    let card = unsafe { card.handle() };
    if earlier.iter().all(|source| source.card != card) {
        let register = nvml_sym(nvml.lib().nvmlDeviceRegisterEvents.as_ref())?;
        // SAFETY: both handles are valid, and only this thread uses the set.
        nvml_try(unsafe { register(card, XID, set.handle()) })?;
    }
    Ok(Source { card, instance, history: watch.history.clone() })
}

fn instance_ids(nvml: &Nvml, device: &Device) -> Result<[u32; 2], NvmlError> {
    let calls =
        [&nvml.lib().nvmlDeviceGetGpuInstanceId, &nvml.lib().nvmlDeviceGetComputeInstanceId];
    let mut ids = [0; 2];
    for (call, id) in calls.into_iter().zip(&mut ids) {
        // SAFETY: the handle is valid, and the call only writes `id`.
        nvml_try(unsafe { nvml_sym(call.as_ref())?(device.handle(), id) })?;
    }
    Ok(ids)
}

fn wait(set: &EventSet) -> Result<nvmlEventData_t, NvmlError> {
    let wait = nvml_sym(set.nvml.lib().nvmlEventSetWait_v2.as_ref())?;
    // SAFETY: the event is numbers and a pointer, which may be zero, and the call only writes it.
    unsafe {
        let mut event = std::mem::zeroed();
        nvml_try(wait(set.handle(), &mut event, WAIT_MS)).map(|()| event)
    }
}
