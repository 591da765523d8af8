//! The REST API, as a client with `curl` meets it.

use serde_json::{Value, json};

use crate::lab::{Lab, Running, results, verdicts};
use crate::service::request_of;

#[test]
fn a_posted_run_can_be_read_in_every_form() {
    let lab = Lab::new("sm_90:2");
    let server = lab.serve("");
    let id = server.submit(&request_of(&["test -z \"$(ls)\"", "echo '<b>'; exit 1", "true"]));
    assert_eq!(
        verdicts(&server.report(id)),
        ["t0 passed passed", "t1 failed failed", "t2 passed passed"]
    );
    assert_eq!(server.get("/runs/1/report.json"), lab.report("1"));
    assert_eq!(server.get("/runs?status=failed")["items"][0]["archs"][0]["counts"]["failed"], 1);
    assert_eq!(server.get("/runs/1/results?verdict=failed")["items"][0]["test"], "t1");
    let first = server.get("/runs/1/results?limit=2");
    let rest = server.get(&format!("/runs/1/results?after={}", first["next"]));
    assert_eq!((rest["items"].as_array().unwrap().len(), &rest["next"]), (1, &Value::Null));

    let text = |path: &str| {
        server.call_as(&server.token, &format!("GET /runs/1/{path}"), "").expect(200).text
    };
    assert_eq!(text("log?test=t1&arch=sm_90"), "<b>\n");
    assert!(
        text("report.xml").contains("<failure")
            && text("report.md").contains("| failed | sm_90 | `t1` |")
    );
    let events = text("events");
    assert!(
        events.matches("event: result").count() == 3 && events.contains("event: end"),
        "{events}"
    );
    let bearer = format!("Bearer {}", server.token);
    let resumed = server.call(
        "GET /runs/1/events",
        &[("authorization", &bearer), ("last-event-id", "2")],
        "",
    );
    assert_eq!(resumed.text.matches("event: result").count(), 1);

    let again = server.call_as(&server.token, "POST /runs/1/rerun", "").expect(201).json();
    assert_eq!(verdicts(&server.report(again["id"].as_u64().unwrap())), ["t1 failed failed"]);
}

#[test]
fn an_idempotency_key_gives_one_run() {
    let lab = Lab::new("sm_90");
    let server = lab.serve("");
    let bearer = format!("Bearer {}", server.token);
    let headers = [("authorization", bearer.as_str()), ("idempotency-key", "k")];
    let post = |command| server.call("POST /runs", &headers, request_of(&[command]).to_string());
    assert_eq!([(); 2].map(|()| post("true").expect(201).json()["id"].clone()), [1, 1]);
    post("false").expect(422);
    assert_eq!(server.get("/runs")["items"].as_array().unwrap().len(), 1);
}

#[test]
fn bad_requests_get_a_problem_that_names_the_field_and_store_nothing() {
    let lab = Lab::new("sm_90");
    let server = lab.serve("");
    let with_test = |test: Value| {
        json!({"suite": {"name": "s", "test": [{"name": "a", "command": "true"}, test]}})
            .to_string()
    };
    let nested = format!("{{\"suite\": {{\"features\": {{\"x\": {}", "[".repeat(100_000));
    let ship =
        json!({"suite": {"name": "s"}, "shipment": {"manifest": "0".repeat(64), "built_at": []}});
    for (request, body, status, field) in [
        (
            "POST /runs",
            with_test(json!({"name": "b", "command": 7})),
            422,
            json!("suite.test[1].command"),
        ),
        (
            "POST /runs",
            with_test(json!({"name": "b\0", "command": "x"})),
            422,
            json!("suite.test[1].name"),
        ),
        (
            "POST /runs",
            with_test(json!({"name": "b", "command": "x", "timout": "1s"})),
            422,
            json!("suite.test[1].timout"),
        ),
        (
            "POST /runs",
            json!({"suite": {"name": "s"}, "archs": ["sm_91"]}).to_string(),
            422,
            json!("archs[0]"),
        ),
        ("POST /runs", ship.to_string(), 422, json!("shipment.manifest")),
        ("POST /runs", nested, 422, json!("suite.features.x")),
        ("POST /runs", "{".into(), 400, Value::Null),
        ("POST /tokens", " ".repeat((1 << 20) + 1), 413, Value::Null),
        ("GET /runs?limit=0", String::new(), 400, json!("limit")),
        ("GET /runs?status=green", String::new(), 400, json!("status")),
        ("GET /runs?suite=%00", String::new(), 422, Value::Null),
        ("GET /runs/x", String::new(), 400, Value::Null),
        ("GET /runs/9/results", String::new(), 404, Value::Null),
        ("PUT /runs", String::new(), 405, Value::Null),
        ("GET /nothing", String::new(), 404, Value::Null),
    ] {
        let problem = server.call_as(&server.token, request, &body).expect(status).json();
        assert_eq!(problem["field"], field, "{request} {body:.80}: {problem}");
    }
    assert_eq!(server.get("/runs")["items"], json!([]));
}

#[test]
fn every_operation_needs_a_token_and_each_role_has_its_own() {
    let lab = Lab::new("sm_90");
    let server = lab.serve("--no-worker");
    server.call("GET //healthz", &[], "").expect(200);
    assert!(!server.call("GET //api/docs/", &[], "").expect(200).text.contains("https://"));
    let document = server.call("GET //api/openapi.json", &[], "").expect(200).json();
    let [read, submit, worker] = ["read", "submit", "worker"].map(|role| server.new_token(role));
    for (path, operations) in document["paths"].as_object().unwrap() {
        let path =
            path.replace("{digest}", &"0".repeat(64)).replace("{id}", "1").replace("{name}", "n");
        for (method, operation) in operations.as_object().unwrap() {
            let request = format!("{} /{path}", method.to_uppercase());
            server.call(&request, &[], "").expect(401);
            server.call_as("gpulane_wrong", &request, "").expect(401);
            let tag = operation["tags"][0].as_str().unwrap();
            if method != "get" || matches!(tag, "tokens" | "worker protocol") {
                server.call_as(&read, &request, "").expect(403);
            }
            if matches!(tag, "tokens" | "worker protocol") {
                server.call_as(&submit, &request, "").expect(403);
            }
            if !matches!(tag, "artifacts" | "worker protocol") {
                server.call_as(&worker, &request, "").expect(403);
            }
        }
    }

    server.call_as(&submit, "POST /runs", request_of(&["true"])).expect(201);
    server.call_as(&server.new_token("submit"), "POST /runs/1/cancel", "").expect(403);
    assert_eq!(
        server.call_as(&submit, "POST /runs/1/cancel", "").expect(200).json()["status"],
        "cancelled"
    );
    server.call_as(&read, "GET /runs/1", "").expect(200);
    server.gpulane("token create --role read --name elsewhere --database other.db").expect(0);
    assert!(!server.gpulane("token list").expect(0).stdout.contains("elsewhere"));
    server.gpulane("token revoke 2").expect(0);
    server.call_as(&read, "GET /runs/1", "").expect(401);
    let stored = [lab.path("data/gpulane.db"), lab.path("data/gpulane.db-wal")]
        .map(|file| std::fs::read(file).unwrap());
    assert!(!stored.concat().windows(submit.len()).any(|bytes| bytes == submit.as_bytes()));
}

#[test]
fn public_reading_is_a_setting_and_allows_nothing_else() {
    let lab = Lab::new("sm_90");
    let server = lab.serve("--public-read");
    assert_eq!(results(&server.report(server.submit(&request_of(&["true"])))).len(), 1);
    server.call("GET /runs/1", &[], "").expect(200);
    server.call("POST /runs", &[], request_of(&["true"]).to_string()).expect(401);
    server.call("GET /tokens", &[], "").expect(401);
}

#[test]
fn a_worker_of_another_version_is_told_which_side_to_upgrade() {
    let lab = Lab::new("sm_90");
    let server = lab.serve("--no-worker");
    let refusal = server
        .call_as(&server.token, "POST /workers", json!({"protocol": 999, "new": 1}))
        .expect(409);
    assert!(refusal.text.contains("upgrade the server"), "{}", refusal.text);
}

#[test]
fn tokens_never_cross_a_network_in_the_clear() {
    let lab = Lab::new("sm_90");
    lab.gpulane("serve --listen 0.0.0.0:0").expect(2).says("--tls-cert");
    let mut command = lab.command("runs --server http://gpus.invalid");
    Running::start(command.env("GPULANE_TOKEN", "secret")).finish().expect(2).says("unencrypted");

    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    lab.write("cert.pem", issued.cert.pem()).write("key.pem", issued.signing_key.serialize_pem());
    let server = lab.serve("--tls-cert cert.pem --tls-key key.pem");
    assert!(server.url.starts_with("https://"));
    lab.suite("archs = ['sm_90']", &[("t", "true", "")]);
    server.gpulane("run --ca-cert cert.pem").expect(0);
    server.gpulane("runs").expect(3);
}

#[test]
fn the_admin_token_goes_only_to_this_users_own_live_server() {
    let (mine, theirs) = (Lab::new("sm_90"), Lab::new("sm_90"));
    let url = mine.serve("--no-worker").url;
    let mode =
        std::os::unix::fs::MetadataExt::mode(&mine.path("data/admin-token").metadata().unwrap());
    assert_eq!(mode & 0o077, 0);
    let _squatter =
        theirs.serve(&format!("--no-worker --listen {}", url.trim_start_matches("http://")));
    mine.gpulane(&format!("runs --server {url}")).expect(2).says("needs a token");
}

#[test]
#[ignore = "needs schemathesis"]
fn schemathesis_finds_no_server_error() {
    let lab = Lab::new("sm_90");
    // No worker, since the commands that it makes up must never be run.
    let server = lab.serve("--no-worker");
    server.submit(&request_of(&["true"]));
    let mut fuzz = lab.program("schemathesis");
    fuzz.args([
        "run",
        &format!("{}/api/openapi.json", server.url),
        "--checks",
        "not_a_server_error",
    ]);
    fuzz.args(["--header", &format!("Authorization: Bearer {}", server.token), "--seed", "1"]);
    fuzz.args([
        "--phases",
        "examples,fuzzing",
        "--max-examples",
        "15",
        "--suppress-health-check",
        "all",
    ]);
    // These wait or stream by design, or would revoke the token in use.
    for operation in ["get_events", "get_progress", "wait_for_news", "revoke_token"] {
        fuzz.args(["--exclude-operation-id", operation]);
    }
    Running::start(fuzz.env("NO_PROXY", "127.0.0.1")).finish().expect(0);
}
