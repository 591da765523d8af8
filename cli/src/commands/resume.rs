use anyhow::Result;

use super::drain::Which;
use crate::exit::Exit;
use crate::settings::Settings;

/// Put a GPU back in service
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    gpu: Which,
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    args.gpu.change("resume", None, settings).await
}
