//! What /proc says about the host's processes. One that ends while it is read is left out.

use std::fs;
use std::process::{Child, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);
/// `PF_FORKNOEXEC` among the flags of proc_pid_stat(5).
const FORKED_BUT_NOT_EXECUTED: u32 = 0x40;

#[derive(Debug, Clone, Copy, PartialEq)]
struct Process {
    pid: u32,
    parent: u32,
    has_executed: bool,
}

/// The processes whose first argument, after the program's name, is `argument`.
pub fn with_first_argument(argument: &str) -> Result<Vec<u32>> {
    let matches = |pid: &u32| {
        let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        line.split(|&byte| byte == 0).nth(1) == Some(argument.as_bytes())
    };
    Ok(pids()?.filter(matches).collect())
}

/// Waits for `child`. Returns the most that it and its descendants held together, in KiB of
/// proportional set size, which counts a page that they share once.
pub fn watch_tree_memory(child: &mut Child) -> Result<(ExitStatus, u64)> {
    let (mut peak_kib, mut earlier) = (0, Vec::new());
    loop {
        let all: Vec<_> = pids()?.filter_map(read_process).collect();
        let tree = tree_of(child.id(), &all);
        // For a moment, a child of posix_spawn shows all of its parent's memory as its own.
        let settled = tree.iter().filter(|p| p.has_executed || earlier.contains(*p));
        peak_kib = peak_kib.max(settled.filter_map(|process| pss_kib(process.pid)).sum());
        earlier = tree;
        if let Some(status) = child.try_wait()? {
            ensure!(peak_kib > 0 || !status.success(), "/proc/PID/smaps_rollup gave no sample");
            return Ok((status, peak_kib));
        }
        std::thread::sleep(SAMPLE_INTERVAL);
    }
}

fn pids() -> Result<impl Iterator<Item = u32>> {
    let entries = fs::read_dir("/proc").context("cannot list /proc")?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

fn read_process(pid: u32) -> Option<Process> {
    parse_stat(pid, &fs::read_to_string(format!("/proc/{pid}/stat")).ok()?)
}

fn parse_stat(pid: u32, stat: &str) -> Option<Process> {
    // The program's name comes before these fields, and may hold spaces and brackets.
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let number = |index: usize| fields.get(index)?.parse::<u32>().ok();
    let has_executed = number(6)? & FORKED_BUT_NOT_EXECUTED == 0;
    Some(Process { pid, parent: number(1)?, has_executed })
}

fn tree_of(root: u32, all: &[Process]) -> Vec<Process> {
    let mut tree: Vec<_> = all.iter().filter(|process| process.pid == root).copied().collect();
    let mut visited = 0;
    while let Some(&Process { pid, .. }) = tree.get(visited) {
        tree.extend(all.iter().filter(|process| process.parent == pid));
        visited += 1;
    }
    tree
}

fn pss_kib(pid: u32) -> Option<u64> {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
    let amount = rollup.lines().find_map(|line| line.strip_prefix("Pss:"))?;
    amount.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_holds_grandchildren_and_no_strangers() {
        let stats = [
            (1, "1 (init) S 0 1 1 0 -1 4194560 9"),
            (4, "4 (a) S 1 (b) R 9 5 5 0 -1 4194368 9"),
            (5, "5 (gpulane) S 1 5 5 0 -1 4194304 9"),
            (7, "7 (stranger) S 1 7 7 0 -1 4194304 9"),
            (9, "9 (gpulane) S 5 5 5 0 -1 4194304 9"),
        ];
        let all = stats.map(|(pid, stat)| parse_stat(pid, stat).unwrap());
        let tree: Vec<_> = tree_of(5, &all).iter().map(|p| (p.pid, p.has_executed)).collect();
        assert_eq!(tree, [(5, true), (9, true), (4, false)]);
    }
}
