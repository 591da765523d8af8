//! Who is using a GPU, and how much of its memory.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::process::Process;

/// About what a context takes on a large card, before the test has allocated anything.
const LEAST_FREE_MIB: u32 = 512;
const MOST_NAMED: usize = 4;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Only one process at a time can have a context.
    pub is_exclusive: bool,
    /// Without the driver's reserve.
    pub used_mib: u32,
    pub free_mib: Option<u32>,
    /// Those that are neither tests on this GPU nor gpulane's helpers, the largest first.
    pub foreign: Vec<GpuProcess>,
    /// Used memory that no live process accounts for. The driver's books leave a few MiB here for
    /// each context, and a process in another container may not be listed at all.
    pub unowned_mib: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuProcess {
    pub pid: u32,
    pub name: String,
    pub user: Option<String>,
    pub memory_mib: Option<u32>,
    /// It has no compute context.
    pub is_graphics: bool,
}

/// What a driver says, before its pids are looked up.
#[derive(Debug, Default)]
pub(crate) struct Reading {
    pub is_exclusive: bool,
    /// `None` where the driver's total would count processes that it does not list.
    pub used_mib: Option<u32>,
    pub free_mib: Option<u32>,
    pub clients: Vec<Client>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Client {
    pub pid: u32,
    pub memory_mib: Option<u32>,
    pub is_graphics: bool,
}

impl Reading {
    pub fn into_usage(self, lock_file: &Path) -> Usage {
        let Self { is_exclusive, used_mib, free_mib, clients } = self;
        let listed_mib = || total_mib(clients.iter().filter_map(|client| client.memory_mib));
        let used_mib = used_mib.unwrap_or_else(listed_mib);
        let (mut foreign, mut unowned_mib) = (Vec::new(), used_mib);
        for Client { pid, memory_mib, is_graphics } in clients {
            let process = Process::read(pid);
            if process.as_ref().map_or_else(|| Process::is_known_to_be_gone(pid), |p| p.is_dead) {
                continue;
            }
            // A process of unknown size may own all of it.
            unowned_mib = unowned_mib.saturating_sub(memory_mib.unwrap_or(u32::MAX));
            if !process.as_ref().is_some_and(|process| process.is_gpulanes(lock_file)) {
                foreign.push(GpuProcess {
                    memory_mib,
                    is_graphics,
                    ..GpuProcess::of(pid, process)
                });
            }
        }
        foreign.sort_by_key(|process| std::cmp::Reverse(process.memory_mib));
        Usage { is_exclusive, used_mib, free_mib, foreign, unowned_mib }
    }
}

impl Usage {
    /// Why a test that needs this much memory (0 if it does not say) cannot start now.
    pub fn obstacle(&self, needed_mib: u32) -> Option<String> {
        if self.is_exclusive && self.foreign.iter().any(|process| !process.is_graphics) {
            let holders = self.foreign.iter().filter(|process| !process.is_graphics);
            return Some(format!("it is in exclusive mode and held by {}", name(holders)));
        }
        let (free_mib, needed_mib) = (self.free_mib?, needed_mib.max(LEAST_FREE_MIB));
        let foreign_mib = total_mib(self.foreign.iter().map(|p| p.memory_mib.unwrap_or(u32::MAX)));
        // If their leaving would not make room, they are not what is in the way.
        (free_mib < needed_mib && free_mib.saturating_add(foreign_mib) >= needed_mib).then(|| {
            let users = name(self.foreign.iter());
            format!("{free_mib} MiB are free and {needed_mib} are needed; it is used by {users}")
        })
    }

    /// The foreign processes, in words.
    pub fn others(&self) -> Option<String> {
        (!self.foreign.is_empty()).then(|| name(self.foreign.iter()))
    }
}

/// Whether a foreign process is, or may soon be, an obstacle on a GPU in the default mode.
pub(crate) fn is_nearly_full(free_mib: Option<u32>) -> bool {
    free_mib.is_some_and(|free_mib| free_mib < 2 * LEAST_FREE_MIB)
}

fn total_mib(amounts: impl Iterator<Item = u32>) -> u32 {
    amounts.fold(0, u32::saturating_add)
}

fn name<'a>(mut processes: impl Iterator<Item = &'a GpuProcess>) -> String {
    let named: Vec<_> = processes.by_ref().take(MOST_NAMED).map(ToString::to_string).collect();
    match processes.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

impl GpuProcess {
    pub(super) fn of(pid: u32, process: Option<Process>) -> Self {
        let user = process.as_ref().and_then(Process::user);
        let name = process.map_or_else(|| "a hidden process".to_owned(), |process| process.name);
        Self { pid, name, user, memory_mib: None, is_graphics: false }
    }
}

impl fmt::Display for GpuProcess {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let user = self.user.as_ref().map(|user| format!(", {user}")).unwrap_or_default();
        let memory = self.memory_mib.map(|mib| format!(", {mib} MiB")).unwrap_or_default();
        write!(f, "{} (pid {}{user}{memory})", self.name.escape_debug(), self.pid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(is_exclusive: bool, is_graphics: bool, foreign_mib: u32, free_mib: u32) -> Usage {
        let (name, user) = ("python".to_owned(), Some("alice".to_owned()));
        let other = GpuProcess { pid: 81, name, user, memory_mib: Some(foreign_mib), is_graphics };
        Usage { is_exclusive, free_mib: Some(free_mib), foreign: vec![other], ..Usage::default() }
    }

    #[test]
    fn only_a_process_that_keeps_the_test_out_is_an_obstacle() {
        assert_eq!(
            usage(true, false, 2048, 70_000).obstacle(0).unwrap(),
            "it is in exclusive mode and held by python (pid 81, alice, 2048 MiB)"
        );
        assert!(
            usage(false, false, 8000, 100).obstacle(0).unwrap().starts_with("100 MiB are free")
        );
        assert!(usage(false, false, 8000, 2000).obstacle(4096).is_some());

        assert_eq!(usage(false, false, 8000, 2000).obstacle(2000), None, "room to spare");
        assert_eq!(usage(true, true, 200, 8000).obstacle(0), None, "a display server");
        assert_eq!(usage(false, true, 4, 8000).obstacle(8192), None, "it would never fit");
        assert_eq!(Usage { free_mib: Some(0), ..Usage::default() }.obstacle(0), None, "no one");
    }
}
