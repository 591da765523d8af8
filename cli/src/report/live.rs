//! Following a run: a progress bar on a terminal, a line for each result otherwise.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use gpulane_model::{ArchSummary, Progress, Run, RunId, Verdict};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::messages::BARS;
use super::{result_line, text};
use crate::backend::Backend;

pub struct Reporter {
    /// Standard output is taken by a report file.
    use_stderr: bool,
    bar: Option<ProgressBar>,
}

impl Reporter {
    pub fn new(use_stderr: bool) -> Self {
        Self { use_stderr, bar: None }
    }

    /// A reader that has gone away, such as `head`, does not stop the run.
    pub fn print(&self, text: &[u8]) {
        let _ = BARS.suspend(|| match self.use_stderr {
            true => io::stderr().write_all(text),
            false => io::stdout().write_all(text),
        });
    }

    /// Returns when the run has ended.
    pub async fn follow(&mut self, backend: &Backend, id: RunId) -> Result<()> {
        let mut progress = backend.progress(id, 0, Duration::ZERO).await?;
        self.begin(&progress.run);
        let (started, mut seen) = (Instant::now(), 0);
        let (mut quiet_seconds, mut said) = (0, std::collections::BTreeSet::new());
        loop {
            self.show(&progress, started.elapsed());
            seen = progress.results.last().map_or(seen, |result| result.sequence);
            if progress.is_last {
                self.bar = None;
                return Ok(());
            }
            progress = backend.progress(id, seen, Duration::from_secs(1)).await?;
            quiet_seconds = if progress.results.is_empty() { quiet_seconds + 1 } else { 0 };
            if quiet_seconds % 10 == 2 && backend.server_url().is_some() {
                let queue = backend.queue(Some(id)).await?;
                let held_up = queue.into_iter().filter(|jobs| {
                    jobs.waiting > 0 && (jobs.assigned == 0 || jobs.cause.is_stuck())
                });
                for jobs in held_up.filter(|jobs| said.insert((jobs.need, jobs.cause))) {
                    tracing::info!(
                        "{} waiting: {}",
                        text::count(jobs.waiting, "job"),
                        text::plain(&jobs.reason)
                    );
                }
            }
        }
    }

    fn begin(&mut self, run: &Run) {
        let archs: Vec<String> = run.archs.iter().map(|arch| arch.arch.to_string()).collect();
        let (suite, tests) = (text::plain(&run.suite), text::count(run.total(), "test"));
        let simulated = if run.simulated { " (simulated GPUs)" } else { "" };
        self.print(
            format!("Run {} of {suite}: {tests} on {}{simulated}\n", run.id, archs.join(", "))
                .as_bytes(),
        );

        let is_terminal = (self.use_stderr || io::stdout().is_terminal()) && !BARS.is_hidden();
        let style =
            ProgressStyle::with_template("{bar:28.cyan/dim} {pos}/{len} {elapsed} {wide_msg}");
        self.bar = style.ok().filter(|_| is_terminal).map(|style| {
            let bar = BARS.add(ProgressBar::new(run.total().into()));
            bar.with_style(style.progress_chars("=> ")).with_finish(ProgressFinish::AndClear)
        });
    }

    fn show(&self, progress: &Progress, elapsed: Duration) {
        let Progress { run, results, .. } = progress;
        let total = run.total();
        let width = total.to_string().len();
        let mut lines = String::new();
        // Tests that a cancellation never reached would drown the rest.
        for result in
            results.iter().filter(|r| r.verdict != Verdict::Cancelled || !r.attempts.is_empty())
        {
            if self.bar.is_none() || result.verdict.blocks() || result.verdict == Verdict::Flaky {
                lines += &format!("[{:width$}/{total}] {}\n", result.sequence, result_line(result));
            }
        }
        if !lines.is_empty() {
            self.print(lines.as_bytes());
        }
        let Some(bar) = &self.bar else { return };
        let failures = run.counts().count(Verdict::is_failure);
        let failed = (failures > 0).then(|| {
            text::verdict_style(Verdict::Failed).apply_to(format!("{failures} failed")).to_string()
        });
        let slowest = run
            .archs
            .iter()
            .filter_map(|arch| remaining_ms(arch, elapsed.as_millis() as u64))
            .max();
        let left = slowest.map(|ms| {
            format!("about {} left", text::duration(ms.next_multiple_of(1000).max(1000)))
        });
        bar.set_position(run.counts().total().into());
        bar.set_message([left, failed].into_iter().flatten().collect::<Vec<_>>().join(", "));
    }
}

/// The work that is left, at the pace so far. History says how much that is, and it matters: the
/// longest tests run first, so a count alone would be far too gloomy.
fn remaining_ms(arch: &ArchSummary, elapsed_ms: u64) -> Option<u64> {
    let left = u64::from(arch.total - arch.counts.total());
    let answered = u64::from(arch.counts.count(Verdict::is_answer));
    match arch.predicted_remaining_ms {
        0 => (elapsed_ms * left).checked_div(answered),
        work_ms => work_ms.saturating_mul(elapsed_ms).checked_div(arch.duration_ms),
    }
}

#[cfg(test)]
mod tests {
    use gpulane_model::{Arch, Counts};

    use super::*;

    #[test]
    fn time_left_follows_history_where_there_is_some_and_the_count_otherwise() {
        let counts = Counts { passed: 10, skipped: 50, ..Counts::default() };
        let arch = |predicted_remaining_ms| ArchSummary {
            arch: Arch::nvidia(9, 0),
            total: 100,
            counts,
            duration_ms: 20_000,
            predicted_remaining_ms,
        };
        assert_eq!(remaining_ms(&arch(0), 10_000), Some(40_000));
        assert_eq!(remaining_ms(&arch(4000), 10_000), Some(2000));
    }
}
