use std::io::{self, BufWriter, Write};

use anyhow::Result;
use gpulane_model::ResultFilter;

use crate::backend::{Backend, RunChoice};
use crate::exit::Exit;
use crate::report::{ReportOptions, result_line, write_summary};
use crate::settings::Settings;

/// Show a run's failures and counts
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A run's number
    #[arg(default_value = "last")]
    run: RunChoice,

    /// Also list every result
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    reports: ReportOptions,
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    let backend = Backend::open(settings).await?;
    let run = backend.find(args.run).await?;
    args.reports.create()?.write(&backend, &run).await?;
    if !args.reports.use_stdout() {
        let mut out = BufWriter::new(io::stdout());
        if args.all {
            for result in backend.results(run.id, ResultFilter::default()).await? {
                writeln!(out, "{}", result_line(&result))?;
            }
        }
        write_summary(&backend, &run, &mut out).await?;
        out.flush()?;
    }
    Ok(Exit::Success)
}
