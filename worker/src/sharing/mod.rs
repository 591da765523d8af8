//! Several tests on a GPU at once, with the verdicts that they would get alone.

mod confirm;
mod modes;
mod width;

pub(crate) use confirm::Confirmations;
pub(crate) use modes::{MpsEnvironments, Seat, Sharing};
