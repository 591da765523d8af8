//! A worker that serves a server, in the server's process or in its own.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use gpulane_model::nightly::BuildClaim;
use gpulane_worker::{Artifacts, Cache, Spool, Stop, Tenure, Transport, Worker, WorkerOptions};

use crate::builder::{Builder, Source};
use crate::host::{self, Host};
use crate::interrupt::Interrupts;
use crate::settings::Settings;

#[derive(Debug, clap::Args)]
pub struct WorkerArgs {
    /// A label that runs can ask for, such as cuda-13
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    label: Vec<String>,

    /// How much of shipped builds to keep between runs
    #[arg(long, value_name = "MIB", default_value_t = 20_480)]
    cache_mib: u64,

    /// Take no builds of schedules
    #[arg(long)]
    no_build: bool,

    /// Take only builds of schedules, which need no GPU
    #[arg(long, conflicts_with = "no_build")]
    pub build_only: bool,

    #[arg(skip)]
    pub tenure: Tenure,
}

impl WorkerArgs {
    /// Takes builds from `source`, if there is one and they are wanted, until it is dropped.
    pub fn build(
        &self,
        source: Option<Source>,
        settings: &Settings,
    ) -> Result<impl Future<Output = Infallible> + use<>> {
        let claim = BuildClaim { host: host::name(), labels: self.label.clone() };
        let folder = settings.data_dir()?.join("builds");
        let builder =
            source.filter(|_| !self.no_build).map(|source| Builder { source, folder, claim });
        Ok(async move {
            match builder {
                Some(builder) => builder.work().await,
                None => std::future::pending().await,
            }
        })
    }
}

/// Works until a signal: the first lets running tests finish, and the second gives them up.
/// `server` names whose spools these are.
pub async fn work(
    args: WorkerArgs,
    settings: &Settings,
    host: Host,
    server: &str,
    (transport, artifacts): (impl Transport, Arc<dyn Artifacts>),
    interrupts: &mut Interrupts,
) -> Result<()> {
    let spools = settings.spools("worker", Some(server))?;
    let mut spool = Spool::create(&spools)?;
    for orphan in Spool::orphans(&spools) {
        spool.adopt(orphan)?;
    }
    host.warn_of_unavailable();
    let cache = Cache {
        folder: settings.data_dir()?.join("cache"),
        most_bytes: args.cache_mib.saturating_mul(1 << 20),
    };
    let hello = host.hello(args.label);
    let worker = Worker::new(WorkerOptions {
        gpus: host.visible.gpus,
        locks: host.locks,
        spool,
        hello,
        artifacts,
        health: settings.health()?,
        fleet: Some(cache),
    });
    let control = worker.control();
    let listening = async {
        interrupts.next().await;
        if args.tenure.is_preemptible {
            control.stop(Stop::Yield);
            tracing::info!("pre-empted; the running tests go back to the queue");
            return std::future::pending().await;
        }
        tracing::info!(
            "stopping once the running tests have finished; signal again to give them up"
        );
        control.stop(Stop::Drain);
        interrupts.next().await;
        control.stop(Stop::Abandon);
        std::future::pending().await
    };
    let worked = tokio::select! {
        biased;
        () = control.keep_to(args.tenure) => Ok(()),
        worked = worker.run(transport) => worked,
        () = listening => Ok(()),
    };
    control.remove_empty_spool()?;
    Ok(worked?)
}
