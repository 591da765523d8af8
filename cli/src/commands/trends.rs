use anyhow::Result;

use crate::backend::Backend;
use crate::comparing::{Anchor, print_json};
use crate::exit::Exit;
use crate::report::{table, text};
use crate::settings::Settings;

/// List a suite's flakiest and slowest tests
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    anchor: Anchor,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    let backend = Backend::open(settings).await?;
    let trends = backend.trends(&args.anchor.find(&backend).await?).await?;
    if args.json {
        return print_json(&trends);
    }
    if trends.flaky.is_empty() {
        eprintln!("No test was flaky in {}.", text::count(trends.runs, "run"));
    } else {
        table::print(false, &trends.flaky, &["flakes", "of", "arch", "flakiest"], |flaky| {
            let [flakes, of] =
                [flaky.flakiness.flakes, flaky.flakiness.answers].map(|n| n.to_string());
            vec![flakes, of, flaky.arch.to_string(), text::plain(&flaky.test)]
        })?;
    }
    table::print(false, &trends.slowest, &["took", "arch", "slowest"], |slow| {
        vec![text::duration(slow.duration_ms), slow.arch.to_string(), text::plain(&slow.test)]
    })?;
    Ok(Exit::Success)
}
