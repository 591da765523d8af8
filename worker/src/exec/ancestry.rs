//! The processes above this one. lit strips variables and closes descriptors, but cannot hide these.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gpulane_devices::Masks;

#[derive(Debug)]
pub(super) struct Ancestor {
    pub pid: u32,
    pub name: String,
}

/// The parent first. It ends where /proc does not show a process.
pub(super) fn ancestors() -> Vec<Ancestor> {
    let mut found: Vec<Ancestor> = Vec::new();
    let mut pid = std::os::unix::process::parent_id();
    // A pid that is reused during the walk could otherwise close a circle.
    while pid != 0 && found.iter().all(|seen| seen.pid != pid) {
        let Some((name, parent)) = name_and_parent(pid) else { break };
        found.push(Ancestor { pid, name });
        pid = parent;
    }
    found
}

fn name_and_parent(pid: u32) -> Option<(String, u32)> {
    // One read: the kernel composes the whole file again for each.
    let mut start = [0; 128];
    let length = fs::File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut start).ok()?;
    let stat = String::from_utf8_lossy(&start[..length]);
    let (name, rest) = stat.split_once(" (")?.1.rsplit_once(") ")?;
    Some((name.to_owned(), rest.split(' ').nth(1)?.parse().ok()?))
}

/// This process's masks, and those that lit dropped: a scheduler's limit binds lit's tests too.
pub(super) fn masks(ancestors: &[Ancestor]) -> Masks {
    let lit = ancestors.iter().find(|ancestor| ancestor.is_lit());
    let environment = lit.and_then(|lit| fs::read(format!("/proc/{}/environ", lit.pid)).ok());
    let environment = environment.unwrap_or_default();
    let environment = String::from_utf8_lossy(&environment);
    Masks::from_env().or(environment.split('\0').filter_map(|pair| pair.split_once('=')).collect())
}

impl Ancestor {
    fn is_lit(&self) -> bool {
        let names_lit = |name: &OsStr| ["lit", "llvm-lit", "lit.py"].iter().any(|lit| name == *lit);
        if !self.name.starts_with("python") {
            return names_lit(self.name.as_ref());
        }
        let line = fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default();
        let script = line.split(|&byte| byte == 0).skip(1).find(|word| !word.starts_with(b"-"));
        script
            .and_then(|word| Path::new(OsStr::from_bytes(word)).file_name())
            .is_some_and(names_lit)
    }
}
