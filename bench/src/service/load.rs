//! A worker that runs nothing. Its backlog, its messages and its HTTP are real.

use std::time::Duration;

use anyhow::{Result, ensure};
use gpulane_model::protocol::{self, CaseReport, Hello, JobReport, SyncReply, Welcome};
use gpulane_model::{AttemptId, Log, Outcome};
use gpulane_worker::{Backlog, Capacity};
use serde_json::{Value, json};

use super::Api;

const TEST_MS: u64 = 50;
/// A second of work for each GPU. With more between two syncs, real GPUs would soon run dry.
const TESTS_PER_GPU_AND_SYNC: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    FlatOut,
    /// Each test takes the time that it reports.
    Real,
}

/// Reports a pass for every job, as fast as the server hands them out. Returns its number of syncs.
pub async fn work_until_dry(api: Api, host: usize, gpus: usize) -> Result<usize> {
    work_on(api, host, ("sm_90", gpus), Pace::FlatOut, |_, test| passed(test)).await
}

/// The same on any architecture, with `outcome` to say how each test went.
pub async fn work_on(
    api: Api,
    host: usize,
    (arch, gpus): (&str, usize),
    pace: Pace,
    outcome: fn(AttemptId, String) -> CaseReport,
) -> Result<usize> {
    let hello = hello(host, arch, gpus)?;
    let welcome: Welcome = api.post("/workers", serde_json::to_vec(&hello)?).await?;
    let cards = hello.devices.iter().filter_map(|gpu| Some((gpu.id.clone(), gpu.card()?)));
    let mut backlog =
        Backlog::new(Capacity { gpus: cards.collect(), host_slots: 1, is_in_fleet: true });
    let (path, mut syncs) = (format!("/workers/{}/sync", welcome.worker), 0);
    loop {
        let turns = hello.devices.iter().cycle().take(gpus * TESTS_PER_GPU_AND_SYNC);
        let reports = turns.map_while(|gpu| {
            let head = *backlog.heads(|_| true).first()?;
            let job = backlog.start(head, vec![gpu.id.clone()])?.assignment;
            backlog.finish(job.attempt);
            Some(JobReport {
                unconfirmed: None,
                attempt: job.attempt,
                devices: vec![gpu.id.clone()],
                driver: Some("580.65.06".into()),
                cases: job.tests.into_iter().map(|test| outcome(job.attempt, test)).collect(),
            })
        });
        let reports: Vec<JobReport> = reports.collect();
        if pace == Pace::Real {
            let turns = reports.len().div_ceil(gpus) as u32;
            tokio::time::sleep(Duration::from_millis(TEST_MS) * turns).await;
        }
        let request = backlog.request(reports);
        let reply: SyncReply = api.post(&path, serde_json::to_vec(&request)?).await?;
        syncs += 1;
        ensure!(!reply.lease_lost, "a worker lost its lease");
        if request.reports.is_empty() && reply.assignments.is_empty() {
            return Ok(syncs);
        }
        backlog.apply(&request, reply);
    }
}

/// With a log like that of a passing GoogleTest program.
pub fn passed(test: String) -> CaseReport {
    let log = format!(
        "[==========] Running 1 test from 1 test suite.\n[ RUN      ] {test}\n\
         [       OK ] {test} ({TEST_MS} ms)\n[  PASSED  ] 1 test.\n"
    );
    CaseReport {
        exit_code: Some(0),
        duration_ms: TEST_MS,
        notes: Vec::new(),
        output_bytes: log.len() as u64,
        log: Log(log.into_bytes()),
        ..CaseReport::unfinished(test, Outcome::Passed, String::new(), 1_700_000_000_000)
    }
}

pub fn hello(host: usize, arch: &str, gpus: usize) -> Result<Hello> {
    let gpu = |index| {
        json!({
            "id": format!("GPU-{host:08x}-0000-0000-0000-{index:012x}"), "vendor": "nvidia",
            "arch": arch, "name": "no GPU", "memory_mib": 81_559, "state": "idle",
            "lock_file": "", "simulated": true,
        })
    };
    Ok(serde_json::from_value(json!({
        "protocol": protocol::VERSION, "version": env!("CARGO_PKG_VERSION"), "labels": [],
        "host": format!("load-{host}"), "simulated": true,
        "devices": (0..gpus).map(gpu).collect::<Value>(),
    }))?)
}
