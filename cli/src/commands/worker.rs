use std::sync::Arc;

use anyhow::Result;
use gpulane_model::api::Digests;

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
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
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
        let host = Host::discover(settings)?;
        host.require_a_gpu()?;
        // Files travel on the dispatcher's thread, and its connections end with it.
        let link = (OverHttp::new(client.clone()), Arc::new(settings.require_client()?) as _);
        fleet_worker::work(args.worker, settings, host, &client.url, link, &mut interrupts).await
    };
    tokio::select! {
    tested = testing => tested.map(|()| Exit::Success),
    never = building => match never {},
    }
}
