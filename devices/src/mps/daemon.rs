//! A private control daemon, as its owner sees it.

use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use gpulane_model::DeviceId;
use rustix::fs::{Access, access};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};

use super::control::Control;
use super::folder::{Folder, LOGS, PIPES, PROGRAM};
use super::keeper::{KEEPER, LONGEST_ENDING};
use crate::masks::CUDA;
use crate::{Gpu, helper};

/// The contexts that one server takes, on any GPU since Volta.
pub const MOST_CLIENTS: u32 = 48;

/// Before Volta, clients share one address space and can overwrite each other unnoticed.
const OLDEST_SM: u32 = 70;
/// Where CUDA looks for a daemon unless it is told otherwise.
const SITE_SOCKET: &str = "/tmp/nvidia-mps/control";
/// Without persistence mode, the server's first context takes seconds.
const START_PATIENCE: Duration = Duration::from_secs(20);
const RECOVERY_PATIENCE: Duration = Duration::from_secs(3);

/// A private control daemon and its server, for one GPU.
///
/// They end when this is dropped, which waits for them at most 16 s, or when this process dies.
#[derive(Debug)]
pub struct Mps {
    gpu: DeviceId,
    program: PathBuf,
    folder: Folder,
    keeper: Option<Child>,
}

impl Mps {
    /// Why MPS cannot be used for this GPU. Its compute mode is not looked at.
    pub fn obstacle(gpu: &Gpu) -> Option<String> {
        Some(match gpu.arch.sm_number() {
            _ if gpu.simulated => "the GPU is simulated".into(),
            None => "MPS is for NVIDIA GPUs".into(),
            Some(..OLDEST_SM) => format!("MPS does not keep tests apart before sm_{OLDEST_SM}"),
            _ if env::var_os(PIPES).is_some_and(|folder| !folder.is_empty()) => {
                format!("{PIPES} names another MPS daemon")
            }
            _ if Path::new(SITE_SOCKET).exists() => {
                format!("the host has its own MPS daemon, at {SITE_SOCKET}")
            }
            _ => find_program().err()?.to_string(),
        })
    }

    /// Returns when the server takes clients.
    pub fn start(gpu: &Gpu) -> io::Result<Self> {
        Folder::remove_abandoned();
        let (program, folder) = (find_program()?, Folder::unused()?);
        let mut mps = Self { gpu: gpu.id.clone(), program, folder, keeper: None };
        mps.launch()?;
        Ok(mps)
    }

    /// Apply it after pinning. A client counts only the daemon's GPU, so an index would miss.
    pub fn client_environment(&self) -> Vec<(&'static str, String)> {
        vec![(PIPES, self.folder.path().display().to_string()), (CUDA, self.gpu.to_string())]
    }

    /// Call it after a fault, once every client has gone. Returns when the server takes clients
    /// again, having restarted it if need be. The clients' environment stays the same.
    pub fn recover(&mut self) -> io::Result<()> {
        self.await_server(RECOVERY_PATIENCE).or_else(|error| {
            tracing::debug!(gpu = %self.gpu, %error, "restarting MPS");
            self.stop();
            self.launch()
        })
    }

    fn launch(&mut self) -> io::Result<()> {
        self.folder.create(&self.program)?;
        let mut command = helper::command(&KEEPER, Stdio::null());
        command.envs(self.client_environment()).env(LOGS, self.folder.path());
        self.keeper = Some(command.spawn().inspect_err(|_| self.folder.remove())?);
        let started = self.await_server(START_PATIENCE);
        let started = started.map_err(|error| match self.folder.last_logged() {
            Some(line) => io::Error::new(error.kind(), format!("{error}; its log ends: {line}")),
            None => error,
        });
        started.inspect_err(|_| self.stop())
    }

    fn await_server(&self, patience: Duration) -> io::Result<()> {
        let control = Control::within(patience, &self.folder);
        let (mut has_asked, mut has_seen) = (false, false);
        while self.keeper.as_ref().is_some_and(is_running) {
            match control.servers().as_deref() {
                // It is not listening yet.
                Err(_) => {}
                Ok([]) if !has_asked => {
                    control.ask(&format!("start_server -uid {}", process::getuid().as_raw()))?;
                    (has_asked, has_seen) = (true, false);
                }
                Ok([]) if has_seen => return Err(io::Error::other("the MPS server has ended")),
                Ok([]) => {}
                Ok([server, ..]) => {
                    has_seen = true;
                    let status = control.ask(&format!("get_server_status {server}"));
                    if status.is_ok_and(|status| status == "ACTIVE") {
                        return Ok(());
                    }
                }
            }
            control.pause()?;
        }
        Err(io::Error::other("the MPS daemon has ended"))
    }

    fn stop(&mut self) {
        let Some(mut keeper) = self.keeper.take() else { return };
        drop(keeper.stdin.take());
        let started = Instant::now();
        while is_running(&keeper) && started.elapsed() < LONGEST_ENDING {
            thread::sleep(Duration::from_millis(2));
        }
        // For a keeper that was killed or is stuck. Its group's id is ours until we reap it.
        let _ = process::kill_process_group(Pid::from_child(&keeper), Signal::KILL);
        let _ = keeper.wait();
        self.folder.remove();
    }
}

impl Drop for Mps {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Leaves a dead child unreaped.
fn is_running(child: &Child) -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    matches!(process::waitid(WaitId::Pid(Pid::from_child(child)), peek), Ok(None))
}

fn find_program() -> io::Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut programs = env::split_paths(&path).map(|folder| folder.join(PROGRAM));
    let found = programs.find(|file| file.is_file() && access(file, Access::EXEC_OK).is_ok());
    let missing = || io::Error::new(io::ErrorKind::NotFound, format!("{PROGRAM} is not on PATH"));
    std::path::absolute(found.ok_or_else(missing)?)
}
