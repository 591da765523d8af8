//! lit suites, under `gpulane run` and under plain lit with the hook.

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::lab::{CLAIM, Lab, Running, exists, result, results, verdicts, wait_until};

pub const EXECUTOR: &str =
    r#"config.substitutions.append(("%{run}", lit_config.params.get("executor", "")))"#;
const OFFLOAD: &str = r#"config.substitutions.append(("%libomptarget-run-x", "%t"))"#;

/// Writes a suite named `s` into `suite/`. Its tests find the lab's folder in `%{lab}`.
pub fn write_suite(lab: &Lab, config: &str, tests: &[(&str, &str)]) {
    let head = r#"import os, shlex, lit.formats
config.name = "s"
config.test_format = lit.formats.ShTest()
config.suffixes = [".test"]
lab = shlex.quote(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))"#;
    let tail = r#"config.substitutions.append(("%{lab}", lab))"#;
    lab.write("suite/lit.cfg", format!("{head}\n{config}\n{tail}\n"));
    for (name, text) in tests {
        lab.write(&format!("suite/{name}.test"), format!("{text}\n"));
    }
    // As LLVM's: `not` wants a failure that is no crash, and `not --crash` a crash.
    lab.write(
        "not.py",
        "import subprocess, sys\ncrash = sys.argv[1] == '--crash'\n\
         code = subprocess.call(sys.argv[1 + crash:])\nsys.exit(not (code < 0 if crash else code > 0))",
    );
    lab.script("claim", CLAIM);
}

/// A config line that moves `%t` to a path with no space, since lit does not quote it.
fn build_in(folder: &TempDir) -> String {
    format!("config.test_exec_root = {}", Value::from(folder.path().to_str().unwrap()))
}

fn write_rule(lab: &Lab, more: &str) {
    lab.write("gpulane.toml", format!("[[discover]]\nkind = 'lit'\npath = 'suite'\n{more}\n"));
}

/// Each test's code under plain lit.
fn plain_lit(lab: &Lab, arguments: &[&str]) -> BTreeMap<String, String> {
    Running::start(lab.program("lit").args(["suite", "-o", "lit.json"]).args(arguments)).finish();
    let report: Value = serde_json::from_str(&lab.read("lit.json")).unwrap();
    let code = |test: &Value| (text(&test["name"]), text(&test["code"]));
    report["tests"].as_array().unwrap().iter().map(code).collect()
}

fn codes(report: &Value) -> BTreeMap<String, String> {
    let code = |result: &Value| (text(&result["test"]), text(&result["attempts"][0]["code"]));
    results(report).iter().map(code).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn attempt<'a>(report: &'a Value, test: &str) -> &'a Value {
    &result(report, &format!("s :: {test}.test"))["attempts"][0]
}

#[test]
#[ignore = "needs lit and psutil"]
fn every_test_has_the_name_and_code_that_lit_gives_it() {
    let tests = [
        ("pass", "RUN: %{run} echo 'a  b' 2>&1 | grep -c . | grep -x 1"),
        ("fail", "RUN: %{run} sh -c 'echo the reason; exit 3'"),
        ("crash", "RUN: %{run} sh -c 'kill -TERM $$'"),
        ("not", "RUN: python3 %{lab}/not.py %{run} false"),
        ("not-crash", "RUN: python3 %{lab}/not.py --crash %{run} sh -c 'kill -TERM $$'"),
        ("xfail", "XFAIL: *\nRUN: %{run} false"),
        ("xpass", "XFAIL: *\nRUN: %{run} true"),
        ("flaky", "ALLOW_RETRIES: 1\nRUN: %{run} sh -c 'rm once || ! touch once'"),
        ("slow", "RUN: %{run} sleep 600"),
        ("requires", "REQUIRES: absent\nRUN: %{run} false"),
        ("unresolved", "no directive"),
        ("off/any", "RUN: false"),
        ("nested/own", "RUN: true"),
        ("with space é", "RUN: true"),
    ];
    // With a hook point, and with none.
    for config in [EXECUTOR, r#"config.substitutions.append(("%{run}", ""))"#] {
        let lab = Lab::new("sm_90:2");
        write_suite(&lab, config, &tests);
        lab.write("suite/off/lit.local.cfg", "config.unsupported = True");
        lab.write("suite/nested/lit.cfg", lab.read("suite/lit.cfg").replace("\"s\"", "\"t :: u\""));
        write_rule(&lab, "args = ['--timeout', '8']");
        let plain = std::thread::scope(|scope| {
            let other = Lab::new("sm_90:2");
            Running::start(lab.program("cp").args(["-r", "suite", "not.py"]).arg(other.path("")))
                .finish();
            let plain = scope.spawn(move || plain_lit(&other, &["--timeout", "8"]));
            lab.gpulane("run").expect(1).says("the reason");
            plain.join().unwrap()
        });
        let report = lab.report("1");
        assert_eq!(codes(&report), plain);
        let verdict = |result: &Value| text(&result["verdict"]);
        assert_eq!(
            results(&report).iter().map(verdict).collect::<Vec<_>>().join(" "),
            "failed failed flaky passed passed skipped passed skipped failed errored passed \
             expected_failure unexpected_pass passed"
        );
        assert_eq!(attempt(&report, "pass")["devices"].as_array().unwrap().len(), 1);
        assert_eq!(attempt(&report, "requires")["devices"].as_array().unwrap().len(), 0);
    }
}

#[test]
#[ignore = "needs lit"]
fn sixty_four_jobs_never_put_two_tests_on_a_gpu_however_the_suite_runs_them() {
    let tree = TempDir::new().unwrap();
    let lab = Lab::new("sm_90");
    write_suite(&lab, &format!("{EXECUTOR}\n{OFFLOAD}\n{}", build_in(&tree)), &[]);
    let copy = "RUN: cp %{lab}/claim %t";
    let ways = ["%{run} %t", "%libomptarget-run-x", "%t", "%{run} true && env A=1 %t"];
    for index in 0..16 {
        lab.write(&format!("suite/{index}.test"), format!("{copy}\nRUN: {}\n", ways[index % 4]));
    }
    write_rule(&lab, "args = ['-j64']");
    // Steps that queue behind each other are not waiting for other people's GPUs.
    assert_eq!(results(&lab.run("--wait 500ms", 0)).len(), 16);
}

#[test]
#[ignore = "needs lit"]
fn plain_lit_with_the_hook_keeps_to_the_limit_and_to_the_mask_that_it_drops() {
    let lab = Lab::new("sm_90:2");
    write_suite(&lab, EXECUTOR, &[]);
    let second = text(&lab.devices()[1]["id"]);
    for index in 0..12 {
        let pinned = format!("RUN: %{{run}} printenv CUDA_VISIBLE_DEVICES | grep -x {second}");
        lab.write(
            &format!("suite/{index}.test"),
            format!("RUN: %{{run}} %{{lab}}/claim\n{pinned}\n"),
        );
    }
    lab.gpulane("hook -o hook").expect(0);
    let executor = format!("executor='{}'", lab.path("hook").display());
    let mut lit = lab.program("lit");
    lit.args(["-v", "-j64", "suite", "--param", &executor]).env("CUDA_VISIBLE_DEVICES", "1");
    Running::start(&mut lit).finish().expect(0).says("Passed: 12");
}

#[test]
#[ignore = "needs lit"]
fn tests_compile_side_by_side_while_the_gpu_is_taken_and_the_wait_is_not_their_time() {
    let tree = TempDir::new().unwrap();
    let build = "RUN: cp /bin/true %t && echo >> %{lab}/built";
    let (by_executor, by_overlay) =
        (format!("{build}\nRUN: %{{run}} %t"), format!("{build}\nRUN: %libomptarget-run-x"));
    let lab = Lab::new("sm_90");
    write_suite(
        &lab,
        &format!("{EXECUTOR}\n{OFFLOAD}\n{}", build_in(&tree)),
        &[("a", &by_executor), ("b", &by_overlay)],
    );
    write_rule(&lab, "timeout = '3s'\nargs = ['--timeout', '3']");
    let held = lab.hold_gpu(0);
    let run = lab.start("run --json -");
    wait_until("both to be built", || lab.read("built") == "\n\n");
    std::thread::sleep(std::time::Duration::from_millis(3500));
    held.unlock().unwrap();
    let report = run.finish().expect(0).json();
    assert!(attempt(&report, "a")["duration_ms"].as_u64() < Some(3400), "{report}");
}

#[test]
#[ignore = "needs lit"]
fn a_test_stays_on_its_gpu_although_lit_drops_the_variable_and_the_suite_sets_it() {
    let lab = Lab::new("sm_90:2,gfx942");
    let second = text(&lab.devices()[1]["id"]);
    let pinned = format!("printenv CUDA_VISIBLE_DEVICES | grep -x {second}");
    let config = format!("{EXECUTOR}\nconfig.environment['CUDA_VISIBLE_DEVICES'] = '0'");
    write_suite(
        &lab,
        &config,
        &[
            ("step", &format!("RUN: env CUDA_VISIBLE_DEVICES=0 %{{run}} {pinned}")),
            ("whole", &format!("RUN: {pinned}")),
            ("nested", &format!("RUN: env -i %{{lab}}/hook /usr/bin/{pinned}")),
            ("policy", "RUN: printenv OMP_TARGET_OFFLOAD MINE | xargs | grep -x 'MANDATORY sm_90'"),
        ],
    );
    lab.gpulane("hook -o hook --simulate gfx1100 --lock-dir elsewhere").expect(0);
    lab.gpulane("run suite").expect(2).says("choose with --arch");
    write_rule(&lab, "env = { MINE = '{arch}' }");
    let _first = lab.hold_gpu(0);
    let report = lab.run("--arch sm_90", 0);
    assert!(results(&report).iter().all(|one| one["attempts"][0]["devices"][0] == *second));
}

#[test]
#[ignore = "needs lit"]
fn a_fault_of_the_hooks_overrules_what_lit_would_call_green() {
    let lab = Lab::new("sm_90");
    let kill_hook = "sh -c 'kill -KILL $(cut -d\" \" -f4 /proc/$PPID/stat); sleep 600'";
    write_suite(
        &lab,
        EXECUTOR,
        &[
            ("hang", "RUN: python3 %{lab}/not.py %{run} sleep 600"),
            ("hang-whole", "XFAIL: *\nRUN: sh -c 'echo so far; sleep 600'"),
            ("killed", &format!("RUN: python3 %{{lab}}/not.py --crash %{{run}} {kill_hook}")),
            ("missing", "XFAIL: *\nRUN: %{run} /no/such/program"),
        ],
    );
    assert_eq!(
        verdicts(&lab.run("suite --timeout 2s", 1)),
        [
            "s :: hang-whole.test failed timed_out",
            "s :: hang.test failed timed_out",
            "s :: killed.test errored lost,lost,lost",
            "s :: missing.test errored not_started",
        ]
    );
    lab.gpulane("logs 1 's :: hang-whole.test'").says("so far\n");

    let _held = lab.hold_gpu(0);
    lab.gpulane("run suite --wait 300ms").expect(3).says("waited 300ms");
    assert_eq!(lab.report("2")["archs"][0]["counts"]["errored"], 4);
}

#[test]
#[ignore = "needs lit"]
fn nothing_that_did_not_run_is_green() {
    let lab = Lab::new("sm_90");
    write_suite(&lab, EXECUTOR, &[]);
    lab.gpulane("run suite").expect(3).says("it found none");
    write_suite(&lab, EXECUTOR, &[("a", "REQUIRES: absent\nRUN: true")]);
    lab.gpulane("run suite").expect(3);
    write_suite(&lab, "", &[("b", "RUN: false"), ("c", "RUN: true")]);
    lab.gpulane("run suite --filter nothing").expect(3);
    let with = |options| Running::start(lab.command("run suite").env("LIT_OPTS", options)).finish();
    with("--no-execute").expect(3).says("--no-execute");
    with("--order lexical --max-tests 1").expect(3).says("never reported");
    write_suite(&lab, "lit_config.fatal('no compiler')", &[]);
    lab.gpulane("run suite").expect(3).says("no compiler");
}

#[test]
#[ignore = "needs lit"]
fn only_the_tests_that_are_still_open_run_again() {
    let lab = Lab::new("sm_90");
    write_suite(
        &lab,
        EXECUTOR,
        &[
            ("flaky", "RUN: %{run} sh -c 'rm once || ! touch once'"),
            (
                "kills-lit",
                "RUN: %{run} true\nRUN: sh -c 'rm killed || { touch killed; kill -KILL $PPID; }'",
            ),
            ("steady", "RUN: %{run} echo >> %{lab}/runs"),
        ],
    );
    assert_eq!(
        verdicts(&lab.run("suite --retries 1", 0)),
        [
            "s :: flaky.test flaky failed,passed",
            "s :: kills-lit.test passed lost,passed",
            "s :: steady.test passed passed",
        ]
    );
    assert_eq!(lab.read("runs"), "\n");
}

#[test]
#[ignore = "needs lit"]
fn an_interrupt_keeps_what_has_finished_and_leaves_no_process() {
    let lab = Lab::new("sm_90");
    let hang = "RUN: %{run} sh -c 'echo $$ > ../pid; exec sleep 600'";
    write_suite(&lab, EXECUTOR, &[("a", "RUN: true"), ("b", hang)]);
    write_rule(&lab, "args = ['-j1', '--order', 'lexical']");
    let run = lab.start("run");
    let pid = lab.await_line("pid");
    run.signal(Signal::INT);
    run.finish().expect(130);
    assert!(!exists(&pid));
    let verdicts = verdicts(&lab.report("1"));
    assert_eq!(verdicts, ["s :: a.test passed passed", "s :: b.test cancelled cancelled"]);
}

/// Like libc++: the site sets an executor, a probe runs through it as the config loads, and the
/// format writes the RUN lines.
const LIKE_LIBCXX: &str = r#"
import subprocess, sys
config.executor = lab + "/llvm-gpu-loader"
executor = lit_config.params.get("executor", config.executor)
config.substitutions += [("%{exec}", "%{executor} --no-parallelism"), ("%{executor}", executor)]
config.recursiveExpansionLimit = 10
if subprocess.call(executor + " /bin/true", shell=True, env=config.environment) == 0:
    config.available_features.add("probed")
sys.path.append(os.path.dirname(__file__))
import own_format
config.test_format = own_format.Format()
"#;

const OWN_FORMAT: &str = r#"import lit.formats, lit.TestRunner
class Format(lit.formats.FileBasedTest):
    def execute(self, test, lit_config):
        steps = ["cp /bin/true %t.exe", "%{exec} %t.exe"]
        return lit.TestRunner.executeShTest(test, lit_config, False, [], steps)
"#;

#[test]
#[ignore = "needs lit"]
fn the_suites_own_executor_runs_inside_the_hook_even_while_the_config_loads() {
    let lab = Lab::new("sm_90");
    let tree = TempDir::new().unwrap();
    write_suite(&lab, &format!("{}{LIKE_LIBCXX}", build_in(&tree)), &[("a", "REQUIRES: probed")]);
    lab.write("suite/own_format.py", OWN_FORMAT);
    lab.script("llvm-gpu-loader", r#"test -n "$CUDA_VISIBLE_DEVICES" && exec "$1""#);
    assert_eq!(verdicts(&lab.run("suite", 0)), ["s :: a.test passed passed"]);

    // Without a GPU for the probe, the test must not turn into a skip.
    std::fs::create_dir(tree.path().join("__config_cache__")).unwrap();
    let _held = lab.hold_gpu(0);
    let report = lab.run("suite --wait 100ms", 3);
    assert_eq!(verdicts(&report), ["s :: a.test errored not_started"]);
    lab.gpulane("logs 2 's :: a.test'").says("had no GPU");
    assert!(!tree.path().join("__config_cache__").exists());
}

#[test]
#[ignore = "needs lit"]
fn a_suite_whose_executor_is_no_command_still_loads() {
    let lab = Lab::new("sm_90");
    write_suite(&lab, "eval(lit_config.params.get('executor', 'None'))", &[("a", "RUN: true")]);
    assert_eq!(verdicts(&lab.run("suite", 0)), ["s :: a.test passed passed"]);
}

#[test]
#[ignore = "needs lit"]
fn a_large_suite_runs_in_shards_on_each_architecture_that_is_named() {
    let lab = Lab::new("sm_90,gfx942");
    write_suite(&lab, "", &[("0", "RUN: true"), ("z", "RUN: true")]);
    lab.write("suite/off/lit.local.cfg", "config.unsupported = True");
    (0..600).for_each(|index| _ = lab.write(&format!("suite/off/{index}.test"), ""));
    let report = lab.run("suite --arch sm_90,gfx942", 0);
    for arch in report["archs"].as_array().unwrap() {
        assert_eq!([&arch["counts"]["passed"], &arch["counts"]["skipped"]], [2, 600]);
    }
}

#[test]
#[ignore = "needs lit"]
fn a_worker_needs_nothing_but_the_job_and_the_shipped_suite() {
    let lab = Lab::new("sm_90");
    let tests = [("a", "RUN: %{run} pwd | grep /w/"), ("b", "XFAIL: *\nRUN: %{run} false")];
    write_suite(&lab, EXECUTOR, &tests);
    let server = lab.serve("--no-worker");
    let _worker = server.worker("w", &server.new_token("worker"), "--simulate gfx942");
    let report = server.gpulane("run suite --ship suite --arch gfx942 --json -").expect(0).json();
    assert_eq!(codes(&report).into_values().collect::<Vec<_>>(), ["PASS", "XFAIL"]);
    assert_eq!(attempt(&report, "a")["devices"][0], server.get("/devices")[0]["id"]);
}

#[test]
#[ignore = "needs lit"]
fn a_suites_own_failing_code_is_kept() {
    let lab = Lab::new("sm_90");
    write_suite(
        &lab,
        "import sys; sys.path.append(os.path.dirname(__file__)); import own\nconfig.test_format = own.Format()",
        &[("a", "")],
    );
    lab.write(
        "suite/own.py",
        "import lit.formats, lit.Test\nNOEXE = lit.Test.ResultCode('NOEXE', 'Missing', True)\n\
         class Format(lit.formats.FileBasedTest):\n  def execute(self, *_): return NOEXE, 'unbuilt'",
    );
    lab.gpulane("run suite --format lit").expect(1).says("NOEXE: s :: a.test (1 of 1)");
}

#[test]
#[ignore = "needs lit"]
fn a_googletest_binary_is_one_test_and_is_skipped_if_all_of_its_cases_are() {
    let lab = Lab::new("sm_90");
    write_suite(&lab, "config.test_format = lit.formats.GoogleTest('unit', 'Tests')", &[]);
    for result in ["COMPLETED", "SKIPPED"] {
        let case = format!(r#"{{"name": "c", "result": "{result}", "time": "0s"}}"#);
        let report = format!(r#"{{"testsuites": [{{"name": "S", "testsuite": [{case}]}}]}}"#);
        let run = format!(
            r#"test -n "$CUDA_VISIBLE_DEVICES" && echo '{report}' > "${{GTEST_OUTPUT#json:}}""#
        );
        let body = format!("if test $# -gt 0; then printf 'S.\\n  c\\n'; else {run}; fi");
        lab.script(&format!("suite/unit/{result}Tests"), &body);
    }
    assert_eq!(
        verdicts(&lab.run("suite", 0)),
        ["s :: unit/COMPLETEDTests passed passed", "s :: unit/SKIPPEDTests skipped skipped"]
    );
}

#[test]
#[ignore = "needs lit"]
fn each_step_gets_as_many_gpus_as_the_rule_says() {
    let lab = Lab::new("sm_90:2");
    write_suite(&lab, EXECUTOR, &[("step", "RUN: %{run} true"), ("whole", "RUN: true")]);
    for gpus in [2, 0] {
        write_rule(&lab, &format!("gpus = {gpus}"));
        let report = lab.run("", 0);
        for test in ["step", "whole"] {
            assert_eq!(attempt(&report, test)["devices"].as_array().unwrap().len(), gpus);
        }
    }
}
