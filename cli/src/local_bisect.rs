//! A bisection without a server: the same bot, builder and worker, on a store that is thrown away.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use gpulane_model::nightly::{BisectRequest, Bisection, BuildClaim, Schedule};
use gpulane_server::{ArtifactStore, Bot, Config, Coordinator};
use gpulane_store::{Actor, Location, Store};
use gpulane_worker::{Cache, Spool, Stop, Worker, WorkerOptions};

use crate::builder::{Builder, Source};
use crate::exit::BadInput;
use crate::host::{self, Host};
use crate::in_memory::{InMemory, LocalArtifacts};
use crate::interrupt::Interrupts;
use crate::settings::Settings;

/// Nobody else could take the work over.
const LEASE: Duration = Duration::from_secs(600);
const CACHE_BYTES: u64 = 4 << 30;

/// The top of the repository that the current folder is in.
pub fn repository() -> Result<String> {
    git(&["rev-parse", "--show-toplevel"])?
        .ok_or_else(|| BadInput("run it in a git repository, or name a --server".into()).into())
}

pub fn commit_id(revision: &str) -> Result<String> {
    git(&["rev-parse", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")])?
        .ok_or_else(|| BadInput(format!("the repository has no commit {revision:?}")).into())
}

fn git(arguments: &[&str]) -> Result<Option<String>> {
    let output = Command::new("git").args(arguments).output().context("cannot run git")?;
    Ok(output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).trim_end().to_owned()))
}

/// `None` if it was interrupted.
pub async fn bisect(
    mut schedule: Schedule,
    bad: String,
    request: &BisectRequest,
    settings: &Settings,
) -> Result<Option<Vec<Bisection>>> {
    let host = Host::discover(settings)?;
    host.require_a_gpu()?;
    if schedule.archs.is_empty() {
        schedule.archs = host.archs();
    } else if let Some(absent) = schedule.archs.iter().find(|arch| !host.archs().contains(arch)) {
        return Err(BadInput(format!("--arch: this host has no {absent} GPU")).into());
    }
    schedule.check(&host.archs())?;
    let mut interrupts = Interrupts::catch()?;
    let folder = tempfile::Builder::new().prefix("bisect-").tempdir_in(settings.data_dir()?)?;
    let inside = |name: &str| folder.path().join(name);
    let store = Store::open(&Location::Sqlite(inside("gpulane.db"))).await?;
    let (coordinator, artifacts) =
        (Coordinator::new(store, LEASE), ArtifactStore::new(inside("artifacts")));
    let bot = Bot::new(coordinator.clone(), Config::default());
    let builder = Builder {
        source: Source::Here(coordinator.clone(), artifacts.clone()),
        folder: inside("builds"),
        claim: BuildClaim { host: host::name(), labels: Vec::new() },
    };
    let worker = Worker::new(WorkerOptions {
        hello: host.hello(Vec::new()),
        gpus: host.visible.gpus,
        locks: host.locks,
        spool: Spool::create(&inside("spools"))?,
        artifacts: Arc::new(LocalArtifacts(artifacts)),
        health: settings.health()?,
        fleet: Some(Cache { folder: inside("cache"), most_bytes: CACHE_BYTES }),
    });
    let control = worker.control();
    let searching = async {
        let found = tokio::select! {
            found = bot.bisect_to_the_end(&schedule, bad, request) => found.map(Some),
            () = interrupts.next() => Ok(None),
            () = coordinator.do_duties() => Ok(None),
            () = bot.do_duties() => Ok(None),
            never = builder.work() => match never {},
        };
        control.stop(Stop::Cancel);
        Ok(found)
    };
    let working = worker.run(InMemory::new(&coordinator, Actor::Server));
    let (found, ()) = tokio::try_join!(searching, working)?;
    coordinator.store().close().await;
    Ok(found?)
}
