//! Schedules, from a git repository to the morning's reports.

use std::time::UNIX_EPOCH;

use gpulane_test_database::TestDatabase;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::{Lab, Running, exists, results, wait_until};
use crate::project::Project;
use crate::receivers::{Receivers, ours};

const GPUS: &str = "sm_90,gfx942";

#[test]
#[ignore = "needs git"]
fn the_commit_among_thirty_is_found_and_reported_across_a_crash() {
    thirty_commits("");
}

#[test]
#[ignore = "needs git and PostgreSQL"]
fn the_commit_among_thirty_is_found_on_postgres() {
    let database = TestDatabase::postgres();
    thirty_commits(&format!("--database '{}'", database.url()));
}

fn thirty_commits(database: &str) {
    let (lab, receivers) = (Lab::new(GPUS), Receivers::start());
    let (project, options) = (Project::create(&lab), format!("--lease 4s {database}"));
    receivers.heard().add_decoys(3);
    project.configure(&receivers, &["github"]);
    let mut commits = vec![project.commit("Start", &[])];
    let server = project.serve(&options);
    assert_eq!(server.report(server.fire())["status"], "passed");
    drop(server);

    for number in 1..30 {
        commits.push(match number {
            14 => project.commit("Lose a semicolon", &[("broken", "sm_90 gfx942")]),
            15 => project.commit("Find it", &[("broken", "")]),
            20 => project.commit("Speed up mul for @team", &[("mul", "gfx942")]),
            _ => project.commit(&format!("Change {number}"), &[]),
        });
    }
    let second = (UNIX_EPOCH.elapsed().unwrap().as_secs() + 4) % 60;
    let timed = format!("[[schedule]]\ncron = '{second} * * * * *'\nskip_unchanged = true");
    lab.write("server.toml", lab.read("server.toml").replace("[[schedule]]", &timed));
    receivers.heard().limits_next = true;
    let server = project.serve(&options);
    wait_until("the bisection's second build", || project.built().len() >= 4);
    server.process.signal(Signal::KILL);
    drop(server);
    let server = project.serve(&options);
    server.settle();

    let issues = ours(&receivers.heard().issues);
    let body = issues[0]["body"].as_str().unwrap();
    assert_eq!((issues.len(), &issues[0]["state"]), (1, &json!("open")));
    assert!(
        body.contains(&format!("broken by {} `Speed up mul for @team`", commits[20])),
        "{body}"
    );
    assert!(
        body.contains("new failures on gfx942") && body.contains("https://gpus.example.com/runs/2")
    );
    assert!(!body.split('`').step_by(2).any(|outside_code| outside_code.contains('@')), "{body}");
    assert!(
        project.built().len() <= 8 && project.built().contains(&commits[14]),
        "{:?}",
        project.built()
    );
    {
        let heard = receivers.heard();
        assert_eq!(heard.status(&commits[0], "gfx942"), "success: 2 of 2 passed (simulated GPUs)");
        assert_eq!(heard.status(&commits[29], "sm_90"), "success: 2 of 2 passed (simulated GPUs)");
        assert!(heard.status(&commits[29], "gfx942").starts_with("failure: 1 new failure, 1 of 2"));
        assert_eq!(
            (heard.statuses.len(), heard.limits_next, heard.calls_while_limited),
            (4, false, 0)
        );
    }
    let page = server.page("schedules").expect(200).text;
    assert!(page.contains(&format!("broken by {}", commits[20])) && page.contains("delivered"));
    let probe = server.get("/runs/3/report.json");
    assert_eq!((results(&probe).len(), &probe["priority"]), (1, &json!(-100)));

    project.commit("Mend mul", &[("mul", "")]);
    server.fire();
    server.settle();
    let issues = ours(&receivers.heard().issues);
    assert_eq!((issues.len(), &issues[0]["state"]), (1, &json!("closed")));
}

#[test]
#[ignore = "needs git"]
fn a_host_without_a_gpu_builds_and_a_failed_build_is_no_failed_test() {
    let lab = Lab::new(GPUS);
    let project = Project::create(&lab);
    let server = lab.serve("--no-build --lease 4s");
    let _builder =
        server.worker("builder", &server.new_token("worker"), "--build-only --simulate ''");
    let mut schedule = project.schedule();
    (schedule["ship"], schedule["cron"]) = ("out".into(), "30 2 * * *".into());
    server.call_as(&server.token, "POST /schedules", &schedule).expect(201);
    let night = || server.report(server.fire());

    let report = night();
    assert!(
        report["reason"].as_str().unwrap().starts_with("the checkout failed: git fetch"),
        "{report}"
    );
    let first = project.commit("Start", &[]);
    let report = night();
    assert_eq!(
        (&report["status"], &report["suite"]),
        (&json!("passed"), &json!("libm")),
        "{report}"
    );
    assert_eq!((report["revision"].as_str(), results(&report).len()), (Some(&*first), 4));

    project.commit("Break AMD", &[("broken", "gfx942")]);
    let report = night();
    assert_eq!(report["reason"], "the build failed for gfx942 (exit status 2)");
    assert_eq!((&report["status"], results(&report).len()), (&json!("incomplete"), 2));
    server
        .gpulane("schedule log 3")
        .expect(0)
        .says("error: expected ;")
        .says("CUDA_VISIBLE_DEVICES=\n");
    project.commit("Break both", &[("broken", "gfx942 sm_90")]);
    let report = night();
    assert_eq!((&report["status"], results(&report).len()), (&json!("incomplete"), 0));
    server.gpulane("show last").says("the build failed");
    for (path, text) in [
        ("schedules", "the build failed for gfx942"),
        ("builds/3", "error: expected ;"),
        ("runs/4", "the build failed"),
        ("", "libm"),
        ("runs", "incomplete"),
        ("status", "libm"),
        ("trends", "libm"),
    ] {
        assert!(server.page(path).expect(200).text.contains(text), "{path}");
    }
    server.gpulane("schedule show nightly").expect(0).says("the build failed for gfx942");

    schedule["build"] = "echo $$ > \"$HOME/pid\"; exec sleep 600".into();
    server.call_as(&server.token, "PUT /schedules/nightly", &schedule).expect(200);
    let (run, pid) = (server.fire(), lab.await_line("home/pid"));
    server.gpulane(&format!("cancel {run}")).expect(0).says("cancelled");
    wait_until("the build to be killed", || !exists(&pid));
    assert_eq!(server.get("/builds")[0]["state"], "cancelled");
}

#[test]
#[ignore = "needs git"]
fn an_unchanged_revision_is_skipped_and_a_paused_schedule_waits() {
    let lab = Lab::new(GPUS);
    let (project, server) = (Project::create(&lab), lab.serve(""));
    project.commit("Start", &[]);
    let mut schedule = project.schedule();
    (schedule["cron"], schedule["skip_unchanged"]) = ("*/2 * * * * *".into(), true.into());
    server.call_as(&server.token, "POST /schedules", &schedule).expect(201);
    wait_until("a skip", || {
        server.get("/schedules/nightly/firings").to_string().contains("\"skipped\"")
    });
    assert_eq!(server.get("/runs")["items"].as_array().unwrap().len(), 1);
    server.gpulane("schedule pause nightly").expect(0);
    assert!(server.get("/schedules/nightly")["next_at_ms"].is_null());
    server.gpulane("schedule list").expect(0).says("paused");
    assert_eq!(server.report(server.fire())["status"], "passed");
    let bearer = format!("Bearer {}", server.token);
    let form = [("authorization", bearer.as_str()), ("origin", &server.url)];
    server.call("POST //schedules/nightly/run", &form, "").expect(303);
    assert_eq!(server.report(3)["status"], "passed");
    server.gpulane("schedule resume nightly").expect(0);
    assert!(server.get("/schedules/nightly")["next_at_ms"].is_u64());
    server.call("POST //schedules/nightly/pause?paused=true", &form, "").expect(303);
    assert!(server.page("schedules").text.contains("Paused."));
}

#[test]
#[ignore = "needs git"]
fn tests_share_builds_and_only_a_confirmed_commit_is_blamed() {
    let lab = Lab::new("sm_90:2");
    let (project, server) = (Project::create(&lab), lab.serve(""));
    let suite = |more: &str| {
        format!(
            "test = [{{ name = 'add', command = 'sh out/sm_90/add' }}, {more}
            {{ name = 'mul', command = 'sh out/sm_90/mul' }},
            {{ name = 'driver', command = 'test ! -e \"$HOME/upgraded\"' }},
            {{ name = 'flaky', command = 'test ! -e \"$HOME/upgraded\" || ! mkdir \"$HOME/once\"' }}]"
        )
    };
    project.commit("Start", &[("gpulane.toml", &suite(""))]);
    let mut schedule = project.schedule();
    (schedule["archs"], schedule["bisect"]) = (json!(["sm_90"]), false.into());
    server.call_as(&server.token, "POST /schedules", &schedule).expect(201);
    server.report(server.fire());
    project.commit("One", &[]);
    let both = project.commit("Two", &[("add", "sm_90"), ("mul", "sm_90")]);
    let added = project
        .commit("Three", &[("gpulane.toml", &suite("{ name = 'new', command = 'false' },"))]);
    project.commit("Four", &[]);
    lab.write("home/upgraded", "");
    server.report(server.fire());
    let theirs = json!({"suite": {"name": "nightly", "test": [{"name": "add", "command": "true"}]}, "branch": "main"});
    server.report(server.submit(&theirs));
    server.settle();
    let changes = &server.report(server.fire())["archs"][0]["changes"];
    assert_eq!(changes["baseline"], 2, "a schedule is held to its own last run");

    server.gpulane("bisect 1").expect(2).says("no such failure");
    server.gpulane("bisect 2 --good=--help").expect(2).says("whole id");
    (server.gpulane("bisect 2").expect(3))
        .says(&format!("add on sm_90: broken by {both} \"Two\" by \"Ada\""))
        .says(&format!("mul on sm_90: broken by {both}"))
        .says(&format!("new on sm_90: broken by {added}"))
        .says("flaky on sm_90: no commit: it is flaky")
        .says("now fails too");
    server.gpulane("bisect 2 --test mul").expect(0).says(&both);
    server.gpulane("bisect 2 --test mul --test mull").expect(2).says("\"mull\" does not fail");
    assert_eq!(server.gpulane("show last --json").json()["id"], 4, "and not a bisection's run");
    assert_eq!(
        lab.read("home/builds").lines().count(),
        3 + 3,
        "three nights, and each commit between once"
    );
}

#[test]
#[ignore = "needs git"]
fn a_change_of_compiler_blames_no_commit() {
    let lab = Lab::new("sm_90");
    let (project, server) = (Project::create(&lab), lab.serve(""));
    let mut schedule = project.schedule();
    (schedule["archs"], schedule["bisect"]) = (json!(["sm_90"]), false.into());
    schedule["build"] = "cat \"$HOME/miscompiles\" > mul; ./build.sh {arch}".into();
    server.call_as(&server.token, "POST /schedules", &schedule).expect(201);
    project.commit("Start", &[]);
    assert_eq!(server.report(server.fire())["status"], "passed");
    project.commit("Innocent", &[]);
    lab.write("home/miscompiles", "sm_90");
    assert_eq!(server.report(server.fire())["status"], "failed");
    server.gpulane("bisect 2").expect(3).says("now fails too");

    let tip = project.git("rev-parse HEAD");
    let same = server.gpulane(&format!("bisect 2 --good {tip}")).expect(3);
    same.says("not found: \"the same revision passed before");
}

#[test]
#[ignore = "needs git"]
fn a_status_without_an_architecture_is_mended_and_one_bad_address_stops_no_mail() {
    let (lab, receivers) = (Lab::new("sm_90"), Receivers::start());
    let project = Project::create(&lab);
    project.configure(&receivers, &["github", "email"]);
    let config = (lab.read("server.toml"))
        .replace(r#"archs = ["sm_90","gfx942"]"#, "")
        .replace("./build.sh {arch}", "test -e ~/mended && ./build.sh sm_90")
        .replace("to = [", "to = ['gone@example.com', ")
        .replace("['nightly']", "['nightly', 'weekyl']");
    lab.write("server.toml", config);
    let (server, commit) = (project.serve(""), project.commit("Start", &[]));
    server.process.await_stderr("names \"weekyl\", but there is no such");
    let night = || {
        server.fire();
        server.settle();
        receivers.heard().statuses[&(commit.clone(), "gpulane/nightly".to_owned())]["state"].clone()
    };
    assert_eq!(night(), "failure");
    assert_eq!(receivers.heard().mails.len(), 1);
    assert!(server.get("/deliveries").to_string().contains("gone@example.com: permanent error"));
    lab.write("home/mended", "");
    assert_eq!(night(), "success");
}

#[test]
#[ignore = "needs git"]
fn a_repository_is_bisected_without_a_server_and_left_as_it_was() {
    let lab = Lab::new(GPUS);
    let project = Project::create(&lab);
    project.commit("Start", &[]);
    project.commit("One", &[]);
    let culprit = project.commit("Two", &[("mul", "sm_90")]);
    let tip = project.commit("Three", &[]);
    lab.write("repo/mul", "not committed");
    let bisect = |options: &str| {
        let mut command = lab.command(&format!("bisect --build './build.sh {{arch}}' {options}"));
        Running::start(command.current_dir(lab.path("repo"))).finish()
    };
    bisect("--good HEAD~3").expect(0).says(&format!("mul on sm_90: broken by {culprit}"));
    bisect("--good HEAD~3 --bad HEAD~2").expect(3).says("no test fails");
    bisect("--good=--all").expect(2).says("no commit");
    assert_eq!(
        (project.git("rev-parse HEAD"), project.git("status --short")),
        (tip, "M mul".into())
    );
    assert_eq!(lab.path("data").read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "needs git"]
fn receivers_that_are_down_lose_nothing_and_no_secret_shows() {
    let (lab, receivers) = (Lab::new(GPUS), Receivers::start());
    let project = Project::create(&lab);
    project.configure(&receivers, &["gitlab", "slack", "webhook", "email"]);
    lab.write(
        "server.toml",
        lab.read("server.toml").replace("[[schedule]]", "[[schedule]]\nbisect = false"),
    );
    let server = project.serve("");
    project.commit("Start", &[]);
    server.fire();
    server.settle();
    assert_eq!(receivers.heard().slack.len(), 0, "a green night is no news");

    receivers.heard().is_down = true;
    let broken = project.commit("Break add", &[("add", "sm_90")]);
    assert_eq!(server.report(server.fire())["status"], "failed");
    wait_until("each receiver to be tried", || {
        let all = server.get("/deliveries");
        all.as_array().unwrap().iter().filter(|it| it["error"].is_string()).count() == 4
    });
    let mut shown =
        ["/deliveries", "/schedules", "/builds/1/log", "/runs/1/log?test=add&arch=sm_90"]
            .map(|path| server.call_as(&server.token, &format!("GET {path}"), "").expect(200).text)
            .concat();
    server.process.signal(Signal::TERM);
    shown += &server.process.finish().stderr;
    assert!(
        shown.contains("502 Bad Gateway") && shown.contains("HOME=") && !shown.contains("s3cret"),
        "{shown}"
    );

    receivers.heard().is_down = false;
    let server = project.serve("--lease 4s");
    server.fire();
    server.settle();
    {
        let heard = receivers.heard();
        assert_eq!(
            [heard.slack.len(), heard.events.len(), heard.mails.len()],
            [1; 3],
            "the same failure is no news"
        );
        assert!(
            heard.slack[0].contains("&lt;!channel&gt;") && !heard.slack[0].contains("<!"),
            "{}",
            heard.slack[0]
        );
        assert_eq!(heard.events[0]["report"]["archs"][0]["new_failures"][0]["test"], "add");
        assert!(
            heard.mails[0].contains("Subject: nightly: new failures on sm_90"),
            "{}",
            heard.mails[0]
        );
        let state = |arch| {
            &heard.gitlab_statuses[&(broken.clone(), format!("gpulane/nightly/{arch}"))]["state"]
        };
        assert_eq!([state("sm_90"), state("gfx942")], ["failed", "success"]);
    }

    let gpu = lab.devices()[0]["id"].as_str().unwrap().to_owned();
    lab.gpulane(&format!("simulate {gpu} sick")).expect(0);
    let check =
        json!({"suite": {"name": "s", "test": [{"name": "t", "command": "false"}]}, "wait": "1s"});
    server.submit(&check);
    wait_until("word of the quarantine", || {
        receivers.heard().slack.iter().any(|it| it.contains("is quarantined"))
    });
}

#[test]
fn a_bad_schedule_is_refused_with_its_cause() {
    let lab = Lab::new("sm_90");
    let server = lab.serve("--no-worker");
    let good = json!({"name": "n", "cron": "30 2 * * *", "repository": "/r", "build": "make {arch}", "archs": ["sm_90"]});
    for (key, value, field) in [
        ("cron", json!("61 2 * * *"), "cron"),
        ("cron", json!("0 0 30 2 *"), "cron"),
        ("cron", json!("é"), "cron"),
        ("cron", json!("0 0 2 * * ? 2026"), "cron"),
        ("branch", json!("refs/heads/main"), "branch"),
        ("time_zone", json!("Mars/Olympus"), "time_zone"),
        ("name", json!("../n"), "name"),
        ("branch", json!("--upload-pack=x"), "branch"),
        ("repository", json!("--upload-pack=x"), "repository"),
        ("repository", json!("https://me:s3cret@example.com/r"), "repository"),
        ("suite", json!("../gpulane.toml"), "suite"),
        ("archs", json!([]), "build"),
        ("archs", json!(["sm_91"]), "archs[0]"),
        ("build", json!({"gfx942": "make"}), "build"),
        ("corn", json!(""), "corn"),
    ] {
        let mut bad = good.clone();
        bad[key] = value;
        let answer = server.call_as(&server.token, "POST /schedules", &bad).expect(422);
        assert!(
            answer.json()["field"] == field && !answer.text.contains("s3cret"),
            "{}",
            answer.text
        );
    }
    assert_eq!(server.get("/schedules"), Value::Array(Vec::new()));
    let [mine, theirs] = [(); 2].map(|()| server.new_token("submit"));
    server.call_as(&mine, "POST /schedules", &good).expect(201);
    server.call_as(&mine, "POST /schedules", &good).expect(409);
    server.call_as(&theirs, "DELETE /schedules/n", "").expect(403);
    server.call_as(&mine, "DELETE /schedules/n", "").expect(204);
    server.call_as(&mine, "POST /schedules/n/run", "").expect(404);

    let slack = "[[slack]]\nname = 's'\nschedules = ['n']\nurl =";
    for (config, cause) in [
        ("[[schedule]]\nname = 'n'\nrepository = '/r'\ncron = 'x'".to_owned(), "schedule[0].cron"),
        (format!("\u{feff}{slack} 'https://example.com/s3cret'"), "line 4: write a secret as"),
        ("[[schedule]]\nbuild = { sm90 = 'make' }".to_owned(), "sm90"),
        (format!("{slack} {{ env = 'UNSET' }}"), "UNSET: it is not set"),
    ] {
        let refused =
            lab.write("bad.toml", config).gpulane("serve --config bad.toml --listen 127.0.0.1:0");
        assert!(!refused.expect(2).says(cause).stderr.contains("s3cret"));
    }
}
