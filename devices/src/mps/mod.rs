//! NVIDIA's Multi-Process Service, under which several processes' kernels run side by side.

mod control;
mod daemon;
mod descendants;
mod folder;
mod keeper;

pub use daemon::{MOST_CLIENTS, Mps};
pub use descendants::terminate_descendants;
pub(crate) use keeper::KEEPER;
