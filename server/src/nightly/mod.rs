//! The bot that fires schedules, has them built and tested, and bisects what broke.

mod alone;
mod bisecting;
mod bot;
mod calendar;
mod clock;
mod firings;
mod triggers;

pub use bisecting::BisectError;
pub use bot::Bot;
pub(crate) use calendar::Calendar;
pub(crate) use triggers::{Event, TriggerError};
