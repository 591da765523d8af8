//! The HTTP service.

mod auth;
mod extract;
mod hooks;
mod listen;
mod monitoring;
mod pages;
mod problem;
mod router;
mod routes;
mod session;

pub use listen::{ListenError, Listener, Tls, install_tls_provider};
pub use router::Service;
