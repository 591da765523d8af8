//! What makes a test, and a run, red or green.

use serde_json::json;

use crate::lab::{Lab, result, results, verdicts};

#[test]
fn the_examples_pass_on_simulated_gpus() {
    let lab = Lab::new("sm_90:2,gfx942");
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");
    lab.gpulane(&format!("run '{examples}/tour'")).expect(0).says("Run 1 passed").says("simulated");
    lab.gpulane(&format!("run '{examples}/commands.txt'")).expect(0).says("Run 2 passed");
}

#[test]
fn each_way_to_end_has_its_outcome_and_verdict() {
    let lab = Lab::new("sm_90:2");
    let xfail = "xfail = ['nvidia']";
    lab.write("expected.txt", "\u{feff}one\r\ntwo\r\n").suite(
        "skip_exit_code = 77",
        &[
            ("crash", "kill -SEGV $$", ""),
            ("fail", "exit 4", ""),
            ("missing", "./absent 1", ""),
            ("pass", "true", ""),
            ("pattern/fail", "echo ERROR: x >&2", "fail_pattern = '^ERROR'"),
            ("pattern/no-excuse", "echo PASS; exit 1", "pass_pattern = 'PASS'"),
            ("pattern/pass-missing", "echo no", "pass_pattern = '^yes$'"),
            ("pattern/skip", "echo no fp64; exit 1", "skip_pattern = 'no fp64'"),
            ("reference/differs", "echo one; echo 2", "reference_output = 'expected.txt'"),
            ("reference/missing", "true", "reference_output = 'absent.txt'"),
            ("reference/same", "echo one; echo two", "reference_output = 'expected.txt'"),
            ("skip", "exit 77", ""),
            ("xfail/crash", "kill -ABRT $$", xfail),
            ("xfail/missing", "no-such-command-anywhere", xfail),
            ("xfail/pass", "true", xfail),
            ("xfail/pipeline", "./absent | cat", xfail),
            ("xfail/syntax", "echo '", xfail),
            ("xfail/timeout", "sleep 60", "xfail = ['*']\ntimeout = '100ms'"),
        ],
    );
    let report = lab.run("", 1);
    assert_eq!(
        verdicts(&report),
        [
            "crash failed crashed",
            "fail failed failed",
            "missing errored not_started",
            "pass passed passed",
            "pattern/fail failed failed",
            "pattern/no-excuse failed failed",
            "pattern/pass-missing failed failed",
            "pattern/skip skipped skipped",
            "reference/differs failed failed",
            "reference/missing errored not_started",
            "reference/same passed passed",
            "skip skipped skipped",
            "xfail/crash expected_failure crashed",
            "xfail/missing errored not_started",
            "xfail/pass unexpected_pass passed",
            "xfail/pipeline errored not_started",
            "xfail/syntax errored not_started",
            "xfail/timeout failed timed_out",
        ]
    );
    assert_eq!(
        (&report["id"], &report["status"], &report["simulated"]),
        (&json!(1), &json!("failed"), &json!(true))
    );
    let note = |test| result(&report, test)["attempts"][0]["notes"][0].as_str().unwrap();
    assert!(note("pattern/fail").ends_with(": ERROR: x"));
    assert!(note("reference/differs").ends_with("line 2: expected `two`, found `2`"));
    let crash = &result(&report, "crash")["attempts"][0];
    assert_eq!((&crash["exit_code"], &crash["signal"]), (&json!(null), &json!(11)));
    assert_eq!(result(&report, "fail")["attempts"][0]["exit_code"], 4);
}

#[test]
fn a_missing_image_is_not_an_expected_failure_of_its_loader() {
    let lab = Lab::new("sm_90");
    lab.script("loader", r#"test -e "$1""#).suite(
        "[loader]\nnvidia = ['./loader']",
        &[("absent", "./image", "xfail = ['*']"), ("present", "./gpulane.toml", "")],
    );
    assert_eq!(verdicts(&lab.run("", 3)), ["absent errored not_started", "present passed passed"]);
}

#[test]
fn a_pass_on_a_retry_is_flaky_and_keeps_every_attempt() {
    let lab = Lab::new("sm_90");
    let flaky = ("flaky", "test -e again || { touch again; echo first try; exit 1; }", "");
    lab.suite("", &[("broken", "false", ""), flaky]);
    let report = lab.run("--retries 2", 1);
    assert_eq!(
        verdicts(&report),
        ["broken failed failed,failed,failed", "flaky flaky failed,passed"]
    );
    assert_eq!(lab.gpulane("logs 1 flaky").expect(0).stdout, "first try\n");
    assert_eq!(lab.gpulane("logs 1 flaky --attempt 2").expect(0).stdout, "");

    std::fs::remove_file(lab.path("again")).unwrap();
    assert_eq!(lab.run("--retries 1 --filter flaky", 0)["status"], "passed");
}

#[test]
fn a_run_in_which_nothing_ran_is_not_green() {
    let lab = Lab::new("sm_90,gfx942");
    lab.write("empty.txt", "# nothing\n\n")
        .gpulane("run empty.txt")
        .expect(3)
        .says("no test was selected");
    lab.suite("skip_exit_code = 77", &[("a", "exit 77", ""), ("b", "true", "requires = ['amd']")]);
    lab.gpulane("run --filter nothing").expect(3).says("no test was selected");
    lab.gpulane("run --filter a --junit out.xml").expect(3).says("every test was skipped");
    assert!(lab.read("out.xml").contains("<error"));
    lab.gpulane("run").expect(3).says("every test was skipped on sm_90");
    lab.gpulane("run --arch gfx942").expect(0);

    lab.suite("skip_exit_code = 77", &[("gpu", "exit 77", ""), ("host", "true", "gpus = 0")]);
    lab.gpulane("run").expect(3).says("every test that needs a GPU was skipped");
    lab.gpulane("run --filter host").expect(0);

    let unlistable = "[[discover]]\nkind = 'gtest'\npath = 'crashes'";
    lab.script("crashes", "exit 1").suite(unlistable, &[("math", "true", "")]);
    lab.gpulane("run --filter math --arch sm_90").expect(3);

    let rule = "[[discover]]\nkind = 'glob'\npath = 'build/{arch}/*_test'";
    lab.script("build/sm_90/a_test", "true").suite(rule, &[("other", "true", "")]);
    lab.gpulane("run").expect(3).says("build/gfx942/*_test does not exist");
    assert_eq!(results(&lab.run("--arch sm_90", 0)).len(), 2);
}

#[test]
fn what_the_host_cannot_run_errors_at_once_with_the_reason_and_the_rest_runs() {
    let lab = Lab::new("sm_90:2:10GiB");
    lab.suite(
        "archs = ['sm_90', 'gfx942']",
        &[("big", "true", "memory_mib = 20000"), ("one", "true", ""), ("wide", "true", "gpus = 3")],
    );
    let ran = lab.gpulane("run --json report.json").expect(3);
    ran.says("needs 3 sm_90 GPUs, but this host has 2 x sm_90")
        .says("needs 1 gfx942 GPU")
        .says("at least 20000 MiB");
    let errored = [
        "big errored",
        "big errored",
        "one passed passed",
        "one errored",
        "wide errored",
        "wide errored",
    ];
    assert_eq!(verdicts(&lab.report("1")), errored);
    assert_eq!(verdicts(&lab.run("--arch native --filter one", 0)), ["one passed passed"]);
}

#[test]
fn a_repeated_line_is_two_tests() {
    let lab = Lab::new("sm_90");
    lab.write("list.txt", "mkdir once\nmkdir once\n");
    assert_eq!(
        verdicts(&lab.run("list.txt", 1)),
        ["mkdir once passed passed", "mkdir once #2 failed failed"]
    );
}

#[test]
fn a_script_without_a_first_line_runs_as_it_would_in_a_shell() {
    let lab = Lab::new("sm_90");
    lab.script("bare", "").write("bare", "exit 0\n").write("list.txt", "./bare\n");
    lab.gpulane("run list.txt").expect(0);
}
