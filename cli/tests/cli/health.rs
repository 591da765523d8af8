//! A sick or busy GPU is not the code's fault, and a real failure is never the GPU's.

use serde_json::{Value, json};

use crate::lab::{Lab, Running, kill, result, results, verdicts, wait_until};
use crate::lit::{EXECUTOR, write_suite};
use crate::service::request_of;

/// Behaves as a real test would on its GPU, whatever state that is in.
const USE_GPU: &str = r#"gpulane simulate "$CUDA_VISIBLE_DEVICES" check"#;

fn make(condition: &str) -> String {
    format!(r#"gpulane simulate "$CUDA_VISIBLE_DEVICES" {condition}"#)
}

/// Only on its first run.
fn once(commands: &str) -> String {
    format!("if mkdir once 2>/dev/null; then {commands}; fi")
}

impl Lab {
    fn gpu_id(&self, index: usize) -> String {
        self.devices()[index]["id"].as_str().unwrap().to_owned()
    }

    fn simulate(&self, index: usize, condition: &str) {
        self.gpulane(&format!("simulate {} {condition}", self.gpu_id(index))).expect(0);
    }

    fn states(&self) -> Vec<String> {
        let mut states: Vec<String> =
            self.devices().iter().map(|gpu| gpu["state"].as_str().unwrap().into()).collect();
        states.sort();
        states
    }
}

fn notes(report: &Value, test: &str, attempt: usize) -> String {
    result(report, test)["attempts"][attempt]["notes"].to_string()
}

const COUNT_PROBES: &str = "--probe-command 'echo >> probes'";

#[test]
fn a_gpu_is_probed_first_and_after_trouble_but_never_between_passes() {
    let lab = Lab::new("sm_90");
    let pass = ("pass", "true", "");
    for (variant, tests, exit_code, probes) in [
        ("passes", vec![pass; 20], 0, 1),
        ("cleared", vec![("fail", "false", ""), pass], 1, 1),
        ("last", vec![pass, ("last", "false", "")], 1, 2),
        ("crash", vec![("crash", "kill -SEGV $$", ""), pass], 1, 2),
    ] {
        lab.write("probes", "").suite("", &tests);
        lab.gpulane(&format!("run {COUNT_PROBES} --variant {variant}")).expect(exit_code);
        assert_eq!(lab.read("probes").len(), probes, "{tests:?}");
    }
}

#[test]
fn a_card_that_falls_sick_is_quarantined_and_its_failures_run_elsewhere_without_a_retry() {
    let lab = Lab::new("sm_90:2");
    let falls_sick = format!("{}; {USE_GPU}", once(&make("sick")));
    let mut tests = vec![("t", USE_GPU, ""); 20];
    tests[0] = ("first", &falls_sick, "");
    let report = lab.suite("", &tests).run("", 0);
    assert!(results(&report).iter().all(|result| result["verdict"] == "passed"));
    assert_eq!(verdicts(&report)[0], "first passed device_error,passed");
    assert_eq!(lab.states(), ["idle", "quarantined"]);

    let sick = &result(&report, "first")["attempts"][0]["devices"][0];
    assert!(
        results(&lab.run("", 0)).iter().all(|result| result["attempts"][0]["devices"][0] != *sick)
    );
    assert_ne!(
        json!(lab.gpulane("exec -- printenv CUDA_VISIBLE_DEVICES").expect(0).stdout.trim()),
        *sick
    );
}

#[test]
fn a_sick_card_makes_nothing_green_and_nothing_red() {
    let lab = Lab::new("sm_90");
    let skips = format!("{USE_GPU} || exit 77");
    lab.suite(
        "skip_exit_code = 77",
        &[
            ("breaks", &make("sick"), ""),
            ("skips", &skips, ""),
            ("xfail", USE_GPU, "xfail = ['*']"),
        ],
    );
    let report = lab.gpulane("run --wait 100ms --json -").expect(3).says("is quarantined").json();
    assert_eq!(verdicts(&report)[1], "skips errored device_error,not_started");
    assert_eq!(result(&report, "xfail")["verdict"], "errored");
}

#[test]
fn a_quarantine_ends_after_clean_probes_or_by_command() {
    let lab = Lab::new("sm_90");
    lab.suite("", &[("t", USE_GPU, "")]).simulate(0, "sick");
    lab.gpulane("run --wait 1ms --probe-interval 1ms").expect(3);
    lab.simulate(0, "healthy");
    assert_eq!(lab.states(), ["quarantined"]);
    lab.gpulane("run --probe-interval 1500ms").expect(0).says("back in service");

    lab.gpulane("run --wait 1ms --probe-command false").expect(3).says("is quarantined");
    lab.gpulane("resume GPU").expect(0);
    lab.gpulane("run").expect(0);
    lab.gpulane("drain GPU --reason 'new fan'").expect(0);
    lab.gpulane("run").expect(3).says("is drained: new fan");
}

#[test]
fn a_card_that_passes_probes_but_fails_tests_is_found_by_its_siblings() {
    let lab = Lab::new("sm_90:4");
    let bad = lab.gpu_id(2);
    let picky = format!("test $CUDA_VISIBLE_DEVICES != {bad} && sleep 0.05");
    let mut tests = vec![("picky", picky.as_str(), ""); 110];
    (0..10).for_each(|index| tests[index * 3] = ("broken", "false", ""));
    let report = lab.suite("", &tests).run("", 1);
    for result in results(&report) {
        let is_broken = result["test"].as_str().unwrap().starts_with("broken");
        assert_eq!(result["verdict"], if is_broken { "failed" } else { "passed" }, "{result}");
    }
    assert_eq!(lab.states(), ["idle", "idle", "idle", "quarantined"]);
    assert_eq!(lab.devices()[2]["state"], "quarantined");
}

#[test]
fn broken_or_flaky_tests_quarantine_nothing_and_their_first_results_stand() {
    let lab = Lab::new("sm_90:2");
    let fails_once = r#"! mkdir "$GPULANE_TEST" 2>/dev/null"#;
    let words = "echo 'CUDA-capable device(s) is/are busy or unavailable; Xid 79'; false";
    for command in [words, fails_once] {
        let report = lab.suite("", &[("t", command, ""); 16]).run("", 1);
        assert!(verdicts(&report).iter().all(|line| line.ends_with(" failed failed")), "{report}");
        assert_eq!(lab.states(), ["idle", "idle"]);
    }
}

#[test]
fn a_test_that_breaks_every_card_is_blamed_after_two() {
    let lab = Lab::new("sm_90:4");
    let killer = format!("{}; kill -ABRT $$", make("sick"));
    let mut tests = vec![("t", USE_GPU, ""); 12];
    tests[0] = ("killer", &killer, "");
    let report = lab.suite("", &tests).run("--retries 5", 1);
    assert_eq!(verdicts(&report)[0], "killer failed device_error,crashed");
    assert!(notes(&report, "killer", 1).contains("two GPUs"));
    assert_eq!(report["archs"][0]["counts"]["passed"], 11);
    assert_eq!(lab.states(), ["idle", "idle", "quarantined", "quarantined"]);
}

#[test]
fn a_hang_is_the_tests_own_unless_the_card_hangs_too() {
    let lab = Lab::new("sm_90:2");
    let hung_card = format!("{}; {USE_GPU}", once(&make("hung")));
    lab.suite("timeout = '2s'", &[("card", &hung_card, ""), ("own", "sleep 600", "")]);
    let report = lab.run("--probe-timeout 3s", 1);
    assert_eq!(verdicts(&report), ["card passed device_error,passed", "own failed timed_out"]);
}

#[test]
fn an_xid_is_shown_in_words_and_only_the_hardwares_is_excused() {
    for (xid, verdict, states) in [
        (31, "t failed failed", ["idle", "idle"]),
        (94, "t passed device_error,passed", ["idle", "idle"]),
        (79, "t passed device_error,passed", ["idle", "quarantined"]),
    ] {
        let lab = Lab::new("sm_90:2");
        lab.suite("", &[("t", &once(&format!("{}; exit 1", make(&format!("xid {xid}")))), "")]);
        let report = lab.run("", (xid == 31).into());
        assert_eq!(verdicts(&report), [verdict]);
        assert!(notes(&report, "t", 0).contains(&format!("Xid {xid}: ")), "{report}");
        assert_eq!(lab.states(), states);
    }
}

#[test]
fn a_busy_card_is_passed_over_or_waited_for_and_a_lost_race_is_requeued() {
    let lab = Lab::new("sm_90:2");
    lab.suite("", &[("t", USE_GPU, ""); 6]).simulate(0, "busy");
    let free = json!(lab.gpu_id(1));
    assert!(
        results(&lab.run("", 0)).iter().all(|result| result["attempts"][0]["devices"][0] == free)
    );

    lab.simulate(1, "busy");
    lab.gpulane("run --wait 200ms").expect(3).says("is busy").says("pid ");
    let waiting = lab.start("run");
    waiting.await_stderr("is busy");
    lab.simulate(1, "healthy");
    waiting.finish().expect(0);

    lab.suite("", &[("t", &format!("{}; {USE_GPU}", once(&make("busy --for 3s"))), "")]);
    assert_eq!(verdicts(&lab.run("", 0)), ["t passed device_error,passed"]);
}

#[test]
fn a_neighbour_with_room_to_spare_is_recorded_and_excuses_nothing() {
    let lab = Lab::new("sm_90:1:10GiB");
    lab.simulate(0, "shared --mib 4096");
    lab.suite(
        "",
        &[("bad", "false", ""), ("big", "true", "memory_mib = 8000"), ("good", "true", "")],
    );
    let report = lab.run("--wait 300ms", 1);
    assert_eq!(
        verdicts(&report),
        ["bad failed failed", "big errored not_started", "good passed passed"]
    );
    assert!(notes(&report, "good", 0).contains("also on the GPU"));
}

#[test]
fn memory_that_is_freed_late_is_waited_for_and_memory_that_never_is_quarantines() {
    let lab = Lab::new("sm_90");
    let dies =
        format!("{}; date +%s%N > died; kill -KILL $$", make("leaking --mib 40000 --for 2s"));
    let next = "test $(( $(date +%s%N) - $(cat died) )) -gt 1000000000";
    lab.suite("", &[("dies", &dies, ""), ("next", next, "timeout = '900ms'")]);
    assert_eq!(verdicts(&lab.run("", 1)), ["dies failed crashed", "next passed passed"]);

    lab.suite("", &[("dies", &format!("{}; kill -KILL $$", make("leaking --mib 40000")), "")]);
    lab.gpulane("run --probe-timeout 2s --wait 1ms")
        .expect(3)
        .says("40000 MiB of a dead test's memory");
    assert_eq!(lab.states(), ["quarantined"]);
}

#[test]
fn a_hung_probe_times_out_while_the_server_goes_on_and_an_admin_can_end_the_quarantine() {
    let lab = Lab::new("sm_90");
    lab.simulate(0, "hung");
    let server = lab.serve("--probe-timeout 3s --lease 2s");
    wait_until("the quarantine", || server.get("/devices")[0]["state"] == "quarantined");
    assert_eq!(server.get("/workers")[0]["id"], 1, "it has kept its lease");
    let run = server.submit(&request_of(&["true"]));
    assert_eq!(server.get("/queue")[0]["cause"], "out_of_service");

    lab.simulate(0, "healthy");
    server.gpulane("resume GPU").expect(0).says("returns to service");
    assert_eq!(verdicts(&server.report(run)), ["t0 passed passed"]);
}

#[test]
fn a_process_that_survives_sigkill_gets_its_test_a_verdict_and_keeps_its_gpu_withheld() {
    let lab = Lab::new("sm_90:2");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/without_sigkill.c");
    Running::start(lab.program("cc").args(["-o", "without_sigkill", source])).finish().expect(0);
    let stuck = "trap '' TERM; echo $$ > pid; exec sleep 60";
    lab.suite("", &[("other", "true", ""), ("stuck", stuck, "timeout = '1s'")]);
    let mut run = lab.program(lab.path("without_sigkill"));
    let report =
        Running::start(run.args(["gpulane", "run", "--json", "-"])).finish().expect(1).json();
    let pid = lab.await_line("pid");
    assert_eq!(verdicts(&report), ["other passed passed", "stuck failed timed_out"]);
    lab.gpulane("devices").says(&format!("process {pid} survived SIGKILL"));
    kill(&pid, rustix::process::Signal::KILL);
}

#[test]
#[ignore = "needs pytest"]
fn cases_that_never_touch_a_sick_card_do_not_clear_it() {
    let lab = Lab::new("sm_90");
    lab.script("use", &format!("{}; {USE_GPU}", once(&make("sick"))));
    let source = "import os\ndef test_host(): pass\ndef test_gpu(): assert not os.system('./use')";
    lab.write("pytest.ini", "").write("test_a.py", source).write("test_b.py", source);
    let report = lab.run(". --wait 100ms", 3);
    assert!(results(&report).iter().all(|result| result["verdict"] != "failed"), "{report}");
    assert_eq!(lab.states(), ["quarantined"]);
}

#[test]
#[ignore = "needs lit"]
fn a_lit_shard_is_excused_for_each_sick_card_that_it_met() {
    let lab = Lab::new("sm_90:3");
    let meet = "echo >> here; until test $(wc -l < here) -ge 3; do sleep 0.01; done";
    let spoil = format!("if mkdir 1 || mkdir 2; then {}; fi", make("sick"));
    lab.script("use", &format!("cd \"$(dirname \"$0\")\"; {meet}; {spoil}; {USE_GPU}"));
    write_suite(&lab, EXECUTOR, &["a", "b", "c"].map(|name| (name, "RUN: %{run} %{lab}/use")));
    let lines = verdicts(&lab.run("suite", 0));
    assert_eq!(lines.iter().filter(|line| line.ends_with("device_error,passed")).count(), 2);
    assert_eq!(lab.states(), ["idle", "quarantined", "quarantined"]);
}

/// Loses its card once, to a process that has gone before the script ends.
fn write_race(lab: &Lab) {
    let race = format!("{}; sleep 2; {}; exit 1", make("busy"), make("healthy"));
    lab.script("race", &format!("cd \"$(dirname \"$0\")\"; {}", once(&race)));
}

#[test]
#[ignore = "needs lit and pytest"]
fn a_race_that_was_lost_in_the_middle_of_a_shard_or_a_file_is_requeued() {
    let lab = Lab::new("sm_90");
    write_race(&lab);
    write_suite(&lab, EXECUTOR, &[("t", "RUN: %{run} %{lab}/race")]);
    assert_eq!(verdicts(&lab.run("suite", 0)), ["s :: t.test passed device_error,passed"]);

    let lab = Lab::new("sm_90");
    write_race(&lab);
    lab.write("pytest.ini", "");
    lab.write("test_it.py", "import os\ndef test_a(): assert not os.system('./race')");
    assert_eq!(verdicts(&lab.run(".", 0)), ["test_it.py::test_a passed device_error,passed"]);
}

#[test]
#[ignore = "needs lit"]
fn a_lit_test_that_waited_for_its_gpu_still_shows_its_xid() {
    let lab = Lab::new("sm_90");
    lab.script("fault", &format!("{}; exit 1", make("xid 31")));
    let faults = "RUN: echo > %{lab}/built\nRUN: %{run} %{lab}/fault";
    write_suite(&lab, EXECUTOR, &[("faults", faults), ("other", "RUN: %{run} true")]);
    let held = lab.hold_gpu(0);
    let run = lab.start("run suite --json -");
    wait_until("it to be built", || lab.read("built") == "\n");
    std::thread::sleep(std::time::Duration::from_secs(2));
    held.unlock().unwrap();
    let report = run.finish().expect(1).json();
    assert!(notes(&report, "s :: faults.test", 0).contains("Xid 31"), "{report}");
}

#[test]
#[ignore = "needs lit"]
fn a_lit_shards_gpus_are_looked_at_before_it_starts() {
    let lab = Lab::new("sm_90:2");
    write_suite(&lab, EXECUTOR, &["a", "b", "c"].map(|name| (name, "RUN: %{run} sleep 0.2")));
    lab.simulate(0, "sick");
    lab.simulate(1, "shared");
    let report = lab.run("suite", 0);
    for test in ["a", "b", "c"].map(|name| format!("s :: {name}.test")) {
        assert!(notes(&report, &test, 0).contains("also on the GPU"), "{report}");
    }
    assert_eq!(lab.devices()[0]["state"], "quarantined");
}

#[test]
#[ignore = "needs lit"]
fn a_lit_step_that_finds_its_gpus_out_of_service_is_requeued() {
    let lab = Lab::new("sm_90");
    let drain = "gpulane drain GPU --simulate sm_90 --lock-dir locks";
    lab.script("drain", &format!("cd \"$(dirname \"$0\")\"; {}", once(drain)));
    write_suite(&lab, EXECUTOR, &[("t", "RUN: %{lab}/drain\nRUN: %{run} true")]);
    let report = lab.run("suite", 3);
    assert_eq!(verdicts(&report), ["s :: t.test errored device_error,not_started"]);
}

#[test]
#[ignore = "needs lit and pytest"]
fn shards_and_files_find_a_card_that_passes_probes_but_fails_tests() {
    for suite in ["suite", "files"] {
        let lab = Lab::new("sm_90:2");
        // The good card waits, so that the bad one is sure to get a streak.
        let bad = format!("test $CUDA_VISIBLE_DEVICES = {}", lab.gpu_id(1));
        let picky = format!(
            "cd \"$(dirname \"$0\")\"; touch bad; if {bad}; then echo >> bad; exit 1; fi\n\
             until test $(wc -l < bad) -ge 3; do sleep 0.05; done"
        );
        lab.script("picky", &picky);
        let names = ["a", "b", "c", "d", "e"];
        write_suite(&lab, EXECUTOR, &names.map(|name| (name, "RUN: %{run} %{lab}/picky")));
        let source =
            "import os\ndef test_host(): pass\ndef test_gpu(): assert not os.system('../picky')";
        names.iter().for_each(|name| _ = lab.write(&format!("files/test_{name}.py"), source));
        let report = lab.run(suite, 0);
        assert!(results(&report).iter().all(|result| result["verdict"] == "passed"), "{report}");
        assert_eq!(lab.states(), ["idle", "quarantined"], "{suite}");
        assert_eq!(lab.devices()[1]["state"], "quarantined");
    }
}

#[test]
#[ignore = "needs lit"]
fn a_shard_that_fails_everywhere_quarantines_nothing() {
    let lab = Lab::new("sm_90:2");
    let names = ["a", "b", "c", "d", "e", "f"];
    write_suite(&lab, EXECUTOR, &names.map(|name| (name, "RUN: %{run} false")));
    let report = lab.run("suite", 1);
    assert!(verdicts(&report).iter().all(|line| line.ends_with(" failed failed")), "{report}");
    assert_eq!(lab.states(), ["idle", "idle"]);
}
