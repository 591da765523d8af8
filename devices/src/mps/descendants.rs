//! Taking a test off an MPS server before it is killed.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;
use std::time::Duration;

use super::control::Control;
use super::folder::{Folder, PIPES};

/// A cancellation brings every lane here at once, and the daemon takes about 0.1 s for each.
pub(super) const TERMINATION_PATIENCE: Duration = Duration::from_secs(8);

/// Ends the GPU work of every descendant of this process that is a client of one of gpulane's
/// daemons. Call it before signalling them: a client that dies in the middle of a kernel can hang
/// or corrupt its neighbours. With no such client, it only reads /proc.
pub fn terminate_descendants() {
    let descendants = descendants();
    let folders: BTreeSet<_> = descendants.iter().filter_map(|&pid| folder_of(pid)).collect();
    for folder in &folders {
        // The kill must follow even if the daemon is gone or stuck.
        let _ = Control::within(TERMINATION_PATIENCE, folder)
            .terminate_clients(|p| descendants.contains(&p));
    }
}

pub(super) fn descendants() -> Vec<i32> {
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        children.entry(parent_of(pid).unwrap_or(0)).or_default().push(pid);
    }
    let mut found = children.remove(&rustix::process::getpid().as_raw_pid()).unwrap_or_default();
    let mut visited = 0;
    while let Some(pid) = found.get(visited) {
        found.extend(children.remove(pid).unwrap_or_default());
        visited += 1;
    }
    found
}

/// The line is `pid (name) state parent …`, and the name may hold anything.
pub(super) fn parent_of(pid: i32) -> Option<i32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
}

fn folder_of(pid: i32) -> Option<Folder> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let mut variables = environment.split(|&byte| byte == 0);
    let value = variables.find_map(|v| v.strip_prefix(PIPES.as_bytes())?.strip_prefix(b"="))?;
    Folder::recognise(Path::new(str::from_utf8(value).ok()?))
}
