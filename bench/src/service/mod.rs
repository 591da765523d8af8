//! A real server, and the clients and network around it.

mod api;
mod delay;
mod load;
mod server;
mod timed_host;

pub use api::Api;
pub use delay::delaying_proxy;
pub use load::{Pace, passed, work_on, work_until_dry};
pub use server::Server;
pub use timed_host::{TEST_TIME, Tally, work_in_real_time};
