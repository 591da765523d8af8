use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, SystemTime};
use std::{env, fs};

use gpulane_devices::mps::Mps;
use gpulane_devices::{Inventory, Masks};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempPath};

use crate::host::{Host, card, path_with_mps, process_folder};
use crate::warm::{eventually, is_running};

const PIPES: &str = "CUDA_MPS_PIPE_DIRECTORY";

/// A stand-in for gpulane that takes the orders of `program::obey`.
struct Owner {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
    log: TempPath,
    _host: Host,
}

/// What one daemon consists of.
struct Parts {
    keeper: u32,
    daemon: u32,
    server: u32,
    folder: PathBuf,
}

impl Owner {
    fn new(gpus: &'static str, variables: &[(&str, &str)]) -> Self {
        let (host, log) = (Host::new(gpus), NamedTempFile::new().unwrap().into_temp_path());
        let mut command = host.command("/bin/sh", &[("PATH", &path_with_mps())]);
        command.envs(variables.iter().copied()).env("FAKE_MPS_LOG", &log);
        // Descriptor 7 stays open across exec, like the lock in `flock FILE gpulane`.
        command.args(["-c", r#"exec "$0" __mps-last-gpu 7</dev/zero"#]);
        command.arg(env::current_exe().unwrap()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, output, log, _host: host }
    }

    fn started(part: &str) -> (Self, Parts) {
        let mut owner = Self::new("90,90", &[("FAKE_MPS", part)]);
        assert_eq!(owner.order("start"), "ok");
        let parts = owner.parts();
        (owner, parts)
    }

    fn order(&mut self, order: &str) -> String {
        writeln!(self.process.stdin.as_ref().unwrap(), "{order}").unwrap();
        self.output.next().unwrap().unwrap()
    }

    /// The words after `first`, for each line that starts with it.
    fn logged(&self, first: &str) -> Vec<Vec<String>> {
        let log = fs::read_to_string(&self.log).unwrap();
        let rests = log.lines().filter_map(|line| line.strip_prefix(first));
        rests.map(|rest| rest.split_whitespace().map(str::to_owned).collect()).collect()
    }

    fn parts(&self) -> Parts {
        let [daemon, server] = ["daemon", "server"].map(|word| self.logged(word).pop().unwrap());
        let pid = daemon[0].parse().unwrap();
        let keeper = group_of(pid).unwrap();
        Parts {
            keeper,
            daemon: pid,
            server: server[0].parse().unwrap(),
            folder: (&daemon[2]).into(),
        }
    }

    fn terminated(&self) -> Vec<String> {
        self.logged("terminate_client").iter().map(|words| words[1..].join(" ")).collect()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Parts {
    fn await_end(&self) {
        eventually("the keeper's process group is empty", || {
            let entries = fs::read_dir("/proc").unwrap().flatten();
            let mut pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
            !pids.any(|pid| group_of(pid) == Some(self.keeper) && is_running(pid))
        });
        assert!(!is_running(self.server) && !self.folder.exists());
    }
}

fn group_of(pid: u32) -> Option<u32> {
    let stat = fs::read_to_string(process_folder(pid).join("stat")).ok()?;
    stat.rsplit_once(") ")?.1.split(' ').nth(2)?.parse().ok()
}

fn kill(pid: u32) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
}

/// A client that is no descendant of the owner. It ends when it is dropped.
fn neighbour(folder: &Path) -> Child {
    Command::new("cat").env(PIPES, folder).stdin(Stdio::piped()).spawn().unwrap()
}

fn end(mut neighbour: Child) {
    assert!(neighbour.wait().unwrap().success());
}

pub fn each_obstacle_is_named() {
    let obstacle = |gpus, variables| Owner::new(gpus, variables).order("obstacle");
    assert_eq!(obstacle("70", &[]), "none");
    assert!(obstacle("61", &[]).contains("before sm_70"));
    assert!(obstacle("90", &[("PATH", "/nowhere")]).contains("not on PATH"));
    assert!(obstacle("90", &[(PIPES, "/nowhere")]).contains(PIPES));
    let simulated = Inventory::discover(Some(&"sm_90".parse().unwrap())).visible(&Masks::default());
    assert!(Mps::obstacle(&simulated.gpus[0]).unwrap().contains("simulated"));
}

pub fn the_daemon_is_private_pinned_and_told_to_quit() {
    let (mut owner, parts) = Owner::started("");
    assert_eq!(owner.logged("daemon")[0][1], card(1));
    assert_eq!(fs::metadata(&parts.folder).unwrap().permissions().mode() & 0o777, 0o700);
    let keeper = process_folder(parts.keeper);
    assert_eq!(fs::read(keeper.join("cmdline")).unwrap(), b"gpulane\0__mps-keeper\0");
    let open = fs::read_dir(process_folder(parts.daemon).join("fd")).unwrap().flatten();
    let open: Vec<_> = open.filter_map(|fd| fs::read_link(fd.path()).ok()).collect();
    let is_inherited =
        |file: &PathBuf| file == "/dev/zero" || file.to_str().unwrap().contains("pipe:");
    assert!(!open.iter().any(is_inherited), "{open:?}");

    owner.order("drop");
    assert_eq!(owner.logged("quit").len(), 1);
    assert!(!keeper.exists() && !parts.folder.exists());
    parts.await_end();
}

pub fn nothing_is_left_whoever_is_killed() {
    for (kills_owner, kills_keeper, kills_daemon) in
        [(true, false, false), (false, true, false), (true, true, false), (false, false, true)]
    {
        let (mut owner, parts) = Owner::started("deaf");
        kills_keeper.then(|| kill(parts.keeper));
        kills_daemon.then(|| kill(parts.daemon));
        kills_owner.then(|| owner.process.kill().unwrap());
        parts.await_end();
        assert_eq!(owner.logged("quit").len(), usize::from(!kills_daemon));
    }
}

pub fn a_client_that_outstays_the_owner_is_terminated_but_not_killed() {
    let (mut owner, parts) = Owner::started("");
    let client = neighbour(&parts.folder);
    owner.process.kill().unwrap();
    parts.await_end();
    assert_eq!(owner.terminated(), [format!("{} alive", client.id())]);
    end(client);
}

pub fn a_daemon_that_cannot_start_leaves_nothing() {
    let barren = "the MPS server has ended; its log ends: Failed to start : out of memory";
    for (part, error) in [("refuse", "the MPS daemon has ended"), ("barren", barren)] {
        let mut owner = Owner::new("90", &[("FAKE_MPS", part)]);
        assert_eq!(owner.order("start"), error);
        assert!(!Path::new(&owner.logged("daemon")[0][2]).exists());
    }
}

pub fn only_descendants_are_terminated() {
    for part in ["", "hang"] {
        let (mut owner, parts) = Owner::started(part);
        let neighbour = neighbour(&parts.folder);
        owner.order("terminate");
        assert_eq!(owner.terminated(), [""; 0]);
        let grandchild = owner.order("spawn sh -c 'echo $$; read -r _'; true");
        owner.order("terminate");
        let terminated = owner.terminated();
        // A daemon that hangs hears only of the first, and is given up.
        assert_eq!(terminated.len(), if part == "hang" { 1 } else { 2 });
        assert!(part == "hang" || terminated.contains(&format!("{grandchild} alive")));
        assert!(!terminated.contains(&format!("{} alive", neighbour.id())), "{terminated:?}");
        end(neighbour);
        drop(owner);
        parts.await_end();
    }
}

pub fn recovery_restarts_only_what_it_must() {
    let (mut owner, first) = Owner::started("");
    let recover = |owner: &mut Owner| {
        assert_eq!(owner.order("recover"), "ok");
        assert_eq!(owner.parts().folder, first.folder);
        assert!(is_running(owner.parts().server));
        ["daemon", "server"].map(|word| owner.logged(word).len())
    };
    fs::write(first.folder.join("fault"), "").unwrap();
    assert_eq!(recover(&mut owner), [1, 1]);
    kill(first.server);
    eventually("the server is dead", || !is_running(first.server));
    assert_eq!(recover(&mut owner), [1, 2]);
    fs::write(first.folder.join("stuck"), "").unwrap();
    assert_eq!(recover(&mut owner), [2, 3]);
    let keeper = owner.parts().keeper;
    kill(keeper);
    eventually("the keeper is dead", || !is_running(keeper));
    assert_eq!(recover(&mut owner), [3, 4]);
}

pub fn only_an_abandoned_folder_is_swept_away() {
    let (_owner, live) = Owner::started("");
    let abandoned = tempfile::Builder::new().prefix("gpulane-mps-").tempdir_in("/tmp").unwrap();
    for folder in [&live.folder, abandoned.path()] {
        let long_ago = SystemTime::now() - Duration::from_secs(3600);
        fs::File::open(folder).unwrap().set_modified(long_ago).unwrap();
    }
    Owner::started("");
    assert!(live.folder.exists() && !abandoned.path().exists());
}
