//! What Prometheus is told. The queue, the fleet and the results are read from the database at
//! each scrape, so every server gives the same figures for them.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use gpulane_model::{Arch, DeviceState, Verdict};
use gpulane_store::{Store, StoreError};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge>;
type Counters = Family<Labels, Counter>;

/// The figures that are this server's own.
#[derive(Debug, Clone)]
pub(crate) struct Metrics {
    requests: Counters,
    durations: Family<Labels, Histogram>,
}

impl Metrics {
    pub fn new() -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 9));
        Self { requests: Counters::default(), durations: Family::new_with_constructor(histogram) }
    }

    pub fn note_request(&self, route: &str, status: u16, took: Duration) {
        let mut labels = vec![("route", route.to_owned())];
        self.durations.get_or_create(&labels).observe(took.as_secs_f64());
        labels.push(("status", status.to_string()));
        self.requests.get_or_create(&labels).inc();
    }

    /// As OpenMetrics text.
    pub async fn scrape(&self, store: &Store) -> Result<String, StoreError> {
        let mut all = Registry::default();
        let ours = all.sub_registry_with_prefix("gpulane");
        let mut archs = add_results(ours, store).await?;
        archs.extend(add_fleet(ours, store).await?);
        add_queue(ours, store, archs).await?;
        add_nightly(ours, store).await?;
        let pruned_at_s = store.retention().await?.pruned_at_ms / 1000;
        add::<Gauge>(ours, "pruned_timestamp_seconds", "When retention was last applied")
            .set(pruned_at_s as i64);
        ours.register("http_requests", "Requests answered", self.requests.clone());
        let help = "Time until the answer began";
        ours.register("http_request_duration_seconds", help, self.durations.clone());
        // A gauge, since readers of Prometheus's older format refuse a page with an `info` type.
        let version = vec![("version", env!("CARGO_PKG_VERSION").to_owned())];
        add::<Gauges>(ours, "build_info", "The release").get_or_create(&version).set(1);
        add_process(&mut all);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &all)
            .expect("a String takes any text");
        Ok(text)
    }
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn on(arch: Arch) -> Labels {
    vec![("arch", arch.to_string())]
}

/// Each of `archs` is shown even at zero, since an autoscaler cannot act on an absent series.
async fn add_queue(
    to: &mut Registry,
    store: &Store,
    archs: BTreeSet<Arch>,
) -> Result<(), StoreError> {
    let families: [Gauges; 3] = [
        add(to, "queue_waiting_jobs", "Jobs that no worker has taken"),
        add(to, "queue_stuck_jobs", "Waiting jobs that no GPU in service can take"),
        add(to, "queue_assigned_jobs", "Jobs that workers are running or hold ready"),
    ];
    let count = |arch, jobs: [u32; 3]| {
        for (family, jobs) in families.iter().zip(jobs) {
            family.get_or_create(&on(arch)).inc_by(jobs.into());
        }
    };
    archs.into_iter().for_each(|arch| count(arch, [0; 3]));
    for entry in store.queue(None).await? {
        let stuck = if entry.cause.is_stuck() { entry.waiting } else { 0 };
        count(entry.need.arch, [entry.waiting, stuck, entry.assigned]);
    }
    let runs = store.count_unfinished_runs().await?;
    add::<Gauge>(to, "unfinished_runs", "Runs that are queued or running").set(runs.into());
    Ok(())
}

async fn add_nightly(to: &mut Registry, store: &Store) -> Result<(), StoreError> {
    let builds = store.count_waiting_builds().await?;
    add::<Gauge>(to, "waiting_builds", "Builds that no host has taken").set(builds.into());
    let reports = store.count_pending_deliveries().await?;
    add::<Gauge>(to, "pending_reports", "Reports yet to be delivered").set(reports.into());
    Ok(())
}

async fn add_fleet(to: &mut Registry, store: &Store) -> Result<BTreeSet<Arch>, StoreError> {
    let workers = store.workers().await?;
    add::<Gauge>(to, "workers", "Workers that hold a lease").set(workers.len() as i64);
    let gpus: Gauges = add(to, "gpus", "The workers' GPUs");
    let mut archs = BTreeSet::new();
    for gpu in workers.iter().flat_map(|worker| &worker.devices).map(|gpu| &gpu.device) {
        archs.extend(gpu.arch);
        let arch = gpu.arch.map_or_else(|| "unknown".to_owned(), |arch| arch.to_string());
        for state in DeviceState::ALL {
            let labels = vec![("arch", arch.clone()), ("state", state.to_string())];
            gpus.get_or_create(&labels).inc_by((*state == gpu.state).into());
        }
    }
    Ok(archs)
}

async fn add_results(to: &mut Registry, store: &Store) -> Result<BTreeSet<Arch>, StoreError> {
    let verdicts: Counters = add(to, "verdicts", "Verdicts given");
    let attempts: Counters = add(to, "attempts", "Attempts that counted");
    let seconds: Family<Labels, Counter<f64, AtomicU64>> =
        add(to, "test_seconds", "The time that those attempts took");
    let totals = store.totals().await?;
    for total in &totals {
        attempts.get_or_create(&on(total.arch)).inc_by(total.attempts);
        seconds.get_or_create(&on(total.arch)).inc_by(total.duration_ms as f64 / 1000.0);
        for &verdict in Verdict::ALL {
            let labels = [on(total.arch), vec![("verdict", verdict.to_string())]].concat();
            verdicts.get_or_create(&labels).inc_by(total.counts.of(verdict).into());
        }
    }
    Ok(totals.iter().map(|total| total.arch).collect())
}

/// Under the names that Prometheus's own clients use.
fn add_process(to: &mut Registry) {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    if let Some(kib) = resident.and_then(|rest| rest.split_whitespace().next()?.parse::<i64>().ok())
    {
        add::<Gauge>(to, "process_resident_memory_bytes", "Resident memory").set(kib << 10);
    }
    if let Ok(files) = std::fs::read_dir("/proc/self/fd") {
        add::<Gauge>(to, "process_open_fds", "Open files and sockets").set(files.count() as i64);
    }
}
