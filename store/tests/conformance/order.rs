//! Jobs that wait for others, and groups that stay on one worker.

use std::collections::BTreeMap;

use gpulane_model::protocol::Assignment;
use gpulane_model::{Outcome, RunStatus};
use serde_json::{Value, json};

use crate::rig::{LEASE_MS, Rig, Worker, hello, names, plan_of, report};

on_both! {
    a_dependant_waits_for_the_final_verdict,
    a_failed_setup_fails_its_dependants_and_cleanup_still_runs,
    a_setup_that_cannot_start_blames_nobody,
    a_skipped_test_keeps_its_neighbours_in_order,
    locks_and_serial_tests_never_overlap,
    architectures_take_turns_in_a_build_tree,
    a_group_stays_on_a_worker_that_fits_all_of_it,
    losing_a_worker_restarts_its_group,
    a_replay_that_fails_leaves_the_first_verdict_standing,
    a_group_leaves_a_drained_worker,
    a_job_that_nothing_can_run_is_given_up_in_its_turn,
    cancelling_ends_jobs_behind_gates,
}

fn fixture() -> Value {
    json!([
        {"name": "down", "fixtures_cleanup": ["f"]},
        {"name": "a", "fixtures_required": ["f"], "resource_lock": ["l"]},
        {"name": "b", "fixtures_required": ["f"], "resource_lock": ["l"]},
        {"name": "up", "fixtures_setup": ["f"]},
    ])
}

async fn big_worker(rig: &Rig, host: &str) -> Worker {
    rig.connect(hello(host, &[("sm_90", 80_000); 8])).await
}

/// Runs everything, and returns the jobs that were out together, batch by batch.
async fn batches(worker: &mut Worker, outcome: impl Fn(&str) -> Outcome) -> Vec<String> {
    let mut batches = Vec::new();
    loop {
        let jobs = worker.take().await;
        if jobs.is_empty() {
            return batches;
        }
        assert_eq!(names(&worker.take().await), [""; 0], "nothing more may start yet");
        batches.push(names(&jobs).join(" "));
        worker.send(jobs.iter().map(|job| report(job, outcome(&job.tests[0]))).collect()).await;
    }
}

async fn pass(worker: &mut Worker, name: &str) -> Assignment {
    let job = worker.take_one().await;
    assert_eq!(job.tests, [name]);
    worker.report(&job, Outcome::Passed).await;
    job
}

async fn a_dependant_waits_for_the_final_verdict(rig: Rig) {
    let tests = json!([{"name": "after", "depends": ["first"]}, "first"]);
    let run = rig.submit(plan_of(tests, json!({"retries": 1}))).await;
    let fails_first = |name: &str| if name == "first" { Outcome::Failed } else { Outcome::Passed };
    let order = batches(&mut big_worker(&rig, "w").await, fails_first).await;
    assert_eq!(order, ["first", "first", "after"]);
    assert_eq!(rig.story_of(run).await, ["after passed: passed", "first failed: failed, failed"]);
}

async fn a_failed_setup_fails_its_dependants_and_cleanup_still_runs(rig: Rig) {
    let mut tests = fixture();
    tests[1]["fixtures_setup"] = json!(["g"]);
    tests[2]["fixtures_required"] = json!(["g"]);
    let run = rig.submit(plan_of(tests, json!({}))).await;
    let fails_up = |name: &str| if name == "up" { Outcome::Crashed } else { Outcome::Passed };
    assert_eq!(batches(&mut big_worker(&rig, "w").await, fails_up).await, ["up", "down"]);
    let story = ["a failed", "b failed", "down passed: passed", "up failed: crashed"];
    assert_eq!(rig.story_of(run).await, story);
    assert_eq!(rig.results(run).await[1].cause(), "not run, because its set-up `up` failed");
}

async fn a_setup_that_cannot_start_blames_nobody(rig: Rig) {
    let mut tests = fixture();
    tests[3]["error_reason"] = json!("no program");
    let run = rig.submit(plan_of(tests, json!({}))).await;
    assert_eq!(names(&rig.worker("w").await.pass_all().await), ["down"]);
    let story = ["a errored", "b errored", "down passed: passed", "up errored"];
    assert_eq!(rig.story_of(run).await, story);
    assert_eq!(rig.run(run).await.status, RunStatus::Incomplete);
}

async fn a_skipped_test_keeps_its_neighbours_in_order(rig: Rig) {
    let tests = json!([
        {"name": "last", "fixtures_required": ["f"]},
        {"name": "off", "fixtures_setup": ["f"], "depends": ["first"], "unsupported": ["*"]},
        "first",
    ]);
    let run = rig.submit(plan_of(tests, json!({}))).await;
    assert_eq!(
        batches(&mut big_worker(&rig, "w").await, |_| Outcome::Passed).await,
        ["first", "last"]
    );
    assert_eq!(rig.run(run).await.status, RunStatus::Passed);
}

async fn locks_and_serial_tests_never_overlap(rig: Rig) {
    let tests = json!([
        {"name": "alone", "run_serial": true},
        {"name": "x", "resource_lock": ["x"]},
        {"name": "y", "resource_lock": ["y"]},
        {"name": "xy", "resource_lock": ["x", "y"]},
        {"name": "late", "depends": ["alone"]},
        "free",
    ]);
    rig.submit(plan_of(tests, json!({}))).await;
    let order = batches(&mut big_worker(&rig, "w").await, |_| Outcome::Failed).await;
    assert_eq!(order, ["x y free", "xy", "alone", "late"]);
}

async fn architectures_take_turns_in_a_build_tree(rig: Rig) {
    let tests = json!([{"name": "a", "build_tree": "b"}, {"name": "b", "build_tree": "b"}]);
    rig.submit(plan_of(tests, json!({"archs": ["sm_90", "sm_80"]}))).await;
    let (mut newer, mut older) =
        (rig.worker("n").await, rig.connect(hello("o", &[("sm_80", 0)])).await);
    let jobs = newer.take().await;
    newer.report(&jobs[0], Outcome::Passed).await;
    assert_eq!(names(&older.take().await), [""; 0]);
    for job in &jobs[1..] {
        newer.report(job, Outcome::Passed).await;
    }
    newer.pass_all().await;
    assert_eq!(names(&older.pass_all().await), ["a", "b"]);
}

async fn a_group_stays_on_a_worker_that_fits_all_of_it(rig: Rig) {
    let mut tests = fixture();
    tests[2]["gpus"] = json!(2);
    tests[3]["gpus"] = json!(0);
    rig.submit(plan_of(tests, json!({}))).await;
    assert_eq!(names(&rig.worker("small").await.take().await), [""; 0]);
    let (mut home, mut other) = (big_worker(&rig, "home").await, big_worker(&rig, "other").await);
    let mut gpus = BTreeMap::new();
    for name in ["up", "a", "b", "down"] {
        gpus.insert(name, pass(&mut home, name).await.need.gpus);
        assert_eq!(names(&other.take().await), [""; 0]);
    }
    assert_eq!(gpus, [("up", 0), ("a", 1), ("b", 2), ("down", 1)].into());
}

async fn losing_a_worker_restarts_its_group(rig: Rig) {
    let mut tests = fixture();
    tests[3]["depends"] = json!(["build"]);
    tests.as_array_mut().unwrap().push(json!("build"));
    let run = rig.submit(plan_of(tests, json!({}))).await;
    let [mut first, mut second, mut third] =
        [rig.worker("1").await, rig.worker("2").await, rig.worker("3").await];
    for name in ["build", "up", "a"] {
        pass(&mut first, name).await;
    }
    let job = first.take_one().await;
    first.start(&job).await;
    assert_eq!(rig.watch(2 * LEASE_MS, &mut [&mut second, &mut third]).await, ["1"]);

    assert_eq!(rig.store.queue(None).await.unwrap()[0].waiting, 4, "two of them are replays");
    pass(&mut second, "build").await;
    assert_eq!(rig.store.queue(None).await.unwrap()[0].waiting, 3);
    rig.store.goodbye(&second.by, second.id).await.unwrap();
    assert_eq!(batches(&mut third, |_| Outcome::Passed).await, ["build", "up", "b", "down"]);
    let story = [
        "a passed: passed",
        "b passed: lost, passed",
        "build passed: passed, late passed, late passed",
        "down passed: passed",
        "up passed: passed, late passed",
    ];
    assert_eq!(rig.story_of(run).await, story);
    assert_eq!(rig.run(run).await.status, RunStatus::Passed);
    for table in ["job", "gate", "waiter", "provider"] {
        assert_eq!(rig.database.number(&format!("SELECT count(*) FROM {table}")), 0, "{table}");
    }
}

async fn a_replay_that_fails_leaves_the_first_verdict_standing(rig: Rig) {
    let run = rig.submit(plan_of(fixture(), json!({}))).await;
    let mut first = rig.worker("1").await;
    pass(&mut first, "up").await;
    rig.store.goodbye(&first.by, first.id).await.unwrap();
    let fails_up = |name: &str| if name == "up" { Outcome::Failed } else { Outcome::Passed };
    assert_eq!(batches(&mut rig.worker("2").await, fails_up).await, ["up", "down"]);
    let story = ["a errored", "b errored", "down passed: passed", "up passed: passed, late failed"];
    assert_eq!(rig.story_of(run).await, story);
}

async fn a_group_leaves_a_drained_worker(rig: Rig) {
    rig.submit(plan_of(fixture(), json!({}))).await;
    let (mut first, mut second) = (rig.worker("1").await, rig.worker("2").await);
    pass(&mut first, "up").await;
    assert!(!rig.store.give_up_on_stuck_jobs().await.unwrap());
    rig.store.set_drain("1", &first.gpu(0), Some("repairs")).await.unwrap();
    assert!(rig.store.give_up_on_stuck_jobs().await.unwrap());
    assert_eq!(names(&second.pass_all().await), ["up", "a", "b", "down"]);
}

async fn a_job_that_nothing_can_run_is_given_up_in_its_turn(rig: Rig) {
    let tests = json!([
        "first",
        {"name": "huge", "gpus": 64, "run_serial": true},
        {"name": "last", "run_serial": true},
    ]);
    let run = rig.submit(plan_of(tests, json!({"wait": "0s"}))).await;
    let mut worker = big_worker(&rig, "w").await;
    rig.store.give_up_on_stuck_jobs().await.unwrap();
    assert_eq!(batches(&mut worker, |_| Outcome::Passed).await, ["first", "last"]);
    assert_eq!(rig.story_of(run).await[1], "huge errored");
}

async fn cancelling_ends_jobs_behind_gates(rig: Rig) {
    let run = rig.submit(plan_of(fixture(), json!({}))).await;
    rig.store.cancel(run, "enough").await.unwrap();
    let story = ["a cancelled", "b cancelled", "down cancelled", "up cancelled"];
    assert_eq!(rig.story_of(run).await, story);
}
