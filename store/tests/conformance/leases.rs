use gpulane_model::protocol::SyncRequest;
use gpulane_model::{Outcome, RunStatus};

use crate::rig::{LEASE_MS, Rig, names, plan};

on_both!(
    a_silent_worker_loses_its_jobs_and_its_late_result_changes_nothing,
    after_an_outage_everyone_gets_a_full_lease,
    a_test_that_takes_its_worker_down_is_errored_after_three_losses,
    a_job_that_never_starts_is_errored_after_ten_lost_workers,
    a_restarted_worker_delivers_its_spool_through_a_new_lease,
    a_goodbye_requeues_at_once,
    evidence_is_taken_for_a_day,
);

async fn a_silent_worker_loses_its_jobs_and_its_late_result_changes_nothing(rig: Rig) {
    let (mut frozen, mut other) = (rig.worker("frozen").await, rig.worker("other").await);
    let started = rig.submit(plan(&["started"])).await;
    let job = frozen.take_one().await;
    let queued = rig.submit(plan(&["queued"])).await;
    frozen.take_one().await;
    frozen.start(&job).await;

    assert_eq!(rig.watch(LEASE_MS, &mut [&mut other]).await, [""; 0]);
    assert_eq!(other.take().await, []);
    assert_eq!(rig.watch(1, &mut [&mut other]).await, ["frozen"]);
    let again = other.take().await;
    assert_eq!(again.len(), 2);

    for _ in 0..2 {
        assert!(frozen.report(&job, Outcome::Failed).await.lease_lost);
    }
    assert_eq!(rig.run(started).await.status, RunStatus::Running);
    for job in &again {
        other.report(job, Outcome::Passed).await;
    }
    assert_eq!(rig.story_of(started).await, ["started passed: lost, passed, late failed"]);
    assert_eq!(rig.story_of(queued).await, ["queued passed: passed"]);
    let lost = &rig.results(started).await[0].attempts[0];
    assert_eq!((&*lost.host, &lost.devices), ("frozen", &vec![frozen.gpu(0)]));

    rig.submit(plan(&["more"])).await;
    assert_eq!(frozen.take().await, []);
}

async fn after_an_outage_everyone_gets_a_full_lease(rig: Rig) {
    let (mut back, _gone) = (rig.worker("back").await, rig.worker("gone").await);
    rig.watch(LEASE_MS / 3, &mut []).await;
    rig.advance(10 * LEASE_MS);
    assert_eq!(rig.watch(2 * LEASE_MS / 3, &mut []).await, [""; 0]);
    assert!(!back.tell(SyncRequest::default()).await.lease_lost);
    assert_eq!(rig.watch(2 * LEASE_MS / 3, &mut []).await, ["gone"]);
}

async fn a_test_that_takes_its_worker_down_is_errored_after_three_losses(rig: Rig) {
    let run = rig.submit(plan(&["a"])).await;
    for _ in 0..3 {
        let mut worker = rig.worker("w").await;
        let job = worker.take_one().await;
        worker.start(&job).await;
        assert_eq!(rig.watch(LEASE_MS + 1, &mut []).await, ["w"]);
    }
    assert_eq!(rig.story_of(run).await, ["a errored: lost, lost, lost"]);
    assert_eq!(rig.run(run).await.status, RunStatus::Incomplete);
}

async fn a_job_that_never_starts_is_errored_after_ten_lost_workers(rig: Rig) {
    let run = rig.submit(plan(&["a"])).await;
    for _ in 0..10 {
        rig.worker("w").await.take_one().await;
        rig.watch(LEASE_MS + 1, &mut []).await;
    }
    assert_eq!(rig.story_of(run).await, ["a errored"]);
    assert_eq!(rig.results(run).await[0].cause(), "10 workers were lost while they held it");
}

async fn a_restarted_worker_delivers_its_spool_through_a_new_lease(rig: Rig) {
    let run = rig.submit(plan(&["a"])).await;
    let job = rig.worker("w").await.take_one().await;
    let mut restarted = rig.worker("w").await;
    restarted.report(&job, Outcome::Passed).await;
    assert_eq!(rig.watch(LEASE_MS + 1, &mut [&mut restarted]).await, ["w"]);
    assert_eq!(rig.story_of(run).await, ["a passed: passed"]);
}

async fn a_goodbye_requeues_at_once(rig: Rig) {
    rig.submit(plan(&["a"])).await;
    let mut worker = rig.worker("w").await;
    worker.take_one().await;
    for _ in 0..2 {
        rig.store.goodbye(&worker.by, worker.id).await.unwrap();
    }
    assert_eq!(rig.store.workers().await.unwrap(), []);
    assert_eq!(names(&rig.worker("other").await.take().await), ["a"]);
}

async fn evidence_is_taken_for_a_day(rig: Rig) {
    let mut worker = rig.worker("w").await;
    for (hours, story) in [(23, "a cancelled: late passed"), (25, "a cancelled")] {
        let run = rig.submit(plan(&["a"])).await;
        let job = worker.take_one().await;
        rig.store.cancel(run, "enough").await.unwrap();
        rig.advance(hours * 3_600_000);
        rig.store.expire_leases(LEASE_MS).await.unwrap();
        worker.report(&job, Outcome::Passed).await;
        assert_eq!(rig.story_of(run).await, [story]);
    }
}
