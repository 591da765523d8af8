//! NVIDIA GPUs. This process uses only NVML; CUDA is called in helper processes.

mod cuda;
mod discovery;
mod events;
mod mask;
mod meter;
mod nvml;
mod probe;
mod warm;

pub(crate) use cuda::CUDA_DEVICES;
pub(crate) use discovery::{CudaOrder, discover};
pub(crate) use events::{Watch, listen};
pub(crate) use mask::apply_masks;
pub(crate) use meter::Meter;
pub(crate) use probe::CUDA_PROBE;
pub(crate) use warm::WARM_HOLDER;
pub use warm::WarmHolder;
