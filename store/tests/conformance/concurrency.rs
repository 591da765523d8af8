use std::collections::HashSet;
use std::time::Duration;

use gpulane_model::protocol::{Assignment, SyncRequest};
use gpulane_model::{Outcome, RunFilter, RunStatus, Verdict};
use serde_json::json;
use tokio::task::JoinSet;

use crate::rig::{Rig, Worker, hello, numbered, plan, plan_of, report};

on_both!(
    workers_on_two_servers_do_each_job_once,
    cancellations_and_goodbyes_race_with_syncs,
    a_caller_that_hangs_up_leaves_the_store_usable,
);

/// Six workers, spread over two servers.
async fn fleet(rig: &Rig) -> Vec<Worker> {
    let stores = [rig.store.clone(), rig.second_store().await];
    let mut workers = Vec::new();
    for index in 0..6 {
        let mut worker = rig.connect(hello(&format!("w{index}"), &[("sm_90", 1); 2])).await;
        worker.store = stores[index % 2].clone();
        workers.push(worker);
    }
    workers
}

/// Every third job fails once. A second is reported for each, which keeps the batches small.
async fn work(worker: &mut Worker, most_syncs: usize) -> Vec<Assignment> {
    let (mut all, mut reports) = (Vec::new(), Vec::new());
    for _ in 0..most_syncs {
        let had_reports = !reports.is_empty();
        let jobs = worker.tell(SyncRequest { reports, ..worker.hungry() }).await.assignments;
        if jobs.is_empty() && !had_reports {
            break;
        }
        let execute = |job: &Assignment| {
            let fails = job.attempt.job.is_multiple_of(3) && job.attempt.fence == 1;
            let mut report = report(job, if fails { Outcome::Failed } else { Outcome::Passed });
            report.cases[0].duration_ms = 1000;
            report
        };
        reports = jobs.iter().map(execute).collect();
        all.extend(jobs);
    }
    all
}

async fn workers_on_two_servers_do_each_job_once(rig: Rig) {
    let workers = fleet(&rig).await;
    // The runs share their tests, so their submissions and their syncs meet on the same rows.
    let mut submissions = JoinSet::new();
    for worker in &workers {
        let submission = rig.submission(plan_of(numbered(60), json!({"retries": 1})));
        let store = worker.store.clone();
        submissions.spawn(async move { store.submit(submission).await.unwrap().run });
    }
    let runs = submissions.join_all().await;
    let mut working = JoinSet::new();
    for mut worker in workers {
        working.spawn(async move { work(&mut worker, usize::MAX).await });
    }

    let jobs = working.join_all().await.concat();
    let attempts: HashSet<_> = jobs.iter().map(|job| job.attempt).collect();
    assert_eq!((jobs.len(), attempts.len()), (6 * 80, 6 * 80));
    for run in runs {
        let results = rig.results(run).await;
        assert!(results.iter().map(|result| result.sequence).eq(1..=60));
        assert_eq!(results.iter().flat_map(|result| &result.attempts).count(), 80);
        let run = rig.run(run).await;
        assert_eq!((run.status, run.counts().flaky), (RunStatus::Passed, 20));
    }
}

async fn cancellations_and_goodbyes_race_with_syncs(rig: Rig) {
    let mut runs = Vec::new();
    for _ in 0..8 {
        runs.push(rig.submit(plan_of(numbered(40), json!({"retries": 1}))).await);
    }
    let mut working = JoinSet::new();
    for (index, mut worker) in fleet(&rig).await.into_iter().enumerate() {
        let doomed = runs[index];
        working.spawn(async move {
            work(&mut worker, 2 + index).await;
            worker.store.cancel(doomed, "enough").await.unwrap();
            worker.take().await;
            worker.store.goodbye(&worker.by, worker.id).await.unwrap();
        });
    }
    working.join_all().await;
    rig.worker("last").await.pass_all().await;

    for (index, run) in runs.into_iter().enumerate() {
        let results = rig.results(run).await;
        assert_eq!(results.iter().map(|result| &result.test).collect::<HashSet<_>>().len(), 40);
        assert!(results.iter().all(|result| result.verdict != Verdict::Errored));
        let status = rig.run(run).await.status;
        assert!(status == RunStatus::Passed || (index < 6 && status == RunStatus::Cancelled));
    }
}

/// A server drops a request's future when its client goes, at whichever statement it has reached.
async fn a_caller_that_hangs_up_leaves_the_store_usable(rig: Rig) {
    async fn abandon(future: impl Future, after_wakes: usize) {
        let (mut future, mut polls) = (std::pin::pin!(future), 0);
        let until_then = std::future::poll_fn(|context| {
            polls += 1;
            if polls > after_wakes { ().into() } else { future.as_mut().poll(context).map(drop) }
        });
        tokio::time::timeout(Duration::from_secs(60), until_then).await.unwrap();
    }
    for wakes in 0..60 {
        abandon(rig.store.runs(&RunFilter::default()), wakes % 12).await;
        abandon(rig.store.submit(rig.submission(plan(&["a", "b"]))), wakes).await;
    }
    rig.submit(plan(&["a", "b"])).await;
    rig.worker("w").await.pass_all().await;
    for run in rig.store.runs(&RunFilter::default()).await.unwrap().items {
        assert_eq!((run.status, run.counts().passed), (RunStatus::Passed, 2));
    }
}
