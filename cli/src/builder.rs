//! Takes a server's builds one at a time, in the server's process or in a worker's.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use gpulane_model::BuildId;
use gpulane_model::nightly::{
    BuildClaim, BuildEnd, BuildLease, BuildOutcome, BuildProgress, BuildWanted,
};
use gpulane_server::{ArtifactStore, Coordinator};
use gpulane_store::{Actor, StoreError};
use gpulane_worker::{BuildLog, Workbench};
use reqwest::Method;
use tokio::time::sleep;

use crate::remote::{Client, ClientError, Depot, ship};

const ASK_EVERY: Duration = Duration::from_secs(1);
const ANSWER_PATIENCE: Duration = Duration::from_secs(10);
const LIVE_LOG_BYTES: usize = 64 << 10;

pub enum Source {
    Here(Coordinator, ArtifactStore),
    Server(Client),
}

pub struct Builder {
    pub source: Source,
    pub folder: PathBuf,
    pub claim: BuildClaim,
}

impl Builder {
    /// Dropping it kills the build in hand, which another host gets when the lease has run out.
    pub async fn work(&self) -> Infallible {
        let mut is_refused = false;
        loop {
            match self.source.claim(&self.claim).await {
                Ok(Some(lease)) => {
                    self.work_on(&lease).await;
                    continue;
                }
                Ok(None) => is_refused = false,
                Err(error) if !is_passing(&error) && !std::mem::replace(&mut is_refused, true) => {
                    tracing::warn!("cannot ask for builds: {error}");
                }
                Err(_) => {}
            }
            sleep(ASK_EVERY).await;
        }
    }

    async fn work_on(&self, lease: &BuildLease) {
        let (&BuildLease { id, fence, lease_ms, .. }, log) = (lease, BuildLog::default());
        tracing::info!("starting build {id} of {}", lease.order.recipe.schedule);
        let building = async {
            let unshipped = |error| BuildOutcome::Errored { reason: format!("{error:#}") };
            let mut outcome = self.build(lease, &log).await.unwrap_or_else(unshipped);
            for _ in 0..2 {
                outcome.reason().iter().for_each(|reason| log.note(reason));
                let end = BuildEnd { fence, outcome, log: log.tail(usize::MAX) };
                let Err(error) = self.source.end_patiently(id, &end).await else { break };
                outcome = unshipped(error.context("the server refused what was built"));
            }
        };
        let renewing = async {
            loop {
                sleep(Duration::from_millis(lease_ms / 6)).await;
                let progress = BuildProgress { fence, log_tail: log.tail(LIVE_LOG_BYTES) };
                if matches!(self.source.renew(id, &progress).await, Ok(false)) {
                    return;
                }
            }
        };
        tokio::select! {
            () = building => {}
            () = renewing => tracing::info!("build {id} is no longer wanted"),
        }
    }

    async fn build(&self, lease: &BuildLease, log: &BuildLog) -> Result<BuildOutcome> {
        let mut bench = Workbench::open(&self.folder, lease.order.clone(), log.clone()).await?;
        let mut outcome = bench.work(lease.present.clone()).await;
        if let BuildOutcome::Built { request, .. } = &mut outcome {
            let inner = lease.order.recipe.ship.as_deref().unwrap_or_default();
            let depot = match &self.source {
                Source::Here(_, artifacts) => Depot::Here(artifacts),
                Source::Server(client) => Depot::Server(client),
            };
            request.shipment = Some(ship(depot, &bench.tree().join(inner)).await?);
        }
        Ok(outcome)
    }
}

impl Source {
    async fn claim(&self, claim: &BuildClaim) -> Result<Option<BuildLease>> {
        Ok(match self {
            Self::Here(here, _) => here.claim_build(&Actor::Server, claim).await?,
            Self::Server(client) => {
                let request = client.request(Method::POST, "/builds").json(claim);
                client.json(request.timeout(ANSWER_PATIENCE)).await?
            }
        })
    }

    async fn renew(&self, id: BuildId, progress: &BuildProgress) -> Result<bool> {
        Ok(match self {
            Self::Here(here, _) => here.store().renew_build(&Actor::Server, id, progress).await?,
            Self::Server(client) => {
                let request = client.request(Method::POST, &format!("/builds/{id}/progress"));
                client
                    .json::<BuildWanted>(request.json(progress).timeout(ANSWER_PATIENCE))
                    .await?
                    .wanted
            }
        })
    }

    /// A build is worth hours, so this outlasts any outage.
    async fn end_patiently(&self, id: BuildId, end: &BuildEnd) -> Result<()> {
        loop {
            let ended: Result<()> = match self {
                Self::Here(here, _) => {
                    here.store().end_build(&Actor::Server, id, end).await.map_err(Into::into)
                }
                Self::Server(client) => {
                    let request = client.request(Method::POST, &format!("/builds/{id}/end"));
                    let request = request.json(end).timeout(ANSWER_PATIENCE * 30);
                    client.send(request).await.map(drop).map_err(Into::into)
                }
            };
            match ended {
                Err(error) if is_passing(&error) => sleep(ASK_EVERY).await,
                ended => return ended,
            }
        }
    }
}

fn is_passing(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(ClientError::Away(..)))
        || matches!(error.downcast_ref(), Some(StoreError::Unavailable(_)))
}
