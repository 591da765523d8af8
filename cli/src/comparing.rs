//! Comparisons and history, from either backend, and what they mean for the exit status.

use std::io::{self, Write};

use anyhow::Result;
use gpulane_model::{
    ArchSummary, Causes, Change, Comparison, DiffQuery, History, KnownFailure, NewKnownFailure,
    Run, RunFilter, RunStatus, Side, TestQuery, Trends,
};
use reqwest::Method;

use crate::backend::{Backend, RunChoice};
use crate::exit::{BadInput, Exit};
use crate::report::text;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum FailOn {
    /// Any failure
    #[default]
    Any,
    /// A failure that the baseline lacks, and that is not marked as known
    New,
}

/// The run that a question starts from.
#[derive(Debug, clap::Args)]
pub struct Anchor {
    /// As of this run
    #[arg(long, default_value = "last", conflicts_with_all = ["suite", "variant"])]
    run: RunChoice,

    /// As of this suite's last run
    #[arg(long, value_name = "NAME")]
    suite: Option<String>,

    /// As of this variant's last run
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
}

impl Anchor {
    pub async fn find(self, backend: &Backend) -> Result<Run> {
        let Self { run, suite, variant } = self;
        if suite.is_none() && variant.is_none() {
            return backend.find(run).await;
        }
        backend.last_of(suite, variant).await
    }
}

impl FailOn {
    /// Says what changed, if there is a baseline or that decides the status.
    pub async fn judge(self, backend: &Backend, run: &Run, out: &mut impl Write) -> Result<Exit> {
        let mut baselines: Vec<_> =
            run.archs.iter().filter_map(|on| on.changes.as_ref()?.baseline).collect();
        baselines.sort_unstable();
        baselines.dedup();
        if !baselines.is_empty() {
            let names: Vec<String> = baselines.iter().map(|id| format!("run {id}")).collect();
            let changes = change_list(|change| run.changed(change));
            writeln!(out, "Against {}: {changes}.", names.join(" and "))?;
        }
        if self == Self::Any || Exit::of(run) != Exit::TestFailed {
            return Ok(Exit::of(run));
        }
        let comparison = backend.compare(run, DiffQuery::default()).await?;
        for on in comparison.archs.iter().filter(|on| on.before.is_none()) {
            writeln!(
                out,
                "There is no baseline on {}, so any failure there is new.",
                on.after.arch
            )?;
        }
        let mut exit = Exit::Success;
        for (arch, test) in comparison.regressions() {
            writeln!(out, "  new on {arch}: {}", text::plain(&test.test))?;
            exit = Exit::TestFailed;
        }
        if exit == Exit::Success {
            writeln!(out, "Every failure is old or known, which --fail-on new lets pass.")?;
            if run.status != RunStatus::Failed || !run.archs.iter().all(ArchSummary::is_complete) {
                writeln!(out, "But the run is not complete.")?;
                exit = Exit::Incomplete;
            }
        }
        Ok(exit)
    }
}

/// `2 new failures, 1 fixed`
pub fn change_list(count: impl Fn(Change) -> u32) -> String {
    let present = Change::ALL.iter().filter(|change| count(**change) > 0);
    let parts: Vec<String> = present.map(|change| change.counted(count(*change))).collect();
    if parts.is_empty() { "no change".to_owned() } else { parts.join(", ") }
}

/// `run 7 (sm_90, vendor-math, 4f2a9c1)`
pub fn side_words(side: &Side) -> String {
    let arch = side.arch.to_string();
    let parts = [
        Some(arch.as_str()),
        Some(side.variant.as_str()).filter(|variant| !variant.is_empty()),
        side.revision.as_deref(),
        side.simulated.then_some("simulated"),
        (!side.lists_all).then_some("not all tests"),
    ];
    let parts: Vec<&str> = parts.into_iter().flatten().collect();
    text::plain(&format!("run {} ({})", side.run, parts.join(", ")))
}

pub fn print_json(value: &impl serde::Serialize) -> Result<Exit> {
    writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?;
    Ok(Exit::Success)
}

impl Backend {
    pub async fn last_of(&self, suite: Option<String>, variant: Option<String>) -> Result<Run> {
        let filter = RunFilter { suite, variant, limit: Some(1), ..RunFilter::default() };
        let none = || BadInput("no run has that suite and variant; see `gpulane runs`".into());
        Ok(self.runs(&filter).await?.items.pop().ok_or_else(none)?)
    }

    pub async fn compare(&self, run: &Run, query: DiffQuery) -> Result<Comparison> {
        Ok(match self {
            Self::Local(local) => local.store().compare(run, query).await?,
            Self::Remote(client) => client.get(&format!("/runs/{}/diff", run.id), &query).await?,
        })
    }

    pub async fn causes(&self, run: &Run) -> Result<Causes> {
        Ok(match self {
            Self::Local(local) => local.store().causes(run).await?,
            Self::Remote(client) => client.get(&format!("/runs/{}/causes", run.id), &()).await?,
        })
    }

    pub async fn history(&self, run: &Run, query: &TestQuery) -> Result<History> {
        Ok(match self {
            Self::Local(local) => local.store().history(run, query).await?,
            Self::Remote(client) => client.get(&format!("/runs/{}/history", run.id), query).await?,
        })
    }

    pub async fn trends(&self, run: &Run) -> Result<Trends> {
        Ok(match self {
            Self::Local(local) => local.store().trends(run).await?,
            Self::Remote(client) => client.get(&format!("/runs/{}/trends", run.id), &()).await?,
        })
    }

    pub async fn known_failures(&self) -> Result<Vec<KnownFailure>> {
        Ok(match self {
            Self::Local(local) => local.store().known_failures().await?,
            Self::Remote(client) => client.get("/known-failures", &()).await?,
        })
    }

    pub async fn mark_known(&self, new: NewKnownFailure) -> Result<KnownFailure> {
        new.check()?;
        Ok(match self {
            Self::Local(local) => local.store().mark_known(new, None).await?,
            Self::Remote(client) => client.post("/known-failures", &new).await?,
        })
    }

    pub async fn forget_known(&self, id: i64) -> Result<KnownFailure> {
        Ok(match self {
            Self::Local(local) => local.store().forget_known(id).await?,
            Self::Remote(client) => {
                client
                    .json(client.request(Method::DELETE, &format!("/known-failures/{id}")))
                    .await?
            }
        })
    }
}
