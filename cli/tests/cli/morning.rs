//! What the dashboard and the commands tell of last night.

use serde_json::json;

use crate::lab::{Lab, wait_until};
use crate::project::Project;
use crate::service::Server;

impl Server<'_> {
    #[track_caller]
    fn shows(&self, path: &str, text: &str) {
        let page = self.page(path).expect(200).text;
        assert!(page.contains(text), "no `{text}` in /{path}: {page}");
    }

    fn night(&self) -> u64 {
        let run = self.fire();
        self.report(run);
        self.settle();
        run
    }
}

#[test]
#[ignore = "needs git"]
fn the_overview_is_not_green_after_a_night_that_did_not_build() {
    let lab = Lab::new("sm_90,gfx942");
    let (project, server) = (Project::create(&lab), lab.serve(""));
    server.call_as(&server.token, "POST /schedules", project.schedule()).expect(201);
    server.night();
    server.shows("", "the checkout failed");
    project.commit("Start", &[]);
    server.night();
    server.shows("", "Every suite passed");

    project.commit("Lose a semicolon", &[("broken", "sm_90 gfx942")]);
    server.night();
    server.shows("", "1 schedule left code untested");
    server.shows("", "href=\"/builds/3\"");
    let badge = format!("badge.svg?suite={}", server.get("/runs/2")["suite"].as_str().unwrap());
    server.shows(&badge, "not tested");
    server.shows("runs/3", "Nothing was tested");
    server.shows("runs/3", "href=\"/builds/3\"");

    project.commit("Find it", &[("broken", "")]);
    server.night();
    server.gpulane("schedule pause nightly").expect(0);
    server.shows("", "Every suite passed");
    server.shows("", "until it is resumed");
    server.shows(&badge, "passed");
}

#[test]
#[ignore = "needs git"]
fn a_culprit_shows_beside_its_test_and_the_search_does_not_bury_the_night() {
    let lab = Lab::new("sm_90,gfx942");
    let (project, server) = (Project::create(&lab), lab.serve(""));
    project.git("checkout --quiet -b develop");
    let mut schedule = project.schedule();
    schedule["branch"] = "develop".into();
    server.call_as(&server.token, "POST /schedules", &schedule).expect(201);
    project.commit("Start", &[]);
    server.night();
    let culprit = project.commit("Speed up <mul>", &[("mul", "gfx942")]);
    server.night();

    let finding = format!("broken by {} “Speed up &#60;mul&#62;”", &culprit[..10]);
    server.shows("", &finding);
    assert_eq!(server.get("/runs")["items"].as_array().unwrap().len(), 2);
    server.gpulane("diff").says("1 new failure");
    server.shows("schedules", "/runs?branch=bisect%2F1");
    server.shows("runs?branch=bisect%2F1", "href=\"/runs/3\"");

    let later = server.night();
    server.shows(&format!("runs/{later}/test?test=mul&arch=gfx942"), &finding);
}

#[test]
#[ignore = "needs git"]
fn a_builds_log_is_paged() {
    let lab = Lab::new("sm_90,gfx942");
    let (project, server) = (Project::create(&lab), lab.serve(""));
    project.commit("Start", &[]);
    let mut schedule = project.schedule();
    schedule["build"] = "printf 'first %s\\n' error; seq 700; false".into();
    server.call_as(&server.token, "POST /schedules", &schedule).expect(201);
    server.night();
    assert!(!server.page("builds/1").expect(200).text.contains("first error"));
    server.shows("builds/1", "/builds/1?page=1");
    server.shows("builds/1?page=1", "first error");
}

#[test]
fn a_failure_that_is_marked_as_known_is_no_longer_news() {
    let lab = Lab::new("sm_90");
    lab.suite("", &[("a", "false", ""), ("b", "false", "")]);
    lab.gpulane("run").expect(1);
    let server = lab.serve("--no-worker");
    server.shows("", "2 new failures in 1 suite");
    lab.gpulane("known add a --reason rounding").expect(0);
    server.shows("", "1 new failure in 1 suite");
    server.shows("runs/1", "+1 known");
    server.shows("runs/1/causes", "sm_90, known");
    lab.gpulane("known add b --reason rounding").expect(0);
    server.shows("", "Nothing new; 1 suite still failing");
}

#[test]
fn a_timeline_names_architectures_and_the_overview_a_quarantined_gpu() {
    let lab = Lab::new("sm_90");
    let server = lab.serve("");
    let request = json!({"suite": {"name": "s", "test": [{"name": "a", "command": "true"}]}});
    server.report(server.submit(&request));
    server.shows("runs/1/timeline", "<b class=\"arch\">sm_90</b>");

    let gpu = server.get("/devices")[0]["id"].as_str().unwrap().to_owned();
    let test =
        json!({"name": "a", "command": format!("gpulane simulate {gpu} sick; kill -ABRT $$")});
    server.submit(&json!({"suite": {"name": "s", "test": [test]}}));
    wait_until("the quarantine", || server.get("/devices")[0]["state"] == "quarantined");
    server.shows("", "quarantined");
}
