use anyhow::Result;
use gpulane_model::{Arch, ResultFilter, RunRequest, RunStatus, Selection};

use super::run::{self, ArchChoice, Order, RunOptions};
use crate::backend::{Backend, RunChoice};
use crate::exit::{BadInput, Exit};
use crate::settings::Settings;

/// Run again the tests of a run that failed or did not finish
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A run's number
    #[arg(default_value = "last")]
    run: RunChoice,

    /// Only on these architectures
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    arch: Vec<Arch>,

    #[command(flatten)]
    options: RunOptions,
}

pub async fn execute(args: Args, mut settings: Settings) -> Result<Exit> {
    let backend = Backend::open(&settings).await?;
    let run = backend.find(args.run).await?;
    if run.imported {
        return Err(BadInput(format!("run {} was imported; use its own runner", run.id)).into());
    }
    if !run.status.is_finished() {
        return Err(BadInput(format!("run {} has not ended yet", run.id)).into());
    }
    let blocking = ResultFilter { blocking: Some(true), ..ResultFilter::default() };
    let only: Vec<Selection> = (backend.results(run.id, blocking).await?.into_iter())
        .filter(|result| args.arch.is_empty() || args.arch.contains(&result.arch))
        .filter(|result| {
            args.options.filter.as_ref().is_none_or(|filter| filter.is_match(&result.test))
        })
        .map(|result| Selection { test: result.test, arch: result.arch })
        .collect();
    backend.close().await;
    if only.is_empty() {
        eprintln!("Run {} ({}) has no such test to run again.", run.id, run.status);
        return Ok(if run.status == RunStatus::Passed { Exit::Success } else { Exit::Incomplete });
    }

    // The suite is read afresh, so that a fix to it counts.
    let origin = run
        .origin
        .ok_or_else(|| BadInput(format!("run {} was posted to a server; add --server", run.id)))?;
    settings.inherit(&origin);
    let archs = run.archs.iter().map(|summary| summary.arch);
    let archs = archs
        .filter(|arch| only.iter().any(|test| test.arch == *arch))
        .map(ArchChoice::One)
        .collect();
    let request = RunRequest {
        only: Some(only),
        variant: run.variant,
        timeout: args.options.timeout.or(origin.timeout),
        ..args.options.request()
    };
    let order =
        Order { suite: origin.suite_file.into(), archs, features: origin.features, request };
    run::start(order, &args.options, &settings).await
}
