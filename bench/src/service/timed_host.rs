//! A worker whose tests only take time. Its backlog, its messages and its HTTP are real, and it
//! syncs when a real worker would.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};
use gpulane_model::DeviceId;
use gpulane_model::protocol::{CaseReport, JobReport, News, SyncReply, SyncRequest, Welcome};
use gpulane_worker::{Backlog, Capacity};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::Api;
use super::load::{hello, passed};

pub const TEST_TIME: Duration = Duration::from_secs(1);
const LEAST_BATCH: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Of all hosts together.
#[derive(Default)]
pub struct Tally {
    pub executions: AtomicUsize,
    pub syncs: AtomicUsize,
    pub failed_syncs: AtomicUsize,
}

struct Host {
    backlog: Backlog,
    idle: Vec<DeviceId>,
    /// In the order of their ends.
    running: VecDeque<(Instant, JobReport)>,
    unacknowledged: Vec<JobReport>,
    tally: Arc<Tally>,
}

/// Uses one of `servers` until it fails and then the next, as behind a load balancer. Returns only
/// with an error.
pub async fn work_in_real_time(
    servers: Vec<Api>,
    number: usize,
    gpus: usize,
    tally: Arc<Tally>,
) -> Result<()> {
    let hello = hello(number, "sm_90", gpus)?;
    let mut turn = number;
    let server = |turn: usize| servers[turn % servers.len()].clone();
    let welcome: Welcome = server(turn).post("/workers", serde_json::to_vec(&hello)?).await?;
    let cards = hello.devices.iter().filter_map(|gpu| Some((gpu.id.clone(), gpu.card()?)));
    let capacity = Capacity { gpus: cards.collect(), host_slots: 1, is_in_fleet: true };
    let mut host = Host {
        backlog: Backlog::new(capacity),
        idle: hello.devices.iter().map(|gpu| gpu.id.clone()).collect(),
        running: VecDeque::new(),
        unacknowledged: Vec::new(),
        tally,
    };
    let (nudge, mut listening) = (Arc::new(Notify::new()), JoinSet::new());
    listening.spawn(listen(servers.clone(), turn, nudge.clone()));

    let heartbeat = Duration::from_millis(welcome.lease_ms / 6);
    let (mut sync_at, mut batch) = (Instant::now(), LEAST_BATCH);
    let mut syncing = JoinSet::<(SyncRequest, Result<SyncReply>)>::new();
    loop {
        let next_end = host.running.front().map(|(end, _)| *end);
        tokio::select! {
            () = sleep_until(next_end.unwrap_or(sync_at)), if next_end.is_some() => {
                let wait = if host.finish_one() { Duration::ZERO } else { batch };
                sync_at = sync_at.min(Instant::now() + wait);
            }
            () = nudge.notified() => sync_at = Instant::now(),
            () = sleep_until(sync_at), if syncing.is_empty() => {
                let request = host.backlog.request(host.unacknowledged.clone());
                let (api, body) = (server(turn), serde_json::to_vec(&request)?);
                let path = format!("/workers/{}/sync", welcome.worker);
                syncing.spawn(async move { (request, api.post(&path, body).await) });
                sync_at = Instant::now() + heartbeat;
            }
            Some(synced) = syncing.join_next() => match synced? {
                (request, Ok(reply)) => {
                    ensure!(!reply.lease_lost, "a worker lost its lease");
                    batch = LEAST_BATCH.max(Duration::from_millis(reply.batch_ms.into()));
                    host.unacknowledged.drain(..request.reports.len());
                    host.backlog.apply(&request, reply);
                    host.tally.syncs.fetch_add(1, Ordering::Relaxed);
                }
                (_, Err(_)) => {
                    (turn, sync_at) = (turn + 1, Instant::now() + RETRY_PAUSE);
                    host.tally.failed_syncs.fetch_add(1, Ordering::Relaxed);
                }
            },
        }
        if host.start_all()? {
            sync_at = sync_at.min(Instant::now() + batch);
        }
    }
}

async fn listen(servers: Vec<Api>, first: usize, nudge: Arc<Notify>) {
    for server in servers.iter().cycle().skip(first) {
        let mut seen_us = 0;
        while let Ok(News { at_us }) = server.get(&format!("/news?after_us={seen_us}")).await {
            if std::mem::replace(&mut seen_us, at_us) < at_us {
                nudge.notify_one();
            }
        }
        sleep(Duration::from_secs(1)).await;
    }
}

impl Host {
    /// Says whether any test started.
    fn start_all(&mut self) -> Result<bool> {
        let before = self.running.len();
        while let Some(gpu) = self.idle.last().cloned()
            && let Some(&head) = self.backlog.heads(|_| true).first()
            && let Some(job) = self.backlog.start(head, vec![gpu.clone()])
        {
            self.idle.pop();
            let started_at_ms = UNIX_EPOCH.elapsed()?.as_millis() as u64;
            let duration_ms = TEST_TIME.as_millis() as u64;
            let case = |test| CaseReport { started_at_ms, duration_ms, ..passed(test) };
            let report = JobReport {
                attempt: job.assignment.attempt,
                devices: vec![gpu],
                driver: None,
                cases: job.assignment.tests.into_iter().map(case).collect(),
                unconfirmed: None,
            };
            self.running.push_back((Instant::now() + TEST_TIME, report));
            self.tally.executions.fetch_add(1, Ordering::Relaxed);
        }
        Ok(self.running.len() > before)
    }

    /// Says whether the backlog is running dry.
    fn finish_one(&mut self) -> bool {
        let Some((_, report)) = self.running.pop_front() else { return false };
        self.idle.extend(report.devices.iter().cloned());
        let is_running_dry = self.backlog.finish(report.attempt);
        self.unacknowledged.push(report);
        is_running_dry
    }
}
