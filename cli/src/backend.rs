//! Where runs are kept: in a store that this process opens, or on a server.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures_util::TryStreamExt;
use gpulane_model::api::LogQuery;
use gpulane_model::{
    Arch, Digest, Import, Log, Page, Progress, QueueEntry, ResultFilter, Run, RunFilter, RunId,
    TestResult, limits,
};
use gpulane_server::Coordinator;
use gpulane_worker::Artifacts;
use reqwest::{Method, StatusCode};

use crate::exit::BadInput;
use crate::in_memory::LocalArtifacts;
use crate::local_run;
use crate::remote::{Client, ClientError};
use crate::settings::Settings;

pub enum Backend {
    Local(Coordinator),
    Remote(Client),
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
        match settings.client()? {
            Some(client) => Ok(Self::Remote(client)),
            None => Ok(Self::Local(local_run::open(settings).await?)),
        }
    }

    pub fn server_url(&self) -> Option<&str> {
        if let Self::Remote(client) = self { Some(&client.url) } else { None }
    }

    pub async fn close(&self) {
        if let Self::Local(local) = self {
            local.store().close().await;
        }
    }

    pub async fn find(&self, choice: RunChoice) -> Result<Run> {
        let RunChoice::Id(id) = choice else {
            let newest = self.runs(&RunFilter { limit: Some(1), ..RunFilter::default() }).await?;
            let none = || BadInput("there are no runs yet; start one with `gpulane run`".into());
            return Ok(newest.items.into_iter().next().ok_or_else(none)?);
        };
        Ok(match self {
            Self::Local(local) => local.store().run(id).await?,
            Self::Remote(client) => client.get(&format!("/runs/{id}"), &()).await?,
        })
    }

    pub async fn runs(&self, filter: &RunFilter) -> Result<Page<Run>> {
        Ok(match self {
            Self::Local(local) => local.store().runs(filter).await?,
            Self::Remote(client) => client.get("/runs", filter).await?,
        })
    }

    pub async fn progress(&self, run: RunId, after: u32, patience: Duration) -> Result<Progress> {
        let query = [("after", after.into()), ("wait_ms", patience.as_millis() as u64)];
        Ok(match self {
            Self::Local(local) => local.progress(run, after, patience).await?,
            Self::Remote(client) => client.get(&format!("/runs/{run}/progress"), &query).await?,
        })
    }

    pub async fn queue(&self, run: Option<RunId>) -> Result<Vec<QueueEntry>> {
        Ok(match self {
            Self::Local(local) => local.store().queue(run).await?,
            Self::Remote(client) => client.get("/queue", &[("run", run)]).await?,
        })
    }

    /// Every page of them, by test and architecture.
    pub async fn results(&self, run: RunId, filter: ResultFilter) -> Result<Vec<TestResult>> {
        let client = match self {
            Self::Local(local) => return Ok(local.all_results(run, filter).await?),
            Self::Remote(client) => client,
        };
        let mut filter = ResultFilter { limit: Some(limits::PAGE), ..filter };
        let mut results = Vec::new();
        loop {
            let page: Page<TestResult> =
                client.get(&format!("/runs/{run}/results"), &filter).await?;
            results.extend(page.items);
            let Some(next) = page.next else { break };
            filter.after = Some(next as u32);
        }
        results.sort_by(TestResult::by_name);
        Ok(results)
    }

    pub async fn log(&self, run: RunId, test: &str, arch: Arch, attempt: u32) -> Result<Log> {
        let query = LogQuery { test: test.to_owned(), arch, attempt: Some(attempt), follow: false };
        let mut log = Log::default();
        self.write_log(run, query, &mut log.0).await?;
        Ok(log)
    }

    /// Says whether there is such a log.
    pub async fn write_log(
        &self,
        run: RunId,
        query: LogQuery,
        out: &mut impl Write,
    ) -> Result<bool> {
        let mut write = |bytes: &[u8]| out.write_all(bytes).and_then(|()| out.flush());
        match self {
            Self::Local(local) => {
                let Some(mut pieces) = local.log(run, query).await? else { return Ok(false) };
                while let Some(bytes) = pieces.try_next().await? {
                    write(&bytes)?;
                }
            }
            Self::Remote(client) => {
                let request =
                    || client.request(Method::GET, &format!("/runs/{run}/log")).query(&query);
                let mut response = match client.patiently(|| client.send(request())).await {
                    Err(ClientError::Refused(StatusCode::NOT_FOUND, _)) => return Ok(false),
                    response => response?,
                };
                while let Some(bytes) =
                    response.chunk().await.map_err(|error| client.away(&error))?
                {
                    write(&bytes)?;
                }
            }
        }
        Ok(true)
    }

    pub async fn download(&self, settings: &Settings, digest: &Digest, to: &Path) -> Result<()> {
        match self {
            Self::Local(_) => LocalArtifacts(settings.artifacts()?).download(digest, to).await?,
            Self::Remote(client) => client.patiently(|| client.download_file(digest, to)).await?,
        }
        Ok(())
    }

    /// `import` was read from `reports`, which a server reads for itself.
    pub async fn import(&self, import: Import, reports: Vec<u8>) -> Result<Run> {
        Ok(match self {
            Self::Local(local) => {
                local.store().run(local.store().import(import, None, None).await?).await?
            }
            Self::Remote(client) => client.post_bytes("/imports", &import.labels, reports).await?,
        })
    }

    pub async fn cancel(&self, run: RunId) -> Result<()> {
        match self {
            Self::Local(local) => local.cancel(run, "cancelled with `gpulane cancel`").await?,
            Self::Remote(client) => {
                drop(client.post::<Run>(&format!("/runs/{run}/cancel"), &()).await?)
            }
        }
        Ok(())
    }
}
