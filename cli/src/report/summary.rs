//! The closing report: each failure, a table by architecture, and the verdict on the run.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::Write;

use anyhow::Result;
use console::style;
use gpulane_model::{ResultFilter, Run, TestResult, Verdict, reproduce_command};

use super::{table, text};
use crate::backend::Backend;

const TAIL_LINES: usize = 20;
const TAIL_LINE_CHARACTERS: usize = 400;

/// `failed   sm_90    math/roundl (212ms): killed by SIGSEGV`
pub fn result_line(result: &TestResult) -> String {
    let verdict = text::verdict_style(result.verdict)
        .apply_to(format!("{:7}", text::verdict_words(result.verdict)));
    let mut line = format!("{verdict} {:7} {}", result.arch, text::plain(&result.test));
    if !result.attempts.is_empty() {
        line += &format!(" ({})", text::duration(result.duration_ms()));
    }
    match result.cause() {
        cause if cause.is_empty() => line,
        cause => format!("{line}: {}", text::plain(&cause)),
    }
}

pub async fn write_summary(backend: &Backend, run: &Run, out: &mut impl Write) -> Result<()> {
    let counts = run.counts();
    for verdict in [Verdict::Flaky, Verdict::Errored, Verdict::UnexpectedPass, Verdict::Failed] {
        if counts.of(verdict) == 0 {
            continue;
        }
        let filter = ResultFilter { verdict: Some(verdict), ..ResultFilter::default() };
        // Tests that never ran often share one cause, and have no log to show.
        let mut unrun: BTreeMap<String, Vec<TestResult>> = BTreeMap::new();
        for result in backend.results(run.id, filter).await? {
            if verdict == Verdict::Errored
                && result.attempts.iter().all(|a| a.devices.is_empty() && a.output_bytes == 0)
            {
                unrun.entry(result.cause()).or_default().push(result);
            } else {
                write_failure(backend, run, &result, out).await?;
            }
        }
        for results in unrun.values() {
            write_failure(backend, run, &results[0], out).await?;
            if results.len() > 1 {
                writeln!(
                    out,
                    "  and {} for the same reason",
                    text::count(results.len() as u32 - 1, "more test")
                )?;
            }
        }
    }
    writeln!(out)?;
    Ok(write_totals(run, out)?)
}

pub fn write_totals(run: &Run, out: &mut impl Write) -> std::io::Result<()> {
    write_table(run, out)?;
    writeln!(out, "\n{}", closing_line(run))
}

async fn write_failure(
    backend: &Backend,
    run: &Run,
    result: &TestResult,
    out: &mut impl Write,
) -> Result<()> {
    let evidence = evidence(backend, run, result, TAIL_LINES).await?;
    Ok(write!(out, "\n{}\n{evidence}", result_line(result))?)
}

/// Indented lines that say where the test ran, how its log ends and how to run it again.
pub(super) async fn evidence(
    backend: &Backend,
    run: &Run,
    result: &TestResult,
    log_lines: usize,
) -> Result<String> {
    let mut out = String::new();
    if let Some(attempt) = result.telling_attempt() {
        if !attempt.devices.is_empty() {
            let gpus: Vec<&str> = attempt.devices.iter().map(|gpu| gpu.as_str()).collect();
            let driver = attempt.driver.as_ref().map(|driver| format!(", driver {driver}"));
            let place =
                format!("{} on {}{}", gpus.join(", "), attempt.host, driver.unwrap_or_default());
            writeln!(
                out,
                "  attempt {} of {}, {}",
                attempt.number,
                result.attempts.len(),
                text::plain(&place)
            )?;
        }
        if attempt.output_bytes > 0 {
            let log = backend.log(run.id, &result.test, result.arch, attempt.number).await?;
            for line in tail(&log.0, log_lines) {
                writeln!(out, "  {} {line}", style("|").dim())?;
            }
        }
    }
    if !run.imported {
        let command =
            text::plain(&reproduce_command(run, &result.test, result.arch, backend.server_url()));
        writeln!(out, "  {} {command}", style("reproduce:").bold())?;
    }
    Ok(out)
}

fn tail(log: &[u8], most_lines: usize) -> Vec<String> {
    let log = String::from_utf8_lossy(log);
    let shown = |line: &str| {
        // A progress meter redraws its line; keep what a terminal would end up showing.
        let line = console::strip_ansi_codes(line.rsplit('\r').next().unwrap_or_default());
        let cut = line.char_indices().nth(TAIL_LINE_CHARACTERS);
        cut.map_or_else(|| text::plain(&line), |(end, _)| text::plain(&line[..end]) + "…")
    };
    let mut lines: Vec<String> =
        log.trim_end().lines().rev().take(most_lines + 1).map(shown).collect();
    if let Some(one_too_many) = lines.get_mut(most_lines) {
        *one_too_many = "… (`gpulane logs` has the rest)".to_owned();
    }
    lines.reverse();
    lines
}

fn write_table(run: &Run, out: &mut impl Write) -> std::io::Result<()> {
    let counts = run.counts();
    let is_shown =
        |v: &Verdict| counts.of(*v) > 0 || matches!(v, Verdict::Passed | Verdict::Failed);
    let verdicts: Vec<Verdict> = Verdict::ALL.iter().copied().filter(is_shown).collect();
    let titles: Vec<String> =
        verdicts.iter().map(|verdict| text::verdict_words(*verdict)).collect();
    let titles =
        ["arch", "tests"].into_iter().chain(titles.iter().map(String::as_str)).chain(["test time"]);
    let rows = run.archs.iter().map(|arch| {
        let cells = verdicts.iter().map(|&verdict| match arch.counts.of(verdict) {
            0 => "0".to_owned(),
            count => text::verdict_style(verdict).apply_to(count).to_string(),
        });
        let first = [arch.arch.to_string(), arch.total.to_string()];
        first.into_iter().chain(cells).chain([text::duration(arch.duration_ms)]).collect()
    });
    table::write(out, &titles.collect::<Vec<_>>(), &rows.collect::<Vec<_>>())
}

fn closing_line(run: &Run) -> String {
    let noun = if run.imported { "Imported run" } else { "Run" };
    let mut line =
        format!("{noun} {} {}", run.id, text::status_style(run.status).apply_to(run.status));
    match run.finished_at_ms {
        Some(_) if run.imported => {}
        Some(end_ms) => {
            line += &format!(" in {}", text::duration(end_ms.saturating_sub(run.created_at_ms)))
        }
        None => line += &format!(", {} of {} done", run.counts().total(), run.total()),
    }
    if run.simulated {
        line += " on simulated GPUs";
    }
    if let Some(reason) = &run.reason {
        line += &format!(": {}", text::plain(reason));
    }
    if run.status.is_finished() && !run.imported && run.counts().count(Verdict::blocks) > 0 {
        line += &format!(". Run what did not pass again with `gpulane rerun {}`", run.id);
    }
    line + "."
}
