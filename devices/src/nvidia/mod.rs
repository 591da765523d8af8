//! NVIDIA GPUs. This process uses only NVML; CUDA is called in helper processes.

mod cuda;
mod discovery;
mod mask;
mod nvml;
mod warm;

pub(crate) use cuda::CUDA_DEVICES;
pub(crate) use discovery::{CudaOrder, discover};
pub(crate) use mask::apply_masks;
pub(crate) use warm::WARM_HOLDER;
pub use warm::WarmHolder;
