//! The lock protocol: on a host, these files are the only authority over who may use a GPU.

mod cap;
mod folder;
mod lane;
mod slots;
mod ticket;
mod turn;

pub(crate) use folder::{Access, file_stem, open_existing};
pub use folder::{LockError, LockFolder};
pub use lane::{Lane, Share};
pub use turn::{Turn, Waiter, Want};
