//! lit's console output, as Buildbot's lit step reads it.
//!
//! That step counts any line shaped `word: text (text)` as a result, except in a log, which runs
//! from a starred heading to a line that starts with ten stars.

use std::io::Write;

use anyhow::Result;
use gpulane_model::{Outcome, ResultFilter, Run, TestResult, Verdict};

use super::summary::{evidence, result_line, write_totals};
use super::text;
use crate::backend::Backend;

const STARS: &str = "********************";
/// Buildbot keeps each failure's log apart, so it can be longer than on a terminal.
const LOG_LINES: usize = 500;

pub async fn result(backend: &Backend, run: &Run, result: &TestResult) -> Result<String> {
    let name = name(run, result);
    let line = format!("{}: {name} ({} of {})\n", code(result), result.sequence, run.total());
    if !has_log(result.verdict) {
        return Ok(line);
    }
    let evidence = evidence(backend, run, result, LOG_LINES).await?;
    Ok(format!(
        "{line}{STARS} TEST '{name}' FAILED {STARS}\n{}\n{evidence}{STARS}\n",
        result_line(result)
    ))
}

/// lit's own totals are left out: the step would count `Passed: 2 (50.00%)` as a result.
pub async fn write_summary(backend: &Backend, run: &Run, out: &mut impl Write) -> Result<()> {
    for (verdict, heading) in [
        (Verdict::Errored, "Unresolved"),
        (Verdict::Failed, "Failed"),
        (Verdict::UnexpectedPass, "Unexpectedly Passed"),
    ] {
        let count = run.counts().of(verdict);
        if count > 0 {
            writeln!(out, "{STARS}\n{heading} Tests ({count}):")?;
            let filter = ResultFilter { verdict: Some(verdict), ..ResultFilter::default() };
            for result in backend.results(run.id, filter).await? {
                writeln!(out, "  {}", text::inert(&name(run, &result)))?;
            }
        }
    }
    writeln!(out)?;
    Ok(write_totals(run, out)?)
}

fn has_log(verdict: Verdict) -> bool {
    verdict.is_failure() || verdict == Verdict::Errored
}

/// A lit test keeps its name, which holds its suite's.
fn name(run: &Run, result: &TestResult) -> String {
    let arch = if run.archs.len() > 1 { format!("{} :: ", result.arch) } else { String::new() };
    let suite = if result.test.contains(" :: ") { "" } else { &format!("{} :: ", run.suite) };
    text::plain(&format!("{arch}{suite}{}", result.test))
}

fn code(result: &TestResult) -> &'static str {
    let attempt = result.telling_attempt();
    match result.verdict {
        Verdict::Passed => "PASS",
        Verdict::Flaky => "FLAKYPASS",
        Verdict::ExpectedFailure => "XFAIL",
        Verdict::Skipped => "UNSUPPORTED",
        Verdict::Failed if attempt.is_some_and(|a| a.outcome == Outcome::TimedOut) => "TIMEOUT",
        // The one code of a suite's own that Buildbot knows for a failure.
        Verdict::Failed if attempt.is_some_and(|a| a.code.as_deref() == Some("NOEXE")) => "NOEXE",
        Verdict::Failed => "FAIL",
        Verdict::UnexpectedPass => "XPASS",
        Verdict::Errored => "UNRESOLVED",
        Verdict::Cancelled => "SKIPPED",
    }
}
