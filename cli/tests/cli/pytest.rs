//! pytest suites, against pytest itself.

use std::collections::BTreeMap;

use crate::ctest::configure;
use crate::lab::{Lab, Running, result, results, verdicts};

const ORDINARY: &str = r#"
import os, unittest, pytest
seen = []
def test_passes(): seen.append(1)
def test_fails():
    print("said before failing")
    assert 1 == 2
def test_fails_too(): assert False
def test_keeps_state(): assert seen
def test_skips(): pytest.skip("not today")
@pytest.mark.xfail
def test_xfails(): assert False
@pytest.mark.xfail
def test_xpasses(): pass
@pytest.mark.xfail(strict=True)
def test_xpasses_strictly(): pass
@pytest.fixture
def bad_setup(): raise OSError
@pytest.fixture
def bad_teardown():
    yield
    raise OSError
def test_setup(bad_setup): pass
def test_teardown(bad_teardown): pass
@pytest.mark.parametrize("text", ["a b", "x::y/[z]", "é\\", "same", "same"])
def test_ids(text): assert text != "a b"
@pytest.mark.parametrize("pair", {("a",), ("b",), ("c",), ("d",)})
def test_set(pair): pass
def test_capture(capfd):
    os.system("echo out")
    assert capfd.readouterr().out == "out\n"
class TestOld(unittest.TestCase):
    def test_subtests(self):
        for n in range(2):
            with self.subTest(n): self.assertEqual(n, 1)
"#;

const RECORDER: &str = r#"
def pytest_runtest_logreport(report):
    with open("by-pytest", "a") as file: print(report.outcome, report.nodeid, file=file)
"#;

fn lab_with(files: &[(&str, &str)]) -> Lab {
    let lab = Lab::new("sm_90:2");
    lab.write("pytest.ini", "[pytest]\n");
    files.iter().for_each(|(name, text)| _ = lab.write(name, text));
    lab
}

#[test]
#[ignore = "needs pytest"]
fn every_verdict_is_pytests() {
    let lab = lab_with(&[("sub/test_it.py", ORDINARY), ("recorder.py", RECORDER)]);
    Running::start(lab.program("pytest").env("PYTHONPATH", ".").args(["-p", "recorder"]))
        .finish()
        .expect(1);
    let log = lab.read("by-pytest");
    let mut theirs = BTreeMap::new();
    for (outcome, name) in log.lines().filter_map(|line| line.split_once(' ')) {
        let worst = theirs.entry(name).or_insert(outcome);
        *worst = if *worst == "failed" || outcome == "passed" { worst } else { outcome };
    }

    lab.write("pytest.ini", "[pytest]\naddopts = -v -x\n");
    let report = lab.run(".", 1);
    let in_their_words = results(&report).iter().map(|result| {
        let outcome = match result["verdict"].as_str().unwrap() {
            "expected_failure" => "skipped",
            "unexpected_pass" => "failed",
            other => other,
        };
        (result["test"].as_str().unwrap(), outcome)
    });
    assert_eq!(in_their_words.collect::<BTreeMap<_, _>>(), theirs);
    assert_eq!(theirs.len(), 21);
    let lines = verdicts(&report);
    for line in ["xfails expected_failure failed", "xpasses_strictly unexpected_pass passed"] {
        assert!(lines.contains(&format!("sub/test_it.py::test_{line}")), "{lines:?}");
    }
    let log = lab.gpulane("logs last sub/test_it.py::test_fails").says("said before failing");
    assert!(log.stdout.contains("assert 1 == 2") && !log.stdout.contains("assert False"));
    assert_eq!(
        verdicts(&lab.run(". --filter 'x::y'", 0)),
        ["sub/test_it.py::test_ids[x::y/[z]] passed passed"]
    );
}

#[test]
#[ignore = "needs pytest"]
fn one_case_that_spoils_the_process_is_one_failure() {
    let source = r#"
import mmap, os, pytest
open("imports", "a").write("x")
if os.path.exists("libhsa-runtime64.so"):
    rocm = mmap.mmap(os.open("libhsa-runtime64.so", os.O_RDWR), 0)
spoiled = []
def test_fault():
    spoiled.append(1)
    assert False
@pytest.mark.parametrize("n", range(40))
def test_after(n): assert not spoiled
"#;
    let without_a_gpu = lab_with(&[("test_it.py", source)]).run(".", 1);
    assert!(results(&without_a_gpu).iter().all(|result| result["verdict"] == "failed"));

    let lab = lab_with(&[("test_it.py", source), ("libhsa-runtime64.so", "a stand-in")]);
    let report = lab.run(".", 1);
    let failed: Vec<_> =
        verdicts(&report).into_iter().filter(|line| !line.ends_with("] passed passed")).collect();
    assert_eq!(
        (failed, results(&report).len()),
        (vec!["test_it.py::test_fault failed failed".into()], 41)
    );
    assert_eq!(lab.read("imports"), "xxx", "a listing and two processes");
}

#[test]
#[ignore = "needs pytest"]
fn the_driver_says_whether_a_failure_spoiled_the_process() {
    let source = r#"
import ctypes
open("imports", "a").write("x")
status = ctypes.c_int.in_dll(ctypes.CDLL("./libcuda.so.1"), "status")
def test_1_fails(): assert False
def test_2_fails(): assert False
def test_3_expects_a_fault(): status.value = 710
def test_4_needs_the_gpu(): assert status.value == 0
"#;
    let driver = "int status; int cuStreamQuery(void *stream) { return status; }";
    let lab = lab_with(&[("test_it.py", source), ("cuda.c", driver)]);
    let compile = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1", "cuda.c"];
    Running::start(lab.program("cc").args(compile)).finish().expect(0);
    let report = lab.run(".", 1);
    let found: Vec<_> = results(&report).iter().map(|result| &result["verdict"]).collect();
    assert_eq!(found, ["failed", "failed", "passed", "passed"]);
    assert_eq!(lab.read("imports"), "xxx", "a listing and two processes");
}

#[test]
#[ignore = "needs pytest"]
fn cases_go_on_after_a_crash_or_a_timeout_and_keep_their_gpu() {
    let source = r#"
import fcntl, os, time, pytest
def test_1_crashes():
    os.write(2, b"last words")
    os.abort()
def test_2_exits(): os._exit(0)
def test_3_hangs(): time.sleep(600)
@pytest.mark.parametrize("n", range(3))
def test_4_has_its_own_time(n): time.sleep(1.1)
def test_5_is_still_locked():
    with pytest.raises(BlockingIOError):
        fcntl.flock(open(os.environ["LOCK"]), fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "0"
    assert os.environ["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
"#;
    let lab = Lab::new("sm_90");
    let lock = lab.devices()[0]["lock_file"].clone();
    let suite =
        format!("pin = 'index'\n[[discover]]\nkind = 'pytest'\npath = 't'\nenv.LOCK = {lock}");
    lab.write("t/test_it.py", source).write("gpulane.toml", suite);
    let report = lab.run("--timeout 3s", 1);
    let outcomes: Vec<_> =
        results(&report).iter().map(|result| &result["attempts"][0]["outcome"]).collect();
    assert_eq!(
        outcomes,
        ["crashed", "failed", "timed_out", "passed", "passed", "passed", "passed"]
    );
    lab.gpulane("logs last t/test_it.py::test_1_crashes").says("last words");
}

#[test]
#[ignore = "needs pytest"]
fn nothing_that_was_left_out_is_green() {
    let grows = "import os\ndef test_a(): pass\nif 'GPULANE_OUTPUT_DIR' in os.environ:\n    def test_b(): pass";
    let skips_in_listing = "import os, pytest\nif 'GPULANE_OUTPUT_DIR' not in os.environ:\n    \
        pytest.skip(allow_module_level=True)\ndef test_a(): assert False\ndef test_b(): pass";
    let lab = lab_with(&[
        ("test_at_exit.py", "import atexit, os\ndef test_a(): atexit.register(os.abort)"),
        ("test_broken.py", "import no_such_module"),
        ("test_fine.py", "def test_a(): pass"),
        ("test_grows.py", grows),
        ("test_late.py", skips_in_listing),
        ("test_skipped.py", "import pytest\npytest.importorskip('no_such_module')"),
    ]);
    let report = lab.run(".", 1);
    let expected = [
        "test_at_exit.py::test_a failed crashed",
        "test_broken.py errored not_started",
        "test_fine.py::test_a passed passed",
        "test_grows.py::test_a errored not_started",
        "test_late.py failed failed",
        "test_skipped.py skipped skipped",
    ];
    assert_eq!(verdicts(&report), expected);
    assert!(result(&report, "test_broken.py").to_string().contains("no_such_module"));
    lab.gpulane("logs last test_broken.py").says("import no_such_module");
    lab.write("test_broken.py", "def test_mended(): pass");
    let rerun = lab.gpulane("rerun --filter broken --json -").expect(0).json();
    assert_eq!(verdicts(&rerun), ["test_broken.py::test_mended passed passed"]);
    lab_with(&[]).gpulane("run .").expect(3).says("it found none");
    lab_with(&[("conftest.py", "import no_such_module")])
        .gpulane("run .")
        .expect(3)
        .says("no_such_module");
}

#[test]
#[ignore = "needs pytest, pytest-rerunfailures and pytest-xdist"]
fn a_plugins_rerun_is_a_flake_and_xdist_starts_no_workers() {
    let source = "import os\nseen = []\ndef test_a():\n    seen.append(1)\n    \
        assert len(seen) == 2 and 'PYTEST_XDIST_WORKER' not in os.environ";
    let lab =
        lab_with(&[("test_it.py", source), ("pytest.ini", "[pytest]\naddopts = -n 2 --reruns 1")]);
    assert_eq!(verdicts(&lab.run(".", 0)), ["test_it.py::test_a flaky passed"]);
}

#[test]
#[ignore = "needs pytest, CMake and Ninja"]
fn shipped_suites_run_through_a_server() {
    let lab = lab_with(&[("test_it.py", "def test_a(): pass\ndef test_b(): assert False")]);
    let tests = r#"
        sh(up "touch state" FIXTURES_SETUP f)
        sh(uses "true" FIXTURES_REQUIRED f REQUIRED_FILES ${CMAKE_BINARY_DIR}/state)"#;
    configure(&lab, tests, "Ninja");
    let rules =
        "discover = [{kind = 'ctest', path = 'build'}, {kind = 'pytest', path = 'test_*.py'}]";
    lab.write("gpulane.toml", rules);
    let elsewhere = Lab::new("sm_90:2");
    let server = elsewhere.serve("");
    let folder = lab.path("").display().to_string();
    let report =
        server.gpulane(&format!("run '{folder}' --ship '{folder}' --json -")).expect(1).json();
    let failed = "test_it.py::test_b failed failed";
    let expected =
        ["test_it.py::test_a passed passed", failed, "up passed passed", "uses passed passed"];
    assert_eq!(verdicts(&report), expected);
    assert!(!lab.path("build/state").exists(), "it ran in the worker's copy");
    assert_eq!(verdicts(&server.gpulane("rerun --json -").expect(1).json()), [failed]);
}
