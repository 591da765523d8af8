//! `--format`: how a run is told as it goes, for people or for a CI system.

use anyhow::Result;
use gpulane_model::{Run, TestResult, Verdict};

use super::{buildbot, github, lit, result_line, text, write_summary};
use crate::backend::Backend;
use crate::exit::Exit;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A progress bar on a terminal, else a line for each result
    #[default]
    Human,
    /// lit's lines, as Buildbot's lit step reads them
    Lit,
    /// lit's lines in an annotated Buildbot step
    Buildbot,
    /// `human`, with annotations and a job summary for GitHub Actions
    Github,
}

impl Format {
    pub(super) fn opening(self, backend: &Backend, run: &Run) -> String {
        let archs: Vec<String> = run.archs.iter().map(|arch| arch.arch.to_string()).collect();
        let (suite, tests) = (text::plain(&run.suite), text::count(run.total(), "test"));
        let simulated = if run.simulated { " (simulated GPUs)" } else { "" };
        let step = if self == Self::Buildbot {
            buildbot::opening(run, link(backend, run).as_deref())
        } else {
            String::new()
        };
        format!("{step}Run {} of {suite}: {tests} on {}{simulated}\n", run.id, archs.join(", "))
    }

    pub(super) async fn result(
        self,
        backend: &Backend,
        run: &Run,
        result: &TestResult,
    ) -> Result<String> {
        let total = run.total();
        let width = total.to_string().len();
        Ok(match self {
            Self::Lit | Self::Buildbot => lit::result(backend, run, result).await?,
            // Tests that a cancellation never reached would drown the rest.
            _ if result.verdict == Verdict::Cancelled && result.attempts.is_empty() => {
                String::new()
            }
            _ => format!("[{:width$}/{total}] {}\n", result.sequence, result_line(result)),
        })
    }

    pub(super) async fn closing(self, backend: &Backend, run: &Run, exit: Exit) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        match self {
            Self::Human | Self::Github => write_summary(backend, run, &mut out).await?,
            Self::Lit | Self::Buildbot => lit::write_summary(backend, run, &mut out).await?,
        }
        match self {
            Self::Human | Self::Lit => {}
            Self::Buildbot => out.extend(buildbot::closing(run, exit).into_bytes()),
            Self::Github => {
                github::finish(backend, run, link(backend, run).as_deref(), &mut out).await?
            }
        }
        Ok(out)
    }
}

fn link(backend: &Backend, run: &Run) -> Option<String> {
    backend.server_url().map(|url| format!("{url}/runs/{}", run.id))
}
