//! The settings that every command takes, as options or from the environment.

use std::ffi::OsString;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gpulane_devices::Simulation;
use gpulane_devices::health::{ProbeSettings, Xid};
use gpulane_devices::locks::LockFolder;
use gpulane_model::{Origin, Span};
use gpulane_server::ArtifactStore;
use gpulane_store::{Location, Store};
use gpulane_worker::HealthSettings;

use crate::exit::BadInput;
use crate::remote::{Client, ServerSettings};
use crate::report::LogFormat;
use crate::storage::ArtifactSettings;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Settings")]
pub struct Settings {
    /// Where results are kept [default: ~/.local/share/gpulane]
    #[arg(long, global = true, env = "GPULANE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<OsString>,

    /// Where the GPU locks are; all users of a host must agree on it [default: /var/tmp/gpulane]
    #[arg(long, global = true, env = "GPULANE_LOCK_DIR", value_name = "DIR")]
    lock_dir: Option<OsString>,

    /// Stand in GPUs, such as sm_90:2,gfx942
    #[arg(long, global = true, env = "GPULANE_SIMULATE", value_name = "GPUS")]
    simulate: Option<String>,

    /// A postgres:// URL or a SQLite file [default: gpulane.db in the data folder]
    #[arg(
        long,
        global = true,
        env = "GPULANE_DATABASE",
        hide_env_values = true,
        value_name = "URL"
    )]
    database: Option<String>,

    /// Between probes of a quarantined GPU; it doubles with each that fails
    #[arg(
        long,
        global = true,
        env = "GPULANE_PROBE_INTERVAL",
        value_name = "TIME",
        default_value = "20s"
    )]
    probe_interval: gpulane_model::Span,

    #[arg(skip = std::env::var("GPULANE_DATABASE").ok())]
    inherited_database: Option<String>,

    /// The site's own health check, run by sh on a GPU after gpulane's probe
    #[arg(long, global = true, env = "GPULANE_PROBE_COMMAND", value_name = "COMMAND")]
    probe_command: Option<String>,

    /// How long a health probe may take [default: 30s]
    #[arg(long, global = true, env = "GPULANE_PROBE_TIMEOUT", value_name = "TIME")]
    probe_timeout: Option<String>,

    /// How gpulane's own messages are written to standard error
    #[arg(
        long,
        global = true,
        env = "GPULANE_LOG_FORMAT",
        value_name = "FORMAT",
        value_enum,
        ignore_case = true,
        default_value_t
    )]
    pub log_format: LogFormat,

    /// `database`, with what the environment added to it before its secrets were taken out.
    #[arg(skip)]
    location: Option<Location>,

    #[command(flatten)]
    artifacts: ArtifactSettings,

    #[command(flatten)]
    server: ServerSettings,
}

/// A variable that is set to nothing counts as unset.
pub fn given<T: AsRef<std::ffi::OsStr>>(setting: &Option<T>) -> Option<&T> {
    setting.as_ref().filter(|value| !value.as_ref().is_empty())
}

impl Settings {
    /// Created, for this user alone, if it is missing: logs can hold secrets.
    pub fn data_dir(&self) -> Result<PathBuf> {
        let xdg =
            || std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|p| p.is_absolute());
        let home = || Some(std::env::home_dir()?.join(".local/share"));
        let default = || Some(xdg().or_else(home)?.join("gpulane"));
        let folder = given(&self.data_dir).map(PathBuf::from).or_else(default);
        let folder = folder.ok_or(BadInput("there is no home folder; set --data-dir".into()))?;
        let folder = std::path::absolute(folder)?;
        if !folder.is_dir() {
            let create = || {
                std::fs::create_dir_all(folder.parent().unwrap_or(&folder))?;
                std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)
            };
            create()
                .with_context(|| format!("cannot create the data folder {}", folder.display()))?;
        }
        Ok(folder)
    }

    /// Takes an earlier run's simulation and lock folder, where none is given now.
    pub fn inherit(&mut self, origin: &Origin) {
        self.simulate = given(&self.simulate).or(origin.simulate.as_ref()).cloned();
        self.lock_dir = given(&self.lock_dir).cloned().or(origin.lock_dir.as_ref().map(Into::into));
    }

    pub fn custom_lock_dir(&self) -> Option<&Path> {
        given(&self.lock_dir).map(Path::new)
    }

    pub fn locks(&self) -> Result<LockFolder> {
        Ok(LockFolder::open(self.custom_lock_dir().unwrap_or(Path::new(LockFolder::DEFAULT)))?)
    }

    pub fn simulation(&self) -> Result<Option<Simulation>> {
        let parsed = given(&self.simulate).map(|gpus| gpus.parse()).transpose();
        Ok(parsed.map_err(|error| BadInput(format!("--simulate: {error}")))?)
    }

    /// Also refuses a bad `GPULANE_XID`.
    pub fn probe_settings(&self) -> Result<ProbeSettings> {
        Xid::check_overrides().map_err(|error| BadInput(error.to_string()))?;
        let refuse = |why: String| BadInput(format!("--probe-timeout: {why}"));
        let timeout = match given(&self.probe_timeout).map(|text| text.parse::<Span>()) {
            None => ProbeSettings::default().timeout,
            Some(span) => span.map_err(|error| refuse(error.to_string()))?.duration(),
        };
        if timeout.is_zero() {
            return Err(refuse("it must be more than zero".into()).into());
        }
        Ok(ProbeSettings { command: given(&self.probe_command).cloned(), timeout })
    }

    /// Reads the variables that hold the keys to a server's storage, and returns their names.
    pub fn read_storage_secrets(&mut self) -> Vec<String> {
        self.location = self.database().and_then(|url| url.parse().ok());
        let postgres = ["PGPASSWORD", "PGPASSFILE", "PGSSLKEY"].map(String::from);
        self.artifacts.secret_variables().chain(postgres).collect()
    }

    fn location(&self) -> Result<Location> {
        Ok(match (&self.location, self.database()) {
            (Some(location), _) => location.clone(),
            (None, Some(url)) => url.parse()?,
            (None, None) => Location::Sqlite(self.data_dir()?.join("gpulane.db")),
        })
    }

    /// For commands to which an empty store, made from a mistyped path, would look like success.
    pub async fn require_store(&self) -> Result<()> {
        let (location, name) = (self.location()?, self.store_name()?);
        if location.has_store().await.with_context(|| format!("cannot open {name}"))? {
            return Ok(());
        }
        let message = match location {
            Location::Sqlite(_) => format!("there is no database at {name}"),
            Location::Postgres(_) => "gpulane has never used that PostgreSQL database".to_owned(),
        };
        Err(BadInput(message).into())
    }

    pub async fn open_store(&self) -> Result<Store> {
        let name = self.store_name()?;
        Store::open(&self.location()?).await.with_context(|| format!("cannot open {name}"))
    }

    /// For messages, so never the URL, which may hold a password.
    pub fn store_name(&self) -> Result<String> {
        Ok(match self.location()? {
            Location::Sqlite(path) => path.display().to_string(),
            Location::Postgres(_) => "the PostgreSQL database".to_owned(),
        })
    }

    pub fn health(&self) -> Result<HealthSettings> {
        let probe_interval = self.probe_interval.duration();
        Ok(HealthSettings { probe: self.probe_settings()?, probe_interval })
    }

    pub fn database(&self) -> Option<&str> {
        given(&self.database).map(String::as_str)
    }

    pub fn artifacts(&self) -> Result<ArtifactStore> {
        self.artifacts.open(|| self.data_dir())
    }

    /// A folder of spools. Each database or server has its own, so that no result is replayed into
    /// another.
    pub fn spools(&self, kind: &str, destination: Option<&str>) -> Result<PathBuf> {
        let suffix =
            destination.map(|url| format!("-{:.16}", blake3::hash(url.as_bytes()).to_hex()));
        Ok(self.data_dir()?.join(format!("{kind}{}", suffix.unwrap_or_default())))
    }

    /// For commands that work on the store itself, and would otherwise act on the wrong one.
    pub fn refuse_server(&self) -> Result<()> {
        if self.server.is_typed() {
            let message =
                "this works on the store itself; give --database or --data-dir, not --server";
            return Err(BadInput(message.into()).into());
        }
        Ok(())
    }

    /// `None` without `--server`.
    pub fn client(&self) -> Result<Option<Client>> {
        // What is typed wins over the environment.
        let is_database_typed =
            self.database().is_some() && self.database != self.inherited_database;
        match (is_database_typed, self.server.is_typed()) {
            (true, true) => Err(BadInput("give --database or --server, not both".into()).into()),
            (true, false) => Ok(None),
            (false, _) => self.server.client(|| self.data_dir()),
        }
    }

    pub fn require_client(&self) -> Result<Client> {
        Ok(self
            .client()?
            .ok_or(BadInput("name the server with --server or GPULANE_SERVER".into()))?)
    }
}
