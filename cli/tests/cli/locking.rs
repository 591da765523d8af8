//! One test on a GPU at a time, whoever starts them and whoever dies.

use rustix::process::Signal;
use serde_json::Value;

use crate::lab::{CLAIM, Lab, exists, kill, result, results, verdicts, wait_until};

#[test]
fn several_runs_share_a_new_data_folder_and_the_same_gpus() {
    let lab = Lab::new("sm_90:2,gfx942");
    let mut tests = vec![("claim", CLAIM, ""); 5];
    tests.push(("pair", CLAIM, "gpus = 2\narchs = ['sm_90']"));
    lab.suite("", &tests);
    let runs: Vec<_> = (0..4).map(|_| lab.start("run --json -")).collect();
    let mut ids: Vec<u64> =
        runs.into_iter().map(|run| run.finish().expect(0).json()["id"].as_u64().unwrap()).collect();
    ids.sort_unstable();
    assert_eq!(ids, [1, 2, 3, 4]);
    assert_eq!(results(&lab.report("3")).len(), 11);
}

#[test]
fn every_gpu_of_both_vendors_works_at_once() {
    let lab = Lab::new("sm_90:2,gfx942:2");
    let meet = "echo >> here; until test $(wc -l < here) = 4; do sleep 0.01; done";
    lab.suite("timeout = '60s'", &[("meet", meet, ""); 2]).gpulane("run").expect(0);
}

#[test]
fn a_plain_flock_keeps_tests_off_its_gpu_and_the_wait_is_bounded() {
    let lab = Lab::new("sm_90:2");
    lab.suite("", &[("t", "true", ""); 40]);
    let _first = lab.hold_gpu(0);
    let devices = lab.devices();
    assert_eq!([&devices[0]["state"], &devices[1]["state"]], ["running", "idle"]);
    let on_second = |result: &Value| result["attempts"][0]["devices"][0] == devices[1]["id"];
    assert!(results(&lab.run("--wait 1ms", 0)).iter().all(on_second));

    let _second = lab.hold_gpu(1);
    lab.gpulane("run --wait 200ms").expect(3).says("other processes hold").says("39 more tests");
    assert_eq!(lab.report("2")["archs"][0]["counts"]["errored"], 40);
}

#[test]
fn waiting_for_a_gpu_is_not_test_time() {
    let lab = Lab::new("sm_90");
    lab.suite("timeout = '2s'", &[("t", "true", "")]);
    let held = lab.hold_gpu(0);
    let run = lab.start("run");
    wait_until("a ticket", || lab.path("locks/tickets").read_dir().unwrap().next().is_some());
    std::thread::sleep(std::time::Duration::from_millis(2500));
    held.unlock().unwrap();
    run.finish().expect(0).says("waiting for 1 sm_90 GPU");
}

#[test]
fn tests_that_need_every_gpu_get_their_turn_among_endless_small_ones() {
    let lab = Lab::new("sm_90:4");
    lab.write("endless.txt", format!("touch begun; {CLAIM}\n").repeat(20_000));
    let endless = lab.start("run endless.txt");
    wait_until("the small tests", || lab.path("begun").exists());
    lab.suite("", &[("all", CLAIM, "gpus = 4")]);
    for wide in [lab.start("run --json -"), lab.start("run --json -")] {
        let report = wide.finish().expect(0).json();
        assert_eq!(result(&report, "all")["attempts"][0]["devices"].as_array().unwrap().len(), 4);
    }
    endless.signal(Signal::INT);
    endless.finish().expect(130);
    let counts = &lab.gpulane("runs --suite endless --json").json()[0]["archs"][0]["counts"];
    assert!(counts["failed"] == 0 && counts["cancelled"].as_u64() > Some(10_000), "{counts}");
}

#[test]
fn a_wide_test_keeps_its_place_in_its_own_run() {
    let lab = Lab::new("sm_90:3");
    let small = ("small", "sleep 0.05; echo small >> order", "");
    lab.suite("", &[small, small, ("wide", "echo wide >> order", "gpus = 3"), small, small]);
    lab.gpulane("run").expect(0);
    assert_eq!(lab.read("order"), "small\nsmall\nwide\nsmall\nsmall\n");
}

#[test]
fn small_tests_pass_a_wide_one_that_another_process_holds_up() {
    let lab = Lab::new("sm_90:2");
    let held = lab.hold_gpu(0);
    lab.suite("", &[("wide", "true", "gpus = 2"), ("small", "echo > done", "")]);
    let run = lab.start("run");
    lab.await_line("done");
    held.unlock().unwrap();
    run.finish().expect(0);
}

/// A test that ignores SIGTERM and has a child in another session, which has let go of the lock.
const STUBBORN: &str = r#"test -e pids && exit; trap '' TERM
    setsid bash -c 'for fd in $(seq 3 20); do eval "exec $fd>&-"; done; exec sleep 600' &
    echo $$ $! $PPID > pids; sleep 600"#;
const AFTER_STUBBORN: &str =
    "read test child rest < pids; ! test -e /proc/$test && ! test -e /proc/$child\n";

#[test]
fn a_killed_runs_test_is_gone_before_the_gpu_goes_to_another() {
    let lab = Lab::new("sm_90");
    lab.suite("", &[("done", "true", ""), ("stubborn", STUBBORN, ""), ("unrun", "true", "")]);
    let doomed = lab.start("run");
    lab.await_line("pids");
    let next = lab.write("next.txt", AFTER_STUBBORN).start("run next.txt");
    doomed.signal(Signal::KILL);
    next.finish().expect(0);
    doomed.finish();

    let report = lab.report("1");
    assert_eq!(report["status"], "incomplete");
    assert_eq!(verdicts(&report), ["done passed passed", "stubborn errored", "unrun errored"]);
    assert_eq!(lab.path("data/running").read_dir().unwrap().count(), 0);
}

#[test]
fn a_killed_supervisors_test_is_gone_before_the_next_and_is_not_blamed() {
    let lab = Lab::new("sm_90");
    lab.suite("", &[("first", STUBBORN, ""), ("next", AFTER_STUBBORN, "")]);
    let run = lab.start("run --json -");
    kill(lab.await_line("pids").rsplit(' ').next().unwrap(), Signal::KILL);
    assert_eq!(
        verdicts(&run.finish().expect(0).json()),
        ["first passed lost,passed", "next passed passed"]
    );
}

#[test]
fn a_test_keeps_its_gpu_locked_when_every_gpulane_process_is_killed() {
    let lab = Lab::new("sm_90");
    let hold = "echo $$ $PPID $(cut -d' ' -f4 /proc/$PPID/stat) > pids; exec sleep 600";
    let run = lab.suite("", &[("t", hold, "")]).start("run");
    let pids = lab.await_line("pids");
    let [test, supervisor, guard] = pids.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{pids}")
    };
    run.signal(Signal::STOP);
    kill(guard, Signal::KILL);
    kill(supervisor, Signal::KILL);
    run.signal(Signal::KILL);
    run.finish();
    assert!(exists(test));
    assert_eq!(lab.devices()[0]["state"], "running");
    kill(test, Signal::KILL);
    wait_until("the lock to go", || lab.devices()[0]["state"] == "idle");
    lab.suite("", &[("t", "true", "")]).gpulane("run --wait 1ms").expect(0);
}

#[test]
fn a_deleted_lock_file_is_reported_and_the_holders_tests_still_take_turns() {
    let lab = Lab::new("sm_90");
    let deleting = format!("rm locks/*.lock; {CLAIM}");
    lab.suite("", &[("deleting", &deleting, ""), ("claim", CLAIM, ""), ("claim", CLAIM, "")]);
    let report = lab.gpulane("run --json -").expect(0).says("was deleted while held").json();
    assert!(result(&report, "deleting")["attempts"][0]["notes"][0].to_string().contains("deleted"));
    assert_eq!(result(&report, "claim")["attempts"][0]["notes"], serde_json::json!([]));
}
