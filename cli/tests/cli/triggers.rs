//! Pushes and pull requests, as GitHub and GitLab announce them.

use serde_json::{Value, json};

use crate::lab::{Lab, wait_until};
use crate::project::Project;
use crate::receivers::{KEY, Receivers, ours, signature};
use crate::service::Server;

/// Returns the firings.
fn from_github(server: &Server, event: &str, body: &Value) -> Value {
    let body = body.to_string();
    let headers = [("x-github-event", event), ("x-hub-signature-256", &signature(&body))];
    server.call("POST //hooks/github", &headers, body.clone()).expect(200).json()
}

fn pull_request(action: &str, commit: &str, head_repository: Value) -> Value {
    json!({
        "action": action, "number": 7, "repository": {"full_name": "o/r"},
        "pull_request": {
            "head": {"sha": commit, "repo": head_repository},
            "base": {"ref": "main", "repo": {"id": 1}},
        },
    })
}

#[test]
#[ignore = "needs git"]
fn a_fork_runs_only_the_commit_approved_and_keeps_one_comment() {
    let (lab, receivers) = (Lab::new("sm_90,gfx942"), Receivers::start());
    let project = Project::create(&lab);
    receivers.heard().add_decoys(130);
    project.configure(&receivers, &["github"]);
    let server = project.serve("");
    let start = project.commit("Start", &[]);
    project.git("checkout --quiet --detach");
    let reviewed = project.commit("Reviewed", &[("add", "sm_90")]);
    let firings =
        from_github(&server, "pull_request", &pull_request("opened", &reviewed, json!({"id": 2})));
    assert_eq!(firings[0]["state"], "awaiting_approval");
    server.settle();
    assert!(ours(&receivers.heard().comments)[0]["body"].as_str().unwrap().contains(&reviewed));
    assert_eq!(server.get("/builds"), json!([]));

    // The branch moves on before the approval, and word of that comes late.
    let unreviewed = project.commit("Not reviewed", &[]);
    project.git("update-ref refs/pull/7/head HEAD");
    let approval = json!({"revision": reviewed});
    server
        .call_as(&server.new_token("submit"), "POST /schedules/nightly/approve", approval)
        .expect(403);
    server.gpulane(&format!("schedule approve nightly {unreviewed}")).expect(2);
    server.gpulane(&format!("schedule approve nightly {reviewed}")).expect(0);
    server.settle();
    let comments = ours(&receivers.heard().comments);
    assert!(
        comments.len() == 1
            && comments[0]["body"].as_str().unwrap().contains("new failures on sm_90")
    );
    assert_eq!(server.get("/runs/1")["branch"], "pull/7");
    server.gpulane(&format!("bisect 1 --good {start}")).expect(2).says("is of a fork");

    let deleted_fork = pull_request("synchronize", &unreviewed, Value::Null);
    assert_eq!(
        from_github(&server, "pull_request", &deleted_fork)[0]["state"],
        "awaiting_approval"
    );
    from_github(&server, "pull_request", &pull_request("closed", &unreviewed, Value::Null));
    server.gpulane(&format!("schedule approve nightly {unreviewed}")).expect(2);
    assert_eq!((project.built(), ours(&receivers.heard().issues)), (vec![reviewed], vec![]));
}

#[test]
#[ignore = "needs git"]
fn a_newer_push_cancels_the_older_and_only_signed_events_count() {
    let (lab, receivers) = (Lab::new("sm_90,gfx942"), Receivers::start());
    let project = Project::create(&lab);
    project.configure(&receivers, &["github", "gitlab"]);
    let server = project.serve("--lease 4s");
    let push = |branch: &str, commit: &str| {
        json!({
            "ref": format!("refs/heads/{branch}"), "after": commit,
            "repository": {"full_name": "o/r"}, "project": {"path_with_namespace": "o/r"},
        })
    };
    let from_gitlab = |event, key, body: &Value| {
        let headers = [("x-gitlab-event", event), ("x-gitlab-token", key)];
        server.call("POST //hooks/gitlab", &headers, body.to_string())
    };
    let older = project.commit("Slow to build", &[("hold", "")]);
    let body = push("main", &older);
    let forged = [("x-github-event", "push"), ("x-hub-signature-256", &signature("another body"))];
    server.call("POST //hooks/github", &forged, body.to_string()).expect(403);
    server.call("POST //hooks/github", &forged[..1], body.to_string()).expect(403);
    from_gitlab("Push Hook", "wrong", &body).expect(403);
    from_gitlab("Push Hook", KEY, &push("main", "--upload-pack=x")).expect(422);
    for ignored in [push("other", &older), push("main", &"0".repeat(40))] {
        assert_eq!(from_github(&server, "push", &ignored), json!([]));
    }
    assert_eq!([(); 2].map(|()| from_github(&server, "push", &body)[0]["run"].clone()), [1, 1]);
    wait_until("the build", || !project.built().is_empty());

    project.git("rm --quiet hold");
    let newer = project.commit("Quick", &[]);
    assert_eq!(
        from_gitlab("Push Hook", KEY, &push("main", &newer)).expect(200).json()[0]["run"],
        2
    );
    assert_eq!(server.report(1)["reason"], "a newer commit was pushed");
    assert_eq!(server.report(2)["status"], "passed");
    server.settle();
    assert_eq!(receivers.heard().status(&older, "sm_90"), "error: cancelled");
    assert!(receivers.heard().status(&newer, "sm_90").starts_with("success"));

    for (source, state) in [(1, "building"), (2, "awaiting_approval")] {
        let request = json!({"project": {"path_with_namespace": "o/r"}, "object_attributes": {
            "action": "open", "iid": source, "source_project_id": source, "target_project_id": 1,
            "target_branch": "main", "last_commit": {"id": newer},
        }});
        assert_eq!(
            from_gitlab("Merge Request Hook", KEY, &request).expect(200).json()[0]["state"],
            state
        );
    }
}

#[test]
fn an_event_that_comes_late_cancels_nothing_but_a_forced_push_back_does() {
    let (lab, receivers) = (Lab::new("sm_90"), Receivers::start());
    let project = Project(&lab);
    project.configure(&receivers, &["github"]);
    let server = project.serve("--no-worker");
    let push = |before: &str, after: &str| {
        let event = json!({
            "ref": "refs/heads/main", "before": before.repeat(40), "after": after.repeat(40),
            "repository": {"full_name": "o/r"},
        });
        from_github(&server, "push", &event)
    };
    assert_eq!(push("b", "c")[0]["run"], 1);
    assert_eq!(push("a", "b"), json!([]));
    assert_eq!(push("c", "b")[0]["run"], 2);
    assert_eq!(server.report(1)["reason"], "a newer commit was pushed");

    let mut moved = pull_request("synchronize", &"e".repeat(40), json!({"id": 1}));
    moved["before"] = "d".repeat(40).into();
    assert_eq!(from_github(&server, "pull_request", &moved)[0]["run"], 3);
    let opened = pull_request("opened", &"d".repeat(40), json!({"id": 1}));
    assert_eq!(from_github(&server, "pull_request", &opened), json!([]));
}

#[test]
#[ignore = "needs git"]
fn a_locked_pull_request_on_no_branch_gets_its_statuses_and_is_no_news() {
    let (lab, receivers) = (Lab::new("sm_90,gfx942"), Receivers::start());
    let project = Project::create(&lab);
    receivers.heard().is_locked = true;
    project.configure(&receivers, &["github", "gitlab", "slack"]);
    let server = project.serve("");
    let start = project.commit("Start", &[]);
    let head = project.commit("Break add", &[("add", "sm_90")]);
    project.git("update-ref refs/pull/7/head HEAD");
    from_github(&server, "pull_request", &pull_request("opened", &head, json!({"id": 1})));
    server.report(1);
    server.gpulane(&format!("bisect 1 --good {start}")).expect(0).says(&head);
    server.settle();

    let deliveries = server.get("/deliveries");
    let refused = deliveries.as_array().unwrap().iter().filter(|it| it["state"] == "refused");
    let refused: Vec<_> = refused.map(|it| &it["summary"]).collect();
    assert_eq!(refused, ["nightly: comment on pull request 7"]);
    let retry = |summary: &str| {
        let is_it = |it: &&Value| it["summary"].as_str().unwrap().starts_with(summary);
        let oldest = deliveries.as_array().unwrap().iter().rfind(is_it).unwrap();
        let route = format!("POST /deliveries/{}/retry", oldest["id"]);
        server.call_as(&server.token, &route, json!(null))
    };
    retry("gpulane/nightly/sm_90").expect(409);
    retry("nightly: comment").expect(200);
    let heard = receivers.heard();
    let on_gitlab = &heard.gitlab_statuses[&(head, "gpulane/nightly/sm_90".to_owned())];
    assert_eq!([&on_gitlab["state"], &on_gitlab["ref"]], ["failed", "refs/pull/7/head"]);
    assert!(heard.slack.is_empty(), "{:?}", heard.slack);
}
