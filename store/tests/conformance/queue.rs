use gpulane_model::protocol::{Hello, SyncRequest};
use gpulane_model::{Outcome, RunId, RunStatus, WaitCause};
use serde_json::json;

use crate::rig::{Rig, hello, numbered, plan, plan_of};

on_both!(
    the_queue_names_the_nearest_obstacle,
    the_queue_counts_jobs_by_need,
    work_that_nothing_fits_is_errored_at_its_deadline_and_the_rest_is_not,
    the_deadline_starts_again_when_a_worker_has_come_and_gone,
);

async fn cause(rig: &Rig, run: RunId) -> WaitCause {
    let [entry] = rig.store.queue(Some(run)).await.unwrap().try_into().unwrap();
    entry.cause
}

async fn the_queue_names_the_nearest_obstacle(rig: Rig) {
    let run = rig.submit(plan_of(json!(["a"]), json!({"labels": ["x"]}))).await;
    rig.connect(hello("amd", &[("gfx942", 1)])).await;
    assert_eq!(cause(&rig, run).await, WaitCause::NoWorker);
    let fitting = |host| Hello { labels: vec!["x".into()], ..hello(host, &[("sm_90", 1)]) };
    rig.connect(Hello { simulated: true, ..fitting("simulated") }).await;
    assert_eq!(cause(&rig, run).await, WaitCause::WrongKindOfGpu);
    rig.worker("unlabelled").await;
    assert_eq!(cause(&rig, run).await, WaitCause::MissingLabels);

    let mut worker = rig.connect(fitting("w")).await;
    rig.store.set_drain("w", &worker.gpu(0), Some("fan")).await.unwrap();
    worker.tell(SyncRequest { blocked: vec![worker.gpu(0)], ..Default::default() }).await;
    assert_eq!(cause(&rig, run).await, WaitCause::OutOfService);
    rig.store.set_drain("w", &worker.gpu(0), None).await.unwrap();
    assert_eq!(cause(&rig, run).await, WaitCause::HeldByOthers);
    worker.tell(SyncRequest::default()).await;
    assert_eq!(cause(&rig, run).await, WaitCause::ItsTurn);

    rig.submit(plan_of(json!([{"name": "a", "gpus": 8}]), json!({"priority": 2}))).await;
    assert_eq!(cause(&rig, run).await, WaitCause::ItsTurn);
    rig.submit(plan_of(json!(["a"]), json!({"priority": 1}))).await;
    assert_eq!(cause(&rig, run).await, WaitCause::HigherPriority);
}

async fn the_queue_counts_jobs_by_need(rig: Rig) {
    let mut tests = numbered(9);
    tests[8] = json!({"name": "pair", "gpus": 2});
    let run = rig.submit(plan_of(tests, json!({}))).await;
    let taken = rig.worker("w").await.take().await.len() as u32;
    let urgent = rig.submit(plan_of(json!([{"name": "a", "gpus": 4}]), json!({"priority": 1})));
    let urgent = urgent.await;

    let queue = rig.store.queue(None).await.unwrap();
    let counts: Vec<_> =
        queue.iter().map(|e| (e.run, e.need.gpus, e.waiting, e.assigned)).collect();
    assert_eq!(counts, [(urgent, 4, 1, 0), (run, 1, 8 - taken, taken), (run, 2, 1, 0)]);
    assert_eq!(queue[2].reason, "needs 2 sm_90 GPUs, which no connected worker has");
}

async fn work_that_nothing_fits_is_errored_at_its_deadline_and_the_rest_is_not(rig: Rig) {
    let mut worker = rig.worker("w").await;
    let tests = json!(["fits", {"name": "huge", "gpus": 8}]);
    let run = rig.submit(plan_of(tests, json!({"wait": "10s"}))).await;
    assert!(!rig.store.give_up_on_stuck_jobs().await.unwrap());
    let queue = rig.store.queue(Some(run)).await.unwrap();
    let deadlines: Vec<_> = queue.iter().map(|entry| entry.gives_up_at_ms).collect();
    assert_eq!(deadlines, [None, Some(rig.now_ms() + 10_000)]);

    rig.advance(9_999);
    assert!(!rig.store.give_up_on_stuck_jobs().await.unwrap());
    rig.advance(1);
    assert!(rig.store.give_up_on_stuck_jobs().await.unwrap());
    assert_eq!(
        rig.results(run).await[0].cause(),
        "gave up after 10s: needs 8 sm_90 GPUs, which no connected worker has"
    );

    // A job that is on a worker when its GPU is drained may still finish.
    let job = worker.take_one().await;
    rig.store.set_drain("w", &worker.gpu(0), Some("fan")).await.unwrap();
    for _ in 0..2 {
        assert!(!rig.store.give_up_on_stuck_jobs().await.unwrap());
        rig.advance(10_000);
    }
    worker.report(&job, Outcome::Passed).await;
    assert_eq!(rig.story_of(run).await, ["fits passed: passed", "huge errored"]);
    assert_eq!(rig.run(run).await.status, RunStatus::Incomplete);
}

async fn the_deadline_starts_again_when_a_worker_has_come_and_gone(rig: Rig) {
    let mut plan = plan(&["a"]);
    plan.context.wait_ms = 10_000;
    let run = rig.submit(plan).await;
    let gives_up_after = async |ms| {
        rig.advance(ms);
        rig.store.give_up_on_stuck_jobs().await.unwrap()
    };
    assert!(!gives_up_after(0).await && !gives_up_after(9_000).await);
    let worker = rig.worker("w").await;
    assert!(!gives_up_after(9_000).await);
    rig.store.goodbye(&worker.by, worker.id).await.unwrap();
    assert!(!gives_up_after(0).await && !gives_up_after(9_000).await);
    assert!(gives_up_after(1_000).await);
    assert_eq!(rig.story_of(run).await, ["a errored"]);
}
