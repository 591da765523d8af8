//! What /proc says of a process, whichever user's it is.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

/// What the worker calls a process that supervises a test.
const SUPERVISOR_NAME: &str = "gpulane-lane";
/// The kernel gives the host's own pid namespace this number.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
/// A pid that is reused during the walk could otherwise close a circle.
const MAX_ANCESTORS: usize = 256;

#[derive(Debug, Clone)]
pub(crate) struct Process {
    pub pid: u32,
    pub name: String,
    pub parent: u32,
    pub is_dead: bool,
}

impl Process {
    /// `stat` is `pid (name) state parent …`, and the name may hold anything.
    pub fn read(pid: u32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (name, rest) = stat.split_once(" (")?.1.rsplit_once(") ")?;
        let mut fields = rest.split(' ');
        let is_dead = matches!(fields.next()?, "Z" | "X");
        Some(Self { pid, name: name.to_owned(), parent: fields.next()?.parse().ok()?, is_dead })
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::read(entry.file_name().to_str()?.parse().ok()?))
    }

    /// Whether a pid from the driver that /proc does not show is certain to have ended. In a
    /// container, it may be the host's number for a live process.
    pub fn is_known_to_be_gone(pid: u32) -> bool {
        let is_host =
            fs::metadata("/proc/self/ns/pid").is_ok_and(|n| n.ino() == HOST_PID_NAMESPACE);
        let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
        is_host && pid.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
    }

    /// The folder's owner would not do: it is root for a process that cannot be dumped.
    pub fn user(&self) -> Option<String> {
        let status = fs::read(format!("/proc/{}/status", self.pid)).ok()?;
        let status = String::from_utf8_lossy(&status);
        let uids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
        let uid = uids.split_whitespace().next()?.parse().ok()?;
        let name = uzers::get_user_by_uid(uid).map(|user| user.name().display().to_string());
        Some(name.unwrap_or_else(|| format!("uid {uid}")))
    }

    /// Whether it is a test that was given the GPU of `lock_file`, or works for gpulane.
    pub fn is_gpulanes(&self, lock_file: &Path) -> bool {
        let lineage = std::iter::successors(Some(self.clone()), |child| Self::read(child.parent));
        lineage.take(MAX_ANCESTORS).any(|one| one.is_helper() || one.supervises(lock_file))
    }

    fn is_helper(&self) -> bool {
        // The name comes first, since reading `cmdline` blocks on a process stuck in the driver.
        let line = || fs::read(format!("/proc/{}/cmdline", self.pid));
        self.name == "gpulane" && line().is_ok_and(|line| line.starts_with(b"gpulane\0__"))
    }

    /// Another user's descriptors cannot be read, so that user's supervisor is taken on trust.
    /// /proc/locks could tell, but reading it stalls every `flock` on the host.
    fn supervises(&self, lock_file: &Path) -> bool {
        if self.name != SUPERVISOR_NAME {
            return false;
        }
        let Ok(descriptors) = fs::read_dir(format!("/proc/{}/fd", self.pid)) else { return true };
        let mut targets = descriptors.flatten().map(|entry| fs::read_link(entry.path()));
        targets.any(|target| match target {
            Ok(target) => target.file_name() == lock_file.file_name(),
            Err(error) => error.kind() == std::io::ErrorKind::PermissionDenied,
        })
    }
}
