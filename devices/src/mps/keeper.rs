//! The daemon's parent. It outlives its owner for long enough to end the daemon in good order.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::control::Control;
use super::descendants::{TERMINATION_PATIENCE, descendants, parent_of};
use super::folder::{Folder, PIPES};
use crate::helper::Role;

pub(crate) const KEEPER: Role = Role { name: "__mps-keeper", main };

/// For each of clients leaving by themselves, `quit`, and SIGKILL.
const STEP: Duration = Duration::from_secs(2);
pub(super) const LONGEST_ENDING: Duration =
    STEP.saturating_mul(4).saturating_add(TERMINATION_PATIENCE);
/// Every client adds some lines, and only the last is ever read.
const LONGEST_LOG_BYTES: u64 = 1 << 20;
const WATCH_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

/// Clears up if the keeper is killed, which closes its input. It is a shell, in the daemon's
/// process group, so that killing every process named gpulane spares it.
const STAND_IN: &str = r#"trap '' HUP INT TERM
read -r _
echo quit | "$0" &
sleep 3
rm -rf -- "$CUDA_MPS_PIPE_DIRECTORY"
kill -s KILL 0"#;

fn main() -> ExitCode {
    let folder = env::var_os(PIPES).and_then(|path| Folder::recognise(Path::new(&path)));
    let Some(folder) = folder else { return ExitCode::FAILURE };
    let kept = keep(&folder);
    kill_children();
    folder.remove();
    if kept.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn keep(folder: &Folder) -> io::Result<()> {
    process::set_child_subreaper(Some(process::getpid()))?;
    env::set_current_dir("/")?;
    let _in_use = folder.hold()?;
    let program = folder.program()?;
    let mut stand_in = Command::new("/bin/sh");
    let stand_in = stand_in.args(["-c", STAND_IN]).arg(&program).stdin(Stdio::piped()).spawn()?;
    // Only our death may close its input.
    std::mem::forget(stand_in);
    let (log, mut daemon) = (folder.create_log()?, Command::new(&program));
    daemon.arg("-f").stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
    let mut daemon = daemon.spawn()?;

    // The owner never writes, so input means that it has let go or died.
    while poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], Some(&WATCH_INTERVAL)) != Ok(1) {
        if daemon.try_wait()?.is_some() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        if log.metadata().is_ok_and(|log| log.len() > LONGEST_LOG_BYTES) {
            let _ = log.set_len(0);
        }
    }

    // The lanes of a dead owner are ending their own tests.
    let control = Control::within(STEP, folder);
    while control.clients().is_ok_and(|clients| !clients.is_empty()) && control.pause().is_ok() {}
    if control.pause().is_err() {
        let _ = Control::within(TERMINATION_PATIENCE, folder).terminate_clients(|_| true);
    }
    let control = Control::within(STEP, folder);
    control.ask("quit")?;
    while daemon.try_wait()?.is_none() {
        control.pause()?;
    }
    Ok(())
}

/// A child's pid cannot be reused before we reap it, and its own children become ours as it dies.
fn kill_children() {
    let (me, started) = (process::getpid().as_raw_pid(), Instant::now());
    while started.elapsed() < STEP {
        let children = descendants().into_iter().filter(|&pid| parent_of(pid) == Some(me));
        children.filter_map(Pid::from_raw).for_each(|p| _ = process::kill_process(p, Signal::KILL));
        thread::sleep(Duration::from_millis(2));
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(_) => return,
            }
        }
    }
}
