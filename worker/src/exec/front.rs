//! The process that the caller started. It stands for the command: it passes signals on, and ends
//! the command if the keeper is killed. Both hold the locks, so killing either frees nothing early.

use std::ffi::OsString;
use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

use super::error::ExecError;
use super::keeper::{Keeper, Kept, SENT_TO_GROUP};
use super::posix::{Signals, fork};
use super::take::Grant;
use crate::supervisor::tree;

pub(super) fn supervise(words: &[OsString], grant: &Grant) -> Result<Kept, ExecError> {
    let inherited = inherited_children();
    let _published = grant.inner.publish()?;
    let signals = Signals::block()?;
    process::set_child_subreaper(Some(process::getpid())).map_err(io::Error::from)?;
    let (ours, theirs) = UnixStream::pair()?;
    let mut ours = Some(ours);
    let keeper = fork(|| {
        // Our copy would hide the front's death from us.
        drop(ours.take());
        let Ok(keeper) = Keeper::new(&signals) else { return };
        if let Ok(kept) = serde_json::to_string(&keeper.run(words, grant, &theirs)) {
            let _ = (&theirs).write_all(format!("{kept}\n").as_bytes());
        }
        keeper.kill_all(Duration::MAX);
    })?;
    drop(theirs);

    let kept = ours.and_then(|socket| relay(&signals, &socket));
    if kept.as_ref().is_none_or(|kept| kept.survivor.is_none()) {
        reap(keeper);
    }
    kept.ok_or_else(|| {
        kill_orphans(&inherited);
        ExecError::KeeperKilled
    })
}

/// Passes signals to the keeper until it answers. `None` if it died.
fn relay(signals: &Signals, mut keeper: &UnixStream) -> Option<Kept> {
    let mut witness = Witness::start();
    loop {
        let (received, has_answer) = signals.wait(Some(keeper.as_fd()), None);
        if has_answer {
            let mut line = String::new();
            BufReader::new(keeper).read_line(&mut line).ok()?;
            return serde_json::from_str(&line).ok();
        }
        if !received.is_empty() {
            let seen = std::mem::replace(&mut witness, Witness::start());
            for signal in received {
                let to_group = seen.as_ref().is_some_and(|seen| seen.has_had(signal));
                let _ =
                    keeper.write(&[signal.as_raw() as u8 | (u8::from(to_group) * SENT_TO_GROUP)]);
            }
        }
    }
}

/// A process that only sleeps in the caller's process group, with its signals blocked. Nothing else
/// tells a signal for this process from one for the group, which must not reach the command twice:
/// many programs take a second Ctrl-C to mean "do not clean up".
struct Witness(Pid);

impl Witness {
    fn start() -> Option<Self> {
        let front = process::getpid();
        let sleep = || {
            let _ = rustix::thread::set_name(c"signal-witness");
            let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
            while process::getppid() == Some(front) {
                std::thread::sleep(Duration::from_secs(1));
            }
        };
        fork(sleep).ok().map(Self)
    }

    fn has_had(&self, signal: Signal) -> bool {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).unwrap_or_default();
        let pending = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"));
        let pending = pending.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
        pending.is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 == 1)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        kill_and_reap(self.0);
    }
}

/// A shell that becomes gpulane leaves it its own children, such as the `tee` of `> >(tee log)`.
fn inherited_children() -> Vec<i32> {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    match process::waitid(WaitId::All, peek) {
        Ok(_) => tree::children().iter().map(|child| child.pid).collect(),
        Err(_) => Vec::new(),
    }
}

/// The keeper's children are ours now, and theirs become ours as they die.
fn kill_orphans(inherited: &[i32]) {
    loop {
        let orphans = tree::children().into_iter().filter(|child| !inherited.contains(&child.pid));
        let orphans: Vec<Pid> = orphans.filter_map(|child| Pid::from_raw(child.pid)).collect();
        if orphans.is_empty() {
            return;
        }
        gpulane_devices::mps::terminate_descendants();
        orphans.into_iter().for_each(kill_and_reap);
    }
}

fn kill_and_reap(child: Pid) {
    let _ = process::kill_process(child, Signal::KILL);
    reap(child);
}

fn reap(child: Pid) {
    let _ = rustix::io::retry_on_intr(|| process::waitpid(Some(child), WaitOptions::empty()));
}
