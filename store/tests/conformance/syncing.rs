use gpulane_model::protocol::{Assignment, SyncRequest};
use gpulane_model::{Outcome, RunStatus};
use gpulane_store::StoreError;
use serde_json::json;

use crate::rig::{Rig, hello, names, numbered, plan, plan_of, report};

on_both!(
    outcomes_become_verdicts_and_the_last_one_ends_the_run,
    a_context_is_sent_until_the_worker_has_it,
    a_job_of_many_tests_retries_only_its_failures_and_misses_none,
    retries_and_losses_have_separate_budgets,
    only_the_latest_hand_out_settles_a_job,
    a_report_sent_twice_is_recorded_once,
    a_repeated_request_gets_the_same_jobs,
    an_overtaken_request_reports_but_gets_no_work,
    jobs_in_a_lost_reply_are_handed_out_again,
    a_returned_job_goes_to_another_worker_at_no_cost,
    a_token_can_neither_report_nor_return_anothers_job,
    absurd_figures_in_a_report_do_not_block_it,
);

async fn outcomes_become_verdicts_and_the_last_one_ends_the_run(rig: Rig) {
    let xfail = |name| json!({"name": name, "xfail": ["nvidia"]});
    let tests = json!(["passed", "timed_out", "skipped", "not_started", xfail("crashed")]);
    let run = rig.submit(plan_of(tests, json!({}))).await;
    let mut worker = rig.worker("w").await;
    rig.advance(5);
    let first = worker.take().await;
    let (status, started_at_ms) = (RunStatus::Running, Some(rig.now_ms()));
    assert_eq!(
        (rig.run(run).await.status, rig.run(run).await.started_at_ms),
        (status, started_at_ms)
    );

    rig.advance(5);
    let as_named = |job: &Assignment| report(job, job.tests[0].parse().unwrap());
    worker.work(as_named).await;
    assert_eq!(rig.run(run).await.status, RunStatus::Running);
    let reports = first.iter().map(as_named).collect();
    let last = worker.tell(SyncRequest { reports, runs: vec![run], ..Default::default() }).await;
    assert_eq!(last.ended, [run]);
    assert_eq!(
        rig.story_of(run).await,
        [
            "crashed expected_failure: crashed",
            "not_started errored: not_started",
            "passed passed: passed",
            "skipped skipped: skipped",
            "timed_out failed: timed_out",
        ]
    );
    let run = rig.run(run).await;
    assert_eq!((run.status, run.started_at_ms), (RunStatus::Failed, started_at_ms));
    assert_eq!(run.finished_at_ms, Some(rig.now_ms()));
    assert_eq!(rig.database.number("SELECT count(*) FROM job"), 0);
}

async fn a_context_is_sent_until_the_worker_has_it(rig: Rig) {
    let plan = plan_of(numbered(9), json!({"root": "/build"}));
    let (context, process) = (plan.context.clone(), plan.jobs[0].process.clone());
    let run = rig.submit(plan).await;
    let mut worker = rig.worker("w").await;
    for _ in 0..2 {
        let reply = worker.tell(worker.hungry()).await;
        assert_eq!((reply.contexts[0].run, &*reply.contexts[0].context), (run, &context));
        assert_eq!(reply.assignments[0].process, *process);
    }
    let reply = worker.tell(SyncRequest { runs: vec![run], ..worker.hungry() }).await;
    assert!(reply.contexts.is_empty() && reply.ended.is_empty() && !reply.assignments.is_empty());
}

async fn a_job_of_many_tests_retries_only_its_failures_and_misses_none(rig: Rig) {
    let mut plan = plan_of(json!(["good", "flaky", "silent"]), json!({"retries": 1}));
    let others: Vec<_> = plan.jobs.drain(1..).flat_map(|job| job.tests).collect();
    plan.jobs[0].tests.extend(others);
    let run = rig.submit(plan).await;
    let mut worker = rig.worker("w").await;

    let mut first = report(&worker.take_one().await, Outcome::Passed);
    first.cases[1].outcome = Outcome::Failed;
    first.cases[2].test = "never planned".into();
    worker.send(vec![first]).await;
    assert_eq!(names(&worker.pass_all().await), ["flaky"]);
    let story = ["flaky flaky: failed, passed", "good passed: passed", "silent errored"];
    assert_eq!(rig.story_of(run).await, story);
    assert_eq!(rig.run(run).await.status, RunStatus::Incomplete);
}

async fn retries_and_losses_have_separate_budgets(rig: Rig) {
    use Outcome::{DeviceError, Failed, Lost, Passed};
    let mut worker = rig.worker("w").await;
    for (outcomes, story) in [
        (&[Failed, Failed][..], "a failed: failed, failed"),
        (&[Lost, Failed, DeviceError, Passed], "a flaky: lost, failed, device_error, passed"),
        (&[Lost, Lost, Lost], "a errored: lost, lost, lost"),
    ] {
        let run = rig.submit(plan_of(json!(["a"]), json!({"retries": 1}))).await;
        let mut outcomes = outcomes.iter();
        worker.work(|job| report(job, *outcomes.next().unwrap())).await;
        assert_eq!(rig.story_of(run).await, [story]);
    }
}

async fn only_the_latest_hand_out_settles_a_job(rig: Rig) {
    let run = rig.submit(plan_of(json!(["a"]), json!({"retries": 1}))).await;
    let mut worker = rig.worker("w").await;
    let first = worker.take_one().await;
    worker.report(&first, Outcome::Failed).await;
    let second = worker.take_one().await;
    let mut invented = second.clone();
    invented.attempt.fence += 1;

    worker.report(&first, Outcome::Failed).await;
    worker.report(&invented, Outcome::Failed).await;
    worker.tell(SyncRequest { returned: vec![first.attempt], ..Default::default() }).await;
    assert_eq!(worker.take().await, []);
    worker.report(&second, Outcome::Passed).await;
    assert_eq!(rig.story_of(run).await, ["a flaky: failed, passed"]);
}

async fn a_report_sent_twice_is_recorded_once(rig: Rig) {
    let run = rig.submit(plan_of(json!(["a"]), json!({"retries": 1}))).await;
    let mut worker = rig.worker("w").await;
    for outcome in [Outcome::Failed, Outcome::Passed] {
        let reports = vec![report(&worker.take_one().await, outcome); 2];
        let request = worker.next(SyncRequest { reports: reports.clone(), ..Default::default() });
        worker.deliver(&request).await;
        worker.deliver(&request).await;
        worker.send(reports).await;
    }
    assert_eq!(rig.story_of(run).await, ["a flaky: failed, passed"]);
}

/// The worker cannot tell which copy a reply answers, and takes whichever arrives.
async fn a_repeated_request_gets_the_same_jobs(rig: Rig) {
    let over = rig.submit(plan(&["z"])).await;
    rig.store.cancel(over, "enough").await.unwrap();
    let run = rig.submit(plan_of(numbered(9), json!({}))).await;
    let mut worker = rig.connect(hello("w", &[("sm_90", 1), ("sm_90", 1)])).await;
    rig.store.set_drain("w", &worker.gpu(1), Some("fan")).await.unwrap();

    let request = worker.next(SyncRequest { runs: vec![over], ..worker.hungry() });
    let first = worker.deliver(&request).await;
    assert!(!first.assignments.is_empty() && !first.drained.is_empty() && !first.ended.is_empty());
    assert_eq!(worker.deliver(&request).await, first);
    worker.received(&request);
    worker.send(first.assignments.iter().map(|job| report(job, Outcome::Passed)).collect()).await;
    assert_eq!(worker.pass_all().await.len(), 9 - first.assignments.len());
    assert_eq!(rig.run(run).await.status, RunStatus::Passed);
}

async fn an_overtaken_request_reports_but_gets_no_work(rig: Rig) {
    let run = rig.submit(plan(&["a"])).await;
    let mut worker = rig.worker("w").await;
    let reports = vec![report(&worker.take_one().await, Outcome::Passed)];
    let slow = worker.next(SyncRequest { reports, ..worker.hungry() });
    worker.tell(SyncRequest::default()).await;
    rig.submit(plan(&["b"])).await;

    assert_eq!(worker.deliver(&slow).await.assignments, []);
    assert_eq!(rig.story_of(run).await, ["a passed: passed"]);
    assert_eq!(names(&worker.take().await), ["b"]);
}

async fn jobs_in_a_lost_reply_are_handed_out_again(rig: Rig) {
    let (mut worker, mut other) = (rig.worker("w").await, rig.worker("other").await);
    rig.submit(plan(&["kept"])).await;
    worker.take_one().await;
    let run = rig.submit(plan(&["a"])).await;
    let request = worker.next(worker.hungry());
    assert_eq!(names(&worker.deliver(&request).await.assignments), ["a"]);
    assert_eq!(other.take().await, []);

    let request = worker.next(SyncRequest::default());
    assert!(rig.store.sync(&worker.by, worker.id, &request).await.unwrap().has_work);
    assert_eq!(names(&other.pass_all().await), ["a"]);
    assert_eq!(rig.story_of(run).await, ["a passed: passed"]);
}

async fn a_returned_job_goes_to_another_worker_at_no_cost(rig: Rig) {
    let run = rig.submit(plan(&["a"])).await;
    let mut worker = rig.worker("w").await;
    for _ in 0..12 {
        let returned = vec![worker.take_one().await.attempt];
        worker.tell(SyncRequest { returned, ..Default::default() }).await;
    }
    rig.worker("other").await.pass_all().await;
    assert_eq!(rig.story_of(run).await, ["a passed: passed"]);
}

async fn a_token_can_neither_report_nor_return_anothers_job(rig: Rig) {
    let run = rig.submit(plan(&["a"])).await;
    let (mut worker, mut other) = (rig.worker("w").await, rig.worker("other").await);
    let job = worker.take_one().await;

    other.report(&job, Outcome::Passed).await;
    other.tell(SyncRequest { returned: vec![job.attempt], ..Default::default() }).await;
    assert_eq!(other.take().await, []);
    let request = other.next(other.hungry());
    let refused = rig.store.sync(&other.by, worker.id, &request).await;
    assert!(matches!(refused, Err(StoreError::NotYourWorker)));
    let refused = rig.store.goodbye(&other.by, worker.id).await;
    assert!(matches!(refused, Err(StoreError::NotYourWorker)));

    // Nor as late evidence.
    rig.store.cancel(run, "enough").await.unwrap();
    other.report(&job, Outcome::Passed).await;
    worker.report(&job, Outcome::Failed).await;
    assert_eq!(rig.story_of(run).await, ["a cancelled: late failed"]);
}

/// A refused report would stay in the spool, and hold up every result behind it.
async fn absurd_figures_in_a_report_do_not_block_it(rig: Rig) {
    let mut worker = rig.worker("w").await;
    for _ in 0..2 {
        let run = rig.submit(plan(&["a", "b", "c"])).await;
        let absurd = |job: &_| {
            let mut report = report(job, Outcome::Passed);
            let case = &mut report.cases[0];
            (case.duration_ms, case.output_bytes) = (u64::MAX, u64::MAX);
            (case.started_at_ms, case.exit_code) = (u64::MAX, Some(i32::MIN));
            case.notes = vec!["a\0b".into()];
            report.driver = Some("580\0".into());
            report
        };
        worker.work(absurd).await;
        assert_eq!(rig.results(run).await[2].attempts[0].notes, ["a\0b"]);
        assert_eq!(rig.run(run).await.status, RunStatus::Passed);
    }
}
