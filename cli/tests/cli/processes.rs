//! Timeouts, leaks and interruptions.

use rustix::process::Signal;

use crate::lab::{Lab, exists, result, verdicts};

const ESCAPING: &str =
    "trap '' TERM; setsid sleep 600 & a=$!; (sleep 600 & echo $a $! $$ > pids); sleep 600";

#[test]
fn a_timeout_reaps_every_descendant_before_the_next_test() {
    let lab = Lab::new("sm_90");
    let none_left =
        "test -s pids && for pid in $(cat pids); do ! test -e /proc/$pid || exit 1; done";
    lab.suite("", &[("escaping", ESCAPING, "timeout = '2s'"), ("next", none_left, "")]);
    assert_eq!(verdicts(&lab.run("", 1)), ["escaping failed timed_out", "next passed passed"]);
}

#[test]
fn a_test_that_times_out_can_say_where_it_was() {
    let lab = Lab::new("sm_90");
    lab.suite("", &[("t", "trap 'echo stuck in step 2; exit 0' TERM; sleep 600 & wait", "")]);
    lab.gpulane("run --timeout 1s").expect(1).says("timed out after 1s").says("| stuck in step 2");
}

#[test]
fn a_leaked_process_is_killed_and_noted_and_does_not_delay_the_verdict() {
    let lab = Lab::new("sm_90");
    lab.suite("", &[("t", "sleep 600 & echo $! > pid; echo done", "")]);
    let report = lab.run("", 0);
    assert!(result(&report, "t")["attempts"][0]["notes"][0].to_string().contains("leaked"));
    assert_eq!(lab.gpulane("logs 1 t").stdout, "done\n");
    assert!(!exists(&lab.await_line("pid")));
}

#[test]
fn an_interrupted_run_keeps_what_finished_and_leaves_nothing_behind() {
    for signal in [Signal::INT, Signal::TERM] {
        let lab = Lab::new("sm_90");
        lab.suite(
            "",
            &[("a", "true", ""), ("b", "false", ""), ("c", ESCAPING, ""), ("d", "true", "")],
        );
        let run = lab.start("run --json -");
        let pids = lab.await_line("pids");
        run.signal(signal);
        let report = run.finish().expect(130).json();
        assert_eq!(report["status"], "cancelled");
        assert_eq!(
            verdicts(&report),
            ["a passed passed", "b failed failed", "c cancelled cancelled", "d cancelled"]
        );
        assert!(!pids.split(' ').any(exists));
        assert_eq!(lab.report("1"), report);
    }
}

#[test]
fn a_run_can_be_cancelled_from_another_terminal() {
    let lab = Lab::new("sm_90");
    let run = lab.suite("", &[("t", ESCAPING, "")]).start("run");
    let pids = lab.await_line("pids");
    lab.gpulane("runs").says("running");
    lab.gpulane("cancel 1").expect(0);
    run.finish().expect(3).says("Run 1 cancelled");
    assert!(!pids.split(' ').any(exists));
}
