//! AMD GPUs, through the kernel's KFD topology. Only the probe loads a ROCm library.

mod discovery;
mod kfd;
mod mask;
mod probe;
#[cfg(test)]
mod tests;
mod usage;

pub(crate) use discovery::discover;
pub(crate) use mask::apply_masks;
pub(crate) use probe::HIP_PROBE;
pub(crate) use usage::read_usage;
