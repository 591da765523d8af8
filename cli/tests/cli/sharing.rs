//! Several tests on a GPU at once, with the verdicts that they would get alone.

use serde_json::Value;

use crate::lab::{CLAIM, Lab, Running, result, results, verdicts};
use crate::pinning::with_fake_driver;

/// Records how many tests are on the GPU as it ends.
const COUNT: &str = "mkdir -p on; touch on/$$; sleep 0.3; ls on | wc -l >> seen; rm on/$$";

fn most_at_once(lab: &Lab) -> u32 {
    let most = lab.read("seen").lines().map(|line| line.parse().unwrap()).max().unwrap();
    lab.write("seen", "");
    most
}

/// Passes once `count` tests have come, so only if they are side by side.
fn meet(count: u32) -> String {
    format!("echo >> here; until test $(wc -l < here) -ge {count}; do sleep 0.01; done")
}

#[test]
fn lanes_fill_every_gpu_of_both_vendors() {
    let lab = Lab::new("sm_90:2,gfx942");
    let meeting = meet(9);
    let mut tests = vec![("n", meeting.as_str(), "archs = ['sm_90']"); 6];
    tests.extend([("a", meeting.as_str(), "archs = ['gfx942']"); 3]);
    let ran = lab.suite("timeout = '60s'", &tests).gpulane("run --share 3 --json -").expect(0);
    let report = ran.says("by time-slicing").json();
    let attempt = &results(&report)[0]["attempts"][0];
    assert!(attempt["shared"] == true && attempt["neighbours"].as_array().unwrap().len() == 2);
    assert_eq!(report["share"], "3");
}

#[test]
fn the_width_the_cap_and_declared_memory_each_bound_the_lanes() {
    let lab = Lab::new("sm_90:1:10GiB");
    lab.suite("", &[("t", COUNT, ""); 8]);
    lab.gpulane("run").expect(0);
    assert_eq!(most_at_once(&lab), 1);
    for run in [lab.start("run --share 3"), lab.start("run --share 3")] {
        run.finish().expect(0);
    }
    assert!(most_at_once(&lab) <= 3);
    lab.gpulane("cap 2").expect(0);
    lab.gpulane("run --share 8").expect(0).says("which is the cap");
    assert!(most_at_once(&lab) <= 2);
    for options in ["memory_mib = 7168", "alone = true"] {
        lab.suite("", &[("t", COUNT, options); 3]).gpulane("run --share 4").expect(0);
        assert_eq!(most_at_once(&lab), 1, "{options}");
    }
}

#[test]
fn tests_that_collide_are_confirmed_alone_and_then_kept_apart() {
    let lab = Lab::new("sm_90");
    lab.suite("", &[("claim", &*CLAIM.replace("0.05", "0.5"), ""); 8]);
    let first = verdicts(&lab.run("--share 4", 0));
    let collided = first.iter().filter(|line| line.ends_with(" flaky failed,passed")).count();
    let passed = first.iter().filter(|line| line.ends_with(" passed passed")).count();
    assert!(collided >= 3 && collided + passed == 8, "{first:?}");

    let second = lab.run("--share 4", 0);
    for (before, now) in
        first.iter().zip(results(&second)).filter(|(line, _)| line.contains("flaky"))
    {
        assert_eq!(now["attempts"][0]["shared"], false, "{before}");
    }
}

#[test]
fn a_failure_is_confirmed_without_spending_a_retry_and_not_twice_next_time() {
    let lab = Lab::new("sm_90");
    let slow_in_company = "sleep 0.2; test -e busy && sleep 600; true";
    lab.suite(
        "",
        &[
            ("bad", "false", ""),
            ("busy", "touch busy; sleep 1; rm busy", ""),
            ("slow", slow_in_company, "timeout = '2s'"),
            ("xfail", "false", "xfail = ['*']\nalone = false"),
        ],
    );
    let report = lab.run("--share 4 --retries 1", 1);
    let expected = [
        "bad failed failed,failed,failed",
        "busy passed passed",
        "slow flaky timed_out,passed",
        "xfail expected_failure failed",
    ];
    assert_eq!(verdicts(&report), expected);
    assert!(result(&report, "slow")["attempts"][0]["neighbours"].to_string().contains("busy"));
    assert_eq!(
        verdicts(&lab.run("--share 4", 1))[..3],
        ["bad failed failed", "busy passed passed", "slow passed passed"]
    );
}

#[test]
fn confirmations_wait_for_a_batch_and_do_not_drain_the_gpu_one_by_one() {
    let lab = Lab::new("sm_90");
    let mut tests = vec![("good", "echo good >> order; sleep 0.1", ""); 8];
    tests.insert(1, ("bad", "echo bad >> order; false", ""));
    tests.insert(5, ("bad", "echo bad >> order; false", ""));
    lab.suite("", &tests).gpulane("run --share 3").expect(1);
    lab.write("order", "").gpulane("run --share 4 --variant again").expect(1);
    assert!(lab.read("order").ends_with("good\nbad\nbad\n"), "{}", lab.read("order"));
}

/// As under MPS: a fault fails every test that is on the GPU at the time.
const SPREADING: &str = r#"faults=$CUDA_VISIBLE_DEVICES; touch "$faults"; before=$(cat "$faults"); sleep "$2"
case $1 in
    fault) gpulane simulate "$CUDA_VISIBLE_DEVICES" xid 31; echo $$ >> "$faults"; exit 1 ;;
    fail) exit 1 ;;
    crash) kill -SEGV $$ ;;
esac
test "$before" = "$(cat "$faults")" || exit 1
test "$1" = pass || exit 77"#;

#[test]
fn sharing_never_changes_a_verdict_even_when_faults_spread() {
    let mut victims = 0;
    for seed in 0..6_u8 {
        let dice = *blake3::hash(&[seed]).as_bytes();
        let kinds =
            ["pass", "pass", "pass", "pass", "pass", "fault", "fault", "fail", "crash", "skip"];
        let kind = |index: usize| kinds[usize::from(dice[index]) % kinds.len()];
        let commands: Vec<String> =
            (0..14).map(|i| format!("./t {} 0.{:02}", kind(i), dice[i + 14] % 15)).collect();
        let names: Vec<String> = (0..14).map(|index| format!("t{index:02}")).collect();
        let tests: Vec<_> =
            names.iter().zip(&commands).map(|(name, line)| (&**name, &**line, "")).collect();
        let lab = Lab::new(["sm_90", "sm_90:2"][usize::from(dice[30] % 2)]);
        lab.script("t", SPREADING).suite("skip_exit_code = 77", &tests);
        for _ in ["the first run", "with history"] {
            let share = ["2", "5", "auto"][usize::from(dice[31] % 3)];
            let report = lab.gpulane(&format!("run --share {share} --json -")).json();
            for (index, result) in results(&report).iter().enumerate() {
                let alone = [("pass", "passed"), ("skip", "skipped")]
                    .iter()
                    .find(|(k, _)| *k == kind(index));
                assert_eq!(
                    result["verdict"],
                    alone.map_or("failed", |pair| pair.1),
                    "seed {seed}: {result}"
                );
                victims +=
                    usize::from(result["attempts"][1]["notes"].to_string().contains("spoilt"));
            }
        }
    }
    assert!(victims > 0, "no fault ever spread, so this showed nothing");
}

#[test]
fn a_card_that_falls_sick_under_sharing_makes_nothing_flaky() {
    let lab = Lab::new("sm_90:2");
    let gpu = r#"gpulane simulate "$CUDA_VISIBLE_DEVICES""#;
    let (first, rest) =
        (format!("mkdir once && {gpu} sick; {gpu} check"), format!("sleep 0.5; {gpu} check"));
    let mut tests = vec![("t", rest.as_str(), ""); 12];
    tests[0] = ("first", &first, "");
    assert_eq!(lab.suite("", &tests).run("--share 3", 0)["archs"][0]["counts"]["passed"], 12);
}

#[test]
fn lean_contexts_are_recorded_and_confirmation_runs_without_them() {
    let lab = Lab::new("sm_90");
    lab.suite("", &[("needs-queues", r#"test -z "$CUDA_DEVICE_MAX_CONNECTIONS""#, "")]);
    let report = lab.run("--lean-contexts", 0);
    assert_eq!(
        (verdicts(&report), &report["lean_contexts"]),
        (vec!["needs-queues flaky failed,passed".into()], &Value::Bool(true))
    );
    assert_eq!(verdicts(&lab.run("--variant plain", 0)), ["needs-queues passed passed"]);
}

#[test]
fn sharing_works_through_a_server() {
    let lab = Lab::new("sm_90");
    let server =
        lab.suite("archs = ['sm_90']\ntimeout = '60s'", &[("t", &*meet(4), ""); 4]).serve("");
    server.gpulane("run --share 4").expect(0);
}

#[test]
fn shared_tests_run_under_a_private_mps_and_confirmations_outside_it() {
    let lab = Lab::new("");
    let tests = [
        ("bad", r#"echo "in $CUDA_MPS_PIPE_DIRECTORY"; false"#, ""),
        ("good", r#"test -d "$CUDA_MPS_PIPE_DIRECTORY""#, ""),
    ];
    lab.suite("", &tests);
    let mut run = with_fake_driver(&lab, "run --share auto --json -", "90");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../devices/tests/fakes/mps_control.c");
    Running::start(lab.program("cc").args(["-o", "nvidia-cuda-mps-control", source]))
        .finish()
        .expect(0);
    run.env("PATH", format!("{}:/usr/bin:/bin", lab.path("").display()));
    let report = Running::start(&mut run).finish().expect(1).says("under MPS").json();
    assert_eq!(verdicts(&report), ["bad failed failed,failed", "good passed passed"]);
    let log = |attempt| lab.gpulane(&format!("logs 1 bad --attempt {attempt}")).stdout;
    assert!(log(1).starts_with("in /") && !std::path::Path::new(log(1)[3..].trim()).exists());
    assert_eq!(log(2), "in \n");
}

#[test]
#[ignore = "needs pytest"]
fn a_pytest_case_is_confirmed_after_the_cases_that_come_before_it() {
    let source = "import os\nseen = []\ndef test_a(): seen.append(1)\n\
        def test_b(): assert seen == [1] and os.path.exists('mended')\n\
        def test_c(): assert not seen";
    let lab = Lab::new("sm_90");
    lab.write("pytest.ini", "").write("test_it.py", source);
    let expected = ["test_it.py::test_a passed passed", "test_it.py::test_c failed failed,failed"];
    let without_b = ". --share 4 --filter 'test_[ac]$'";
    assert_eq!(verdicts(&lab.run(without_b, 1)), expected);

    lab.run(". --share 4 --filter 'test_[ab]$'", 1);
    lab.write("mended", "");
    let expected = [
        "test_it.py::test_a passed passed",
        "test_it.py::test_b passed passed",
        "test_it.py::test_c failed failed",
    ];
    assert_eq!(verdicts(&lab.run(". --share 4", 1)), expected);
}
