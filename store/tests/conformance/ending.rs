use gpulane_model::protocol::SyncRequest;
use gpulane_model::{Outcome, RunId, RunStatus};
use gpulane_store::{Actor, StoreError, Submission};
use serde_json::json;

use crate::rig::{LEASE_MS, Rig, Worker, hello, names, numbered, plan, plan_of};

on_both!(
    cancelling_keeps_answers_and_tells_the_worker,
    cancelling_reaches_every_job_of_a_large_run,
    cancelling_a_run_that_has_ended_changes_nothing,
    a_run_without_a_server_belongs_to_its_process,
);

async fn cancelling_keeps_answers_and_tells_the_worker(rig: Rig) {
    let tests = json!(["done", "retried", "running", "waiting"]);
    let run = rig.submit(plan_of(tests, json!({"retries": 1}))).await;
    let mut worker = rig.worker("w").await;
    let jobs = [worker.take().await, worker.take().await].concat();
    worker.report(&jobs[0], Outcome::Passed).await;
    worker.report(&jobs[1], Outcome::Failed).await;

    rig.store.cancel(run, "enough").await.unwrap();
    let reply = worker.tell(SyncRequest { runs: vec![run], ..worker.hungry() }).await;
    assert_eq!((reply.ended, reply.assignments), (vec![run], Vec::new()));
    worker.report(&jobs[2], Outcome::Passed).await;
    assert_eq!(
        rig.story_of(run).await,
        [
            "done passed: passed",
            "retried failed: failed",
            "running cancelled: late passed",
            "waiting cancelled"
        ]
    );
    let run = rig.run(run).await;
    assert_eq!((run.status, run.reason.as_deref()), (RunStatus::Cancelled, Some("enough")));
    assert_eq!(rig.store.queue(None).await.unwrap(), []);
}

async fn cancelling_reaches_every_job_of_a_large_run(rig: Rig) {
    let run = rig.submit(plan_of(numbered(2100), json!({}))).await;
    rig.store.cancel(run, "enough").await.unwrap();
    assert_eq!(rig.results(run).await.len(), 2100);
    assert_eq!(rig.run(run).await.counts().cancelled, 2100);
}

async fn cancelling_a_run_that_has_ended_changes_nothing(rig: Rig) {
    let run = rig.submit(plan(&["a"])).await;
    rig.worker("w").await.pass_all().await;
    let before = rig.run(run).await;
    rig.advance(5);
    rig.store.cancel(run, "too late").await.unwrap();
    assert_eq!((before.status, &before), (RunStatus::Passed, &rig.run(run).await));
    let unknown = rig.store.cancel(RunId(run.0 + 1), "").await;
    assert!(matches!(unknown, Err(StoreError::NoSuchRun(_))));
}

async fn a_run_without_a_server_belongs_to_its_process(rig: Rig) {
    let by = Actor::Owner("process".into());
    let own = plan_of(json!(["own"]), json!({"wait": "1s"}));
    let own = Submission { by: by.clone(), ..rig.submission(own) };
    let own = rig.store.submit(own).await.unwrap().run;
    let mut shared = rig.worker("shared").await;
    assert_eq!(shared.take().await, []);
    let theirs = rig.submit(plan(&["theirs"])).await;
    let mut local = Worker::connect(&rig.store, by, hello("local", &[("sm_90", 1)])).await;
    assert_eq!(names(&local.take().await), ["own"]);
    assert_eq!(rig.store.worker_of("process").await.unwrap(), Some(local.id));
    assert_eq!(rig.store.submitter_of(own).await.unwrap(), None);
    assert_eq!(rig.store.workers().await.unwrap().len(), 1);
    assert_eq!(rig.store.queue(Some(own)).await.unwrap(), []);
    assert_eq!(rig.watch(2 * LEASE_MS, &mut [&mut shared]).await, [""; 0]);

    rig.store.retire_owner("process", RunStatus::Incomplete, "it died").await.unwrap();
    assert_eq!(rig.story_of(own).await, ["own errored"]);
    assert_eq!(rig.run(own).await.reason.as_deref(), Some("it died"));
    assert_eq!(rig.run(theirs).await.status, RunStatus::Queued);
    assert_eq!(rig.store.worker_of("process").await.unwrap(), None);
}
