//! Ending every descendant of this process, which must be a subreaper.
//!
//! Only direct children are signalled, with their process groups. A child's pid cannot be reused
//! before we reap it, so no stranger is ever hit; its own children become ours as it dies.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

use super::signals::ChildSignals;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Child {
    pub pid: i32,
    pub name: String,
    group: i32,
}

/// Reaps every child that has ended. Says whether any is left.
pub(crate) fn reap(mut on_end: impl FnMut(Pid, WaitStatus)) -> bool {
    loop {
        match rustix::io::retry_on_intr(|| process::wait(WaitOptions::NOHANG)) {
            Ok(Some((pid, status))) => on_end(pid, status),
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

pub(crate) fn children() -> Vec<Child> {
    let me = process::getpid().as_raw_pid();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes = entries.filter(|e| e.file_name().as_encoded_bytes()[0].is_ascii_digit());
    let stats = processes.filter_map(|entry| fs::read(entry.path().join("stat")).ok());
    stats.filter_map(|stat| child_of(me, &String::from_utf8_lossy(&stat))).collect()
}

/// `stat` is `pid (name) state parent group …`, and the name may hold anything.
fn child_of(parent: i32, stat: &str) -> Option<Child> {
    let (pid, rest) = stat.split_once(" (")?;
    let (name, rest) = rest.rsplit_once(") ")?;
    let mut numbers = rest.split(' ').skip(1).map(|field| field.parse().ok());
    let (its_parent, group) = (numbers.next()??, numbers.next()??);
    (its_parent == parent).then_some(Child { pid: pid.parse().ok()?, name: name.to_owned(), group })
}

pub(super) fn signal_children(signal: Signal) {
    signal_children_outside(process::getpgrp(), signal);
}

/// A child in `spared_group` is signalled alone, because that group holds others' processes too.
pub(crate) fn signal_children_outside(spared_group: Pid, signal: Signal) {
    gpulane_devices::mps::terminate_descendants();
    let spared = [spared_group, process::getpgrp()];
    for child in children() {
        // Either may be gone already, or belong to another user after `sudo`.
        let _ = match Pid::from_raw(child.group).filter(|group| !spared.contains(group)) {
            Some(group) => process::kill_process_group(group, signal),
            None => Pid::from_raw(child.pid).map_or(Ok(()), |p| process::kill_process(p, signal)),
        };
    }
}

/// Kills and reaps until nothing is left, or `patience` is up. Returns the pids that remain.
pub(super) fn kill_all(signals: &ChildSignals, patience: Duration) -> Vec<i32> {
    let started = Instant::now();
    while reap(|_, _| {}) {
        if started.elapsed() > patience {
            return children().iter().map(|child| child.pid).collect();
        }
        signal_children(Signal::KILL);
        signals.wait([], (started.elapsed() / 10).max(Duration::from_millis(5)));
    }
    Vec::new()
}

pub(super) fn kill_all_however_long(signals: &ChildSignals) {
    kill_all(signals, Duration::MAX);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_the_fields_after_it() {
        let stat = "71 (a) S 9 9) R 5 70 70 0";
        assert_eq!(child_of(5, stat), Some(Child { pid: 71, name: "a) S 9 9".into(), group: 70 }));
        assert_eq!(child_of(9, stat), None);
    }
}
