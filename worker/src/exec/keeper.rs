//! The command's parent. It enforces the timeout, and ends the command and all that it started if
//! the front, which is the process that the caller sees, is killed.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use gpulane_devices::locks::Lane;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{self, Pid, Signal};
use serde::{Deserialize, Serialize};

use super::enclosure::SUPERVISOR_NAME;
use super::posix::Signals;
use super::take::Grant;
use crate::supervisor::{Ending, KILL_PATIENCE, LEAK_GRACE, TERMINATION_GRACE, tree};

/// The front sends a signal's number as one byte, with this bit if the whole group had it.
pub(super) const SENT_TO_GROUP: u8 = 0x80;

const REQUESTS_TO_END: [Signal; 5] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::ABORT, Signal::TERM];

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Kept {
    pub ending: Ending,
    /// The names of processes that outlived the command and were killed.
    pub leaked: Vec<String>,
    /// A process that outlived SIGKILL. The keeper holds the locks until it is gone.
    pub survivor: Option<i32>,
}

pub(super) struct Keeper<'a> {
    signals: &'a Signals,
    /// The caller's process group. The command is in it, as it would be without gpulane.
    caller_group: Pid,
}

impl<'a> Keeper<'a> {
    pub fn new(signals: &'a Signals) -> io::Result<Self> {
        rustix::thread::set_name(SUPERVISOR_NAME)?;
        process::set_child_subreaper(Some(process::getpid()))?;
        Ok(Self { signals, caller_group: process::getpgrp() })
    }

    pub fn run(&self, words: &[OsString], grant: &Grant, front: &UnixStream) -> Kept {
        match self.spawn(words, grant) {
            Ok(command) => {
                // So that a SIGKILL to the caller's group leaves us to clear up.
                let _ = process::setpgid(None, None);
                self.keep(command, grant.timeout, Some(front))
            }
            Err(error) => {
                let ending = Ending::NotStarted(explain(Path::new(&words[0]), &error));
                Kept { ending, leaked: Vec::new(), survivor: None }
            }
        }
    }

    fn spawn(&self, words: &[OsString], grant: &Grant) -> io::Result<Pid> {
        for lock in grant.lanes.iter().flat_map(Lane::descriptors) {
            fcntl_setfd(lock, FdFlags::empty())?;
        }
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        command.envs(grant.inner.sharing.iter().flat_map(|(_, variables)| variables.clone()));
        for (name, value) in grant.pin_environment() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        self.signals.prepare(&mut command);
        Ok(Pid::from_child(&command.spawn()?))
    }

    /// Returns when `command`, a child of this process, and all that it started are gone.
    pub fn keep(
        &self,
        command: Pid,
        timeout: Option<Duration>,
        front: Option<&UnixStream>,
    ) -> Kept {
        let ending = self.watch(command, timeout, front);
        let mut leaked = Vec::new();
        match ending {
            Ending::Cancelled => {}
            Ending::TimedOut => {
                tree::signal_children_outside(self.caller_group, Signal::TERM);
                self.allow_to_end(TERMINATION_GRACE);
            }
            _ if self.allow_to_end(LEAK_GRACE) => {}
            _ => leaked = tree::children().into_iter().map(|child| child.name).collect(),
        }
        Kept { ending, leaked, survivor: self.kill_all(KILL_PATIENCE) }
    }

    fn watch(&self, command: Pid, timeout: Option<Duration>, front: Option<&UnixStream>) -> Ending {
        let started = Instant::now();
        loop {
            let mut ending = None;
            tree::reap(|pid, status| {
                if pid == command {
                    let signalled = status.terminating_signal().map(Ending::Signalled);
                    ending = status.exit_status().map(Ending::Exited).or(signalled);
                }
            });
            let left = timeout.map(|timeout| timeout.saturating_sub(started.elapsed()));
            match ending {
                Some(ending) => return ending,
                None if left == Some(Duration::ZERO) => return Ending::TimedOut,
                None => {}
            }
            let (mut signals, from_front) = self.signals.wait(front.map(AsFd::as_fd), left);
            if let Some(mut front) = front.filter(|_| from_front) {
                let mut byte = [0];
                if front.read_exact(&mut byte).is_err() {
                    return Ending::Cancelled;
                }
                let has_had_it = byte[0] & SENT_TO_GROUP != 0
                    && process::getpgid(Some(command)) == Ok(self.caller_group);
                let signal = Signal::from_named_raw((byte[0] & !SENT_TO_GROUP).into());
                signals.extend(signal.filter(|_| !has_had_it));
            }
            if signals.iter().any(|signal| REQUESTS_TO_END.contains(signal)) {
                gpulane_devices::mps::terminate_descendants();
            }
            // After `sudo` it may be another user's.
            signals.into_iter().for_each(|signal| _ = process::kill_process(command, signal));
        }
    }

    /// Says whether every process ended within `grace`.
    fn allow_to_end(&self, grace: Duration) -> bool {
        let started = Instant::now();
        while tree::reap(|_, _| {}) {
            let Some(left) = grace.checked_sub(started.elapsed()) else { return false };
            self.signals.wait(None, Some(left));
        }
        true
    }

    /// Returns a process that is left when `patience` is up.
    pub fn kill_all(&self, patience: Duration) -> Option<i32> {
        let started = Instant::now();
        while tree::reap(|_, _| {}) {
            if started.elapsed() > patience {
                return tree::children().first().map(|child| child.pid);
            }
            tree::signal_children_outside(self.caller_group, Signal::KILL);
            self.signals.wait(None, Some((started.elapsed() / 10).max(Duration::from_millis(5))));
        }
        None
    }
}

fn explain(program: &Path, error: &io::Error) -> String {
    let name = program.display();
    let is_path = name.to_string().contains('/');
    match error.kind() {
        ErrorKind::NotFound if !is_path => format!("{name} is not on PATH"),
        ErrorKind::NotFound if program.exists() => {
            format!("the interpreter of {name} does not exist; check its #! line")
        }
        ErrorKind::NotFound => format!("{name} does not exist"),
        ErrorKind::PermissionDenied => format!("{name} is not an executable file"),
        _ => format!("cannot start {name}: {error}"),
    }
}
