use anyhow::Result;
use gpulane_model::RunId;

use crate::backend::{Backend, RunChoice};
use crate::exit::Exit;
use crate::settings::Settings;

/// Stop a run, keeping the results that it has
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A run's number
    run: RunId,
}

pub async fn execute(args: &Args, settings: &Settings) -> Result<Exit> {
    let backend = Backend::open(settings).await?;
    backend.cancel(args.run).await?;
    let run = backend.find(RunChoice::Id(args.run)).await?;
    eprintln!("Run {} has ended: {}.", run.id, run.status);
    Ok(Exit::Success)
}
