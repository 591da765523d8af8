//! AMD GPUs, through the kernel's KFD topology. No ROCm library is loaded.

mod discovery;
mod kfd;
mod mask;
#[cfg(test)]
mod tests;

pub(crate) use discovery::discover;
pub(crate) use mask::apply_masks;
