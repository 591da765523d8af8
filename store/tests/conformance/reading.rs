use gpulane_model::protocol::Assignment;
use gpulane_model::{Log, Outcome, ResultFilter, RunFilter, RunId, RunStatus};
use gpulane_store::StoreError;
use serde_json::{Value, json};

use crate::rig::{Rig, hello, numbered, plan, plan_of, report, sm_90};

on_both!(
    runs_are_filtered_and_paged_newest_first,
    results_are_filtered_and_a_search_is_plain_text,
    pages_of_results_miss_nothing_while_more_arrive,
    an_attempt_keeps_all_that_was_reported,
    each_attempt_has_its_own_log_of_any_bytes,
);

async fn runs_are_filtered_and_paged_newest_first(rig: Rig) {
    let mut ids = Vec::new();
    for (suite, branch) in [("libc", "main"), ("omp", "main"), ("libc", "fix"), ("libc", "main")] {
        let options = json!({"suite": {"name": suite}, "branch": branch});
        ids.push(rig.submit(plan_of(json!(["a"]), options)).await);
    }
    rig.store.cancel(ids[1], "enough").await.unwrap();
    let index = |id: RunId| ids.iter().position(|other| *other == id).unwrap();
    for (filter, expected, next) in [
        (json!({}), &[3, 2, 1, 0][..], None),
        (json!({"suite": "libc", "branch": "main"}), &[3, 0], None),
        (json!({"status": RunStatus::Cancelled}), &[1], None),
        (json!({"suite": "none"}), &[], None),
        (json!({"limit": 2}), &[3, 2], Some(ids[2].0)),
        (json!({"limit": 2, "before": ids[2]}), &[1, 0], None),
    ] {
        let filter: RunFilter = serde_json::from_value(filter).unwrap();
        let page = rig.store.runs(&filter).await.unwrap();
        let found: Vec<usize> = page.items.iter().map(|run| index(run.id)).collect();
        assert_eq!((&found[..], page.next), (expected, next), "{filter:?}");
    }
}

async fn results_are_filtered_and_a_search_is_plain_text(rig: Rig) {
    let on_amd = json!({"name": "a_b", "archs": ["gfx942"]});
    let on_nvidia = ["Math/Sin", "100%", "axb", r"c\d", "it's ?", "Größe"]
        .map(|name| json!({"name": name, "archs": ["sm_90"]}));
    let tests: Value = on_nvidia.into_iter().chain([on_amd]).collect();
    let run = rig.submit(plan_of(tests, json!({"archs": ["sm_90", "gfx942"]}))).await;
    let axb_fails = |job: &Assignment| {
        report(job, if job.tests[0] == "axb" { Outcome::Failed } else { Outcome::Passed })
    };
    rig.connect(hello("w", &[("sm_90", 1), ("gfx942", 1)])).await.work(axb_fails).await;

    for (filter, expected) in [
        (json!({"arch": "gfx942"}), &["a_b"][..]),
        (json!({"verdict": "failed"}), &["axb"]),
        (json!({"blocking": true}), &["axb"]),
        (json!({"blocking": false, "search": "b"}), &["a_b"]),
        (json!({"test": "100%"}), &["100%"]),
        (json!({"test": "math/sin"}), &[]),
        (json!({"search": "h/sIN"}), &["Math/Sin"]),
        (json!({"search": "grö"}), &["Größe"]),
        (json!({"search": "%"}), &["100%"]),
        (json!({"search": "_"}), &["a_b"]),
        (json!({"search": "\\"}), &[r"c\d"]),
        (json!({"search": "'s ?"}), &["it's ?"]),
    ] {
        let filter: ResultFilter = serde_json::from_value(filter).unwrap();
        let page = rig.store.results(run, &filter).await.unwrap();
        let found: Vec<&str> = page.items.iter().map(|result| &*result.test).collect();
        assert_eq!(found, expected, "{filter:?}");
    }
    let nul = ResultFilter { search: Some("\0".into()), ..Default::default() };
    assert!(matches!(rig.store.results(run, &nul).await, Err(StoreError::NulInText)));
    let unknown = rig.store.results(RunId(run.0 + 1), &ResultFilter::default()).await;
    assert!(matches!(unknown, Err(StoreError::NoSuchRun(_))));
}

async fn pages_of_results_miss_nothing_while_more_arrive(rig: Rig) {
    let run = rig.submit(plan_of(numbered(25), json!({}))).await;
    let mut worker = rig.worker("w").await;
    let first = worker.take().await;
    worker.pass_all().await;
    let mut filter = ResultFilter { limit: Some(5), ..Default::default() };
    let mut seen = Vec::new();
    loop {
        let page = rig.store.results(run, &filter).await.unwrap();
        worker.send(first.iter().map(|job| report(job, Outcome::Passed)).collect()).await;
        seen.extend(page.items);
        let Some(next) = page.next else { break };
        filter.after = Some(next as u32);
    }
    assert!(seen.iter().map(|result| result.sequence).eq(1..=25));
    assert_eq!(seen, rig.results(run).await);
}

async fn an_attempt_keeps_all_that_was_reported(rig: Rig) {
    let run = rig.submit(plan(&["a"])).await;
    let mut worker = rig.worker("host").await;
    let mut sent = report(&worker.take_one().await, Outcome::Crashed);
    sent.driver = Some("580.65".into());
    let case = &mut sent.cases[0];
    (case.exit_code, case.signal, case.output_bytes) = (Some(-1), Some(11), 5 << 32);
    worker.send(vec![sent.clone()]).await;

    let [kept] = rig.results(run).await.remove(0).attempts.try_into().unwrap();
    assert_eq!((kept.number, kept.outcome, kept.late), (1, Outcome::Crashed, false));
    assert_eq!((kept.exit_code, kept.signal, kept.output_bytes), (Some(-1), Some(11), 5 << 32));
    assert_eq!((kept.started_at_ms, kept.duration_ms), (5, 10));
    assert_eq!((&*kept.host, kept.driver, kept.devices), ("host", sent.driver, sent.devices));
    assert_eq!(kept.notes, ["a note"]);
}

async fn each_attempt_has_its_own_log_of_any_bytes(rig: Rig) {
    let run = rig.submit(plan_of(json!(["a"]), json!({"retries": 9}))).await;
    let logs = [b"\0\xff\x1b[0m]]>".to_vec(), Vec::new(), vec![7; 1 << 20], b"late".to_vec()];
    let mut worker = rig.worker("w").await;
    for log in &logs {
        let mut failed = report(&worker.take_one().await, Outcome::Failed);
        failed.cases[0].log = Log(log.clone());
        if log == b"late" {
            rig.store.cancel(run, "enough").await.unwrap();
        }
        worker.send(vec![failed]).await;
    }

    let log = async |test, arch, number| {
        rig.store.log(run, test, arch, number).await.unwrap().map(|log| log.0)
    };
    for (number, expected) in (1..).zip(&logs) {
        assert!(log("a", sm_90(), Some(number)).await.as_ref() == Some(expected), "{number}");
    }
    assert!(log("a", sm_90(), None).await.as_ref() == Some(&logs[2]));
    assert_eq!(log("a", sm_90(), Some(0)).await, None);
    assert_eq!(log("a", sm_90(), Some(5)).await, None);
    assert_eq!(log("b", sm_90(), None).await, None);
    assert_eq!(log("a", "gfx942".parse().unwrap(), None).await, None);
}
