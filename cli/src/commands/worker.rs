use std::sync::Arc;

use anyhow::Result;

use crate::exit::Exit;
use crate::fleet_worker::{self, WorkerArgs};
use crate::host::Host;
use crate::interrupt::Interrupts;
use crate::remote::OverHttp;
use crate::settings::Settings;

/// Run this host's GPUs for a server
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    worker: WorkerArgs,
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    let client = settings.require_client()?;
    let host = Host::discover(settings)?;
    host.require_a_gpu()?;
    // Files travel on the dispatcher's thread, and its connections end with it.
    let link = (OverHttp::new(client.clone()), Arc::new(settings.require_client()?) as _);
    fleet_worker::work(args.worker, settings, host, &client.url, link, &mut Interrupts::catch()?)
        .await?;
    Ok(Exit::Success)
}
