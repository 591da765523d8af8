use gpulane_model::protocol::{Assignment, Hello, Holding};
use gpulane_model::{DeviceId, DeviceState, Outcome, Role, RunId, RunStatus};
use gpulane_store::Submission;
use serde_json::json;

use crate::rig::{Rig, Worker, hello, names, numbered, plan, plan_of, report};

on_both!(
    a_worker_gets_only_what_its_gpus_fit,
    a_worker_needs_every_label_of_the_run,
    once_there_has_been_a_real_gpu_simulated_ones_must_be_asked_for,
    a_run_stays_with_the_kind_of_gpu_that_it_started_on,
    a_higher_priority_goes_first,
    a_small_run_starts_at_once_behind_a_large_one,
    submitters_share_equally_however_many_runs_they_have,
);

async fn a_worker_gets_only_what_its_gpus_fit(rig: Rig) {
    let tests = json!([
        "any",
        {"name": "big", "memory_mib": 40_000},
        {"name": "big pair", "memory_mib": 40_000, "gpus": 2},
        {"name": "host", "gpus": 0},
        {"name": "pair", "gpus": 2},
    ]);
    let (small, big) = (("sm_90", 10_000), ("sm_90", 40_000));
    let mut mig = hello("w", &[big, big]);
    mig.devices[0].id = DeviceId::new("MIG-0");
    mig.devices[1].id = DeviceId::new("MIG-1");
    let mut half_broken = hello("w", &[small, big]);
    half_broken.devices[1].state = DeviceState::Unavailable;
    for (hello, expected) in [
        (hello("w", &[("sm_80", 40_000)]), &[][..]),
        (hello("w", &[small]), &["any", "host"]),
        (half_broken, &["any", "host"]),
        (mig, &["any", "big", "host"]),
        (hello("w", &[("sm_90", 0)]), &["any", "big", "host"]),
        (hello("w", &[small, big]), &["any", "big", "host", "pair"]),
        (hello("w", &[big, big]), &["any", "big", "big pair", "host", "pair"]),
    ] {
        let run = rig.submit(plan_of(tests.clone(), json!({}))).await;
        let jobs = rig.connect(hello.clone()).await.pass_all().await;
        let mut taken = names(&jobs);
        taken.sort_unstable();
        assert_eq!(taken, expected, "{:?}", hello.devices);
        rig.store.cancel(run, "next case").await.unwrap();
    }
}

async fn a_worker_needs_every_label_of_the_run(rig: Rig) {
    rig.submit(plan_of(json!(["a"]), json!({"labels": ["cuda13", "nvlink"]}))).await;
    for (labels, jobs) in [(&[][..], 0), (&["nvlink"], 0), (&["nvlink", "x", "cuda13"], 1)] {
        let labels = labels.iter().map(|label| label.to_string()).collect();
        let mut worker = rig.connect(Hello { labels, ..hello("w", &[("sm_90", 1)]) }).await;
        assert_eq!(worker.take().await.len(), jobs);
    }
}

async fn simulated_worker(rig: &Rig) -> Worker {
    rig.connect(Hello { simulated: true, ..hello("simulated", &[("sm_90", 1)]) }).await
}

async fn once_there_has_been_a_real_gpu_simulated_ones_must_be_asked_for(rig: Rig) {
    let before = rig.submit(plan(&["before"])).await;
    let real = rig.worker("real").await;
    rig.store.goodbye(&real.by, real.id).await.unwrap();
    rig.submit(plan(&["after"])).await;
    let asked = rig.submit(plan_of(json!(["asked"]), json!({"simulated": true}))).await;

    assert_eq!(rig.worker("real").await.pass_all().await.len(), 2);
    rig.submit(plan(&["later"])).await;
    assert_eq!(names(&simulated_worker(&rig).await.pass_all().await), ["asked"]);
    assert!(rig.run(asked).await.simulated && !rig.run(before).await.simulated);
}

async fn a_run_stays_with_the_kind_of_gpu_that_it_started_on(rig: Rig) {
    let started = rig.submit(plan_of(numbered(9), json!({}))).await;
    let mut simulated = simulated_worker(&rig).await;
    let taken = simulated.take().await.len();
    assert!(rig.run(started).await.simulated);
    rig.submit(plan(&["undecided"])).await;

    let mut real = rig.worker("real").await;
    assert_eq!(simulated.pass_all().await.len(), 9 - taken);
    rig.submit(plan_of(json!(["asked"]), json!({"simulated": true}))).await;
    assert_eq!(names(&real.pass_all().await), ["undecided"]);
}

fn runs_of(jobs: &[Assignment]) -> Vec<RunId> {
    jobs.iter().map(|job| job.attempt.run).collect()
}

async fn a_higher_priority_goes_first(rig: Rig) {
    let mut runs = Vec::new();
    for priority in [-1, 0, 1] {
        runs.push(rig.submit(plan_of(numbered(30), json!({"priority": priority}))).await);
    }
    let mut worker = rig.worker("w").await;
    let mut given = runs_of(&worker.pass_all().await);
    assert_eq!(given.len(), 90);
    // A worker may hold a few jobs of a lower priority ready, and starts them last.
    given.reverse();
    let last = |run: RunId| given.iter().position(|other| *other == run).unwrap();
    assert!(last(runs[0]) < last(runs[1]) && last(runs[1]) < last(runs[2]), "{given:?}");
    assert_eq!(given.last(), Some(&runs[2]));
}

async fn a_small_run_starts_at_once_behind_a_large_one(rig: Rig) {
    let nightly = rig.submit(plan_of(numbered(3000), json!({}))).await;
    let mut worker = rig.worker("w").await;
    worker.take().await;
    let small = rig.submit(plan_of(numbered(10), json!({"suite": {"name": "small"}}))).await;

    let mut full = worker.hungry();
    full.demand[0].held =
        vec![Holding { run: nightly, priority: 0, running: 1, queued: 40, queued_ms: 2000 }];
    let jobs = worker.tell(full).await.assignments;
    assert_eq!(runs_of(&jobs), [small]);
    worker.report(&jobs[0], Outcome::Passed).await;

    while rig.run(small).await.status == RunStatus::Running {
        pass_a_batch(&mut worker).await;
    }
    assert!(rig.run(nightly).await.counts().total() < 500);
}

async fn pass_a_batch(worker: &mut Worker) {
    let jobs = worker.take().await;
    assert!(!jobs.is_empty());
    let passed = |job| report(job, Outcome::Passed);
    worker.send(jobs.iter().map(passed).collect()).await;
}

async fn submitters_share_equally_however_many_runs_they_have(rig: Rig) {
    let mut worker = rig.worker("w").await;
    rig.submit(plan_of(numbered(600), json!({}))).await;
    worker.pass_all().await;

    let by = rig.token("modest", Role::Submit).await;
    let modest = Submission { by, ..rig.submission(plan_of(numbered(600), json!({}))) };
    let modest = rig.store.submit(modest).await.unwrap().run;
    for _ in 0..3 {
        rig.submit(plan_of(numbered(600), json!({}))).await;
    }
    for _ in 0..4 {
        pass_a_batch(&mut worker).await;
    }
    let done = rig.run(modest).await.counts().total();
    assert!((390..=410).contains(&done), "{done} of 800");
}
