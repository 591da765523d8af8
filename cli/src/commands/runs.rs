use anyhow::Result;
use gpulane_model::{Run, RunFilter, RunStatus, Verdict, limits};

use crate::backend::Backend;
use crate::exit::Exit;
use crate::report::{table, text};
use crate::settings::Settings;

/// List runs, newest first
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only runs of this suite
    #[arg(long, value_name = "NAME")]
    suite: Option<String>,

    /// Only runs of this branch
    #[arg(long)]
    branch: Option<String>,

    /// Only runs that are queued, running, passed, failed, incomplete or cancelled
    #[arg(long)]
    status: Option<RunStatus>,

    /// How many to list
    #[arg(long, short = 'n', default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=i64::from(limits::PAGE)))]
    limit: u32,

    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    let Args { suite, branch, status, limit, json } = args;
    let filter = RunFilter { suite, branch, status, limit: Some(limit), ..RunFilter::default() };
    let runs = Backend::open(settings).await?.runs(&filter).await?.items;
    let titles = ["run", "status", "suite", "archs", "tests", "failed", "created", "took", "notes"];
    if runs.is_empty() && !json {
        eprintln!("No runs. Start one with `gpulane run SUITE`.");
    } else {
        table::print(json, &runs, &titles, row)?;
    }
    Ok(Exit::Success)
}

fn row(run: &Run) -> Vec<String> {
    let archs: Vec<String> = run.archs.iter().map(|arch| arch.arch.to_string()).collect();
    let notes = [
        Some(run.variant.as_str()).filter(|variant| !variant.is_empty()),
        run.branch.as_deref(),
        run.revision.as_deref(),
        run.partial.then_some("partial"),
        run.imported.then_some("imported"),
        run.simulated.then_some("simulated"),
    ];
    let took_ms = run.finished_at_ms.map(|end_ms| end_ms.saturating_sub(run.created_at_ms));
    vec![
        run.id.to_string(),
        text::status_style(run.status).apply_to(run.status).to_string(),
        text::plain(&run.suite),
        archs.join(","),
        run.total().to_string(),
        run.counts().count(Verdict::is_failure).to_string(),
        text::time(run.created_at_ms),
        took_ms.map(text::duration).unwrap_or_default(),
        text::plain(&notes.into_iter().flatten().collect::<Vec<_>>().join(", ")),
    ]
}
