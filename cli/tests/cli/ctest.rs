//! CMake build trees, against the real `ctest`.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::lab::{Lab, Running, result, results, verdicts};

/// `sh(NAME SCRIPT [PROPERTY VALUE]...)`
const PRELUDE: &str = r#"
cmake_minimum_required(VERSION 3.22)
project(sample NONE)
enable_testing()
function(sh name script)
  add_test(NAME ${name} COMMAND sh -c "${script}")
  cmake_parse_arguments(PARSE_ARGV 2 "" "" "" "")
  if(_UNPARSED_ARGUMENTS)
    set_tests_properties(${name} PROPERTIES ${_UNPARSED_ARGUMENTS})
  endif()
endfunction()
"#;

pub fn configure(lab: &Lab, tests: &str, generator: &str) {
    lab.write("CMakeLists.txt", format!("{PRELUDE}{tests}"));
    Running::start(lab.program("cmake").args(["-B", "build", "-G", generator])).finish().expect(0);
}

/// `passed`, `failed` or `skipped` for each test, as ctest prints it.
pub fn by_ctest(lab: &Lab) -> BTreeMap<String, &'static str> {
    let ran = Running::start(lab.program("ctest").args(["--test-dir", "build"])).finish();
    let verdict = |line: &str| {
        let (name, status) = line.split_once(" Test ")?.1.split_once(": ")?.1.split_once(" .")?;
        let is_skip = status.contains("Skipped") || status.contains("Disabled");
        let other = if is_skip { "skipped" } else { "failed" };
        Some((name.to_owned(), if status.contains(" Passed") { "passed" } else { other }))
    };
    ran.stdout.lines().filter_map(verdict).collect()
}

/// CTest has no word for `errored`.
pub fn in_ctests_words(report: &Value) -> BTreeMap<String, &str> {
    let verdict = |result| -> (String, &str) {
        let [test, verdict] =
            ["test", "verdict"].map(|key| Value::get(result, key).and_then(Value::as_str).unwrap());
        (test.to_owned(), if verdict == "errored" { "failed" } else { verdict })
    };
    results(report).iter().map(verdict).collect()
}

const PROPERTIES: &str = r#"
sh(pass "true")
sh(fail "exit 3")
sh(will-fail "exit 3" WILL_FAIL ON)
sh(will-fail-passes "true" WILL_FAIL ON)
sh(will-fail-signal "kill -ABRT $$" WILL_FAIL ON)
sh(will-fail-139 "exit 139" WILL_FAIL ON)
sh(will-fail-127 "exit 127" WILL_FAIL ON)
sh(will-fail-timeout "sleep 9" WILL_FAIL ON TIMEOUT 0.2)
sh(will-fail-pattern "echo bad" WILL_FAIL ON FAIL_REGULAR_EXPRESSION bad)
sh(will-fail-skip "exit 7" WILL_FAIL ON SKIP_RETURN_CODE 7)
sh(pass-pattern "echo two && exit 1" PASS_REGULAR_EXPRESSION "one;two")
sh(pass-pattern-missing "echo no" PASS_REGULAR_EXPRESSION yes)
sh(pass-pattern-signal "echo yes && kill -ABRT $$" PASS_REGULAR_EXPRESSION yes)
sh(fail-beats-pass "echo a b" PASS_REGULAR_EXPRESSION a FAIL_REGULAR_EXPRESSION b)
sh(skip-beats-fail "echo a b && exit 1" SKIP_REGULAR_EXPRESSION a FAIL_REGULAR_EXPRESSION b)
sh(skip-code-0 "true" SKIP_RETURN_CODE 0)
sh(dot-crosses-lines "echo a && echo b >&2" PASS_REGULAR_EXPRESSION "a.b")
sh(anchor-is-whole "echo a && echo b" PASS_REGULAR_EXPRESSION "^b")
sh(end-is-after-newline "printf a" PASS_REGULAR_EXPRESSION "a$")
sh(line-ends [[printf 'a\r\nb\0c']] PASS_REGULAR_EXPRESSION "^a\nb\nc\n$")
sh(no-digit-class "echo 1" PASS_REGULAR_EXPRESSION [[\d]])
sh(no-counts "echo aa" PASS_REGULAR_EXPRESSION "a{2}")
sh(invalid-pattern "echo '***Failed'" FAIL_REGULAR_EXPRESSION "***Failed")
sh(deep-in-output "seq 200000 && echo needle && seq 200000" FAIL_REGULAR_EXPRESSION needle)
sh(disabled "exit 1" DISABLED ON)
sh(no-timeout "true" TIMEOUT 0)
sh(shorter-after-match "echo go && sleep 9" TIMEOUT 60 TIMEOUT_AFTER_MATCH "0.2;go")
sh(environment [[test "$A,$B,$C,${D-unset},$E" = "x1y,p:q,c,unset,e"]]
  ENVIRONMENT "A=1;C=c;D=d"
  ENVIRONMENT_MODIFICATION "A=string_append:y;A=string_prepend:x;B=path_list_append:q;B=path_list_prepend:p;C=set:z;C=reset:;D=unset:;E=cmake_list_append:e")
sh(own-braces [[test "{arch}$A" = "$(printf '{%s}' arch arch)"]] ENVIRONMENT "A={arch}")
sh(knows-its-runner "printenv CTEST_INTERACTIVE_DEBUG_MODE")
file(WRITE ${CMAKE_BINARY_DIR}/bare "test $1 = a")
file(CHMOD ${CMAKE_BINARY_DIR}/bare PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
add_test(NAME no-interpreter-line COMMAND ${CMAKE_BINARY_DIR}/bare a)
sh(unknown-operation "true" ENVIRONMENT_MODIFICATION "A=twist:b")
sh(folder "test -f CMakeLists.txt" WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
sh(missing-folder "true" WORKING_DIRECTORY /no/such/folder)
sh(required-file "true" REQUIRED_FILES CMakeCache.txt)
sh(missing-file "exit 1" REQUIRED_FILES absent WILL_FAIL ON)
add_test(NAME missing-program COMMAND no-such-program)
sh(after "rm made" DEPENDS "before;unknown")
sh(before "sleep 0.2 && touch made && exit 1")
sh(down "rm used state" FIXTURES_CLEANUP good)
sh(uses "sleep 0.2 && cp state used" FIXTURES_REQUIRED "good;skips;off")
sh(up "sleep 0.2 && touch state" FIXTURES_SETUP good)
sh(skipped-up "exit 7" FIXTURES_SETUP skips SKIP_RETURN_CODE 7)
sh(disabled-up "exit 1" FIXTURES_SETUP off DISABLED ON)
sh(bad-up "exit 1" FIXTURES_SETUP bad)
sh(unrun "touch ran" FIXTURES_REQUIRED bad WILL_FAIL ON)
sh(bad-down "test ! -e ran" FIXTURES_CLEANUP bad)
sh(compile "cp /bin/echo built" FIXTURES_SETUP program)
add_test(NAME built-late COMMAND ${CMAKE_BINARY_DIR}/built "a b" c)
set_tests_properties(built-late PROPERTIES FIXTURES_REQUIRED program PASS_REGULAR_EXPRESSION "^a b c\n")
foreach(n 1 2 3)
  sh(locked-${n} "mkdir held && sleep 0.1 && rmdir held" RESOURCE_LOCK disk)
  sh(busy-${n} "touch busy${n} && sleep 0.2 && rm busy${n}")
endforeach()
sh(serial "sleep 0.1 && ! ls busy?" RUN_SERIAL ON)
"#;

#[test]
#[ignore = "needs CMake and Ninja"]
fn every_verdict_is_ctests() {
    let lab = Lab::new("sm_90:4");
    configure(&lab, PROPERTIES, "Ninja");
    let report = lab.run("build", 1);
    std::fs::remove_file(lab.path("build/built")).unwrap();
    assert_eq!(in_ctests_words(&report), by_ctest(&lab));
    assert_eq!((results(&report).len(), &report["suite"]), (56, &"sample".into()));
    for (test, verdict) in [("missing-file", "errored"), ("unrun", "failed"), ("down", "passed")] {
        assert_eq!(result(&report, test)["verdict"], verdict);
    }
}

#[test]
#[ignore = "needs CMake and Ninja"]
fn selections_and_reruns_bring_their_fixtures_and_a_repeated_name_is_two_tests() {
    let lab = Lab::new("sm_90:2");
    lab.write("sub/CMakeLists.txt", "sh(t \"true\" LABELS quick)");
    let tests = r#"
        sh(up "touch state" FIXTURES_SETUP f)
        sh(t "cat state mended" FIXTURES_REQUIRED f LABELS "gpu;slow")
        sh(down "rm state" FIXTURES_CLEANUP f)
        add_subdirectory(sub)"#;
    configure(&lab, tests, "Ninja");
    let with_fixture = |t: &'static str| ["down passed passed", t, "up passed passed"];
    assert_eq!(verdicts(&lab.run("build", 1))[1..3], ["t failed failed", "t #2 passed passed"]);
    lab.write("build/mended", "");
    let rerun = lab.gpulane("rerun --json -").expect(0).json();
    assert_eq!(verdicts(&rerun), with_fixture("t passed passed"));
    assert_eq!(verdicts(&lab.run("build -L gpu", 0)), with_fixture("t passed passed"));
    assert_eq!(verdicts(&lab.run("build -L . --label-exclude slow", 0)), ["t #2 passed passed"]);
    lab.run("build --label nothing", 3);
}

#[test]
#[ignore = "needs CMake and Ninja"]
fn a_test_stays_on_its_gpus_and_is_told_its_resource_groups() {
    let lab = Lab::new("sm_90:3");
    lab.script("wrap.sh", "id=${CTEST_RESOURCE_GROUP_0_GPUS%,*} held=$CUDA_VISIBLE_DEVICES\nCUDA_VISIBLE_DEVICES=${id#id:}\ntest $CUDA_VISIBLE_DEVICES = $held");
    let tests = r#"
        set(mask "echo $CUDA_VISIBLE_DEVICES")
        sh(own-mask "${mask}" ENVIRONMENT CUDA_VISIBLE_DEVICES=0 PASS_REGULAR_EXPRESSION "^GPU-[^,]*$")
        sh(two "${mask}" ENVIRONMENT_MODIFICATION CUDA_VISIBLE_DEVICES=set:0,1 PASS_REGULAR_EXPRESSION ",GPU-")
        sh(hidden "${mask}" ENVIRONMENT CUDA_VISIBLE_DEVICES=-1 PASS_REGULAR_EXPRESSION "^\n$")
        add_test(NAME moves COMMAND cmake -E env CUDA_VISIBLE_DEVICES=0 true)
        sh(groups "env | grep ^CTEST_RES | sort >groups" RESOURCE_GROUPS "2,gpus:30;chips:1,gpus:2")
        add_test(NAME wrapped COMMAND ${CMAKE_SOURCE_DIR}/wrap.sh)
        set_tests_properties(wrapped PROPERTIES RESOURCE_GROUPS gpus:100)
        sh(too-many "true" RESOURCE_GROUPS 4,gpus:60)
        sh(may-skip "true" RESOURCE_GROUPS 4,gpus:60 RESOURCE_ERROR_ACTION SKIP)"#;
    configure(&lab, tests, "Ninja");
    let report = lab.run("build", 3);
    let unusual: Vec<_> =
        verdicts(&report).into_iter().filter(|line| !line.ends_with("passed")).collect();
    assert_eq!(unusual, ["may-skip skipped", "moves errored", "too-many errored"]);
    assert!(result(&report, "moves")["reason"].as_str().unwrap().contains("CUDA_VISIBLE_DEVICES"));
    let groups =
        || lab.read("build/groups").replace("CTEST_RESOURCE_GROUP_", "").replace('\n', " ");
    let expected = "0=gpus 0_GPUS=id:0,slots:30 1=gpus 1_GPUS=id:1,slots:30 \
        2=chips,gpus 2_CHIPS=id:0,slots:1 2_GPUS=id:2,slots:2 COUNT=3 ";
    assert_eq!(groups(), expected);

    let rule =
        "[[discover]]\nkind = 'ctest'\npath = 'build'\ngpu_slots = 61\nresource_ids = 'mask'";
    lab.write("gpulane.toml", format!("pin = 'index'\n{rule}"));
    let _first = lab.hold_gpu(0);
    lab.run("--filter groups", 0);
    assert_eq!(groups(), expected.replace("GPUS=id:0", "GPUS=id:1"));
}

#[test]
#[ignore = "needs CMake and Ninja"]
fn a_tree_that_is_ambiguous_asks_and_one_that_is_empty_is_not_green() {
    let lab = Lab::new("sm_90,gfx942");
    let tests = r#"
        sh(config "mkdir scratch && echo $<CONFIG> >>seen && sleep 0.2 && rmdir scratch")
        add_test(NAME release-only COMMAND false CONFIGURATIONS Release)"#;
    configure(&lab, tests, "Ninja Multi-Config");
    lab.gpulane("run build --arch sm_90").expect(2).says("choose one with -C");
    lab.gpulane("run build -C Debug").expect(2).says("choose with --arch");
    assert_eq!(verdicts(&lab.run("build -C Debug --arch sm_90,gfx942", 0)).len(), 2);
    assert_eq!(lab.read("build/seen"), "Debug\nDebug\n");
    lab.gpulane("run build -C Release --arch sm_90").expect(1).says("--build-config Release");
    lab.gpulane("rerun").expect(1).says("release-only");

    configure(&lab, "", "Ninja Multi-Config");
    lab.gpulane("run build -C Debug").expect(3).says("finds no tests");
    configure(&lab, "sh(a true DEPENDS b)\nsh(b true DEPENDS a)", "Ninja Multi-Config");
    lab.gpulane("run build -C Debug --arch sm_90").expect(2).says("`a` after `b` after `a`");
}

#[test]
#[ignore = "needs CMake and Ninja"]
fn a_timeout_sends_the_signal_that_the_test_asks_for() {
    let lab = Lab::new("sm_90");
    lab.script("slow.sh", "trap 'echo >told; exit' USR1\necho ready\nsleep 60 & wait");
    let tests = r#"add_test(NAME slow COMMAND ${CMAKE_SOURCE_DIR}/slow.sh)
        set_tests_properties(slow PROPERTIES TIMEOUT_AFTER_MATCH "0.1;ready"
          TIMEOUT_SIGNAL_NAME SIGUSR1 TIMEOUT_SIGNAL_GRACE_PERIOD 30)"#;
    configure(&lab, tests, "Ninja");
    lab.gpulane("run build").expect(1).says("timed out after 0.1s");
    assert_eq!(lab.read("build/told"), "\n");
}
