//! Child processes that call a GPU's driver, so that gpulane itself never holds on to one.

use std::io::{self, Read};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Signal, getpid, kill_process};

use crate::{amd, cache, health, mps, nvidia};

/// A process that is stuck in the driver does not die when killed.
const EXIT_WAIT: Duration = Duration::from_secs(1);

/// Something that a helper does. `name` is its `argv[1]`.
pub(crate) struct Role {
    pub name: &'static str,
    pub main: fn() -> ExitCode,
}

const ROLES: [&Role; 6] = [
    &health::USAGE,
    &amd::HIP_PROBE,
    &nvidia::CUDA_PROBE,
    &cache::INVENTORY,
    &nvidia::WARM_HOLDER,
    &nvidia::CUDA_DEVICES,
];
/// These have children to end first, so they watch for their owner's end themselves.
const KEEPERS: [&Role; 2] = [&health::PROBE_KEEPER, &mps::KEEPER];

/// Runs the helper that `name`, the program's first argument, asks for. `None` if it is no helper.
///
/// Helpers are this same executable, started again. Its `main` must call this before it opens a
/// file or starts a thread, and return the exit code.
pub fn helper_main(name: &str) -> Option<ExitCode> {
    let role = ROLES.into_iter().chain(KEEPERS).find(|role| role.name == name)?;
    // Otherwise `top` shows `exe`.
    let _ = fs::write("/proc/self/comm", "gpulane");
    let mut detached = close_inherited_descriptors();
    if KEEPERS.iter().all(|keeper| keeper.name != name) {
        detached = detached.and_then(|()| end_with_owner());
    }
    Some(detached.map_or(ExitCode::FAILURE, |()| (role.main)()))
}

/// The owner's own descriptors close on exec, but not those that it inherited, such as the lock in
/// `flock FILE gpulane ...`. Closing them here spares the owner a slow `pre_exec`.
#[expect(unsafe_code, reason = "closes descriptors by number")]
fn close_inherited_descriptors() -> io::Result<()> {
    let listed: Vec<_> =
        fs::read_dir("/proc/self/fd")?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    // The listing's own descriptor is among them, and is closed by now.
    for path in listed.iter().filter(|path| path.is_symlink()) {
        let number = path.file_name().and_then(|name| name.to_str()?.parse::<RawFd>().ok());
        if let Some(fd @ 3..) = number {
            // SAFETY: it is open, and nothing owns it, since this runs at the start of `main`.
            drop(unsafe { OwnedFd::from_raw_fd(fd) });
        }
    }
    Ok(())
}

/// However the owner ends, its end of our standard input closes.
fn end_with_owner() -> io::Result<()> {
    thread::Builder::new().spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        // `exit` would run the driver's handlers, which can wait for a call that has hung.
        let _ = kill_process(getpid(), Signal::KILL);
    })?;
    Ok(())
}

pub(crate) fn command(role: &Role, stdout: Stdio) -> Command {
    // This path still works after an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("gpulane").arg(role.name);
    // Ctrl-C is for the owner to handle.
    command.process_group(0);
    command.stdin(Stdio::piped()).stdout(stdout).stderr(Stdio::null());
    command
}

/// A running helper. Dropping it ends it.
#[derive(Debug)]
pub(crate) struct Helper(Option<Child>);

impl Helper {
    /// `environment` holds variables to set (`Some`) or remove (`None`).
    pub fn start(
        role: &Role,
        environment: &[(&str, Option<String>)],
        stdout: Stdio,
    ) -> io::Result<Self> {
        let mut command = command(role, stdout);
        for (name, value) in environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        Ok(Self(Some(command.spawn()?)))
    }

    /// Runs a helper to its end and returns what it printed.
    pub fn ask(
        role: &Role,
        environment: &[(&str, Option<String>)],
        patience: Duration,
    ) -> io::Result<String> {
        let (mut reader, writer) = io::pipe()?;
        let _helper = Self::start(role, environment, writer.into())?;
        within(patience, move || {
            let mut answer = String::new();
            reader.read_to_string(&mut answer).map(|_| answer)
        })
    }

    pub fn pid(&self) -> u32 {
        self.0.as_ref().map_or(0, Child::id)
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let Some(mut child) = self.0.take() else { return };
        let pid = child.id();
        if let Err(error) = child.kill().and_then(|()| within(EXIT_WAIT, move || child.wait())) {
            tracing::debug!(pid, %error, "a helper process has not ended yet");
        }
    }
}

/// Work that overruns is left to finish on its own thread.
pub(crate) fn within<T: Send + 'static>(
    patience: Duration,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || drop(sender.send(work())))?;
    receiver.recv_timeout(patience).map_err(|_| {
        io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {patience:?}"))
    })?
}
