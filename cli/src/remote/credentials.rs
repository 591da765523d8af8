//! Which server, and with which token.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reqwest::{Certificate, Url};

use super::Client;
use crate::exit::BadInput;
use crate::settings::given;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Server")]
pub struct ServerSettings {
    /// Use this server, such as http://127.0.0.1:7480
    #[arg(long, global = true, env = "GPULANE_SERVER", value_name = "URL")]
    server: Option<String>,

    /// A file that holds the token; or set GPULANE_TOKEN
    #[arg(long, global = true, env = "GPULANE_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<std::ffi::OsString>,

    /// Trust this certificate authority (PEM) for the server, and no other
    #[arg(long, global = true, env = "GPULANE_CA_CERT", value_name = "FILE")]
    ca_cert: Option<std::ffi::OsString>,

    /// Send the token unencrypted to another host, on a network that you trust
    #[arg(long, global = true, env = "GPULANE_PLAIN_HTTP", value_parser = clap::builder::FalseyValueParser::new())]
    plain_http: bool,

    /// Never an option: every user can read a command line.
    #[arg(skip = std::env::var("GPULANE_TOKEN").ok())]
    token: Option<String>,
}

impl ServerSettings {
    /// Whether the server was named on the command line, and not only in the environment.
    pub fn is_typed(&self) -> bool {
        given(&self.server).is_some() && self.server != std::env::var("GPULANE_SERVER").ok()
    }

    /// `None` if no server is named.
    pub fn client(&self, data_dir: impl FnOnce() -> Result<PathBuf>) -> Result<Option<Client>> {
        let Some(text) = given(&self.server) else { return Ok(None) };
        let url =
            Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.filter(|url| url.username().is_empty() && url.query().is_none());
        let url = url.ok_or_else(|| {
            BadInput("--server: write it like https://gpus.example.com:7480".into())
        })?;
        let address = loopback_address(&url);

        let token = match (given(&self.token_file), given(&self.token)) {
            (Some(file), _) => Some(read_token(Path::new(file))?),
            (None, Some(token)) => Some(token.trim().to_owned()),
            (None, None) => address
                .zip(data_dir().ok())
                .and_then(|(to, folder)| Announcement::token_for(&folder, to)),
        };
        if token.is_some() && url.scheme() == "http" && address.is_none() && !self.plain_http {
            let message =
                format!("the token would go to {url} unencrypted; use https, or add --plain-http");
            return Err(BadInput(message).into());
        }

        gpulane_server::install_tls_provider();
        let mut http = reqwest::Client::builder();
        if address.is_some() {
            http = http.no_proxy();
        }
        if let Some(file) = given(&self.ca_cert) {
            let unusable =
                |cause: String| BadInput(format!("--ca-cert {}: {cause}", file.display()));
            let pem = fs::read(file).map_err(|error| unusable(error.to_string()))?;
            let authorities = Certificate::from_pem_bundle(&pem).ok().filter(|all| !all.is_empty());
            http = http.tls_certs_only(
                authorities.ok_or_else(|| unusable("holds no PEM certificate".into()))?,
            );
        } else if url.scheme() == "http" {
            // The system's certificates are slow to load, and a container may have none.
            http = http.tls_certs_only([]);
        }
        Client::new(http, &url, token.as_deref()).map(Some)
    }
}

fn loopback_address(url: &Url) -> Option<SocketAddr> {
    let ip: IpAddr = match url.host_str()? {
        "localhost" => [127, 0, 0, 1].into(),
        host => host.trim_matches(['[', ']']).parse().ok()?,
    };
    ip.is_loopback().then_some(SocketAddr::new(ip, url.port_or_known_default()?))
}

fn read_token(file: &Path) -> Result<String, BadInput> {
    let text = fs::read_to_string(file)
        .map_err(|e| BadInput(format!("cannot read {}: {e}", file.display())))?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}

/// Tells this user's commands that their own server is listening, so that they may send it the
/// admin token. It lasts as long as the server: anyone could take the port afterwards.
pub struct Announcement {
    _lock: File,
}

impl Announcement {
    pub fn token_file(data_dir: &Path) -> PathBuf {
        data_dir.join("admin-token")
    }

    /// The admin token that this data folder holds, if any.
    pub fn stored_token(data_dir: &Path) -> Option<String> {
        read_token(&Self::token_file(data_dir)).ok()
    }

    pub fn store_token(data_dir: &Path, secret: &str) -> Result<()> {
        let store = || -> io::Result<()> {
            // A temporary file is readable by its owner alone.
            let mut draft = tempfile::NamedTempFile::new_in(data_dir)?;
            writeln!(draft, "{secret}")?;
            Ok(draft.persist(Self::token_file(data_dir)).map(drop)?)
        };
        store().with_context(|| format!("cannot write {}", Self::token_file(data_dir).display()))
    }

    pub fn make(data_dir: &Path, address: SocketAddr) -> io::Result<Self> {
        fs::create_dir_all(data_dir.join("listening"))?;
        let file = File::create(data_dir.join("listening").join(address.to_string()))?;
        file.lock()?;
        Ok(Self { _lock: file })
    }

    fn token_for(data_dir: &Path, address: SocketAddr) -> Option<String> {
        let any: IpAddr = if address.is_ipv4() { [0; 4].into() } else { [0; 16].into() };
        let is_live = |ip: IpAddr| {
            let name = SocketAddr::new(ip, address.port()).to_string();
            File::open(data_dir.join("listening").join(name))
                .is_ok_and(|file| file.try_lock_shared().is_err())
        };
        Self::stored_token(data_dir).filter(|_| is_live(address.ip()) || is_live(any))
    }
}
