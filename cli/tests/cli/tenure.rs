//! Workers on borrowed GPUs: idle exit, time limits, allocations and pre-emption.

use rustix::process::Signal;
use serde_json::json;

use crate::lab::{Lab, exists, kill, verdicts, wait_until};
use crate::service::request_of;

#[test]
fn a_worker_is_not_idle_while_it_runs_a_test() {
    let lab = Lab::new("sm_90");
    let server = lab.serve("--no-worker");
    let run = server.submit(&request_of(&["sleep 4", "true"]));
    server.worker("w", &server.token, "--idle-exit 3s").finish().expect(0).says("there is no work");
    assert_eq!(verdicts(&server.report(run)), ["t0 passed passed", "t1 passed passed"]);
}

#[test]
fn a_test_that_may_not_end_in_time_is_left_for_the_next_worker() {
    let lab = Lab::new("sm_90");
    let server = lab.serve("--no-worker");
    let run = server.submit(&request_of(&["sleep 5", "sleep 5"]));
    let worker = |name| server.worker(name, &server.token, "--time-limit 10s --idle-exit 3s");
    worker("first").finish().expect(0).says("may not end within the time limit");
    assert_eq!(server.get("/queue")[0]["waiting"], 1);
    worker("second").finish().expect(0);
    assert_eq!(verdicts(&server.report(run)), ["t0 passed passed", "t1 passed passed"]);
}

#[test]
fn a_test_that_outlasts_every_worker_ends_errored() {
    let lab = Lab::new("sm_90");
    let server = lab.serve("--no-worker");
    let run = server.submit(&request_of(&["sleep 600"]));
    while server.get("/queue") != json!([]) {
        server.worker("w", &server.token, "--time-limit 2s").finish().expect(0);
    }
    assert_eq!(verdicts(&server.report(run)), ["t0 errored lost,lost,lost"]);
}

#[test]
fn a_signal_that_reaches_the_test_first_neither_fails_nor_passes_it() {
    for (trap, second_time, verdict) in
        [("", "exit 0", "t0 passed passed"), ("trap 'exit 0' TERM;", "exit 1", "t0 failed failed")]
    {
        let lab = Lab::new("sm_90");
        let server = lab.serve("--no-worker");
        let pid = format!("'{}'", lab.path("pid").display());
        let test =
            format!("[ -e {pid} ] && {second_time}; {trap} echo $$ > {pid}; sleep 600 & wait");
        let run = server.submit(&request_of(&[&test]));
        let worker = server.worker("first", &server.token, "--preemptible");
        let pid = lab.await_line("pid");
        kill(&pid, Signal::TERM);
        wait_until("the test to end", || !exists(&pid));
        worker.signal(Signal::TERM);
        worker.finish().expect(0).says("pre-empted");
        let _worker = server.worker("second", &server.token, "--preemptible");
        assert_eq!(verdicts(&server.report(run)), [verdict]);
    }
}

#[test]
fn a_worker_that_sees_more_than_its_allocation_does_not_start() {
    let lab = Lab::new("sm_90:2,gfx942");
    let server = lab.serve("--no-worker");
    server.gpulane("worker --allocation sm_90:1").expect(2).says("2 sm_90 GPUs are visible");
    server.gpulane("worker --allocation sm_80:1").expect(2).says("has no sm_80 GPU");
    let _worker = server.worker("w", &server.token, "--allocation gfx942:1");
    assert_eq!(server.get("/devices").as_array().unwrap().len(), 1);
}
