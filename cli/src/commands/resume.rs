use anyhow::{Context, Result};
use gpulane_devices::health::Quarantine;

use super::drain::Which;
use crate::exit::Exit;
use crate::settings::Settings;

/// Put a drained or quarantined GPU back in service
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    gpu: Which,
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    if settings.client()?.is_some() {
        return args.gpu.change("resume", None, settings).await;
    }
    let (gpu, locks) = args.gpu.on_this_host(settings)?;
    let cleared = Quarantine::clear(&locks, &gpu);
    cleared.with_context(|| format!("cannot write in {}", locks.path().display()))?;
    eprintln!("{gpu} is in service.");
    Ok(Exit::Success)
}
