//! A large fleet on two servers and one PostgreSQL, through the loss of a server.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use gpulane_model::{Report, Run, RunId, Verdict};
use serde_json::json;
use tokio::task::JoinSet;

use super::service::request;
use crate::machine;
use crate::scratch::Scratch;
use crate::service::{Api, Server, TEST_TIME, Tally, work_in_real_time};
use crate::table::Table;
use crate::target::{Bound, Target};

const WORKERS: f64 = 125.0;
const GPUS_PER_WORKER: usize = 8;
const RUNS: usize = 10;
const TESTS_PER_GPU_AND_RUN: f64 = 20.0;
/// The next run is submitted when each GPU has this many tests left.
const TESTS_AHEAD_PER_GPU: usize = 6;
/// The share of the tests after which one server is killed.
const KILL_AT: f64 = 0.25;
const SAMPLE_EVERY: Duration = Duration::from_secs(1);
const STALL_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Options {
    /// A database is made in this server, and then dropped
    #[arg(long, value_name = "URL")]
    postgres: String,
    /// Shrink the fleet and each GPU's tests by this factor, for a quick trial
    #[arg(long, value_name = "FRACTION", default_value = "1")]
    scale: f64,
}

/// Of the server that survives.
struct Sample {
    /// The share of the tests that had started.
    progress: f64,
    mib: f64,
    files: f64,
}

#[derive(Default)]
struct Stored {
    passes: usize,
    attempts: usize,
    /// Each attempt's start and end.
    times_ms: Vec<(u64, u64)>,
}

pub fn run(options: &Options, gpulane: &Path, scratch: &Scratch) -> Result<Vec<Target>> {
    ensure!(options.scale > 0.0 && options.scale <= 1.0, "--scale must be above 0 and at most 1");
    println!("## A fleet on two servers, with PostgreSQL and the load on the same cores\n");
    println!("{}", machine::describe(&[])?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(measure(options, gpulane, scratch))
}

async fn measure(options: &Options, gpulane: &Path, scratch: &Scratch) -> Result<Vec<Target>> {
    let scaled = |number: f64| (number * options.scale).ceil() as usize;
    let workers = scaled(WORKERS);
    let gpus = workers * GPUS_PER_WORKER;
    let tests_per_run = gpus * scaled(TESTS_PER_GPU_AND_RUN);
    let tests = RUNS * tests_per_run;
    eprintln!("{tests} tests of {TEST_TIME:?} on {gpus} GPUs");

    let mut server = Server::start(gpulane, scratch, Some(&options.postgres)).await?;
    let apis = vec![server.api.clone(), server.add_replica().await?];
    let tally = Arc::new(Tally::default());
    let host = |number| work_in_real_time(apis.clone(), number, GPUS_PER_WORKER, tally.clone());
    let mut hosts = JoinSet::from_iter((0..workers).map(host));
    let (runs, samples) = tokio::select! {
        driven = drive(&mut server, &tally, gpus, tests_per_run) => driven?,
        Some(ended) = hosts.join_next() => return Err(ended?.err().context("a worker ended")?),
    };
    hosts.shutdown().await;

    let stored = read_back(&server.api, &runs).await?;
    let first_ms = stored.times_ms.iter().map(|times| times.0).min().context("nothing ran")?;
    let span_ms = stored.times_ms.iter().map(|times| times.1).fold(first_ms, u64::max) - first_ms;
    let busy_ms: u64 = stored.times_ms.iter().map(|(start, end)| end - start).sum();
    let peak = |from: f64, to: f64, figure: fn(&Sample) -> f64| {
        let within = samples.iter().filter(|sample| (from..=to).contains(&sample.progress));
        within.map(figure).reduce(f64::max)
    };
    let peaks = |figure| [peak(KILL_AT, 0.5, figure), peak(0.75, 1.0, figure)];
    let (mib, files) = (peaks(|sample| sample.mib), peaks(|sample| sample.files));

    let mut details = Table::new(["Measured", ""]);
    let mut note = |what: &str, figures: String| details.push([what, &figures]);
    let (seconds, executions) = (span_ms as f64 / 1000.0, tally.executions.load(Relaxed));
    note("Fleet", format!("{gpus} GPUs on {workers} workers"));
    note("Work", format!("{tests} tests in {RUNS} runs and {seconds:.1} s"));
    note("Executions", executions.to_string());
    let (syncs, failed) = (tally.syncs.load(Relaxed), tally.failed_syncs.load(Relaxed));
    note("Syncs", format!("{:.0}/s; {failed} failed and were repeated", syncs as f64 / seconds));
    let both = |peaks: [Option<f64>; 2]| {
        peaks.map(|peak| peak.map_or("?".into(), |peak| format!("{peak:.0}"))).join(", then ")
    };
    note("The survivor's peak MiB, second and last quarter", both(mib));
    note("Its open files", both(files));
    println!("{details}");

    let busy = Some(100.0 * busy_ms as f64 / (gpus as u64 * span_ms) as f64);
    let none = |claim: &str, count: usize| {
        Target::new(claim.into(), Bound::AtMost(0.0), "", Some(count as f64))
    };
    let flat = |what: &str, [early, late]: [Option<f64>; 2]| {
        Target::ratio(format!("{what}, last quarter over second"), Bound::AtMost(1.25), late, early)
    };
    Ok(vec![
        Target::new(
            format!("{gpus} GPUs busy, one server killed"),
            Bound::AtLeast(95.0),
            "%",
            busy,
        ),
        none("Tests without exactly one pass", stored.passes.abs_diff(tests)),
        none("Executions lost or stored twice", stored.attempts.abs_diff(executions)),
        flat("The server's memory", mib),
        flat("Its open files", files),
    ])
}

/// Keeps the queue filled and kills the replica, until every run has ended.
async fn drive(
    server: &mut Server,
    tally: &Tally,
    gpus: usize,
    tests_per_run: usize,
) -> Result<(Vec<RunId>, Vec<Sample>)> {
    let (api, request) = (server.api.clone(), request(tests_per_run, |_| json!(["true"]))?);
    let (mut runs, mut samples, mut has_replica) = (Vec::new(), Vec::new(), true);
    let mut last_change = (0, Instant::now());
    loop {
        let started = tally.executions.load(Relaxed);
        let progress = started as f64 / (RUNS * tests_per_run) as f64;
        while runs.len() < RUNS && runs.len() * tests_per_run < started + gpus * TESTS_AHEAD_PER_GPU
        {
            runs.push(api.post::<Run>("/runs", request.clone()).await?.id);
        }
        if has_replica && progress >= KILL_AT {
            eprintln!("killing one server");
            server.kill_replica()?;
            has_replica = false;
        }
        server.require_alive()?;
        let names =
            ["process_resident_memory_bytes", "process_open_fds", "gpulane_unfinished_runs"];
        let [bytes, files, unfinished_runs] = api.metrics(names).await?;
        samples.push(Sample { progress, mib: bytes / f64::from(1 << 20), files });
        if runs.len() == RUNS && unfinished_runs == 0.0 {
            return Ok((runs, samples));
        } else if started != last_change.0 {
            last_change = (started, Instant::now());
        } else if last_change.1.elapsed() > STALL_PATIENCE {
            bail!("no test has started for {STALL_PATIENCE:?}, after {started} did");
        }
        tokio::time::sleep(SAMPLE_EVERY).await;
    }
}

async fn read_back(api: &Api, runs: &[RunId]) -> Result<Stored> {
    let mut stored = Stored::default();
    for run in runs {
        let report: Report = api.get(&format!("/runs/{run}/report.json")).await?;
        api.require_passed(*run, report.results.len()).await?;
        for result in &report.results {
            stored.passes += usize::from(result.verdict == Verdict::Passed);
            stored.attempts += result.attempts.len();
            let times = result.attempts.iter();
            stored
                .times_ms
                .extend(times.map(|a| (a.started_at_ms, a.started_at_ms + a.duration_ms)));
        }
    }
    Ok(stored)
}
