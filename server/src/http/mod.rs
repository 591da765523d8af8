//! The HTTP service.

mod auth;
mod extract;
mod listen;
mod problem;
mod router;
mod routes;

pub use listen::{ListenError, Listener, Tls, install_tls_provider};
pub use router::Service;
