use gpulane_model::{Attachment, BuildId, Digest, Log, Outcome, Plan, Role, RunId, Shipment};
use gpulane_store::Retention;
use serde_json::json;

use crate::rig::{Rig, Worker, plan, plan_of, report, sm_90};

on_both!(
    old_logs_go_but_verdicts_the_baseline_and_first_failures_stay,
    a_build_is_in_use_while_its_run_is_unfinished_or_recent,
    old_build_logs_and_workers_revoked_tokens_go_too,
    one_process_in_each_interval_gets_to_prune,
);

const DAY_MS: u64 = 24 * 3600 * 1000;

fn digest(number: usize) -> Digest {
    Digest::from_bytes(&[number as u8; 32])
}

/// Its tests `a` and `b` each print their name, and attach a file numbered for the run.
async fn run_with(rig: &Rig, worker: &mut Worker, branch: &str, failing: &[&str]) -> RunId {
    let run = rig.submit(plan_of(json!(["a", "b"]), json!({"branch": branch}))).await;
    let one = |job: &gpulane_model::protocol::Assignment| {
        let fails = failing.contains(&job.tests[0].as_str());
        let mut report = report(job, if fails { Outcome::Failed } else { Outcome::Passed });
        let case = &mut report.cases[0];
        (case.log, case.output_bytes) = (Log(case.test.clone().into()), 1);
        let digest = digest(run.0 as usize);
        case.attachments = vec![Attachment { name: "core".into(), bytes: 1, digest }];
        report
    };
    worker.work(one).await;
    run
}

async fn prune(rig: &Rig) -> Vec<RunId> {
    let logs_ms = rig.store.retention().await.unwrap().policy.logs_ms.unwrap();
    let due = rig.store.runs_to_prune(logs_ms).await.unwrap();
    for run in &due {
        rig.store.prune_run(*run).await.unwrap();
    }
    due
}

async fn old_logs_go_but_verdicts_the_baseline_and_first_failures_stay(rig: Rig) {
    let mut worker = rig.worker("w").await;
    // Each run's branch, its failures, and the logs that it is to keep.
    let story: [(&str, &[&str], &str); 7] = [
        ("main", &[], ""),
        ("topic", &["a"], "a"),
        ("main", &["a"], "a"),
        ("main", &["a", "b"], "b"),
        ("main", &["b"], ""),
        ("main", &["a", "b"], "a"),
        ("main", &[], "ab"),
    ];
    let mut runs = Vec::new();
    for (branch, failing, _) in story {
        let run = run_with(&rig, &mut worker, branch, failing).await;
        runs.push((run, rig.story_of(run).await));
    }
    rig.submit(plan(&["unfinished"])).await;
    rig.advance(29 * DAY_MS);
    assert_eq!(prune(&rig).await, []);
    rig.advance(2 * DAY_MS);
    assert_eq!(prune(&rig).await.len(), 6);
    assert_eq!(prune(&rig).await, []);

    for ((run, verdicts), (_, _, kept)) in runs.into_iter().zip(story) {
        assert_eq!(rig.story_of(run).await, verdicts);
        for result in rig.results(run).await {
            let log = rig.store.log(run, &result.test, sm_90(), None).await.unwrap().unwrap();
            let (log, is_kept) = (String::from_utf8(log.0).unwrap(), kept.contains(&result.test));
            assert_eq!(log == result.test, is_kept, "run {run}: {log}");
            assert_eq!(log.contains("no longer kept"), !is_kept);
            assert_eq!(result.attempts[0].attachments.len(), usize::from(is_kept));
        }
    }
    assert_eq!(rig.store.attachments_in_use().await.unwrap(), [2, 3, 4, 6, 7].map(digest).into());
}

async fn a_build_is_in_use_while_its_run_is_unfinished_or_recent(rig: Rig) {
    let shipping = |number| -> Plan {
        let mut plan = plan(&["a"]);
        plan.context.shipment = Some(Shipment { manifest: digest(number), built_at: Vec::new() });
        plan
    };
    let mut runs = Vec::new();
    for number in 0..3 {
        runs.push(rig.submit(shipping(number)).await);
    }
    rig.store.cancel(runs[0], "old").await.unwrap();
    rig.advance(8 * DAY_MS);
    rig.store.cancel(runs[1], "recent").await.unwrap();
    assert_eq!(rig.store.manifests_in_use(7 * DAY_MS).await.unwrap(), [1, 2].map(digest).into());
    assert_eq!(rig.store.manifests_in_use(u64::MAX).await.unwrap().len(), 3);
}

async fn old_build_logs_and_workers_revoked_tokens_go_too(rig: Rig) {
    let mut runs = Vec::new();
    for age in ["old", "recent"] {
        for role in [Role::Worker, Role::Admin] {
            let name = format!("{age} {role}");
            let token = rig.store.add_token(&name, role, &name).await.unwrap();
            rig.store.revoke_token(token.id).await.unwrap();
        }
        rig.store.add_token(&format!("{age} valid"), Role::Worker, age).await.unwrap();
        let run = rig.submit(plan(&["a"])).await;
        rig.store.cancel(run, "enough").await.unwrap();
        // Its log is some compressed bytes that are at hand.
        rig.database.execute(&format!(
            "INSERT INTO build (state, priority, build_order, created_at_ms, finished_at_ms, log)
             SELECT 'built', 0, '', 0, finished_at_ms, sheet
             FROM run JOIN run_digest ON run_id = id WHERE id = {run}"
        ));
        runs.push(run);
        rig.advance(20 * DAY_MS);
    }
    assert_eq!(prune(&rig).await, runs[..1]);
    let names: Vec<_> = rig.store.tokens().await.unwrap().into_iter().map(|t| t.name).collect();
    let kept = ["ci", "old admin", "old valid", "recent worker", "recent admin", "recent valid"];
    assert_eq!(names, kept);
    for (build, is_pruned) in [(1, true), (2, false)] {
        let log = rig.store.build_log(BuildId(build)).await.unwrap().unwrap().0;
        assert!(!log.is_empty());
        assert_eq!(String::from_utf8_lossy(&log).contains("no longer kept"), is_pruned);
    }
}

async fn one_process_in_each_interval_gets_to_prune(rig: Rig) {
    let other = rig.second_store().await;
    for _ in 0..2 {
        let turns =
            tokio::join!(rig.store.take_turn_to_prune(1000), other.take_turn_to_prune(1000));
        assert_ne!(turns.0.unwrap(), turns.1.unwrap());
        rig.advance(1000);
    }
    let policy = Retention { logs_ms: None, builds_ms: Some(DAY_MS) };
    rig.store.set_retention(policy).await.unwrap();
    assert_eq!(other.retention().await.unwrap().policy, policy);
}
