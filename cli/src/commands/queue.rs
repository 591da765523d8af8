use anyhow::Result;
use gpulane_model::{QueueEntry, RunId};

use crate::backend::Backend;
use crate::exit::Exit;
use crate::report::{table, text};
use crate::settings::Settings;

/// Show a server's unfinished jobs, and why they wait
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this run's
    run: Option<RunId>,

    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub async fn execute(args: &Args, settings: &Settings) -> Result<Exit> {
    let entries = Backend::open(settings).await?.queue(args.run).await?;
    let titles = ["run", "suite", "priority", "needs", "assigned", "waiting", "why"];
    table::print(args.json, &entries, &titles, row)?;
    Ok(Exit::Success)
}

fn row(entry: &QueueEntry) -> Vec<String> {
    let deadline = entry.gives_up_at_ms.map(|at_ms| format!(" (until {})", text::time(at_ms)));
    vec![
        entry.run.to_string(),
        text::plain(&entry.suite),
        entry.priority.to_string(),
        entry.need.to_string(),
        entry.assigned.to_string(),
        entry.waiting.to_string(),
        text::plain(&entry.reason) + &deadline.unwrap_or_default(),
    ]
}
