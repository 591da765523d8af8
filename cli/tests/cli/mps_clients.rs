//! A client of gpulane's MPS is terminated before it is signalled, however its test is ended.

use std::os::unix::fs::symlink;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::lab::{Lab, Running, exists, kill, wait_until};

/// Makes `./client`, which leaves its pid in `pid`, a client of a daemon in a folder of this name.
fn lab_with_daemon(prefix: &str) -> (Lab, TempDir) {
    let lab = Lab::new("sm_90");
    let folder = TempDir::with_prefix_in(prefix, "/tmp").unwrap();
    let control = r#"cd "$(dirname "$0")"; read -r command _ client
        case $command in
            get_server_list) echo 1 ;;
            get_client_list) cat pid ;;
            terminate_client) [ -e signalled ] || { kill -0 "$client" && touch terminated; } ;;
        esac"#;
    lab.script("control", control);
    symlink(lab.path("control"), folder.path().join("nvidia-cuda-mps-control")).unwrap();
    let work = "trap ': >signalled; exit' TERM; echo $$ >pid; sleep 100 & wait";
    let environment = format!("CUDA_MPS_PIPE_DIRECTORY={}", folder.path().display());
    lab.script("work", work).script("client", &format!("{environment} exec ./work"));
    (lab, folder)
}

#[test]
fn a_client_is_terminated_before_any_signal() {
    let leak = "./client & until [ -s pid ]; do sleep 0.01; done";
    for (arguments, test, signal) in [
        ("run --timeout 2s", "./client", None),
        ("run", leak, None),
        ("run", "./client", Some(Signal::INT)),
        ("run", "./client", Some(Signal::KILL)),
        ("exec --timeout 2s -- ./client", "", None),
        (&format!("exec -- sh -c '{leak}'"), "", None),
        ("exec -- ./client", "", Some(Signal::TERM)),
        ("exec -- ./client", "", Some(Signal::KILL)),
    ] {
        let (lab, _folder) = lab_with_daemon("gpulane-mps-");
        lab.suite("", &[("test", test, "")]);
        let launcher = format!("echo $$ >owner; exec gpulane {arguments}");
        let running = Running::start(lab.program("sh").args(["-c", &launcher]));
        let client = lab.await_line("pid");
        if let Some(signal) = signal {
            kill(&lab.await_line("owner"), signal);
        }
        running.finish();
        wait_until("the client to end", || !exists(&client));
        assert!(lab.path("terminated").exists(), "{arguments} {test} {signal:?}");
    }
}

#[test]
fn another_daemon_is_left_alone() {
    let (lab, _folder) = lab_with_daemon("site-mps-");
    lab.suite("", &[("test", "./client", "")]).run("--timeout 2s", 1);
    assert!(lab.path("signalled").exists() && !lab.path("terminated").exists());
}
