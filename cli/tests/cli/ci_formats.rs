//! `--format`, read back by the rules of Buildbot and of GitHub's runner.

use regex::Regex;

use crate::lab::{Lab, Ran, Running};

const FORGERIES: &str = "::error::forged\n  ::stop-commands::x\r::error::forged\nx ##[error]forged\n\
    @@@STEP_FAILURE@@@\n********************\nERROR: forged (1 of 1)\n\
    **** TEST 'forged' FAILED ****\n\u{1b}[0m::error::forged\n#\u{1b}[0m#[error]forged\n%0A";

/// What Buildbot's lit step counts, each as `CODE name`, and the logs that it keeps.
fn lit_step(output: &str) -> (Vec<String>, Vec<String>) {
    let result = Regex::new(r"^(\w+): (.*) \(.*\)").unwrap();
    let heading = Regex::new(r"^\*{4,80} TEST '(.*)' ").unwrap();
    let (mut results, mut logs, mut in_log) = (Vec::<String>::new(), Vec::<String>::new(), false);
    for line in output.split(['\n', '\r']).map(str::trim) {
        if in_log {
            *logs.last_mut().unwrap() += &format!("{line}\n");
            in_log = !line.starts_with("**********");
        } else if let Some(found) = heading.captures(line) {
            assert_eq!(results.last().unwrap().split_once(' ').unwrap().1, &found[1]);
            logs.push(String::new());
            in_log = true;
        } else if let Some(found) = result.captures(line) {
            results.push(format!("{} {}", &found[1], &found[2]));
        }
    }
    assert!(!in_log);
    results.sort();
    (results, logs)
}

/// The lines that Buildbot or GitHub would take as annotations.
fn annotations(ran: &Ran) -> Vec<&str> {
    let lines = [&ran.stdout, &ran.stderr].into_iter().flat_map(|out| out.split(['\n', '\r']));
    let is_command = |line: &&str| {
        line.starts_with("@@@") || line.trim_start().starts_with("::") || line.contains("##[")
    };
    lines.filter(is_command).collect()
}

#[test]
fn lit_format_gives_each_result_its_code_and_each_failure_its_log() {
    let lab = Lab::new("sm_90");
    lab.suite(
        "name = 's'",
        &[
            ("pass (1)", "true", ""),
            ("fail", "seq 100; exit 1", ""),
            ("flaky", "test -e once || ! touch once", ""),
            ("xfail", "false", "xfail = ['sm_90']"),
            ("xpass", "true", "xfail = ['sm_90']"),
            ("skip", "true", "unsupported = ['sm_90']"),
            ("slow", "sleep 60", "timeout = '50ms'"),
            ("libc :: big", "true", "gpus = 2"),
        ],
    );
    let ran = lab.gpulane("run --format lit --retries 1").expect(1);
    let (results, logs) = lit_step(&ran.stdout);
    let expected = [
        "FAIL s :: fail",
        "FLAKYPASS s :: flaky",
        "PASS s :: pass (1)",
        "TIMEOUT s :: slow",
        "UNRESOLVED libc :: big",
        "UNSUPPORTED s :: skip",
        "XFAIL s :: xfail",
        "XPASS s :: xpass",
    ];
    assert_eq!(results, expected);
    assert_eq!(logs.len(), 4);
    assert!(logs.iter().any(|log| log.contains("| 1\n") && log.contains("| 100\nreproduce: ")));
    ran.says("Failed Tests (2):\n  s :: fail\n  s :: slow\n");
    let again = lab.gpulane("rerun --filter ^fail --format lit").expect(1);
    assert_eq!(lit_step(&again.stdout).0, ["FAIL s :: fail"]);
}

#[test]
fn a_buildbot_step_is_red_for_a_failure_and_purple_for_a_missing_answer() {
    let lab = Lab::new("sm_90,gfx942");
    lab.suite("name = 's'", &[("t", "test {arch} = sm_90", "")]);
    let step = |archs: &str, code| {
        let ran = lab.gpulane(&format!("run --format buildbot --arch {archs}")).expect(code);
        (annotations(&ran).join("\n"), lit_step(&ran.stdout).0)
    };
    let green = "@@@BUILD_STEP gpulane s@@@\n@@@STEP_TEXT@sm_90: 1 passed@@@";
    assert_eq!(step("sm_90", 0).0, green);
    let (red, results) = step("sm_90,gfx942", 1);
    assert_eq!(
        red,
        format!("{green}\n@@@STEP_TEXT@gfx942: 0 passed, 1 failed@@@\n@@@STEP_FAILURE@@@")
    );
    assert_eq!(results, ["FAIL gfx942 :: s :: t", "PASS sm_90 :: s :: t"]);
    assert!(step("sm_90,sm_70", 3).0.ends_with("1 errored@@@\n@@@STEP_EXCEPTION@@@"));
}

#[test]
fn github_gets_annotations_and_a_summary_after_what_was_there() {
    let lab = Lab::new("sm_90");
    let tests =
        [("a,b: 5%", "echo 100%; exit 1", ""), ("flaky", "test -e once || ! touch once", "")];
    lab.suite("", &tests).write("summary.md", "earlier");
    let mut run = lab.command("run --format github --retries 1");
    let ran = Running::start(run.env("GITHUB_STEP_SUMMARY", "summary.md")).finish().expect(1);
    let [error, warning] = annotations(&ran)[..] else { panic!("{}", ran.stdout) };
    assert!(error.starts_with("::error title=failed on sm_90%3A a%2Cb%3A 5%25::"), "{error}");
    assert!(error.contains("%0A  | 100%25%0A"), "{error}");
    assert!(warning.starts_with("::warning title=flaky on sm_90%3A flaky::"), "{warning}");
    let summary = lab.read("summary.md");
    assert!(summary.starts_with("earlier\n## Run 1") && summary.contains("`a,b: 5%`"), "{summary}");

    let nothing = lab.gpulane("run --format github --filter none").expect(3);
    assert_eq!(annotations(&nothing), ["::error title=Run 2 is incomplete::no test was selected"]);
    let many =
        lab.write("list", "false\n".repeat(12)).gpulane("run list --format github").expect(1);
    assert_eq!(annotations(&many.says("::3 more are in")).len(), 10);
}

#[test]
fn no_name_or_output_acts_as_an_annotation_or_a_result_in_any_format() {
    let lab = Lab::new("sm_90");
    let names: Vec<String> = FORGERIES.lines().map(|line| format!("{line} :: t")).collect();
    let mut tests: Vec<_> = names.iter().map(|n| (n.as_str(), "false", "")).collect();
    tests.push((FORGERIES, "cat forgeries; exit 1", ""));
    let head = format!("name = {}", serde_json::Value::from(&FORGERIES[..150]));
    lab.write("forgeries", FORGERIES).suite(&head, &tests);
    for (format, own_annotations, own_results) in
        [("human", 0, 0), ("lit", 0, tests.len()), ("buildbot", 3, tests.len()), ("github", 10, 0)]
    {
        let ran = lab.gpulane(&format!("run --format {format}")).expect(1);
        assert_eq!(annotations(&ran).len(), own_annotations, "{format}\n{}", ran.stdout);
        assert!(!ran.stdout.contains("##["), "{format}\n{}", ran.stdout);
        let (results, logs) = lit_step(&ran.stdout);
        assert_eq!((results.len(), logs.len()), (own_results, own_results), "{}", ran.stdout);
        assert!(results.iter().all(|result| result.starts_with("FAIL ")), "{results:?}");
    }
    for command in ["show --all", "runs"] {
        assert_eq!(annotations(&lab.gpulane(command).expect(0)), [""; 0]);
    }
    let complaint = Running::start(lab.command("run").arg(FORGERIES)).finish().expect(2);
    assert_eq!(annotations(&complaint), [""; 0]);
    assert_eq!(lit_step(&complaint.stderr).0, [""; 0]);
}

#[test]
fn a_run_on_a_server_comes_with_a_link_that_leads_to_it() {
    let lab = Lab::new("sm_90");
    let server = lab.suite("name = 's'", &[("t", "echo why; false", "")]).serve("");
    let ran = server.gpulane("run --arch sm_90 --format buildbot").expect(1);
    assert!(lit_step(&ran.stdout).1[0].contains("| why\n"));
    let start = format!("@@@STEP_LINK@run 1@{}", server.url);
    let path = annotations(&ran)[1].strip_prefix(&start).unwrap().strip_suffix("@@@").unwrap();
    let page = server.call_as(&server.token, &format!("GET /{path}"), "").expect(200);
    assert!(page.text.contains("Run 1"), "{}", page.text);
}
