use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use gpulane_devices::{Inventory, Masks, WarmHolder};
use rustix::process::{Pid, getpgid};

use crate::host::{Host, card, process_folder};

/// A stand-in for gpulane whose holder has reached `cuInit`.
struct Owner {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
    holder: u32,
}

impl Owner {
    fn start(host: &Host, variables: &[(&str, &str)]) -> Self {
        let mut command = host.command("/bin/sh", variables);
        // Descriptor 7 stays open across exec, like the lock in `flock FILE gpulane`.
        command.args(["-c", r#"exec "$0" __warm-last-gpu 7</dev/zero"#]);
        command.arg(env::current_exe().unwrap()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap()).lines();
        let holder = output.next().unwrap().unwrap().parse().unwrap();
        eventually("cuInit is called", || !host.cuda_inits().is_empty());
        Self { process, output, holder }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub fn is_running(pid: u32) -> bool {
    let status = fs::read_to_string(process_folder(pid).join("status"));
    status.is_ok_and(|status| !status.contains("(zombie)"))
}

pub fn the_holder_is_pinned_detached_and_reaped() {
    let host = Host::new("90,90,90");
    let mut owner = Owner::start(&host, &[("CUDA_VISIBLE_DEVICES", "0,1")]);
    assert_eq!(host.cuda_inits(), [(owner.holder, card(1))]);

    let folder = process_folder(owner.holder);
    // The fake has its log open for a moment.
    eventually("only 0, 1 and 2 are open", || {
        fs::read_dir(folder.join("fd")).unwrap().count() == 3
    });
    for stream in ["fd/1", "fd/2"] {
        assert_eq!(fs::read_link(folder.join(stream)).unwrap().as_os_str(), "/dev/null");
    }
    assert_eq!(fs::read(folder.join("cmdline")).unwrap(), b"gpulane\0__warm-holder\0");
    let pid = Pid::from_raw(owner.holder as i32);
    assert_eq!(getpgid(pid).ok(), pid);
    assert!(is_running(owner.holder));

    writeln!(owner.process.stdin.as_ref().unwrap(), "drop it").unwrap();
    assert_eq!(owner.output.next().unwrap().unwrap(), "dropped");
    eventually("the holder is reaped", || !folder.exists());
    assert!(is_running(owner.process.id()));
}

pub fn the_holder_ends_with_a_killed_owner_even_inside_a_hung_driver() {
    for init in ["0", "hang"] {
        let host = Host::new("90");
        let mut owner = Owner::start(&host, &[("FAKE_CUDA_INIT", init)]);
        assert!(is_running(owner.holder));
        owner.process.kill().unwrap();
        eventually("the holder ends", || !is_running(owner.holder));
    }
}

pub fn only_real_nvidia_gpus_are_warmed() {
    let inventory = Inventory::discover(Some(&"sm_90,gfx942".parse().unwrap()));
    let gpus = inventory.visible(&Masks::default()).gpus;
    let started: Vec<_> =
        gpus.iter().map(|gpu| WarmHolder::start(gpu).unwrap().is_some()).collect();
    assert_eq!(started, [false, false]);
}
