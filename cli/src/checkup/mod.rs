//! What `gpulane doctor` looks at.

mod finding;
pub mod gpus;
pub mod storage;

pub use finding::{Finding, Level};
