//! The socket, and TLS on it.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use hyper_util::rt::TokioTimer;

use super::Service;

/// Also how long an idle connection is kept.
const HEADER_PATIENCE: Duration = Duration::from_secs(60);
/// Long polls and event streams would never end by themselves, and their clients come back.
const SHUTDOWN_PATIENCE: Duration = Duration::from_millis(500);

/// What keeps tokens secret on the way.
#[derive(Debug, Clone)]
pub enum Tls {
    /// Nothing, so only loopback may be used.
    None,
    Own {
        certificate: PathBuf,
        key: PathBuf,
    },
    /// The administrator's word that a proxy provides it.
    ByProxy,
}

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error(
        "{0} is not a loopback address, and tokens would cross the network in the clear; \
         add --tls-cert and --tls-key, or --behind-proxy if a proxy provides TLS"
    )]
    NeedsTls(SocketAddr),
    #[error("cannot use {} and {} for TLS: {}", .0.display(), .1.display(), .2)]
    Certificate(PathBuf, PathBuf, io::Error),
    #[error("cannot listen on {0}: {1}")]
    Bind(SocketAddr, io::Error),
}

/// Call it before making a TLS server or any HTTP client.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is far quicker to build")]
pub fn install_tls_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
    tls: Option<RustlsConfig>,
    is_https: bool,
}

impl Listener {
    pub async fn bind(address: SocketAddr, tls: Tls) -> Result<Self, ListenError> {
        let is_https = !matches!(tls, Tls::None);
        let tls = match tls {
            Tls::None if !address.ip().is_loopback() => return Err(ListenError::NeedsTls(address)),
            Tls::None | Tls::ByProxy => None,
            Tls::Own { certificate, key } => {
                install_tls_provider();
                let config = RustlsConfig::from_pem_file(&certificate, &key).await;
                Some(config.map_err(|error| ListenError::Certificate(certificate, key, error))?)
            }
        };
        let bind = || {
            let socket = TcpListener::bind(address)?;
            socket.set_nonblocking(true)?;
            Ok(Self { address: socket.local_addr()?, socket, tls, is_https })
        };
        bind().map_err(|error| ListenError::Bind(address, error))
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// Serves until `stop` resolves.
    pub async fn serve(self, service: Service, stop: impl Future<Output = ()>) -> io::Result<()> {
        let handle = axum_server::Handle::new();
        let mut server = axum_server::from_tcp(self.socket)?.handle(handle.clone());
        server.http_builder().http1().timer(TokioTimer::new()).header_read_timeout(HEADER_PATIENCE);
        let app = Service { is_https: self.is_https, ..service }.router().into_make_service();
        let serving = async {
            match self.tls {
                None => server.acceptor(NoDelayAcceptor).serve(app).await,
                Some(tls) => {
                    server
                        .acceptor(RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor))
                        .serve(app)
                        .await
                }
            }
        };
        let stopping = async {
            stop.await;
            handle.graceful_shutdown(Some(SHUTDOWN_PATIENCE));
            Ok(())
        };
        tokio::try_join!(serving, stopping).map(drop)
    }
}
