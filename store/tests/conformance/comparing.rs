//! Baselines, history, causes and known failures.

use gpulane_model::protocol::Assignment;
use gpulane_model::{
    Change, DiffQuery, Flakiness, Log, NewKnownFailure, Outcome, Run, RunId, Span, StandingFilter,
    TestQuery,
};
use gpulane_store::StoreError;
use serde_json::{Value, json};

use crate::rig::{Rig, Worker, hello, plan_of, report, sm_90};

on_both!(
    each_kind_of_change_is_found_and_kept_in_the_summary,
    only_a_complete_run_of_the_same_kind_is_a_baseline,
    a_topic_branch_is_held_to_the_trunk_unless_told_otherwise,
    a_run_is_compared_while_it_goes,
    history_finds_the_breakage_however_old_and_the_drivers_change,
    flakes_leave_out_what_the_infrastructure_spoiled,
    failures_are_grouped_by_their_logs,
    a_mark_changes_no_verdict_and_expires,
);

/// `tests` are like `a b:failed c:slow`. A failure's log is an error that holds its name.
async fn play(rig: &Rig, worker: &mut Worker, tests: &str, options: Value) -> Run {
    let tests: Vec<(&str, &str)> =
        tests.split(' ').map(|test| test.split_once(':').unwrap_or((test, "passed"))).collect();
    let driver = options["revision"].as_str().map(|at| if at == "r0" { "570" } else { "580" });
    let run = rig.submit(plan_of(tests.iter().map(|test| test.0).collect(), options.clone())).await;
    let act = |job: &Assignment| {
        let (name, word) = *tests.iter().find(|test| test.0 == job.tests[0]).unwrap();
        let first = if job.attempt.fence == 1 { Outcome::Failed } else { Outcome::Passed };
        let outcome = if word == "flaky" { first } else { word.parse().unwrap_or(Outcome::Passed) };
        let mut report = report(job, outcome);
        report.driver = driver.map(str::to_owned);
        report.cases[0].duration_ms = if word == "slow" { 5000 } else { 10 };
        report.cases[0].log = Log(format!("error: {name} is {word}\n").into_bytes());
        report
    };
    worker.work(act).await;
    rig.run(run).await
}

fn baseline(run: &Run) -> Option<RunId> {
    run.archs[0].changes.as_ref().unwrap().baseline
}

async fn changes(rig: &Rig, run: &Run) -> Vec<String> {
    let comparison = rig.store.compare(run, DiffQuery::default()).await.unwrap();
    comparison.archs[0].tests.iter().map(|test| format!("{} {}", test.test, test.change)).collect()
}

fn query(test: &str) -> TestQuery {
    TestQuery { test: test.into(), arch: sm_90() }
}

async fn each_kind_of_change_is_found_and_kept_in_the_summary(rig: Rig) {
    let worker = &mut rig.worker("w").await;
    let first = play(&rig, worker, "a b:failed c:failed d e same", json!({})).await;
    assert_eq!(changes(&rig, &first).await, ["b new_failure", "c new_failure"]);
    let run = play(&rig, worker, "a:crashed b:failed c e:slow f same", json!({})).await;
    let expected =
        ["a new_failure", "b still_failing", "c fixed", "d missing", "e slower", "f new_test"];
    assert_eq!(changes(&rig, &run).await, expected);
    assert!(Change::ALL.iter().all(|change| run.changed(*change) == 1));
    assert_eq!(run.archs[0].changes.as_ref().unwrap().first_new_failures, ["a"]);

    let part = play(&rig, worker, "a b", json!({"filter": "a"})).await;
    assert_eq!(changes(&rig, &part).await, ["a fixed"]);
    let standings = rig.store.standings(&StandingFilter::default()).await.unwrap();
    assert_eq!((standings.len(), &standings[0].run, standings[0].recent.len()), (1, &run, 3));
    assert_eq!(rig.store.timeline(&run).await.unwrap().gpus[0].attempts, 6);
    assert_eq!(rig.store.gpu_use(0).await.unwrap()[0].busy_ms, 10 + 5000 + 10);
}

async fn only_a_complete_run_of_the_same_kind_is_a_baseline(rig: Rig) {
    let worker = &mut rig.worker("w").await;
    let whole = play(&rig, worker, "a b", json!({})).await;
    play(&rig, worker, "a:failed b", json!({"filter": "a"})).await;
    play(&rig, worker, "a:failed b:not_started", json!({})).await;
    play(&rig, worker, "a:skipped b:skipped", json!({})).await;
    play(&rig, worker, "a:failed b", json!({"variant": "vendor"})).await;
    let other = play(&rig, worker, "a:failed b", json!({"suite": {"name": "other"}})).await;
    let cancelled = rig.submit(plan_of(json!(["a", "b"]), json!({}))).await;
    rig.store.cancel(cancelled, "enough").await.unwrap();
    let mut simulator = hello("s", &[("sm_90", 1000)]);
    simulator.simulated = true;
    let simulator = &mut rig.connect(simulator).await;
    let simulated = play(&rig, simulator, "a:failed b", json!({"simulated": true})).await;
    assert_eq!(baseline(&simulated), None);

    let run = play(&rig, worker, "a:failed b", json!({})).await;
    assert_eq!((baseline(&run), run.changed(Change::NewFailure)), (Some(whole.id), 1));
    for id in [simulated.id, other.id, RunId(run.id.0 + 1)] {
        let submission = rig.submission(plan_of(json!(["a"]), json!({"baseline": id})));
        assert!(matches!(rig.store.submit(submission).await, Err(StoreError::Incomparable(_))));
    }
}

async fn a_topic_branch_is_held_to_the_trunk_unless_told_otherwise(rig: Rig) {
    let worker = &mut rig.worker("w").await;
    let trunk = play(&rig, worker, "a", json!({"branch": "main"})).await.id;
    let first = play(&rig, worker, "a:failed", json!({"branch": "topic"})).await.id;
    for (choice, expected) in [
        (json!("topic"), Some(first)),
        (Value::Null, Some(trunk)),
        (json!(first), Some(first)),
        (json!("absent"), None),
    ] {
        let options = json!({"branch": "topic", "baseline": choice});
        assert_eq!(baseline(&play(&rig, worker, "a:failed", options).await), expected, "{choice}");
    }
}

async fn a_run_is_compared_while_it_goes(rig: Rig) {
    let worker = &mut rig.worker("w").await;
    play(&rig, worker, "a b gone", json!({})).await;
    let id = rig.submit(plan_of(json!(["a", "b"]), json!({}))).await;
    let jobs = worker.take().await;
    assert!(changes(&rig, &rig.run(id).await).await.is_empty());
    worker.report(&jobs[0], Outcome::Failed).await;
    assert_eq!(changes(&rig, &rig.run(id).await).await, ["a new_failure"]);
    worker.report(&jobs[1], Outcome::Passed).await;
    assert_eq!(changes(&rig, &rig.run(id).await).await, ["a new_failure", "gone missing"]);
}

async fn history_finds_the_breakage_however_old_and_the_drivers_change(rig: Rig) {
    let worker = &mut rig.worker("w").await;
    play(&rig, worker, "a", json!({"revision": "r0"})).await;
    play(&rig, worker, "a:not_started", json!({"revision": "r1"})).await;
    for number in 2..64 {
        let run = play(&rig, worker, "a:failed", json!({"revision": format!("r{number}")})).await;
        if number == 3 || number == 63 {
            let breakage = rig.store.history(&run, &query("a")).await.unwrap().breakage.unwrap();
            assert_eq!(breakage.last_good.unwrap().revision.unwrap(), "r0");
            assert_eq!(breakage.first_bad.revision.unwrap(), "r2");
            assert_eq!(breakage.note.unwrap(), "the driver changed from 570 to 580");
        }
    }
    let mended = play(&rig, worker, "a", json!({})).await;
    assert_eq!(rig.store.history(&mended, &query("a")).await.unwrap().breakage, None);
}

async fn flakes_leave_out_what_the_infrastructure_spoiled(rig: Rig) {
    let worker = &mut rig.worker("w").await;
    play(&rig, worker, "a:flaky b:failed", json!({"retries": 1})).await;
    play(&rig, worker, "a:lost b", json!({})).await;
    play(&rig, worker, "a:failed b:failed", json!({"revision": "r1"})).await;
    let run = play(&rig, worker, "a:slow b:failed", json!({"revision": "r1"})).await;
    let expected = Flakiness { flakes: 2, answers: 3 };
    assert_eq!(rig.store.history(&run, &query("a")).await.unwrap().flakiness, expected);
    let trends = rig.store.trends(&run).await.unwrap();
    let flaky: Vec<_> = trends.flaky.iter().map(|test| (&*test.test, test.flakiness)).collect();
    assert_eq!(flaky, [("a", expected)]);
    assert_eq!((&*trends.slowest[0].test, trends.slowest[0].duration_ms), ("a", 5000));
}

async fn failures_are_grouped_by_their_logs(rig: Rig) {
    let worker = &mut rig.worker("w").await;
    let tests = "sin:failed cos:failed tan:crashed exp log:flaky";
    let run = play(&rig, worker, tests, json!({"retries": 1})).await;
    let groups = rig.store.causes(&run).await.unwrap().groups;
    let groups: Vec<_> =
        groups.iter().map(|g| (g.line.as_deref().unwrap(), g.tests.len())).collect();
    assert_eq!(groups, [("error: cos is failed", 2), ("error: tan is crashed", 1)]);
}

async fn a_mark_changes_no_verdict_and_expires(rig: Rig) {
    let run = play(&rig, &mut rig.worker("w").await, "a:failed b:failed", json!({})).await;
    let mark = |test: &str, arch: Option<&str>| {
        let new = NewKnownFailure {
            suite: "suite".into(),
            test: test.into(),
            arch: arch.map(|arch| arch.parse().unwrap()),
            expires_in: Some(Span::from_secs(60)),
            ..NewKnownFailure::default()
        };
        rig.store.mark_known(new, None)
    };
    let regressions =
        async || rig.store.compare(&run, DiffQuery::default()).await.unwrap().regressions().count();
    let id = mark("a", None).await.unwrap().id;
    assert_eq!(mark("a", None).await.unwrap().id, id);
    mark("b", Some("gfx942")).await.unwrap();
    assert!(matches!(mark("c", None).await, Err(StoreError::NoSuchTest(..))));
    assert_eq!((regressions().await, rig.run(run.id).await), (1, run.clone()));
    rig.advance(60_000);
    assert_eq!(regressions().await, 2);
    assert!(rig.store.forget_known(id).await.unwrap().expired);
    assert_eq!(rig.store.known_failures().await.unwrap().len(), 1);
}
