use anyhow::Result;
use gpulane_model::api::Rerun;
use gpulane_model::{Arch, Run, RunRequest, RunStatus, Verdict};
use gpulane_server::{Coordinator, RerunError};

use super::run::RunOptions;
use crate::backend::{Backend, RunChoice};
use crate::comparing::FailOn;
use crate::exit::{BadInput, Exit};
use crate::host::Host;
use crate::order::{ArchChoice, Order};
use crate::pipeline;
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

pub async fn execute(args: Args, settings: Settings) -> Result<Exit> {
    let Args { run, arch, options } = args;
    if options.fail_on == FailOn::New || options.baseline.is_some() {
        let why = "a rerun holds only old failures, so it takes no --baseline or --fail-on new";
        return Err(BadInput(why.into()).into());
    }
    let backend = Backend::open(&settings).await?;
    let run = backend.find(run).await?;
    if run.imported {
        return Err(bad_input(RerunError::Imported(run.id)));
    }
    if run.status.is_finished() && run.counts().count(Verdict::blocks) == 0 {
        eprintln!("Run {} ({}) has nothing to run again.", run.id, run.status);
        return Ok(if run.status == RunStatus::Passed { Exit::Success } else { Exit::Incomplete });
    }
    let changes = Rerun {
        archs: arch,
        filter: options.filter.as_ref().map(ToString::to_string),
        timeout: options.timeout,
        wait: options.wait,
        retries: options.retries,
        priority: options.priority,
        share: options.share,
    };
    match backend {
        Backend::Local(local) => here(&local, run, &changes, &options, settings).await,
        Backend::Remote(_) if options.revision.is_some() || options.branch.is_some() => {
            Err(BadInput("a server reruns the build that it stored, so its revision stays".into())
                .into())
        }
        Backend::Remote(client) => {
            pipeline::on_server(client, &format!("/runs/{}/rerun", run.id), &changes, &options)
                .await
        }
    }
}

async fn here(
    local: &Coordinator,
    run: Run,
    changes: &Rerun,
    options: &RunOptions,
    mut settings: Settings,
) -> Result<Exit> {
    let origin = run.origin.clone().unwrap_or_default();
    settings.inherit(&origin);
    let host = Host::discover(&settings)?;
    let request = if origin.suite_file.is_empty() {
        RunRequest {
            shipment: None,
            ..local.rerun_request(&run, changes).await.map_err(bad_input)?
        }
    } else {
        // The suite is read afresh, so that a fix to it counts.
        let request = RunRequest {
            variant: run.variant.clone(),
            timeout: origin.timeout,
            ..options.request()
        };
        let mut request =
            local.narrow_to_failures(&run, request, changes).await.map_err(bad_input)?;
        let archs = request.archs.drain(..).map(ArchChoice::One).collect();
        let order = Order {
            suite: origin.suite_file.into(),
            archs,
            features: origin.features,
            build_config: origin.build_config,
            request,
        };
        order.load(&host.archs(), &settings)?.discover(&settings)?
    };
    local.store().close().await;
    pipeline::on_this_host(request, host, options, &settings).await
}

fn bad_input(error: RerunError) -> anyhow::Error {
    match error {
        RerunError::Store(error) => error.into(),
        _ => BadInput(error.to_string()).into(),
    }
}
