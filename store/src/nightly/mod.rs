//! Schedules and what follows from them. Every server works on all of it: each step is stored only
//! if the row is still as it was read, together with the builds, runs and messages that it starts.

mod bisections;
mod builds;
mod firings;
mod outbox;
mod schedules;

pub use bisections::BisectionStep;
pub use firings::{FiringStep, NewFiring, RunStep};
pub use outbox::{Message, Parcel};
