use anyhow::Result;
use gpulane_model::WorkerInfo;

use crate::exit::Exit;
use crate::report::{table, text};
use crate::settings::Settings;

/// List a server's workers
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub async fn execute(args: &Args, settings: &Settings) -> Result<Exit> {
    let workers: Vec<WorkerInfo> = settings.require_client()?.get("/workers", &()).await?;
    table::print(
        args.json,
        &workers,
        &["id", "host", "GPUs", "labels", "version", "last seen"],
        row,
    )?;
    Ok(Exit::Success)
}

fn row(worker: &WorkerInfo) -> Vec<String> {
    vec![
        worker.id.to_string(),
        text::plain(&worker.host),
        format!("{}{}", worker.devices.len(), if worker.simulated { " simulated" } else { "" }),
        text::plain(&worker.labels.join(",")),
        text::plain(&worker.version),
        text::time(worker.seen_at_ms),
    ]
}
