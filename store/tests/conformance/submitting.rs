use gpulane_model::{Outcome, Role, RunFilter, RunId, RunStatus};
use gpulane_store::{Actor, StoreError, Submission, Submitted};
use serde_json::json;
use tokio::task::JoinSet;

use crate::rig::{Rig, hello, names, numbered, plan, plan_of, report};

on_both!(
    a_run_keeps_what_it_was_submitted_with,
    a_run_with_nothing_to_execute_ends_at_once_and_is_not_green,
    a_key_gives_one_run_to_each_token_and_refuses_another_request,
    the_same_key_sent_to_two_servers_at_once_gives_one_run,
    a_submission_that_fails_half_way_leaves_nothing,
    failures_go_first_then_new_tests_then_the_longest,
    simulated_runs_and_other_variants_teach_a_run_nothing,
);

async fn a_run_keeps_what_it_was_submitted_with(rig: Rig) {
    let options = json!({
        "archs": ["sm_90", "gfx942"], "variant": "fast", "revision": "abc", "branch": "main",
        "priority": -7, "origin": {"suite_file": "a.toml"},
    });
    let plan = plan_of(json!(["a", {"name": "b", "requires": ["nvidia"]}]), options);
    let submission = Submission { request: Some(b"{}".to_vec()), ..rig.submission(plan) };
    let id = rig.store.submit(submission).await.unwrap().run;

    let run = rig.run(id).await;
    assert_eq!((run.status, run.priority, run.partial), (RunStatus::Queued, -7, false));
    assert_eq!((&*run.suite, &*run.variant), ("suite", "fast"));
    assert_eq!((run.revision.as_deref(), run.branch.as_deref()), (Some("abc"), Some("main")));
    assert_eq!(run.submitter.as_deref(), Some("ci"));
    assert_eq!(run.origin.unwrap().suite_file, "a.toml");
    assert_eq!((run.created_at_ms, run.started_at_ms), (rig.now_ms(), None));
    let archs: Vec<_> = run.archs.iter().map(|a| format!("{} {}", a.arch, a.total)).collect();
    assert_eq!(archs, ["sm_90 2", "gfx942 2"]);
    assert_eq!(rig.story_of(id).await, ["b skipped"]);
    assert_eq!(rig.store.request_of(id).await.unwrap().unwrap(), b"{}");
    let submitter = rig.store.submitter_of(id).await.unwrap();
    assert_eq!(submitter.map(Actor::Token).as_ref(), Some(&rig.submitter));

    let none = RunId(id.0 + 1);
    assert!(matches!(rig.store.run(none).await, Err(StoreError::NoSuchRun(_))));
    assert!(matches!(rig.store.request_of(none).await, Err(StoreError::NoSuchRun(_))));
    assert!(matches!(rig.store.submitter_of(none).await, Err(StoreError::NoSuchRun(_))));
}

async fn a_run_with_nothing_to_execute_ends_at_once_and_is_not_green(rig: Rig) {
    for (plan, reason) in [
        (plan_of(json!(["a"]), json!({"filter": "z"})), "no test was selected"),
        (
            plan_of(json!([{"name": "a", "requires": ["amd"]}]), json!({})),
            "every test was skipped on sm_90",
        ),
    ] {
        let run = rig.run(rig.submit(plan).await).await;
        assert_eq!((run.status, run.reason.as_deref()), (RunStatus::Incomplete, Some(reason)));
        assert_eq!(run.finished_at_ms, Some(rig.now_ms()));
    }
}

fn keyed(rig: &Rig, request: &str) -> Submission {
    Submission {
        request: Some(request.into()),
        idempotency_key: Some("key".into()),
        ..rig.submission(plan(&["a"]))
    }
}

async fn a_key_gives_one_run_to_each_token_and_refuses_another_request(rig: Rig) {
    let first = rig.store.submit(keyed(&rig, "one")).await.unwrap();
    assert!(first.is_new);
    let again = rig.store.submit(keyed(&rig, "one")).await.unwrap();
    assert_eq!(again, Submitted { run: first.run, is_new: false });
    let other = rig.store.submit(keyed(&rig, "two")).await;
    assert!(matches!(other, Err(StoreError::KeyReused(run)) if run == first.run));

    let by = rig.token("someone else", Role::Submit).await;
    assert!(rig.store.submit(Submission { by, ..keyed(&rig, "one") }).await.unwrap().is_new);
    assert_eq!(rig.worker("w").await.pass_all().await.len(), 2);
}

async fn the_same_key_sent_to_two_servers_at_once_gives_one_run(rig: Rig) {
    let stores = [rig.store.clone(), rig.second_store().await];
    let mut submissions = JoinSet::new();
    for store in stores.into_iter().cycle().take(8) {
        let submission = keyed(&rig, "one");
        submissions.spawn(async move { store.submit(submission).await.unwrap() });
    }
    let submitted = submissions.join_all().await;
    assert_eq!(submitted.iter().filter(|one| one.is_new).count(), 1);
    assert!(submitted.iter().all(|one| one.run == submitted[0].run));
    assert_eq!(rig.worker("w").await.pass_all().await.len(), 1);
}

async fn a_submission_that_fails_half_way_leaves_nothing(rig: Rig) {
    let mut plan = plan_of(numbered(1100), json!({}));
    plan.jobs[1099].tests[0].name = "z\0".into();
    let refused = rig.store.submit(rig.submission(plan)).await;
    assert!(matches!(refused, Err(StoreError::NulInText)));
    assert_eq!(rig.store.runs(&RunFilter::default()).await.unwrap().items, []);
    assert_eq!(rig.database.number("SELECT count(*) FROM test"), 0);
}

async fn failures_go_first_then_new_tests_then_the_longest(rig: Rig) {
    let mut worker = rig.worker("w").await;
    rig.submit(plan(&["short", "long", "broken"])).await;
    let timed = |job: &_| {
        let mut report = report(job, Outcome::Passed);
        match &*report.cases[0].test {
            "long" => report.cases[0].duration_ms = 500,
            "broken" => report.cases[0].outcome = Outcome::Failed,
            _ => {}
        }
        report
    };
    assert_eq!(names(&worker.work(timed).await), ["short", "long", "broken"]);

    let run = rig.submit(plan(&["short", "long", "new", "broken"])).await;
    assert_eq!(rig.run(run).await.archs[0].predicted_remaining_ms, 520);
    let jobs = worker.work(timed).await;
    assert_eq!(names(&jobs), ["broken", "new", "long", "short"]);
    assert_eq!(jobs[2].predicted_ms, 500);
    let summary = &rig.run(run).await.archs[0];
    assert_eq!((summary.predicted_remaining_ms, summary.duration_ms), (0, 530));
}

async fn simulated_runs_and_other_variants_teach_a_run_nothing(rig: Rig) {
    let mut real = rig.worker("real").await;
    let mut simulated = hello("simulated", &[("sm_90", 1)]);
    simulated.simulated = true;
    let mut simulated = rig.connect(simulated).await;
    rig.submit(plan_of(json!(["b"]), json!({"simulated": true}))).await;
    rig.submit(plan_of(json!(["b"]), json!({"variant": "other"}))).await;
    assert_eq!(simulated.work(|job| report(job, Outcome::Failed)).await.len(), 1);
    assert_eq!(real.work(|job| report(job, Outcome::Failed)).await.len(), 1);

    rig.submit(plan(&["a", "b"])).await;
    assert_eq!(names(&real.pass_all().await), ["a", "b"]);
}
