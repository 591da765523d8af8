//! The parts of the sharing benchmark.

mod suite;
mod trial;

pub use suite::{Kind, Suite, TIMEOUT_S};
pub use trial::{CAP, Rig};
