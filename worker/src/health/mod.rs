//! Telling a sick or busy GPU from a bad commit. Only evidence from the device excuses a failure.

mod check_in;
mod clinic;
mod cross_check;
mod examination;
mod ward;

pub(crate) use check_in::{CheckIn, Intrusion, Signs, TurnedAway};
pub use clinic::HealthSettings;
pub(crate) use clinic::{Clinic, Status};
pub(crate) use ward::Ward;
