//! Reading other runners' reports.

use std::path::Path;

use gpulane_model::{ImportedTest, limits};
use gpulane_suites::{ImportError, ReportReader};

fn read(report: impl AsRef<[u8]>) -> Result<Vec<ImportedTest>, ImportError> {
    Ok(ReportReader::default().read(Path::new("r"), report.as_ref())?.finish().tests)
}

fn in_suite(cases: &str) -> String {
    format!("<testsuite name='s'>{cases}</testsuite>")
}

/// `name verdict outcome,outcome`
fn lines(report: impl AsRef<[u8]>) -> Vec<String> {
    let line = |test: &ImportedTest| {
        let outcomes: Vec<_> = test.attempts.iter().map(|a| a.outcome.as_str()).collect();
        format!("{} {} {}", test.name, test.verdict, outcomes.join(","))
    };
    read(report).unwrap().iter().map(line).collect()
}

#[test]
fn each_runners_junit_means_what_that_runner_means() {
    let ctest = |status, child| format!("name='t' classname='t' status='{status}'>{child}");
    for (case, meaning) in [
        ("name='t' classname='C'>", "C.t passed passed"),
        ("name='t'><skipped/><failure/>", "s.t failed failed"),
        ("name='t'><error/><failure/>", "s.t errored failed"),
        ("NAME='t'><x:Failure/>", "s.t failed failed"),
        ("name='' classname=''><failure/>", "s.(unnamed) failed failed"),
        ("name='t' status='notrun'>", "s.t skipped skipped"),
        ("name='t' status='run' result='skipped'>", "s.t skipped skipped"),
        ("name='t' status='FAILED'>", "s.t failed failed"),
        ("name='t'><skipped type='pytest.xfail'/>", "s.t expected_failure failed"),
        ("name='t'><skipped message='User interrupt'/>", "s.t cancelled cancelled"),
        ("name='t'><flakyError/><flakyFailure/>", "s.t flaky failed,failed,passed"),
        ("name='t'><failure/><rerunFailure/>", "s.t failed failed,failed"),
        (&ctest("notrun", "<skipped message='Required Files Missing'/>"), "t errored not_started"),
        (&ctest("notrun", "<skipped message='SKIP_RETURN_CODE=77'/>"), "t skipped skipped"),
        (&ctest("disabled", ""), "t skipped skipped"),
        (&ctest("fail", "<failure message='Timeout'/>"), "t failed timed_out"),
    ] {
        assert_eq!(lines(in_suite(&format!("<testcase {case}</testcase>"))), [meaning], "{case}");
    }
}

#[test]
fn lits_codes_keep_their_meaning_and_an_unknown_one_is_not_green() {
    for (code, meaning) in [
        ("PASS", "passed passed"),
        ("FLAKYPASS", "flaky passed"),
        ("XFAIL", "expected_failure failed"),
        ("XPASS", "unexpected_pass passed"),
        ("fail", "failed failed"),
        ("TIMEOUT", "failed timed_out"),
        ("NOEXE", "failed not_started"),
        ("UNSUPPORTED", "skipped skipped"),
        ("SKIPPED", "cancelled cancelled"),
        ("UNRESOLVED", "errored not_started"),
        ("CUSTOM", "errored not_started"),
    ] {
        let report =
            format!(r#"{{"tests": [{{"name": "t", "code": "{code}", "elapsed": null}}]}}"#);
        assert_eq!(lines(report), [format!("t {meaning}")]);
    }
}

#[test]
fn reports_may_follow_one_another_as_they_were_saved() {
    let xml = "\u{feff}\r\n<?xml version='1.0'?>\r\n<!DOCTYPE x>\r\n<testsuites><testsuite>\
        <testcase name=' a&amp;&#233; ' time='1,234.5'><system-out>x\r\n&lt;<![CDATA[&y]]>\
        </system-out></testcase></testsuite></testsuites>\r\n<!-- end -->\r\n";
    let json =
        "\u{feff}{\"tests\": [{\"name\": \"b\\u0000\", \"code\": \"PASS\", \"elapsed\": \"0.5\"}]}";
    let tests = read([xml, json, xml].concat()).unwrap();
    let seen: Vec<_> = tests.iter().map(|t| (&*t.name, t.attempts[0].duration_ms)).collect();
    assert_eq!(seen, [("a&é", 1_234_500), ("b␀", 500), ("a&é", 1_234_500)]);
    assert_eq!(tests[0].attempts[0].log.0, b"x\n<&y\n");
}

#[test]
fn a_report_cut_anywhere_is_refused_with_the_place() {
    let xml = in_suite("\n<testcase name='a'>&amp;<![CDATA[x]]><!-- c --></testcase>\n");
    let json = "{\"tests\": [\n{\"name\": \"a\", \"code\": \"PASS\", \"elapsed\": 1.5}\n]}";
    for report in [xml.as_str(), json] {
        for length in 1..report.len() {
            let cut = report[..length].trim_end();
            let Err(ImportError::Invalid(error)) = read(cut) else { panic!("read {cut}") };
            assert!(error.message.contains("cut short"), "{error}");
            assert_eq!(error.line, cut.lines().count(), "{error}");
        }
    }
}

#[test]
fn what_is_not_a_report_is_named() {
    let bomb = "<!DOCTYPE t [<!ENTITY a 'aaaa'><!ENTITY b '&a;&a;&a;'>]>";
    for (report, complaint) in [
        (format!("{bomb}{}", in_suite("<testcase>&b;</testcase>")), "`&b;` is not"),
        (format!("{bomb}{}", in_suite("<testcase name='&b;'/>")), "unrecognized entity"),
        ("<testsuite>".repeat(100_000), "nest over 64 deep"),
        (in_suite("<testcase></failure>"), "expected `</testcase>`"),
        (in_suite("") + "\nRan 3 tests", "r:2:1: this is neither"),
        ("<html></html>".to_owned(), "not `<html>`"),
        ("{\"kind\": 1}".to_owned(), "missing field `tests`"),
        ("{\"tests\": [\n{\"name\": \"t\"}]}".to_owned(), "r:2:13: missing field `code`"),
    ] {
        let error = read(report).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
    assert!(read(b"\xff\xfe<\0").unwrap_err().to_string().contains("save it as UTF-8"));
}

#[test]
fn names_notes_and_logs_are_held_to_their_limits() {
    let (long, flood) = ("é".repeat(5000), "x".repeat(2 * limits::LOG_BYTES));
    let failure = format!("<failure message='{long}'>head{flood}tail</failure>");
    let tests = read(in_suite(&format!("<testcase name='{long}'>{failure}</testcase>"))).unwrap();
    let attempt = &tests[0].attempts[0];
    assert!(tests[0].name.len() <= limits::TEST_NAME_BYTES && attempt.notes[0].len() <= 300);
    assert!(attempt.log.0.starts_with(b"head") && attempt.log.0.ends_with(b"tail\n"));
    assert!(attempt.log.0.len() < limits::LOG_BYTES + 100);
    assert_eq!(attempt.output_bytes, flood.len() as u64 + 9);
}

#[test]
fn a_suites_output_goes_to_its_only_case() {
    let log = |cases: &str| {
        let tests = read(in_suite(&format!("{cases}<system-out>out</system-out>"))).unwrap();
        tests[0].attempts[0].log.0.clone()
    };
    assert_eq!(log("<testcase/>"), b"out\n");
    assert_eq!(log("<testcase/><testcase/>"), b"");
}
