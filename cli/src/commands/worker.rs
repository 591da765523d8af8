use std::sync::Arc;

use anyhow::Result;
use gpulane_model::Span;
use gpulane_model::api::Digests;
use gpulane_worker::Tenure;

use crate::allocation::Allocation;
use crate::builder::Source;
use crate::exit::Exit;
use crate::fleet_worker::{self, WorkerArgs};
use crate::host::Host;
use crate::interrupt::Interrupts;
use crate::remote::OverHttp;
use crate::settings::Settings;

/// Run this host's GPUs, and builds, for a server
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    worker: WorkerArgs,

    /// Exit after this long with no work
    #[arg(long, value_name = "TIME")]
    idle_exit: Option<Span>,

    /// Exit by then, and start no test that may not end in time
    #[arg(long, value_name = "TIME")]
    time_limit: Option<Span>,

    /// A signal may reach the tests too, so give them back at once and blame none
    #[arg(long)]
    preemptible: bool,

    /// Use only this architecture, and refuse to start if more GPUs of it are visible
    #[arg(long, value_name = "ARCH:COUNT")]
    allocation: Option<Allocation>,
}

pub async fn execute(mut args: Args, settings: &Settings) -> Result<Exit> {
    let client = settings.require_client()?;
    let building = args.worker.build(Some(Source::Server(client.clone())), settings)?;
    let mut interrupts = Interrupts::catch()?;
    let testing = async {
        if args.worker.build_only {
            // Whether the server is there, and takes the token, should show at once.
            client.post::<Digests>("/artifacts/missing", &Digests::default()).await?;
            tracing::info!("connected to {} for builds", client.url);
            interrupts.next().await;
            return Ok(());
        }
        let mut host = Host::discover(settings)?;
        host.require_a_gpu()?;
        if let Some(allocation) = args.allocation {
            allocation.confine(&mut host.visible.gpus)?;
        }
        args.worker.tenure = Tenure {
            idle_exit: args.idle_exit.map(Span::duration),
            time_limit: args.time_limit.map(Span::duration),
            is_preemptible: args.preemptible,
        };
        // Files travel on the dispatcher's thread, and its connections end with it.
        let link = (OverHttp::new(client.clone()), Arc::new(settings.require_client()?) as _);
        fleet_worker::work(args.worker, settings, host, &client.url, link, &mut interrupts).await
    };
    tokio::select! {
        tested = testing => tested.map(|()| Exit::Success),
        never = building => match never {},
    }
}
