//! The server: how fast it accepts runs and takes results, and whether far-off GPUs stay busy.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use gpulane_model::{Report, Run};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::machine;
use crate::scratch::Scratch;
use crate::service::{Server, delaying_proxy, work_until_dry};
use crate::table::Table;
use crate::target::{Bound, Target};

const RUNS: usize = 5;
const TESTS_PER_RUN: f64 = 20_000.0;
const WORKERS: usize = 8;
const GPUS_PER_WORKER: usize = 8;
const SLEEPING_TESTS: f64 = 1600.0;
const ROUND_TRIP: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct Options {
    /// Also measure on PostgreSQL, in a database that is made in this server and then dropped
    #[arg(long, value_name = "URL")]
    postgres: Option<String>,
    /// What to measure
    #[arg(long, value_name = "PART", value_delimiter = ',', default_value = "load,distance")]
    only: Vec<Part>,
    /// Shrink every workload by this factor, for a quick trial. The targets are for full size
    #[arg(long, value_name = "FRACTION", default_value = "1")]
    scale: f64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// 5 runs of 20,000 tests, reported by 8 workers that execute nothing
    Load,
    /// 1,600 x /bin/sleep 0.05 on a real worker that is 50 ms from the server
    Distance,
}

struct Load {
    slowest_accept_s: f64,
    results_per_s: f64,
    peak_mib: f64,
}

pub fn run(options: &Options, gpulane: &Path, scratch: &Scratch) -> Result<Vec<Target>> {
    ensure!(options.scale > 0.0 && options.scale <= 1.0, "--scale must be above 0 and at most 1");
    scratch.require_disk()?;
    println!("## The server, with its clients on the same cores\n");
    println!("{}", machine::describe(&[])?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(measure(options, gpulane, scratch))
}

async fn measure(options: &Options, gpulane: &Path, scratch: &Scratch) -> Result<Vec<Target>> {
    let scaled = |tests: f64| (tests * options.scale).ceil() as usize;
    let (mut targets, mut details) = (Vec::new(), Table::new(["Measured", ""]));

    let tests = scaled(TESTS_PER_RUN);
    for (name, postgres, is_possible, least_per_s) in [
        ("SQLite", None, true, 5000.0),
        ("PostgreSQL", options.postgres.as_deref(), options.postgres.is_some(), 2000.0),
    ] {
        let mut load = None;
        if is_possible && options.only.contains(&Part::Load) {
            let server = Server::start(gpulane, scratch, postgres).await?;
            load = Some(under_load(&server, tests, &mut details).await?);
        }
        let of = |figure: fn(&Load) -> f64| load.as_ref().map(figure);
        let claim = format!("{name}: accepting {tests} tests, the slowest of {RUNS}");
        targets.push(Target::new(claim, Bound::Under(1.0), " s", of(|l| l.slowest_accept_s)));
        let (claim, bound) = (format!("{name}: results stored"), Bound::AtLeast(least_per_s));
        targets.push(Target::new(claim, bound, "/s", of(|load| load.results_per_s)));
        let claim = format!("{name}: the server's peak memory");
        targets.push(Target::mib(claim, Bound::Under(200.0), of(|load| load.peak_mib)));
    }

    let mut busy_percent = None;
    if options.only.contains(&Part::Distance) {
        let server = Server::start(gpulane, scratch, None).await?;
        busy_percent = Some(at_a_distance(server, scaled(SLEEPING_TESTS), &mut details).await?);
    }
    let claim = format!("GPUs busy with 50 ms tests, {} ms away", ROUND_TRIP.as_millis());
    targets.push(Target::new(claim, Bound::AtLeast(95.0), "%", busy_percent));
    println!("{details}");
    Ok(targets)
}

pub fn request(tests: usize, command: impl Fn(usize) -> Value) -> Result<Vec<u8>> {
    let test =
        |n| json!({"name": format!("math/group_{}/test_{n}", n % 97), "command": command(n)});
    let suite = json!({"name": "bench", "test": (0..tests).map(test).collect::<Value>()});
    Ok(serde_json::to_vec(&json!({"suite": suite, "archs": ["sm_90"]}))?)
}

async fn under_load(server: &Server, tests: usize, details: &mut Table) -> Result<Load> {
    let name = server.database_name();
    eprintln!("{name}: {RUNS} runs of {tests} tests");
    let request = request(tests, |n| json!([format!("build/{{arch}}/test_{n}"), "--quiet"]))?;
    let (mut runs, mut accept_s) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        let started = Instant::now();
        runs.push(server.api.post::<Run>("/runs", request.clone()).await?.id);
        accept_s.push(started.elapsed().as_secs_f64());
    }

    let started = Instant::now();
    let workers =
        (0..WORKERS).map(|host| work_until_dry(server.api.clone(), host, GPUS_PER_WORKER));
    let syncs = JoinSet::from_iter(workers).join_all().await.into_iter().sum::<Result<usize>>()?;
    let elapsed_s = started.elapsed().as_secs_f64();
    for run in runs {
        server.api.require_passed(run, tests).await?;
    }

    let each: Vec<String> = accept_s.iter().map(|seconds| format!("{seconds:.3}")).collect();
    details.push([format!("{name}: accepting each run (s)"), each.join(", ")]);
    let results = RUNS * tests;
    details.push([
        format!("{name}: {WORKERS} workers of {GPUS_PER_WORKER} GPUs"),
        format!("{results} results with logs, in {syncs} syncs and {elapsed_s:.2} s"),
    ]);
    Ok(Load {
        slowest_accept_s: accept_s.into_iter().fold(0.0, f64::max),
        results_per_s: results as f64 / elapsed_s,
        peak_mib: server.peak_mib()?,
    })
}

/// The share of the GPUs' time, from the first test's start to the last one's end, that tests had.
async fn at_a_distance(mut server: Server, tests: usize, details: &mut Table) -> Result<f64> {
    eprintln!("{tests} tests of 50 ms on a distant worker");
    server.add_worker(delaying_proxy(server.address, ROUND_TRIP).await?, GPUS_PER_WORKER).await?;
    let request = request(tests, |_| json!(["/bin/sleep", "0.05"]))?;
    let mut run: Run = server.api.post("/runs", request).await?;
    while !run.status.is_finished() {
        tokio::time::sleep(Duration::from_millis(500)).await;
        server.require_alive()?;
        run = server.api.get(&format!("/runs/{}", run.id)).await?;
    }
    server.api.require_passed(run.id, tests).await?;

    let report: Report = server.api.get(&format!("/runs/{}/report.json", run.id)).await?;
    let attempts = || report.results.iter().flat_map(|result| &result.attempts);
    let first_ms = attempts().map(|a| a.started_at_ms).min().context("nothing ran")?;
    let last_ms = attempts().map(|a| a.started_at_ms + a.duration_ms).fold(first_ms, u64::max);
    let busy_ms: u64 = attempts().map(|attempt| attempt.duration_ms).sum();
    let span_ms = last_ms - first_ms;
    let before_ms = first_ms.saturating_sub(run.created_at_ms);
    details.push([
        format!("A distant worker of {GPUS_PER_WORKER} simulated GPUs"),
        format!("{tests} tests in {span_ms} ms; the first began {before_ms} ms after submission"),
    ]);
    Ok(100.0 * busy_ms as f64 / (GPUS_PER_WORKER as u64 * span_ms) as f64)
}
