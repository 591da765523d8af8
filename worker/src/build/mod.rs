//! Checking out and building a schedule's code. It holds no GPU, and needs none.

mod checkout;
mod steps;
mod workbench;

pub use steps::BuildLog;
pub use workbench::Workbench;
