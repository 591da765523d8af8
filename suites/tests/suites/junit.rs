use gpulane_model::{Attempt, Report, TestResult};
use gpulane_suites::{JunitError, write_junit};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use roxmltree::{Document, Node};
use serde_json::{Value, json};

fn result(test: &str, arch: &str, verdict: &str, outcomes: &[&str]) -> Value {
    let attempts = outcomes.iter().zip(1..).map(|(outcome, number)| {
        json!({
            "number": number, "outcome": outcome, "devices": ["GPU-1"], "host": "h",
            "started_at_ms": 0, "duration_ms": 1234, "notes": [format!("it {outcome}")],
            "output_bytes": 0, "attachments": [], "late": false,
        })
    });
    let attempts: Value = attempts.collect();
    json!({"sequence": 1, "test": test, "arch": arch, "verdict": verdict, "attempts": attempts})
}

fn report(status: &str, results: &[Value]) -> Report {
    serde_json::from_value(json!({
        "id": 7, "status": status, "suite": "s", "variant": "", "simulated": false,
        "priority": 0, "partial": false, "created_at_ms": 0, "started_at_ms": 1000, "finished_at_ms": 3500,
        "archs": [], "results": results,
    }))
    .unwrap()
}

fn xml(report: &Report, log: impl Fn(&TestResult, &Attempt) -> Option<Vec<u8>>) -> String {
    let mut bytes = Vec::new();
    write_junit(report, log, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn all<'a>(document: &'a Document, tag: &str) -> Vec<Node<'a, 'a>> {
    document.descendants().filter(|node| node.has_tag_name(tag)).collect()
}

fn every_verdict() -> Report {
    let results = [
        result("a", "sm_90", "passed", &["lost", "passed"]),
        result("b", "sm_90", "flaky", &["crashed", "lost", "passed"]),
        result("c", "sm_90", "expected_failure", &["failed"]),
        result("d", "sm_90", "skipped", &[]),
        result("e", "sm_90", "failed", &["failed", "timed_out"]),
        result("f", "sm_90", "unexpected_pass", &["passed"]),
        result("b", "gfx942", "cancelled", &[]),
        result("a", "gfx942", "errored", &["not_started"]),
    ];
    report("failed", &results)
}

fn numbered_log(_: &TestResult, attempt: &Attempt) -> Option<Vec<u8>> {
    Some(format!("log {}", attempt.number).into())
}

#[test]
fn each_verdict_has_its_element() {
    let xml = xml(&every_verdict(), numbered_log);
    let document = Document::parse(&xml).unwrap();
    let describe = |case: Node| {
        let parts =
            case.descendants().skip(1).filter(Node::is_element).filter_map(|node| {
                match node.tag_name().name() {
                    "system-out" => node.text().map(str::to_owned),
                    "stackTrace" => None,
                    tag => Some(format!("{tag}({})", node.attribute("message").unwrap())),
                }
            });
        let [class, name] = ["classname", "name"].map(|key| case.attribute(key).unwrap());
        format!("{class} {name}: {}", parts.collect::<Vec<_>>().join(", "))
    };
    assert_eq!(
        all(&document, "testcase").into_iter().map(describe).collect::<Vec<_>>(),
        [
            "s.sm_90 a: log 2",
            "s.sm_90 b: flakyFailure(it crashed), log 1, flakyError(it lost), log 2, log 3",
            "s.sm_90 c: skipped(expected failure: it failed), log 1",
            "s.sm_90 d: skipped(skipped)",
            "s.sm_90 e: failure(it timed_out), rerunFailure(it failed), log 1, log 2",
            "s.sm_90 f: failure(passed, but `xfail` expects it to fail), log 1",
            "s.gfx942 a: error(it not_started), log 1",
            "s.gfx942 b: error(cancelled)",
        ]
    );
    let counts = |suite: Node| {
        ["tests", "failures", "errors", "skipped"]
            .map(|key| suite.attribute(key).unwrap().to_owned())
    };
    let counts: Vec<_> = all(&document, "testsuite").into_iter().map(counts).collect();
    assert_eq!(counts, [["6", "2", "0", "2"], ["2", "0", "2", "0"]]);
}

#[test]
fn elements_have_only_the_attributes_that_jenkins_allows() {
    let xml = xml(&every_verdict(), numbered_log);
    for node in Document::parse(&xml).unwrap().descendants().filter(Node::is_element) {
        let mut found: Vec<&str> = node.attributes().map(|attribute| attribute.name()).collect();
        found.sort_unstable();
        let expected = match node.tag_name().name() {
            "testsuites" => "errors failures name tests time",
            "testsuite" => "errors failures name skipped tests time timestamp",
            "testcase" => "classname name time",
            "property" => "name value",
            "properties" => {
                assert!(node.parent().unwrap().has_tag_name("testsuite"));
                ""
            }
            "system-out" | "stackTrace" => "",
            _ => "message type",
        };
        assert_eq!(found.join(" "), expected);
        assert!(node.attribute("time").is_none_or(|t| t.split_once('.').unwrap().1.len() == 3));
    }
}

#[test]
fn a_run_that_is_not_green_never_reads_as_green() {
    let passed = [result("a", "sm_90", "passed", &["passed"])];
    let skipped = [result("a", "sm_90", "skipped", &[])];
    let errored = [result("a", "sm_90", "errored", &["not_started"])];
    for (status, reason, results, errors) in [
        ("passed", None, &passed[..], &[][..]),
        ("incomplete", Some("no test was selected"), &[], &["no test was selected"]),
        ("incomplete", Some("all skipped"), &skipped, &["all skipped"]),
        ("incomplete", Some("1 test could not be run"), &errored, &["it not_started"]),
        ("cancelled", None, &passed, &["the run is cancelled"]),
        ("running", None, &passed, &["the run is running"]),
    ] {
        let mut report = report(status, results);
        report.run.reason = reason.map(str::to_owned);
        let xml = xml(&report, |_, _| None);
        let document = Document::parse(&xml).unwrap();
        let found = all(&document, "error");
        assert_eq!(found.iter().flat_map(|e| e.attribute("message")).collect::<Vec<_>>(), errors);
        assert_eq!(document.root_element().attribute("errors"), Some(&*errors.len().to_string()));
    }
}

#[test]
fn only_a_simulated_run_is_marked() {
    let mut report = every_verdict();
    let marks =
        |report: &Report| xml(report, |_, _| None).matches(r#""simulated" value="true""#).count();
    assert_eq!(marks(&report), 0);
    report.run.simulated = true;
    assert_eq!(marks(&report), 2);
}

fn output_of(log: &[u8]) -> String {
    let report = report("failed", &[result("a", "sm_90", "failed", &["failed"])]);
    let xml = xml(&report, |_, _| Some(log.to_vec()));
    all(&Document::parse(&xml).unwrap(), "system-out")[0].text().unwrap().to_owned()
}

#[test]
fn a_log_keeps_its_end_and_its_words() {
    let log = b"\x1b[1;31mred\x1b[0m\tx\r\n\0\xff]]> \x1b]never ends\nlast";
    assert_eq!(output_of(log), "red    x\n␀\u{fffd}]]> ␛]never ends\nlast");
    let end = "b".repeat(64 << 10);
    assert_eq!(
        output_of(format!("a{end}").as_bytes()),
        format!("[earlier output left out]\n{end}")
    );
}

#[test]
fn a_full_disk_is_an_error() {
    let disk = std::io::BufWriter::new(std::fs::File::create("/dev/full").unwrap());
    let written = write_junit(&every_verdict(), |_, _| None, disk);
    assert!(matches!(written, Err(JunitError::Write(_))));
}

fn awkward_bytes() -> impl Strategy<Value = Vec<u8>> {
    let traps = ["\0", "\x1b[", "\x1b]", "\u{fffe}", "\u{ffff}", "]]>", "a<&\"b", " skipped=\"0\""];
    let trap = prop::sample::select(traps.to_vec()).prop_map(|trap| trap.as_bytes().to_vec());
    let piece = prop_oneof![trap, prop::collection::vec(any::<u8>(), 0..4)];
    prop::collection::vec(piece, 0..12).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_names_and_output_give_well_formed_xml(name in awkward_bytes(), log in awkward_bytes()) {
        let name = format!("{}a<&\"b", String::from_utf8_lossy(&name));
        let mut report = every_verdict();
        let run = &mut report.run;
        (run.suite, run.variant, run.branch) = (name.clone(), name.clone(), Some(name.clone()));
        for result in &mut report.results {
            result.test.clone_from(&name);
            for attempt in &mut result.attempts {
                (attempt.host, attempt.notes) = (name.clone(), vec![name.clone()]);
            }
        }
        let xml = xml(&report, |_, _| Some(log.clone()));
        let document = Document::parse(&xml).unwrap();
        let cases = all(&document, "testcase");
        prop_assert_eq!(cases.len(), report.results.len());
        let written = cases[0].attribute("name").unwrap();
        prop_assert!(written.ends_with("a<&\"b") && written.chars().count() == name.chars().count());

        (report.run.reason, report.results) = (Some(name), Vec::new());
        let xml = self::xml(&report, |_, _| None);
        prop_assert_eq!(all(&Document::parse(&xml).unwrap(), "error").len(), 1);
    }
}
