//! The two processes of a lane. Each is a subreaper, so whichever is killed, the other is left to
//! end the test. Both hold the worker's socket, which therefore closes only after the test is gone.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use rustix::fs::{FlockOperation, flock};

use super::execute::execute;
use super::message::{FromSupervisor, ToSupervisor, frame, receive};
use super::signals::ChildSignals;
use super::tree;

pub(crate) const GUARD: &str = "__lane-guard";
const SUPERVISOR: &str = "__lane";

/// Runs the helper process that `name` (the first argument) stands for, if it is one of these.
pub fn helper_main(name: &str) -> Option<ExitCode> {
    let ended = match name {
        GUARD => guard(),
        SUPERVISOR => supervise(),
        _ => return crate::exec::exec_helper_main(name),
    };
    Some(if ended.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn become_reaper() -> io::Result<ChildSignals> {
    rustix::thread::set_name(c"gpulane-lane")?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    ChildSignals::install()
}

fn guard() -> io::Result<()> {
    // Away from the terminal, Ctrl-C reaches only the worker, which then cancels in good order.
    rustix::process::setsid()?;
    let signals = become_reaper()?;
    Command::new("/proc/self/exe").arg0("gpulane").arg(SUPERVISOR).status()?;
    tree::kill_all_however_long(&signals);
    Ok(())
}

fn supervise() -> io::Result<()> {
    let signals = become_reaper()?;
    let mut worker = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    loop {
        let (ToSupervisor::Run(launch), locks) = receive(&worker)? else { continue };
        let execution = execute(&launch, &worker, &signals)?;
        let has_survivors = !execution.survivors.is_empty();
        let reply = frame(&FromSupervisor::Ended(execution))?;
        if has_survivors {
            let reported = worker.write_all(&reply);
            tree::kill_all_however_long(&signals);
            return reported;
        }
        // Unlocking here, not in the worker, frees the GPU even if the worker is stopped.
        for lock in locks.into_iter().filter(|_| !launch.keeps_locks) {
            flock(lock, FlockOperation::Unlock)?;
        }
        worker.write_all(&reply)?;
    }
}
