//! The dashboard's pages over a large store, while a run is being recorded.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use gpulane_model::protocol::CaseReport;
use gpulane_model::{AttemptId, Log, Outcome, Page, Run, RunStatus};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::machine;
use crate::scratch::Scratch;
use crate::service::{Api, Pace, Server, passed, work_on};
use crate::table::Table;
use crate::target::{Bound, Target};

const ARCHS: [&str; 5] = ["sm_80", "sm_89", "sm_90", "gfx90a", "gfx942"];
const GPUS_PER_ARCH: usize = 8;
/// `OLD` stands for each stored run in turn, so that few are in a cache, and `LIVE` for the run
/// that is being recorded.
const PAGES: [&str; 16] = [
    "/",
    "/runs",
    "/runs/OLD",
    "/runs/OLD?show=one_arch",
    "/runs/OLD?search=test_1",
    "/runs/OLD?folder=part_0/",
    "/runs/OLD/causes",
    "/runs/OLD/timeline",
    "/runs/OLD/test?arch=sm_90&test=part_0/group_0/function_test_0",
    "/runs/LIVE",
    "/runs/LIVE/causes",
    "/runs/LIVE/timeline",
    "/trends",
    "/status",
    "/known",
    "/fleet",
];

#[derive(Args)]
pub struct Options {
    /// Also measure on PostgreSQL, in a database that is made in this server and then dropped
    #[arg(long, value_name = "URL")]
    postgres: Option<String>,
    /// Measure on this database alone, and keep it. Runs stored there before count towards --runs
    #[arg(long, value_name = "URL", conflicts_with = "postgres")]
    database: Option<String>,
    /// Runs to store first. The target is for 100, which is 10 million results
    #[arg(long, value_name = "N", default_value_t = 100)]
    runs: usize,
    /// Tests in each, on each of 5 architectures
    #[arg(long, value_name = "N", default_value_t = 20_000)]
    tests: usize,
    /// Requests for each page
    #[arg(long, value_name = "N", default_value_t = 100)]
    requests: usize,
}

#[derive(Default)]
struct Timing {
    times_ms: Vec<f64>,
    most_bytes: usize,
}

pub fn run(options: &Options, gpulane: &Path, scratch: &Scratch) -> Result<Vec<Target>> {
    ensure!(options.runs.min(options.tests).min(options.requests) > 0, "no count may be 0");
    scratch.require_disk()?;
    let results = options.runs * options.tests * ARCHS.len();
    println!("## The dashboard over {results} results, while a run is being recorded\n");
    println!("{}", machine::describe(&[])?);
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let mut table = Table::new(["Database", "Page", "Median, ms", "95th percentile, ms", "kB"]);
    let mut targets = Vec::new();
    for postgres in [None].into_iter().chain(options.postgres.as_deref().map(Some)) {
        let server = match options.database.clone() {
            None => runtime.block_on(Server::start(gpulane, scratch, postgres))?,
            kept => runtime.block_on(Server::start_on(gpulane, scratch, kept))?,
        };
        let (name, mut slowest_ms) = (server.database_name(), 0.0_f64);
        let (timings, asset_bytes) = runtime.block_on(measure(&server.api, options))?;
        for (page, Timing { mut times_ms, most_bytes }) in PAGES.into_iter().zip(timings) {
            times_ms.sort_by(f64::total_cmp);
            let [median, high] = [50, 95].map(|p| times_ms[(times_ms.len() * p).div_ceil(100) - 1]);
            let kb = most_bytes as f64 / 1000.0;
            let figures = [median, high, kb].map(|figure| format!("{figure:.1}"));
            table.push([name.to_owned(), page.to_owned()].into_iter().chain(figures));
            slowest_ms = slowest_ms.max(high);
            if page == "/runs/OLD" {
                let claim = format!("{name}: first load of {} tests by 5", options.tests);
                let with_assets = Some(kb + asset_bytes as f64 / 1000.0);
                targets.push(Target::new(claim, Bound::Under(300.0), " kB", with_assets));
            }
        }
        let claim = format!("{name}, {results} results: the slowest page's 95th percentile");
        targets.push(Target::new(claim, Bound::Under(50.0), " ms", Some(slowest_ms)));
    }
    println!("{table}");
    Ok(targets)
}

/// Also returns the size of the files that every page loads.
async fn measure(api: &Api, options: &Options) -> Result<(Vec<Timing>, usize)> {
    let mut stored = stored_runs(api).await?;
    let live = AtomicI64::new(stored.last().copied().unwrap_or(0));
    for number in stored.len() + 1..=options.runs {
        eprintln!("storing run {number} of {}", options.runs);
        record(api, options.tests, Pace::FlatOut, &live).await?;
        stored.push(live.load(Ordering::Relaxed));
    }
    let recording = async {
        loop {
            record(api, options.tests, Pace::Real, &live).await?;
        }
    };
    let browsing = async {
        while stored.contains(&live.load(Ordering::Relaxed)) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let (mut timings, mut old) = (PAGES.map(|_| Timing::default()), stored.iter().cycle());
        for _ in 0..options.requests {
            // The rounds are spread over the live run's two minutes.
            tokio::time::sleep(Duration::from_secs(1)).await;
            for (page, timing) in PAGES.iter().zip(&mut timings) {
                // A stride, since a run is its successor's baseline and would be in the cache.
                let page = page.replace("OLD", &old.nth(36).expect("it cycles").to_string());
                let page = page.replace("LIVE", &live.load(Ordering::Relaxed).to_string());
                let started = Instant::now();
                timing.most_bytes = api.page_bytes(&page).await?.max(timing.most_bytes);
                timing.times_ms.push(started.elapsed().as_secs_f64() * 1000.0);
            }
        }
        let mut asset_bytes = 0;
        for name in ["style.css", "dashboard.js", "icon.svg"] {
            asset_bytes += api.page_bytes(&format!("/assets/{name}")).await?;
        }
        Ok((timings.into(), asset_bytes))
    };
    tokio::select! {
        failed = recording => failed,
        measured = browsing => measured,
    }
}

/// The whole runs that an earlier measurement left, oldest first. It cancels the one cut short.
async fn stored_runs(api: &Api) -> Result<Vec<i64>> {
    let mut whole = Vec::new();
    for run in api.get::<Page<Run>>("/runs?suite=large&limit=5000").await?.items.iter().rev() {
        match run.status {
            RunStatus::Passed | RunStatus::Failed => whole.push(run.id.0),
            status if status.is_finished() => {}
            _ => drop(api.post::<Run>(&format!("/runs/{}/cancel", run.id), Vec::new()).await?),
        }
    }
    Ok(whole)
}

/// Submits a run, puts its id in `live`, and reports all of its tests.
async fn record(api: &Api, tests: usize, pace: Pace, live: &AtomicI64) -> Result<()> {
    let revision = format!("{:040x}", live.load(Ordering::Relaxed));
    let request = tokio::task::spawn_blocking(move || {
        let name = |n| format!("part_{}/group_{}/function_test_{n}", n % 20, n % 500);
        let tests: Value =
            (0..tests).map(|n| json!({"name": name(n), "command": "true"})).collect();
        let suite = json!({"name": "large", "archs": ARCHS, "test": tests});
        json!({"suite": suite, "retries": 1, "branch": "main", "revision": revision}).to_string()
    });
    let id = api.post::<Run>("/runs", request.await?.into_bytes()).await?.id;
    live.store(id.0, Ordering::Relaxed);
    let mut workers = JoinSet::new();
    for (host, arch) in ARCHS.into_iter().enumerate() {
        workers.spawn(work_on(api.clone(), host, (arch, GPUS_PER_ARCH), pace, outcome));
    }
    while let Some(worked) = workers.join_next().await {
        worked??;
    }
    let run: Run = api.get(&format!("/runs/{id}")).await?;
    ensure!(run.status.is_finished(), "run {id} did not end");
    Ok(())
}

/// One result in a thousand fails, and another is flaky. Jobs follow each other on 8 GPUs.
fn outcome(attempt: AttemptId, test: String) -> CaseReport {
    let mut hasher = DefaultHasher::new();
    (attempt.run, attempt.job).hash(&mut hasher);
    let mut case = passed(test);
    case.started_at_ms += u64::from(attempt.job) / (GPUS_PER_ARCH * ARCHS.len()) as u64 * 60;
    if let (0, _) | (1, 1) = (hasher.finish() % 1000, attempt.fence) {
        (case.outcome, case.exit_code) = (Outcome::Failed, Some(1));
        case.notes.push("exit code 1".to_owned());
        case.log = Log(format!("error: {} is off by 3 ulp\n", case.test).into_bytes());
    }
    case
}
