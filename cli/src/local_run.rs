//! A run without a server: the same coordinator and worker, in this process.
//!
//! The run belongs to this process, which proves that it is alive by the lock on its spool.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use gpulane_model::protocol::SyncRequest;
use gpulane_model::{Plan, RunId, RunStatus};
use gpulane_server::Coordinator;
use gpulane_store::{Actor, Store, Submission};
use gpulane_worker::{Spool, Stop, Worker, WorkerOptions};

use crate::backend::Backend;
use crate::host::Host;
use crate::in_memory::{InMemory, LocalArtifacts};
use crate::interrupt::Interrupts;
use crate::report::Reporter;
use crate::settings::Settings;

/// It never runs out here, but sets how soon the worker hears of a `gpulane cancel`.
const LEASE: Duration = Duration::from_secs(6);

/// Opens the store, after ending the runs of processes that have died.
pub async fn open(settings: &Settings) -> Result<Coordinator> {
    let store = settings.open_store().await?;
    for spool in Spool::orphans(&spools(settings)?) {
        // What is stored can still be read, on a full disk for one.
        if let Err(error) = recover(&store, spool).await {
            tracing::warn!("cannot yet end a run whose process died: {error}");
        }
    }
    Ok(Coordinator::new(store, LEASE))
}

fn spools(settings: &Settings) -> Result<std::path::PathBuf> {
    settings.spools("running", settings.database())
}

async fn recover(store: &Store, mut spool: Spool) -> Result<()> {
    let owner = spool.name();
    if let Some(worker) = store.worker_of(&owner).await? {
        while let Some(reports) = spool.oldest()? {
            let request = SyncRequest { reports, ..SyncRequest::default() };
            store.sync(&Actor::Owner(owner.clone()), worker, &request).await?;
            spool.acknowledge_oldest()?;
        }
    }
    store
        .retire_owner(&owner, RunStatus::Incomplete, "the run's gpulane process ended early")
        .await?;
    Ok(spool.remove()?)
}

pub struct Ended {
    pub run: RunId,
    pub was_interrupted: bool,
}

pub async fn run(
    settings: &Settings,
    coordinator: &Coordinator,
    host: Host,
    (mut plan, request): (Plan, Option<Vec<u8>>),
    reporter: &mut Reporter,
) -> Result<Ended> {
    let mut interrupts = Interrupts::catch()?;
    let spool = Spool::create(&spools(settings)?)?;
    let owner = spool.name();
    let actor = Actor::Owner(owner.clone());
    plan.confine_to(&host.cards());
    plan.simulated = Some(host.simulated);
    let submission = Submission { plan, by: actor.clone(), request, idempotency_key: None };
    let run = coordinator.submit(submission).await?.run;

    let hello = host.hello(Vec::new());
    let worker = Worker::new(WorkerOptions {
        gpus: host.visible.gpus,
        locks: host.locks,
        spool,
        hello,
        artifacts: Arc::new(LocalArtifacts(settings.artifacts()?)),
        health: settings.health()?,
        fleet: None,
    });
    let control = worker.control();
    let backend = Backend::Local(coordinator.clone());
    let mut was_interrupted = false;
    let working = async {
        let worked = worker.run(InMemory::new(coordinator, actor)).await;
        worked.map_err(|error| anyhow!("run {run} stopped early: {error}"))?;
        // The worker has reported everything that it finished, so only unrun tests are left.
        anyhow::Ok(coordinator.retire_owner(&owner, RunStatus::Cancelled, "interrupted").await?)
    };
    let following = async {
        let followed = reporter.follow(&backend, run).await;
        control.stop(Stop::Cancel);
        anyhow::Ok(followed)
    };
    let listening = async {
        interrupts.next().await;
        was_interrupted = true;
        control.stop(Stop::Cancel);
        interrupts.next().await;
    };
    tokio::select! {
        // A failed worker ends the following too, since the run would never finish.
        ended = async { tokio::try_join!(working, following) } => ended?.1?,
        // The supervisors see us go and end the tests; the next command ends the run.
        () = listening => std::process::exit(crate::exit::Exit::Interrupted as i32),
    }
    control.remove_empty_spool()?;
    Ok(Ended { run, was_interrupted })
}
