//! The HTTP service.

mod auth;
mod extract;
mod listen;
mod problem;
mod router;
mod routes;

pub use listen::{ListenError, Listener, Tls};
pub use router::Service;
