//! Plan, run, report: the same to the user whether the tests run here or on a server.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use gpulane_devices::mps::Mps;
use gpulane_model::{Plan, Run, RunId, RunRequest, Share};
use gpulane_server::Pruner;
use serde::Serialize;

use crate::backend::{Backend, RunChoice};
use crate::commands::RunOptions;
use crate::exit::{BadInput, Exit};
use crate::host::Host;
use crate::interrupt::Interrupts;
use crate::local_run;
use crate::remote::Client;
use crate::report::{ReportFiles, Reporter};
use crate::settings::Settings;

/// Without a server, nothing else applies the retention policy. But someone is waiting.
const PRUNE_PATIENCE: Duration = Duration::from_secs(2);

pub async fn on_this_host(
    request: RunRequest,
    host: Host,
    options: &RunOptions,
    settings: &Settings,
) -> Result<Exit> {
    if options.detach {
        return Err(BadInput("--detach needs --server".into()).into());
    }
    let files = options.reports.create()?;
    host.require_a_gpu()?;
    // A suite that came through a pipe cannot be read again for a rerun.
    let is_on_disk = request.origin.as_ref().is_some_and(|origin| !origin.suite_file.is_empty());
    let stored = (!is_on_disk).then(|| serde_json::to_vec(&request)).transpose()?;
    let plan = Plan::new(request, &host.archs())?;
    host.warn_of_unavailable();
    let unshared_gpu =
        host.visible.gpus.first().filter(|_| plan.context.share.is_serial()).cloned();

    let coordinator = local_run::open(settings).await?;
    let mut reporter = Reporter::new(options.format, options.reports.use_stdout());
    let ended = local_run::run(settings, &coordinator, host, (plan, stored), &mut reporter).await?;
    let estimate_ms = Share::estimate_ms(&coordinator.store().run(ended.run).await?);
    let pruner = Pruner { store: coordinator.store().clone(), artifacts: settings.artifacts()? };
    let exit = conclude(&Backend::Local(coordinator), ended.run, &reporter, files, options).await?;
    if let Some(ms) =
        estimate_ms.filter(|_| unshared_gpu.is_some_and(|gpu| Mps::obstacle(&gpu).is_none()))
    {
        let time = crate::report::text::duration(ms);
        tracing::info!(
            "with --share auto, this run may take about {time}, if its kernels leave the GPU room"
        );
    }
    if !ended.was_interrupted {
        pruner.prune_if_due(PRUNE_PATIENCE).await;
    }
    pruner.store.close().await;
    Ok(if ended.was_interrupted { Exit::Interrupted } else { exit })
}

/// Posts `body` to a route that starts a run, and follows that.
pub async fn on_server(
    client: Client,
    route: &str,
    body: &impl Serialize,
    options: &RunOptions,
) -> Result<Exit> {
    let files = options.reports.create()?;
    let run = client.post::<Run>(route, body).await?.id;
    if options.detach {
        writeln!(io::stdout(), "{run}")?;
        return Ok(Exit::Success);
    }
    let mut interrupts = Interrupts::catch()?;
    let backend = Backend::Remote(client);
    let mut reporter = Reporter::new(options.format, options.reports.use_stdout());
    let mut was_interrupted = false;
    let listening = async {
        interrupts.next().await;
        was_interrupted = true;
        tokio::select! {
            Err(error) = backend.cancel(run) => tracing::warn!("run {run} goes on: {error}"),
            () = interrupts.next() => {}
        }
    };
    tokio::select! {
        followed = reporter.follow(&backend, run) => followed?,
        () = listening => return Ok(Exit::Interrupted),
    }
    let exit = conclude(&backend, run, &reporter, files, options).await?;
    Ok(if was_interrupted { Exit::Interrupted } else { exit })
}

async fn conclude(
    backend: &Backend,
    run: RunId,
    reporter: &Reporter,
    files: ReportFiles,
    options: &RunOptions,
) -> Result<Exit> {
    let run = backend.find(RunChoice::Id(run)).await?;
    let mut changes = Vec::new();
    let exit = options.fail_on.judge(backend, &run, &mut changes).await?;
    reporter.conclude(backend, &run, exit).await?;
    reporter.print(&changes);
    files.write(backend, &run).await?;
    Ok(exit)
}
