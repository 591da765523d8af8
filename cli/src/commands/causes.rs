use std::io::{self, Write};

use anyhow::Result;

use crate::backend::{Backend, RunChoice};
use crate::comparing::print_json;
use crate::exit::Exit;
use crate::report::text;
use crate::settings::Settings;

/// Group a run's failures by cause
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A run's number
    #[arg(default_value = "last")]
    run: RunChoice,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    let backend = Backend::open(settings).await?;
    let run = backend.find(args.run).await?;
    let causes = backend.causes(&run).await?;
    if args.json {
        return print_json(&causes);
    }
    let mut out = io::stdout().lock();
    if causes.groups.is_empty() {
        eprintln!("Run {} has no failure.", run.id);
    }
    for cause in &causes.groups {
        let count = text::count(cause.tests.len() as u32, "test");
        writeln!(out, "{count}: {}", text::plain(&cause.ending))?;
        if let Some(line) = &cause.line {
            writeln!(out, "  | {}", text::plain(line))?;
        }
        for test in &cause.tests {
            writeln!(out, "  {:7} {}", test.arch, text::plain(&test.test))?;
        }
        writeln!(out)?;
    }
    if causes.unexamined > 0 {
        writeln!(out, "{} more were not examined.", causes.unexamined)?;
    }
    Ok(Exit::Success)
}
