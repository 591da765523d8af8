//! Other runners' reports as runs.

use std::path::Path;

use crate::lab::{Lab, Running, result, verdicts};

const LABELS: &str = "--suite s --arch sm_90";
const JUNIT: &str = r#"<testsuite name="s">
  <testcase classname="A" name="twice" time="1.5"/>
  <testcase classname="A" name="twice"><failure message="1 != 2">trace</failure></testcase>
  <testcase classname="A" name="flaky" time="0.25">
    <flakyFailure message="first"><system-out>one</system-out></flakyFailure>
    <system-out>two</system-out>
  </testcase>
</testsuite>"#;
const LIT: &str =
    r#"{"tests": [{"name": "s :: x.c", "code": "XFAIL", "elapsed": 2, "output": "o"}]}"#;
const VERDICTS: [&str; 4] = [
    "A.flaky flaky failed,passed",
    "A.twice passed passed",
    "A.twice #2 failed failed",
    "s :: x.c expected_failure failed",
];

fn lab() -> Lab {
    let lab = Lab::new("");
    lab.write("a.xml", JUNIT).write("b.json", LIT);
    lab
}

#[test]
fn several_reports_become_one_run_that_is_marked_as_imported() {
    let lab = lab();
    let import =
        format!("import a.xml b.json {LABELS} --variant v --revision r --branch b --json -");
    let report = lab.gpulane(&import).expect(0).says("Imported run 1 failed").json();
    assert_eq!(verdicts(&report), VERDICTS);
    let labels = ["status", "variant", "revision", "branch"].map(|key| &report[key]);
    assert_eq!(labels, ["failed", "v", "r", "b"]);
    assert_eq!(report["imported"], true);
    assert_eq!(report["archs"][0]["duration_ms"], 3750);
    assert_eq!(result(&report, "A.twice #2")["attempts"][0]["notes"][0], "1 != 2");
    assert_eq!(lab.gpulane("logs 1 A.flaky --attempt 1").stdout, "one\n");
    assert_eq!(lab.gpulane("logs 1 A.flaky --attempt 2").stdout, "two\n");
    lab.gpulane("runs").says("imported");
    assert!(!lab.gpulane("show").says("| trace").stdout.contains("gpulane rerun"));
    lab.gpulane("rerun").expect(2).says("was imported");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_stores_the_same_run() {
    let (lab, server) = (lab(), std::env::var("GPULANE_TEST_POSTGRES").unwrap());
    let name = format!("import_{}", std::process::id());
    let psql =
        |sql: String| Running::start(lab.program("psql").args([&server, "-c", &sql])).finish();
    psql(format!("CREATE DATABASE {name}")).expect(0);
    let separator = if server.contains('?') { '&' } else { '?' };
    let database = format!("--database {server}{separator}dbname={name}");
    let imported = lab.gpulane(&format!("import a.xml b.json {LABELS} {database} --json -"));
    psql(format!("DROP DATABASE {name} WITH (FORCE)")).expect(0);
    assert_eq!(verdicts(&imported.expect(0).json()), VERDICTS);
}

#[test]
fn bad_input_stores_nothing_and_leaves_the_files_alone() {
    let lab = lab();
    lab.write("cut.xml", &JUNIT[..120]).write("empty.xml", "\n");
    for (arguments, complaint) in [
        (format!("a.xml cut.xml {LABELS}"), "cut.xml:3:"),
        (format!("a.xml empty.xml {LABELS}"), "empty.xml: is empty"),
        (format!("a.xml gone.xml {LABELS}"), "cannot read gone.xml"),
        (format!("/dev/zero {LABELS}"), "over the limit of 256 MiB"),
        (format!("b.json {LABELS} --json ./b.json"), "would replace"),
        (format!("{LABELS} --junit cut.xml a.xml cut.xml"), "would replace"),
        ("a.xml --suite s --arch sm_91".to_owned(), "did you mean `sm_90`"),
        ("a.xml --suite ' ' --arch sm_90".to_owned(), "--suite: is empty"),
    ] {
        lab.gpulane(&format!("import {arguments}")).expect(2).says(complaint);
    }
    assert_eq!(lab.gpulane("runs --json").json(), serde_json::json!([]));
    assert_eq!(lab.read("b.json"), LIT);
}

#[test]
fn a_report_that_proves_nothing_is_not_green() {
    let lab = lab();
    for (xml, reason) in [
        ("<testsuites/>", "holds no test"),
        ("<testsuite><testcase name='a'><skipped/></testcase></testsuite>", "was skipped"),
        ("<testsuite errors='1'><testcase name='a'/></testsuite>", "none of its tests shows"),
        ("<testsuite><testcase name='a'/><error/></testsuite>", "none of its tests shows"),
    ] {
        let imported = lab.write("r.xml", xml).gpulane(&format!("import r.xml {LABELS} --json -"));
        assert_eq!(imported.expect(0).says(reason).json()["status"], "incomplete", "{xml}");
    }
}

#[test]
#[ignore = "needs the public sample reports, in $GPULANE_TEST_DATA/formats"]
fn public_reports_give_the_expected_counts() {
    let folder = Path::new(&std::env::var_os("GPULANE_TEST_DATA").unwrap()).join("formats");
    let table = std::fs::read_to_string(folder.join("EXPECTED.tsv")).unwrap();
    let lab = Lab::new("");
    for row in table.lines().skip(1) {
        let cells: Vec<&str> = row.split('\t').collect();
        let mut import = lab.command(&format!("import {LABELS} --json -"));
        let imported = Running::start(import.arg(folder.join(cells[0]))).finish();
        let numbers: Result<Vec<u64>, _> = cells[1..6].iter().map(|cell| cell.parse()).collect();
        let Ok(mut expected) = numbers else {
            imported.expect(2).says(cells[0]);
            continue;
        };
        // The table counts elements, and takes two runners too literally.
        match cells[0] {
            // Six failures to start, written as skips.
            "generated-ctest-junit.xml" => {
                (expected[3], expected[4]) = (expected[3] + 6, expected[4] - 6)
            }
            // A `GTEST_SKIP` that has `result="skipped"` and no element.
            "gtest-4.xml" => (expected[1], expected[4]) = (expected[1] - 1, expected[4] + 1),
            _ => {}
        }
        let summary = imported.expect(0).json()["archs"][0].clone();
        let sum = |names: &str| -> u64 {
            names.split(' ').map(|name| summary["counts"][name].as_u64().unwrap()).sum()
        };
        let groups =
            ["passed flaky expected_failure", "failed unexpected_pass", "errored", "skipped"];
        assert_eq!(groups.map(sum), expected[1..], "{}", cells[0]);
        assert_eq!(summary["total"], expected[0], "{}", cells[0]);
    }
    assert!(lab.gpulane("runs --json").json().as_array().unwrap().len() >= 20);
}

#[test]
fn a_server_stores_the_same_run_from_the_command_and_from_a_request() {
    let lab = lab();
    let server = lab.serve("--no-worker");
    let import = format!("import a.xml b.json {LABELS} --branch 'a&b=c' --json -");
    let report = server.gpulane(&import).expect(0).json();
    assert_eq!(verdicts(&report), VERDICTS);
    assert_eq!(report["branch"], "a&b=c");

    let token = format!("Bearer {}", server.new_token("submit"));
    let headers = [("authorization", token.as_str()), ("idempotency-key", "k")];
    let post =
        |query: &str, body: &str| server.call(&format!("POST /imports?{query}"), &headers, body);
    let (labels, both) = ("suite=s&arch=sm_90", format!("{JUNIT}{LIT}"));
    for (query, body, status, complaint) in [
        (labels, &JUNIT[..120], 422, "line 3, column"),
        (labels, "", 422, "is empty"),
        ("suite=s", JUNIT, 400, "arch"),
        ("suite=&arch=sm_90", JUNIT, 422, "suite: is empty"),
    ] {
        let text = post(query, body).expect(status).text;
        assert!(text.contains(complaint), "{text}");
    }
    for _ in 0..2 {
        assert_eq!(post(labels, &both).expect(201).json()["id"], 2);
    }
    post(labels, JUNIT).expect(422);
    assert_eq!(verdicts(&server.report(2)), VERDICTS);
    server
        .call_as(&server.new_token("read"), &format!("POST /imports?{labels}"), JUNIT)
        .expect(403);
    server.call_as(&server.token, "POST /runs/2/rerun", "").expect(409);
    assert_eq!(server.get("/runs")["items"].as_array().unwrap().len(), 2);
}
