//! What the probes share.

mod verdict;

pub use verdict::{Fault, check, fresh_seed, report};
