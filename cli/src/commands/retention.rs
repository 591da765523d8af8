use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use gpulane_server::{Pruned, Pruner};
use gpulane_store::Retention;

use crate::exit::Exit;
use crate::report::text::count;
use crate::settings::Settings;
use crate::storage::SHORTEST_POLICY_MS;

const DAY_MS: u64 = 24 * 3600 * 1000;
const LONGEST_MS: u64 = 36_525 * DAY_MS;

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
    let time = humantime::parse_duration(&text.trim().to_lowercase()).unwrap_or_default();
    match u64::try_from(time.as_millis()) {
        // `6m` is more likely meant as months than as minutes.
        Ok(ms @ SHORTEST_POLICY_MS..=LONGEST_MS) => Ok(Kept(Some(ms.next_multiple_of(DAY_MS)))),
        _ => Err("write a time from a day to 100 years, as in 90d or 6months, or `forever`".into()),
    }
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    settings.refuse_server()?;
    settings.require_store().await?;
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
    eprintln!("This is the policy of {}.", settings.store_name()?);
    if args.prune {
        let pruner = Pruner { store, artifacts: settings.artifacts()? };
        let Pruned { runs, files } = pruner.prune(Duration::MAX).await?;
        let (runs, files) = (count(runs as u32, "run"), count(files as u32, "file"));
        writeln!(io::stdout(), "Pruned {runs} and removed {files}.")?;
    }
    Ok(Exit::Success)
}
