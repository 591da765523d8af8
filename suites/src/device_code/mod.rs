//! Which GPUs a program was built for, from the headers of the device code inside it.

mod bundle;
mod code;
mod elf;
mod fatbin;
mod offload_image;
mod region;
mod target;

pub use code::{DeviceCode, read, read_from};
