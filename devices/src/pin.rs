//! The environment that shows a process its GPUs and no others.

use gpulane_model::Pin;

use crate::Gpu;
use crate::gpu::Address;
use crate::masks::{CUDA, CUDA_ORDER, HIP, OPENCL, PCI_ORDER, ROCR};

/// Variables to set (`Some`) or remove (`None`) so that a process sees exactly `gpus`, in that
/// order, whatever masks it would have inherited. With no `gpus` it sees none.
///
/// Where `pin` could name the wrong GPU or none, the other way is used.
///
/// # Panics
/// If `gpus` are not all of one vendor.
pub fn pin_environment(gpus: &[&Gpu], pin: Pin) -> Vec<(&'static str, Option<String>)> {
    let none = || Some(String::new());
    let Some(first) = gpus.first() else {
        return vec![(CUDA, none()), (ROCR, none()), (HIP, None), (OPENCL, None)];
    };
    assert!(
        gpus.iter().all(|gpu| gpu.arch.vendor() == first.arch.vendor()),
        "a process is pinned to GPUs of one vendor"
    );
    let indices = list(gpus.iter().map(|gpu| index(gpu)));
    let uuids = list(gpus.iter().map(|gpu| uuid(gpu)));
    let (mask, by_index) = match (pin, uuids, indices) {
        (Pin::Uuid, Some(uuids), _) | (Pin::Index, Some(uuids), None) => (Some(uuids), false),
        (_, _, indices) => (indices, true),
    };
    match first.address {
        Address::Cuda { .. } => {
            let mut variables = vec![(CUDA, mask), (ROCR, none()), (HIP, None), (OPENCL, None)];
            variables.extend(by_index.then(|| (CUDA_ORDER, Some(PCI_ORDER.to_owned()))));
            variables
        }
        Address::Rocr { beside_nvidia, .. } => vec![
            // Some frameworks read CUDA's mask on AMD too, so it is set only if it has work to do.
            (CUDA, beside_nvidia.then(String::new)),
            (ROCR, mask),
            // HIP counts what ROCr left, and would read CUDA's mask if it had none of its own.
            (HIP, list((0..gpus.len()).map(Some))),
            (OPENCL, None),
        ],
    }
}

fn index(gpu: &Gpu) -> Option<usize> {
    match gpu.address {
        Address::Cuda { index } => index,
        Address::Rocr { index, .. } => Some(index),
    }
}

fn uuid(gpu: &Gpu) -> Option<&str> {
    match &gpu.address {
        Address::Cuda { .. } => Some(gpu.id.as_str()),
        Address::Rocr { uuid, .. } => uuid.as_deref(),
    }
}

/// `None` if any entry is.
fn list(entries: impl Iterator<Item = Option<impl ToString>>) -> Option<String> {
    let entries: Option<Vec<_>> = entries.map(|entry| Some(entry?.to_string())).collect();
    Some(entries?.join(","))
}
