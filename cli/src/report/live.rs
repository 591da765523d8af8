//! Following a run: a progress bar on a terminal, a line for each result otherwise.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use gpulane_model::{ArchSummary, Progress, Run, RunId, Verdict};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::messages::BARS;
use super::{Format, text};
use crate::backend::Backend;
use crate::exit::Exit;

/// Buildbot ends a step that prints nothing for twenty minutes.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

pub struct Reporter {
    format: Format,
    /// Standard output is taken by a report file.
    use_stderr: bool,
    bar: Option<ProgressBar>,
}

impl Reporter {
    pub fn new(format: Format, use_stderr: bool) -> Self {
        Self { format, use_stderr, bar: None }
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
        self.begin(backend, &progress.run);
        let mut heard = Instant::now();
        let (started, mut seen) = (Instant::now(), 0);
        let (mut quiet_seconds, mut said) = (0, std::collections::BTreeSet::new());
        loop {
            self.show(backend, &progress, started.elapsed()).await?;
            if !progress.results.is_empty() {
                heard = Instant::now();
            } else if self.bar.is_none() && heard.elapsed() >= LONGEST_SILENCE {
                let (done, total) = (progress.run.counts().total(), progress.run.total());
                self.print(format!("Run {id} goes on, with {done} of {total} done\n").as_bytes());
                heard = Instant::now();
            }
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

    pub async fn conclude(&self, backend: &Backend, run: &Run, exit: Exit) -> Result<()> {
        self.print(&self.format.closing(backend, run, exit).await?);
        Ok(())
    }

    fn begin(&mut self, backend: &Backend, run: &Run) {
        self.print(self.format.opening(backend, run).as_bytes());
        let is_terminal = self.format == Format::Human
            && (self.use_stderr || io::stdout().is_terminal())
            && !BARS.is_hidden();
        let style =
            ProgressStyle::with_template("{bar:28.cyan/dim} {pos}/{len} {elapsed} {wide_msg}");
        self.bar = style.ok().filter(|_| is_terminal).map(|style| {
            let bar = BARS.add(ProgressBar::new(run.total().into()));
            bar.with_style(style.progress_chars("=> ")).with_finish(ProgressFinish::AndClear)
        });
    }

    async fn show(&self, backend: &Backend, progress: &Progress, elapsed: Duration) -> Result<()> {
        let Progress { run, results, .. } = progress;
        let mut lines = String::new();
        for result in results {
            if self.bar.is_none() || result.verdict.blocks() || result.verdict == Verdict::Flaky {
                lines += &self.format.result(backend, run, result).await?;
            }
        }
        if !lines.is_empty() {
            self.print(lines.as_bytes());
        }
        if let Some(bar) = &self.bar {
            Self::update(bar, run, elapsed);
        }
        Ok(())
    }

    fn update(bar: &ProgressBar, run: &Run, elapsed: Duration) {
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
            changes: None,
        };
        assert_eq!(remaining_ms(&arch(0), 10_000), Some(40_000));
        assert_eq!(remaining_ms(&arch(4000), 10_000), Some(2000));
    }
}
