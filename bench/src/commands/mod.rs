//! One module for each benchmark. It prints its measurements and returns its targets.

pub mod dashboard;
pub mod gpu;
pub mod hook;
pub mod overhead;
pub mod scale;
pub mod service;
pub mod share;
