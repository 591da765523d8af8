//! A report as JUnit XML that Jenkins' schema accepts. That schema allows no properties or
//! timestamp on a case and no time on a rerun, and wants a type on every rerun.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use chrono::DateTime;
use gpulane_model::{Arch, Attempt, Outcome, Report, Run, RunStatus, TestResult, Verdict};
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestRerun, TestSuite};

use super::text::log_tail;
use crate::display_text::one_line;

#[derive(Debug, thiserror::Error)]
pub enum JunitError {
    #[error("cannot make the JUnit report: {0}")]
    Xml(quick_junit::SerializeError),
    #[error("cannot write the JUnit report: {0}")]
    Write(io::Error),
}

/// Writes a `testsuite` for each architecture, and flushes. `log` gives an attempt's stored log,
/// where the caller has it.
pub fn write_junit(
    report: &Report,
    log: impl Fn(&TestResult, &Attempt) -> Option<Vec<u8>>,
    mut out: impl Write,
) -> Result<(), JunitError> {
    let run = &report.run;
    let mut by_arch: BTreeMap<Arch, Vec<&TestResult>> =
        run.archs.iter().map(|summary| (summary.arch, Vec::new())).collect();
    for result in &report.results {
        by_arch.entry(result.arch).or_default().push(result);
    }

    let mut junit = quick_junit::Report::new(title(run));
    if let Some((start, end)) = run.started_at_ms.zip(run.finished_at_ms) {
        junit.set_time(Duration::from_millis(end.saturating_sub(start)));
    }
    for (arch, mut results) in by_arch {
        results.sort_by_key(|result| &result.test);
        // Jenkins reads a class name as `package.class`, and GitLab merges cases that share one.
        let class = format!("{}.{arch}", title(run));
        let mut suite = empty_suite(&class, run);
        suite.add_property(("arch", arch.to_string().as_str()));
        suite.set_time(results.iter().map(|result| duration(result)).sum());
        suite.add_test_cases(results.iter().map(|result| case(result, &class, &log)));
        junit.add_test_suite(suite);
    }
    if run.status != RunStatus::Passed && junit.failures + junit.errors == 0 {
        junit.add_test_suite(unfinished_run(run));
    }

    let xml = junit.to_string().map_err(JunitError::Xml)?;
    // The library always counts skips on the root element, where the schema does not allow it.
    let root_skips = format!(" skipped=\"{}\"", junit.skipped);
    let (head, tail) = xml.split_once(&root_skips).unwrap_or((&xml, ""));
    write!(out, "{head}{tail}").and_then(|()| out.flush()).map_err(JunitError::Write)
}

fn title(run: &Run) -> String {
    match run.variant.as_str() {
        "" => one_line(&run.suite),
        variant => one_line(&format!("{}.{variant}", run.suite)),
    }
}

fn duration(result: &TestResult) -> Duration {
    Duration::from_millis(result.duration_ms())
}

fn empty_suite(name: &str, run: &Run) -> TestSuite {
    let mut suite = TestSuite::new(name);
    let started_at_ms = i64::try_from(run.started_at_ms.unwrap_or(run.created_at_ms)).ok();
    suite.timestamp = started_at_ms.and_then(DateTime::from_timestamp_millis).map(Into::into);
    let id = run.id.to_string();
    for (name, value) in [
        ("run", Some(id.as_str())),
        ("revision", run.revision.as_deref()),
        ("branch", run.branch.as_deref()),
        ("simulated", run.simulated.then_some("true")),
        ("partial", run.partial.then_some("true")),
    ] {
        suite.add_properties(value.map(one_line).as_deref().map(|value| (name, value)));
    }
    suite
}

/// JUnit has no status for a run: with no failing case, it reads as green.
fn unfinished_run(run: &Run) -> TestSuite {
    let reason = run.reason.clone().unwrap_or_else(|| format!("the run is {}", run.status));
    let reason = one_line(&reason);
    let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
    status.set_type(run.status.as_str()).set_message(&reason).set_description(&reason);
    let mut case = TestCase::new("(run)", status);
    case.set_classname(title(run));
    let mut suite = empty_suite(&title(run), run);
    suite.add_test_case(case);
    suite
}

fn case(
    result: &TestResult,
    class: &str,
    log: impl Fn(&TestResult, &Attempt) -> Option<Vec<u8>>,
) -> TestCase {
    let output = |attempt: &Attempt| {
        log(result, attempt).filter(|log| !log.is_empty()).map(|log| log_tail(&log).into())
    };
    let shown = match result.verdict {
        Verdict::Flaky => result.counted_attempts().next_back(),
        _ => result.telling_attempt(),
    };
    let mut status = status(result, shown);
    // A pass after a lost worker is a plain pass: the test is not to blame for that attempt.
    if result.verdict == Verdict::Flaky || result.verdict.blocks() {
        let others = result.counted_attempts().filter(|attempt| Some(*attempt) != shown);
        status.add_reruns(
            others.map(|attempt| TestRerun { system_out: output(attempt), ..rerun(attempt) }),
        );
    }
    let mut case = TestCase::new(one_line(&result.test), status);
    case.set_classname(class).set_time(duration(result));
    case.system_out = shown.and_then(output);
    case
}

fn status(result: &TestResult, attempt: Option<&Attempt>) -> TestCaseStatus {
    let verdict = result.verdict;
    let mut status = match verdict {
        Verdict::Passed | Verdict::Flaky => return TestCaseStatus::success(),
        Verdict::ExpectedFailure | Verdict::Skipped => TestCaseStatus::skipped(),
        Verdict::Failed | Verdict::UnexpectedPass => {
            TestCaseStatus::non_success(NonSuccessKind::Failure)
        }
        Verdict::Errored | Verdict::Cancelled => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    let message = match (verdict, one_line(&result.cause())) {
        (_, cause) if cause.is_empty() => verdict.as_str().replace('_', " "),
        (Verdict::ExpectedFailure, cause) => format!("expected failure: {cause}"),
        (_, cause) => cause,
    };
    status.set_type(verdict.as_str()).set_message(&message);
    if verdict.blocks() {
        // GitLab shows the element's text, not its message.
        let place = attempt.map(|attempt| format!("\n{}", place(attempt))).unwrap_or_default();
        status.set_description(message + &place);
    }
    status
}

fn rerun(attempt: &Attempt) -> TestRerun {
    let mut rerun = TestRerun::new(match attempt.outcome {
        Outcome::Failed | Outcome::Crashed | Outcome::TimedOut => NonSuccessKind::Failure,
        _ => NonSuccessKind::Error,
    });
    rerun.set_type(attempt.outcome.as_str()).set_message(one_line(&attempt.notes.join("; ")));
    rerun.set_stack_trace(place(attempt));
    rerun
}

fn place(attempt: &Attempt) -> String {
    let devices = attempt.devices.iter().map(|device| format!(", {device}"));
    let (number, host) = (attempt.number, &attempt.host);
    one_line(&format!("attempt {number} on {host}{}", devices.collect::<String>()))
}
