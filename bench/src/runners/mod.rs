//! The ways to run a workload: gpulane and its peers.

mod cold;
mod ctest;
mod gpulane;
mod lit;
mod runner;
mod spawn_loop;

pub use cold::Cold;
pub use ctest::Ctest;
pub use gpulane::{Device, Gpulane, with_defaults};
pub use lit::Lit;
pub use runner::Runner;
pub use spawn_loop::SpawnLoop;
