//! Metrics, readiness and logs.

use gpulane_test_database::TestDatabase;
use regex::Regex;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::{Lab, Running, wait_until};
use crate::postgres_cluster::PostgresCluster;
use crate::service::{Server, request_of};

fn scrape(server: &Server) -> String {
    server.call_as(&server.token, "GET //metrics", "").expect(200).text
}

#[track_caller]
fn assert_shows(server: &Server, lines: &[&str]) {
    let text = scrape(server);
    for line in lines {
        assert!(text.lines().any(|shown| shown == *line), "no `{line}` in:\n{text}");
    }
}

#[test]
fn metrics_follow_the_queue_the_fleet_and_the_verdicts() {
    let lab = Lab::new("sm_90:2");
    let server = lab.serve("--no-worker");
    server.call("GET //metrics", &[], "").expect(401);
    server.call_as(&server.new_token("read"), "GET //metrics", "").expect(200);
    server.call("GET //readyz", &[], "").expect(200);
    let run = server.submit(&request_of(&["true", "true", "false"]));
    assert_shows(
        &server,
        &[
            r#"gpulane_queue_waiting_jobs{arch="sm_90"} 3"#,
            r#"gpulane_queue_stuck_jobs{arch="sm_90"} 3"#,
            r#"gpulane_http_requests_total{route="/metrics",status="401"} 1"#,
            r#"gpulane_http_requests_total{route="/api/v1/runs",status="201"} 1"#,
            "gpulane_unfinished_runs 1",
            "gpulane_workers 0",
        ],
    );
    let _worker = server.worker("w", &server.token, "");
    server.report(run);
    assert_shows(
        &server,
        &[
            r#"gpulane_queue_waiting_jobs{arch="sm_90"} 0"#,
            r#"gpulane_verdicts_total{arch="sm_90",verdict="passed"} 2"#,
            r#"gpulane_verdicts_total{arch="sm_90",verdict="failed"} 1"#,
            r#"gpulane_gpus{arch="sm_90",state="idle"} 2"#,
            r#"gpulane_gpus{arch="sm_90",state="quarantined"} 0"#,
            "gpulane_workers 1",
        ],
    );

    let alerts = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/prometheus/alerts.yml");
    let (alerts, text) = (std::fs::read_to_string(alerts).unwrap(), scrape(&server));
    for name in Regex::new(r"gpulane_\w+").unwrap().find_iter(&alerts).map(|name| name.as_str()) {
        assert!(text.contains(&format!("\n{name}")), "the alerts use {name}");
    }
}

#[test]
fn a_nightly_that_nobody_builds_and_an_undelivered_report_show() {
    let (lab, database) = (Lab::new(""), TestDatabase::sqlite());
    let server = lab.serve(&format!("--no-worker --database {}", database.url()));
    assert_shows(&server, &["gpulane_waiting_builds 0", "gpulane_pending_reports 0"]);
    let schedule = json!({"name": "n", "repository": lab.path("repository"), "archs": ["sm_90"]});
    server.call_as(&server.token, "POST /schedules", schedule).expect(201);
    let _firing = server.start("schedule run n");
    wait_until("a build", || scrape(&server).contains("\ngpulane_waiting_builds 1\n"));
    database.execute(
        "INSERT INTO delivery (receiver, summary, state, created_at_ms, at_ms, payload)
         VALUES ('a', '', 'pending', 0, 0, ''), ('b', '', 'refused', 0, 0, '')",
    );
    assert_shows(&server, &["gpulane_pending_reports 1"]);
}

#[test]
#[ignore = "needs promtool"]
fn prometheus_can_read_the_metrics() {
    let lab = Lab::new("sm_90");
    let server = lab.serve("");
    server.report(server.submit(&request_of(&["true"])));
    // Only this command of promtool's reads OpenMetrics, and it wants a time on each sample.
    let timed = |line: &str| format!("{line}{}\n", if line.starts_with('#') { "" } else { " 1" });
    lab.write("metrics", scrape(&server).lines().map(timed).collect::<String>());
    let mut promtool = lab.program("promtool");
    promtool.args(["tsdb", "create-blocks-from", "openmetrics", "metrics", "blocks"]);
    Running::start(&mut promtool).finish().expect(0).says("NUM SERIES");

    // As the older format, in which 3 is for style: it takes a counter's `_total` for no counter.
    let mut promtool = lab.write("plain", scrape(&server)).program("promtool");
    promtool.args(["check", "metrics"]).stdin(std::fs::File::open(lab.path("plain")).unwrap());
    let ran = Running::start(&mut promtool).finish();
    assert!(matches!(ran.code, Some(0 | 3)), "{ran:?}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_server_is_ready_only_while_its_database_answers() {
    let (lab, cluster) = (Lab::new(""), PostgresCluster::create());
    let server = lab.serve(&format!("--no-worker --database '{}'", cluster.url()));
    assert_shows(&server, &["gpulane_workers 0"]);
    cluster.stop("fast");
    server.call("GET //readyz", &[], "").expect(503);
    server.call("GET //healthz", &[], "").expect(200);
    cluster.start();
    wait_until("readiness", || server.call("GET //readyz", &[], "").status == 200);
}

#[test]
fn json_logs_are_an_object_a_line_to_the_last_error() {
    let lab = Lab::new("");
    let events = |text: &str| -> Vec<Value> {
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let server = lab.serve("--no-worker --log-format json");
    server.call("GET //readyz", &[], "").expect(200);
    server.process.signal(Signal::TERM);
    let logged = events(&server.process.finish().expect(0).stderr);
    assert!(
        logged.iter().all(|event| event["timestamp"].is_string() && event["level"].is_string())
    );
    assert!(logged.iter().any(|event| event["message"].to_string().contains("listening on")));

    let mut refused = lab.command("serve --lease 1ms");
    let logged = events(&Running::start(refused.env("GPULANE_LOG_FORMAT", "JSON")).finish().stderr);
    assert_eq!(logged[0]["level"], "ERROR");
    assert_eq!(logged[0]["message"], "--lease must be at least 1s");
}
