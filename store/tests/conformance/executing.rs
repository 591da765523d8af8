//! What workers say of jobs and GPUs beyond a plain result.

use gpulane_model::protocol::{
    CaseReport, Company, GpuCondition, JobReport, LiveOutput, SyncRequest,
};
use gpulane_model::{
    DeviceState, Import, ImportedResults, ImportedTest, Log, Outcome, Remark, RunStatus, Verdict,
    limits,
};
use serde_json::json;

use crate::rig::{Rig, numbered, plan, plan_of, report, sm_90};

on_both!(
    live_output_is_bounded_and_lasts_as_long_as_its_job,
    a_confirmed_test_keeps_both_attempts_and_runs_alone_next_time,
    a_test_that_breaks_a_second_gpu_is_not_retried,
    another_runners_results_are_stored_as_a_finished_run,
    a_quarantined_gpu_gets_nothing_and_hears_of_a_resume_until_it_obeys,
);

async fn live_output_is_bounded_and_lasts_as_long_as_its_job(rig: Rig) {
    let (mut worker, mut other) = (rig.worker("w").await, rig.worker("x").await);
    let run = rig.submit(plan(&["a_%\"\\"])).await;
    let job = worker.take_one().await;
    let saying = |offset, text: &str| SyncRequest {
        output: vec![LiveOutput { attempt: job.attempt, offset, log: Log(text.into()) }],
        ..SyncRequest::default()
    };
    assert_eq!(rig.store.job_of(run, "a_", sm_90()).await.unwrap(), None);
    let position = rig.store.job_of(run, "a_%\"\\", sm_90()).await.unwrap().unwrap();
    let offsets = async |seen| {
        let live = rig.store.live_log(run, position, seen).await.unwrap()?;
        Some(live.pieces.iter().map(|(offset, _)| *offset).collect::<Vec<_>>())
    };
    worker.tell(saying(0, "one")).await;
    worker.tell(saying(3, "two")).await;
    other.tell(saying(6, "not its job")).await;
    assert_eq!(offsets(None).await, Some(vec![0, 3]));
    assert_eq!(offsets(Some((job.attempt, 3))).await, Some(vec![3]));
    let far = limits::LOG_BYTES as u64 + 3;
    worker.tell(saying(far, "flood")).await;
    assert_eq!(offsets(None).await, Some(vec![3, far]));
    worker.report(&job, Outcome::Passed).await;
    assert_eq!(offsets(None).await, None);
}

fn remarked(mut report: JobReport, remark: Remark) -> JobReport {
    report.cases[0].remark = Some(remark);
    report
}

async fn a_confirmed_test_keeps_both_attempts_and_runs_alone_next_time(rig: Rig) {
    let mut worker = rig.worker("w").await;
    let shared = || plan_of(numbered(1), json!({"share": "4"}));
    let run = rig.submit(shared()).await;
    let job = worker.take_one().await;
    assert!(job.alone.is_empty());
    let mut first = report(&job, Outcome::Failed);
    let company = Some(Company { is_shared: true, neighbours: vec!["n".into()], solo_ms: 1 });
    first.cases[0] = CaseReport { company, log: Log("first".into()), ..first.cases[0].clone() };
    let confirmed = remarked(report(&job, Outcome::Passed), Remark::FailedFirst);
    worker.send(vec![JobReport { unconfirmed: Some(first.into()), ..confirmed }]).await;

    let [result] = rig.results(run).await.try_into().unwrap();
    let attempts: Vec<_> =
        result.attempts.iter().map(|a| (a.outcome, a.shared, a.neighbours.len())).collect();
    assert_eq!(
        (result.verdict, attempts),
        (Verdict::Flaky, vec![(Outcome::Failed, true, 1), (Outcome::Passed, false, 0)])
    );
    assert_eq!(
        rig.store.log(run, &result.test, sm_90(), Some(1)).await.unwrap(),
        Some(Log("first".into()))
    );

    let mut runs_alone = 0;
    for _ in 0..12 {
        rig.submit(shared()).await;
        runs_alone += worker.pass_all().await[0].alone.len();
    }
    assert_eq!(runs_alone, 10);
}

async fn a_test_that_breaks_a_second_gpu_is_not_retried(rig: Rig) {
    let mut worker = rig.worker("w").await;
    let run = rig.submit(plan_of(numbered(1), json!({"retries": 5}))).await;
    let job = worker.take_one().await;
    worker.send(vec![remarked(report(&job, Outcome::DeviceError), Remark::MayHaveBrokenGpu)]).await;
    let again = worker.take_one().await;
    assert!(again.is_suspect && !job.is_suspect);
    worker.send(vec![remarked(report(&again, Outcome::Crashed), Remark::BrokeGpus)]).await;
    assert_eq!(rig.results(run).await[0].verdict, Verdict::Failed);
}

async fn a_quarantined_gpu_gets_nothing_and_hears_of_a_resume_until_it_obeys(rig: Rig) {
    let mut worker = rig.worker("w").await;
    rig.submit(plan(&["a"])).await;
    let sick = GpuCondition {
        id: worker.gpu(0),
        state: DeviceState::Quarantined,
        reason: "Xid 79".into(),
    };
    let request = SyncRequest { conditions: vec![sick], ..worker.hungry() };
    assert!(worker.tell(request.clone()).await.assignments.is_empty());
    let shown = &rig.store.workers().await.unwrap()[0].devices[0].device;
    assert_eq!((shown.state, shown.reason.as_deref()), (DeviceState::Quarantined, Some("Xid 79")));

    rig.store.set_drain("w", &worker.gpu(0), None).await.unwrap();
    for _ in ["a reply that is lost", "its repeat"] {
        assert_eq!(worker.tell(request.clone()).await.resumed, [worker.gpu(0)]);
    }
    worker.take_one().await;
    assert!(worker.tell(request).await.resumed.is_empty(), "a later quarantine stands");
}

async fn another_runners_results_are_stored_as_a_finished_run(rig: Rig) {
    let attempt = |outcome| CaseReport::unfinished("t".into(), outcome, "a note".into(), 0);
    let attempts = vec![attempt(Outcome::Failed), attempt(Outcome::Passed)];
    let tests = vec![ImportedTest { name: "t".into(), verdict: Verdict::Flaky, attempts }];
    let labels = serde_json::from_value(json!({"suite": "s", "arch": "sm_90"})).unwrap();
    let import = Import::new(labels, ImportedResults { tests, doubt: None }).unwrap();
    let run = rig.store.import(import, None, None).await.unwrap();
    assert_eq!(rig.story_of(run).await, ["t flaky: failed, passed"]);
    assert_eq!((rig.run(run).await.status, rig.run(run).await.imported), (RunStatus::Passed, true));
    let queued = rig.submit(plan(&["a"])).await;
    assert_eq!(rig.store.unfinished_runs(9).await.unwrap(), [rig.run(queued).await]);
}
