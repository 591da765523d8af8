//! Where runs are read from.

use std::time::Duration;

use anyhow::Result;
use gpulane_model::{
    Arch, Import, Log, Page, Progress, ResultFilter, Run, RunFilter, RunId, TestResult, limits,
};
use gpulane_server::Coordinator;

use crate::exit::BadInput;
use crate::local_run;
use crate::settings::Settings;

pub enum Backend {
    Local(Coordinator),
}

/// A run's number, or `last`.
#[derive(Debug, Clone, Copy)]
pub enum RunChoice {
    Last,
    Id(RunId),
}

impl std::str::FromStr for RunChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim_start_matches('#').parse() {
            Ok(id) => Ok(Self::Id(id)),
            Err(_) if text.eq_ignore_ascii_case("last") => Ok(Self::Last),
            Err(_) => Err("give a run's number, or `last`"),
        }
    }
}

impl Backend {
    pub async fn open(settings: &Settings) -> Result<Self> {
        Ok(Self::Local(local_run::open(settings).await?))
    }

    pub async fn close(&self) {
        match self {
            Self::Local(local) => local.store().close().await,
        }
    }

    pub async fn find(&self, choice: RunChoice) -> Result<Run> {
        let RunChoice::Id(id) = choice else {
            let newest = self.runs(&RunFilter { limit: Some(1), ..RunFilter::default() }).await?;
            let none = || BadInput("there are no runs yet; start one with `gpulane run`".into());
            return Ok(newest.items.into_iter().next().ok_or_else(none)?);
        };
        match self {
            Self::Local(local) => Ok(local.store().run(id).await?),
        }
    }

    pub async fn runs(&self, filter: &RunFilter) -> Result<Page<Run>> {
        match self {
            Self::Local(local) => Ok(local.store().runs(filter).await?),
        }
    }

    pub async fn progress(&self, run: RunId, after: u32, patience: Duration) -> Result<Progress> {
        match self {
            Self::Local(local) => Ok(local.progress(run, after, patience).await?),
        }
    }

    /// Every page of them, by test and architecture.
    pub async fn results(&self, run: RunId, filter: ResultFilter) -> Result<Vec<TestResult>> {
        let mut filter = ResultFilter { limit: Some(limits::PAGE), ..filter };
        let mut results = Vec::new();
        loop {
            let page = match self {
                Self::Local(local) => local.store().results(run, &filter).await?,
            };
            results.extend(page.items);
            filter.after = page.next.map(|sequence| sequence as u32);
            if filter.after.is_none() {
                results.sort_by(TestResult::by_name);
                return Ok(results);
            }
        }
    }

    pub async fn log(&self, run: RunId, test: &str, arch: Arch, attempt: u32) -> Result<Log> {
        match self {
            Self::Local(local) => {
                Ok(local.store().log(run, test, arch, Some(attempt)).await?.unwrap_or_default())
            }
        }
    }

    pub async fn import(&self, import: Import) -> Result<RunId> {
        match self {
            Self::Local(local) => Ok(local.store().import(import, None).await?),
        }
    }

    pub async fn cancel(&self, run: RunId) -> Result<()> {
        match self {
            Self::Local(local) => Ok(local.cancel(run, "cancelled with `gpulane cancel`").await?),
        }
    }
}
