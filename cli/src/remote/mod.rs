//! Talking to a server, as a user or as a worker.

mod client;
mod credentials;
mod ship;
mod transport;

pub use client::{Client, ClientError};
pub use credentials::{Announcement, ServerSettings};
pub use ship::{Depot, ship};
pub use transport::OverHttp;
