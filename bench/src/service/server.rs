//! `gpulane serve` and `gpulane worker` as processes, on loopback.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use gpulane_model::WorkerInfo;
use gpulane_test_database::TestDatabase;
use tempfile::TempDir;

use super::Api;
use crate::scratch::Scratch;
use crate::tool;

const START_PATIENCE: Duration = Duration::from_secs(60);

/// Its processes end when it is dropped.
pub struct Server {
    pub api: Api,
    pub address: SocketAddr,
    token: String,
    /// The server's is the first.
    processes: Vec<Child>,
    binary: PathBuf,
    folder: TempDir,
    /// Without one, SQLite in the folder.
    database_url: Option<String>,
    _throwaway: Option<TestDatabase>,
}

impl Server {
    /// On SQLite in the scratch folder, unless `postgres` names a server to make a database in.
    pub async fn start(binary: &Path, scratch: &Scratch, postgres: Option<&str>) -> Result<Self> {
        let database = postgres.map(TestDatabase::in_postgres);
        let url = database.as_ref().map(|database| database.url().to_owned());
        let mut server = Self::start_on(binary, scratch, url).await?;
        server._throwaway = database;
        Ok(server)
    }

    /// On a database that outlives it.
    pub async fn start_on(
        binary: &Path,
        scratch: &Scratch,
        database_url: Option<String>,
    ) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let folder = scratch.fresh_folder()?;
        let on_database = || {
            let mut command = command(binary, folder.path(), "server");
            command.envs(database_url.as_ref().map(|url| ("GPULANE_DATABASE", url)));
            command
        };
        let token = tool::first_line(on_database().args(["token", "create", "--role", "admin"]))?;
        let mut serve = on_database();
        serve.args(["serve", "--no-worker", "--listen", &address.to_string()]);
        let api = Api::new(format!("http://{address}"), token.clone())?;
        let (processes, binary) = (Vec::new(), binary.to_owned());
        let mut server =
            Self { api, address, token, processes, binary, folder, database_url, _throwaway: None };
        server.spawn(serve, &server.api.clone(), 0).await?;
        Ok(server)
    }

    /// A real worker with simulated GPUs, which reaches the server at `through`.
    pub async fn add_worker(&mut self, through: SocketAddr, gpus: usize) -> Result<()> {
        let mut worker = command(&self.binary, self.folder.path(), "worker");
        worker.args(["worker", "--server", &format!("http://{through}")]);
        worker.env("GPULANE_TOKEN", &self.token).env("GPULANE_SIMULATE", format!("sm_90:{gpus}"));
        self.spawn(worker, &self.api.clone(), 1).await
    }

    /// A second server on the same PostgreSQL database.
    pub async fn add_replica(&mut self) -> Result<Api> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let url = self.database_url.as_ref().context("a replica needs PostgreSQL")?;
        let mut serve = command(&self.binary, self.folder.path(), "replica");
        serve.env("GPULANE_DATABASE", url);
        serve.args(["serve", "--no-worker", "--listen", &address.to_string()]);
        let api = Api::new(format!("http://{address}"), self.token.clone())?;
        self.spawn(serve, &api, 0).await.map(|()| api)
    }

    /// With SIGKILL. It must be the last process added.
    pub fn kill_replica(&mut self) -> Result<()> {
        let mut replica = self.processes.pop().context("there is no replica")?;
        Ok(replica.kill().and_then(|()| replica.wait()).map(drop)?)
    }

    /// Waits until the server answers, and lists at least this many workers.
    async fn spawn(&mut self, mut command: Command, api: &Api, workers: usize) -> Result<()> {
        let log_path = self.folder.path().join(format!("{}.log", self.processes.len()));
        let log = File::create(&log_path)?;
        self.processes.push(command.stdout(log.try_clone()?).stderr(log).spawn()?);
        let started = Instant::now();
        while !api.get("/workers").await.is_ok_and(|all: Vec<WorkerInfo>| all.len() >= workers) {
            if self.require_alive().is_err() || started.elapsed() > START_PATIENCE {
                bail!("gpulane did not start:\n{}", fs::read_to_string(log_path)?);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    pub fn require_alive(&mut self) -> Result<()> {
        for process in &mut self.processes {
            if let Some(status) = process.try_wait()? {
                bail!("gpulane ended with {status}");
            }
        }
        Ok(())
    }

    pub fn database_name(&self) -> &'static str {
        let is_postgres = self.database_url.as_ref().is_some_and(|url| url.starts_with("postgres"));
        if is_postgres { "PostgreSQL" } else { "SQLite" }
    }

    /// The kernel's high-water mark of the server's resident memory.
    pub fn peak_mib(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.processes[0].id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kib = line.and_then(|line| line.split_whitespace().next()).context("no VmHWM")?;
        Ok(kib.parse::<f64>()? / 1024.0)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        for process in self.processes.iter_mut().rev() {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}

/// Nothing of the caller's own gpulane settings reaches it.
fn command(binary: &Path, folder: &Path, role: &str) -> Command {
    let mut command = Command::new(binary);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("HOME", folder.join(role)).env("GPULANE_DATA_DIR", folder.join(role));
    command.env("GPULANE_LOCK_DIR", folder.join("locks"));
    command
}
