//! GitHub Actions: workflow commands for annotations, and Markdown for the job's summary.

use std::fs::OpenOptions;
use std::io::Write;

use anyhow::Result;
use gpulane_model::{ResultFilter, Run, RunStatus, TestResult, Verdict};
use gpulane_suites::markdown_report;

use super::summary::evidence;
use super::text;
use crate::backend::Backend;

/// Of each level. GitHub drops a step's further ones without saying so.
const MOST_ANNOTATIONS: usize = 10;
/// GitHub cuts a message at 4,096 characters.
const LOG_LINES: usize = 8;

pub async fn finish(
    backend: &Backend,
    run: &Run,
    link: Option<&str>,
    out: &mut impl Write,
) -> Result<()> {
    let mut notable = Vec::new();
    for verdict in [Verdict::Failed, Verdict::UnexpectedPass, Verdict::Errored, Verdict::Flaky] {
        let filter = ResultFilter { verdict: Some(verdict), ..ResultFilter::default() };
        notable.extend(backend.results(run.id, filter).await?);
    }
    let (blocking, flaky) = notable.split_at(notable.partition_point(|r| r.verdict.blocks()));
    annotate(backend, run, "error", blocking, out).await?;
    annotate(backend, run, "warning", flaky, out).await?;
    if blocking.is_empty() && run.status != RunStatus::Passed {
        let title = format!("Run {} is {}", run.id, run.status);
        out.write_all(
            command("error", &title, run.reason.as_deref().unwrap_or_default()).as_bytes(),
        )?;
    }

    if let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) {
        let link = link.map(|url| format!("\n[See the run](<{url}>)\n")).unwrap_or_default();
        let markdown = format!("\n{}{link}", markdown_report(run, &notable));
        let file = OpenOptions::new().create(true).append(true).open(&path);
        // The exit status is the tests' answer, and a summary must not change it.
        if let Err(error) = file.and_then(|mut file| file.write_all(markdown.as_bytes())) {
            tracing::warn!("cannot write the job summary to {}: {error}", path.display());
        }
    }
    Ok(())
}

async fn annotate(
    backend: &Backend,
    run: &Run,
    level: &str,
    results: &[TestResult],
    out: &mut impl Write,
) -> Result<()> {
    let shown = if results.len() > MOST_ANNOTATIONS { MOST_ANNOTATIONS - 1 } else { results.len() };
    for result in &results[..shown] {
        let verdict = text::verdict_words(result.verdict);
        let title = format!("{verdict} on {}: {}", result.arch, result.test);
        let evidence = evidence(backend, run, result, LOG_LINES).await?;
        let message =
            format!("{}\n{}", text::plain(&result.cause()), console::strip_ansi_codes(&evidence));
        out.write_all(command(level, &title, message.trim()).as_bytes())?;
    }
    if shown < results.len() {
        let message = format!("{} more are in the log and the summary", results.len() - shown);
        out.write_all(command(level, "More tests", &message).as_bytes())?;
    }
    Ok(())
}

fn command(level: &str, title: &str, message: &str) -> String {
    let title = text::plain(title).replace('%', "%25").replace(':', "%3A").replace(',', "%2C");
    let lines: Vec<String> = message.lines().map(|l| text::plain(l).replace('%', "%25")).collect();
    format!("::{level} title={title}::{}\n", lines.join("%0A"))
}
