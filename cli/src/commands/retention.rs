use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use gpulane_model::Span;
use gpulane_server::{Pruned, Pruner};
use gpulane_store::Retention;

use crate::exit::Exit;
use crate::report::text::count;
use crate::settings::Settings;

const DAY_MS: u64 = 24 * 3600 * 1000;

/// Show or set how long logs, attachments and shipped builds are kept
#[derive(Debug, clap::Args)]
pub struct Args {
    /// For logs and attachments: a time such as 90d, or `forever`
    #[arg(long, value_name = "TIME", value_parser = kept)]
    logs: Option<Kept>,

    /// For shipped builds, likewise
    #[arg(long, value_name = "TIME", value_parser = kept)]
    builds: Option<Kept>,

    /// Remove what is older now, and not within the hour
    #[arg(long)]
    prune: bool,
}

/// `None` is for ever.
#[derive(Debug, Clone, Copy)]
struct Kept(Option<u64>);

fn kept(text: &str) -> Result<Kept, String> {
    if text.eq_ignore_ascii_case("forever") {
        return Ok(Kept(None));
    }
    match text.parse::<Span>().map_err(|error| format!("{error}; or write `forever`"))?.as_ms() {
        // `6m` is more likely meant as months than as minutes.
        ..DAY_MS => Err("it must be at least a day, as in 1d, 8w or 6months".into()),
        ms => Ok(Kept(Some(ms))),
    }
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    settings.refuse_server()?;
    if args.logs.is_none() && args.builds.is_none() {
        settings.require_store()?;
    }
    let store = settings.open_store().await?;
    let before = store.retention().await?.policy;
    let policy = Retention {
        logs_ms: args.logs.map_or(before.logs_ms, |kept| kept.0),
        builds_ms: args.builds.map_or(before.builds_ms, |kept| kept.0),
    };
    if policy != before {
        store.set_retention(policy).await?;
    }
    let words = |ms: Option<u64>| ms.map_or("ever".into(), |ms| count((ms / DAY_MS) as u32, "day"));
    let (logs, builds) = (words(policy.logs_ms), words(policy.builds_ms));
    writeln!(io::stdout(), "Logs and attachments are kept for {logs}, and builds for {builds}.")?;
    if args.prune {
        let pruner = Pruner { store, artifacts: settings.artifacts()? };
        let Pruned { runs, files } = pruner.prune(Duration::MAX).await?;
        let (runs, files) = (count(runs as u32, "run"), count(files as u32, "file"));
        writeln!(io::stdout(), "Pruned {runs} and removed {files}.")?;
    }
    Ok(Exit::Success)
}
