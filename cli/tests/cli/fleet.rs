//! A server with workers in other processes, driven from the command line.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::process::Signal;
use serde_json::json;

use crate::lab::{Lab, Running, exists, result, results, verdicts, wait_until};
use crate::service::request_of;

/// Runs until the lab has the file `go`.
const GATED: &str = "echo $$ > pid; until test -e go; do sleep 0.02; done";

#[test]
fn a_run_on_a_server_looks_and_exits_like_a_local_one() {
    let lab = Lab::new("sm_90,gfx942");
    let secrets = r#"! env | grep -q gpulane_[A-Za-z0-9_-]\\{43\\}"#;
    lab.suite("", &[("bad", "echo why; test {arch} = sm_90", ""), ("no-token", secrets, "")]);
    let server = lab.serve("--no-worker");
    server.gpulane("run").expect(3).says("has no GPU just now");
    let _worker = server.worker("w", &server.new_token("worker"), "");
    let ran = server.gpulane("run --json r.json").expect(1).says("  | why\n").says("Run 1 failed");
    let report = serde_json::from_str(&lab.read("r.json")).unwrap();
    assert_eq!(verdicts(&report), verdicts(&lab.run("--data-dir elsewhere", 1)));
    assert_eq!(result(&report, "no-token")["verdict"], "passed");

    let reproduce = ran.stdout.lines().find_map(|line| line.strip_prefix("  reproduce: ")).unwrap();
    Running::start(lab.program("sh").args(["-c", reproduce])).finish().expect(1).says("Run 2 ");
    server.gpulane("rerun 1").expect(1).says("1 test on gfx942");
    assert_eq!(server.gpulane("logs 1 bad --arch gfx942").expect(0).stdout, "why\n");
    assert_eq!(server.gpulane("run --detach").expect(0).stdout, "4\n");
    server.gpulane("workers").expect(0).says("2 simulated");
}

#[test]
fn output_can_be_followed_while_a_test_runs_and_ctrl_c_cancels_on_the_server() {
    let lab = Lab::new("sm_90");
    lab.suite(
        "",
        &[
            ("talk", &format!("echo first; {GATED}; echo last"), ""),
            ("wait", "echo before; echo $$ > waiting; sleep 600", ""),
        ],
    );
    let server = lab.serve("");
    let run = server.start("run --arch sm_90 --json -");
    lab.await_line("pid");
    wait_until("live output", || server.gpulane("logs 1 talk").stdout == "first\n");
    assert_eq!(server.get("/devices")[0]["running"][0]["test"], "talk");
    let follower = server.start("logs 1 talk --follow");
    lab.write("go", "");
    assert_eq!(follower.finish().expect(0).stdout, "first\nlast\n");

    let waiting = lab.await_line("waiting");
    run.signal(Signal::INT);
    assert_eq!(verdicts(&run.finish().expect(130).json())[0], "talk passed passed");
    wait_until("the test to be killed", || !exists(&waiting));
    assert_eq!(server.get("/runs/1")["status"], "cancelled");
    wait_until("its log", || server.gpulane("logs 1 wait").stdout == "before\n");
}

#[test]
fn a_shipped_build_runs_from_the_workers_copy_and_only_changes_are_uploaded() {
    let lab = Lab::new("sm_90");
    let build = lab.path("build").display().to_string();
    lab.script(
        "build/bin/t",
        r#"cat "$1"; echo "$2" > "$GPULANE_OUTPUT_DIR/seen.txt"; echo spoilt > "$1""#,
    );
    lab.write("build/data/in", "input\n")
        .write("build/private", "p")
        .write("build/.git/config", "secret");
    fs::set_permissions(lab.path("build/private"), fs::Permissions::from_mode(0o400)).unwrap();
    symlink(format!("{build}/bin/t"), lab.path("build/data/absolute")).unwrap();
    symlink("../bin/t", lab.path("build/data/relative")).unwrap();
    let shape = "test $(stat -c %a build/private) = 400 && test -L build/data/relative && ! test -e build/.git";
    lab.suite(
        "",
        &[
            ("absolute", &format!("'{build}/data/absolute' '{build}/data/in' {{arch}}"), ""),
            ("shape", shape, ""),
        ],
    );
    let server = lab.serve("--no-worker");
    server.gpulane("run --arch sm_90 --ship build --detach").expect(0).says("3 files: 3 to upload");
    lab.write("build/private2", "q");
    server.gpulane("run --arch sm_90 --ship build --detach").expect(0).says("4 files: 1 to upload");

    fs::rename(lab.path("build"), lab.path("gone")).unwrap();
    let _worker = server.worker("w", &server.new_token("worker"), "--cache-mib 0");
    for run in [1, 2] {
        assert_eq!(
            verdicts(&server.report(run)),
            ["absolute passed passed", "shape passed passed"]
        );
        assert_eq!(server.gpulane(&format!("logs {run} absolute")).stdout, "input\n");
    }
    server.gpulane("attachments 1 -o saved").expect(0).says("sm_90/absolute/1/seen.txt");
    assert_eq!(lab.read("saved/sm_90/absolute/1/seen.txt"), "sm_90\n");
    assert_eq!(lab.path("w/cache").read_dir().unwrap().count(), 0);
}

#[test]
fn attachments_are_regular_files_only_and_work_without_a_server() {
    let lab = Lab::new("sm_90");
    let leave = r#"cd "$GPULANE_OUTPUT_DIR"; mkdir d; echo x > d/core; ln -s /etc/passwd link; mkfifo pipe"#;
    lab.suite("", &[("../a", leave, ""), ("b", r#"test -z "$(ls "$GPULANE_OUTPUT_DIR")""#, "")]);
    let report = lab.run("", 0);
    let attempt = &result(&report, "../a")["attempts"][0];
    assert!(
        attempt["attachments"].as_array().unwrap().len() == 1
            && attempt["notes"][0].to_string().contains("left out 2")
    );
    let listed = lab.gpulane("attachments -o saved").expect(0).stdout;
    assert_eq!(lab.read(&format!("saved/{}", listed.split_whitespace().last().unwrap())), "x\n");
    assert!(!listed.contains("/../"));
}

#[test]
fn a_small_run_behind_a_large_one_starts_when_a_gpu_comes_free() {
    let lab = Lab::new("sm_90:2");
    let server = lab.serve("");
    let large = server.submit(&request_of(&["sleep 0.05"; 20_000]));
    let done =
        || server.get(&format!("/runs/{large}"))["archs"][0]["counts"]["passed"].as_u64().unwrap();
    wait_until("the large run to be under way", || done() > 20);
    let small = server.report(server.submit(&request_of(&["true"; 10])));
    assert_eq!(small["status"], "passed");
    server.gpulane(&format!("cancel {large}")).expect(0);
    let started = |result: &serde_json::Value| result["attempts"][0]["started_at_ms"].as_u64();
    let between = small["started_at_ms"].as_u64()..results(&small).iter().filter_map(started).min();
    let early = server.get(&format!("/runs/{large}/results?verdict=passed&limit=5000"));
    let passed_it =
        early["items"].as_array().unwrap().iter().filter(|r| between.contains(&started(r))).count();
    assert!(passed_it < 40, "{passed_it} of the 80 that the worker had queued went first");
}

#[test]
fn waiting_work_says_why_and_ends_errored_at_its_deadline() {
    let lab = Lab::new("sm_90");
    let server = lab.serve("--label fast");
    lab.suite("archs = ['sm_90']", &[("one", "true", ""), ("wide", "true", "gpus = 4")]);
    server
        .gpulane("run --wait 1s --worker-label fast")
        .expect(3)
        .says("needs 4 sm_90 GPUs, which no connected worker has");
    assert_eq!(verdicts(&server.report(1)), ["one passed passed", "wide errored"]);

    server.gpulane("run --filter one --worker-label slow --detach").expect(0);
    server.gpulane("queue").expect(0).says("labelled slow");
    let _slow = server.worker("w", &server.new_token("worker"), "--label slow");
    assert_eq!(server.report(2)["status"], "passed");
}

#[test]
fn a_drained_gpu_gets_nothing_until_it_is_resumed() {
    let lab = Lab::new("sm_90");
    let server = lab.serve("");
    wait_until("the worker", || server.get("/devices") != json!([]));
    server.gpulane("drain gpu- --reason 'new fan'").expect(0);
    let id = server.submit(&request_of(&["true"]));
    assert_eq!(server.get("/queue")[0]["cause"], "out_of_service");
    server.gpulane("devices").expect(0).says("drained: new fan");
    server.gpulane("resume GPU-").expect(0);
    assert_eq!(server.report(id)["status"], "passed");
}

#[test]
fn a_stopped_worker_finishes_its_test_and_gives_back_the_rest() {
    let lab = Lab::new("sm_90");
    let server = lab.serve("--no-worker");
    let token = server.new_token("worker");
    let first = server.worker("a", &token, "");
    lab.suite("", &[("gated", GATED, ""), ("queued", "true", "")]);
    server.gpulane("run --detach").expect(0);
    lab.await_line("pid");
    first.signal(Signal::TERM);
    let _second = server.worker("b", &token, "");
    wait_until("the other worker", || server.get("/runs/1")["archs"][0]["counts"]["passed"] == 1);
    lab.write("go", "");
    first.finish().expect(0);
    assert_eq!(verdicts(&server.report(1)), ["gated passed passed", "queued passed passed"]);
    assert_eq!(server.get("/workers").as_array().unwrap().len(), 1);
}

#[test]
fn a_second_signal_or_a_restart_hands_the_test_on_without_waiting_for_the_lease() {
    for signals in [&[Signal::TERM, Signal::INT][..], &[Signal::KILL]] {
        let lab = Lab::new("sm_90");
        let server = lab.serve("--no-worker --lease 1h");
        let token = server.new_token("worker");
        let first = server.worker("w", &token, "");
        lab.suite("", &[("gated", GATED, "")]);
        server.gpulane("run --detach").expect(0);
        wait_until("the test to be seen running", || {
            server.get("/devices")[0]["state"] == "running"
        });
        signals.iter().for_each(|signal| first.signal(*signal));
        first.finish();
        lab.write("go", "");
        let _again = server.worker("w", &token, "");
        assert_eq!(verdicts(&server.report(1)), ["gated passed lost,passed"]);
    }
}

#[test]
fn jobs_behind_a_gpu_that_others_hold_go_to_another_worker() {
    let lab = Lab::new("sm_90");
    let _held = lab.hold_gpu(0);
    let server = lab.serve("");
    let id = server.submit(&request_of(&["true"]));
    wait_until("the reason", || server.get("/queue")[0]["cause"] == "held_by_others");
    let _free = server.worker("w", &server.new_token("worker"), "");
    assert_eq!(verdicts(&server.report(id)), ["t0 passed passed"]);
}

#[test]
fn a_worker_whose_token_is_revoked_stops() {
    let lab = Lab::new("sm_90");
    let server = lab.serve("--no-worker --lease 2s");
    let worker = server.worker("w", &server.new_token("worker"), "");
    server.gpulane("token revoke 2").expect(0);
    worker.finish().expect(2).says("revoked");
}

#[test]
fn a_stopped_server_lets_its_own_workers_test_finish() {
    let lab = Lab::new("sm_90");
    let server = lab.suite("archs = ['sm_90']", &[("gated", GATED, "")]).serve("");
    server.gpulane("run --detach").expect(0);
    lab.await_line("pid");
    server.process.signal(Signal::TERM);
    server.process.await_stderr("stopping once");
    lab.write("go", "");
    server.process.finish().expect(0);
    assert_eq!(verdicts(&lab.report("1")), ["gated passed passed"]);
}
