//! Servers, workers and databases that are killed or frozen while runs are under way.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread::sleep;
use std::time::Duration;

use gpulane_test_database::TestDatabase;
use rustix::process::Signal;
use serde_json::Value;

use crate::lab::{Lab, results, verdicts, wait_until};
use crate::postgres_cluster::PostgresCluster;
use crate::service::{Server, request_of};

/// Makes each story a test on SQLite and another on PostgreSQL. It is given the database's URL.
macro_rules! on_both {
    ($($story:ident),+ $(,)?) => {
        mod sqlite {$(
            #[test]
            fn $story() {
                super::$story(super::TestDatabase::sqlite().url());
            }
        )+}

        mod postgres {$(
            #[test]
            #[ignore = "needs PostgreSQL"]
            fn $story() {
                super::$story(super::TestDatabase::postgres().url());
            }
        )+}
    };
}

on_both!(
    a_server_killed_at_any_moment_loses_no_run_and_repeats_no_test,
    a_server_killed_with_its_own_worker_ends_every_run,
    a_frozen_workers_test_goes_to_another_and_its_late_result_changes_nothing,
    a_test_whose_worker_freezes_every_time_is_errored,
    a_follower_carries_on_through_a_restart,
);

/// Spread over accepting a run, handing it out and storing its results.
const KILL_AFTER_MS: [u64; 8] = [0, 130, 7, 310, 45, 20, 220, 80];

/// A server that comes back on the address that it had.
struct Site<'a> {
    lab: &'a Lab,
    options: String,
    address: String,
}

impl<'a> Site<'a> {
    fn new(lab: &'a Lab, database: &str, options: &str) -> Self {
        // A loopback address of its own, so that no other test takes its port while it is down.
        static SITES: AtomicU8 = AtomicU8::new(2);
        let [.., high, low] = std::process::id().to_be_bytes();
        let address = format!("127.{high}.{low}.{}:0", SITES.fetch_add(1, Ordering::Relaxed));
        Self { lab, options: format!("--database '{database}' {options}"), address }
    }

    /// Dropping it kills it, with SIGKILL.
    fn serve(&mut self) -> Server<'a> {
        let server = self.lab.serve(&format!("--listen {} {}", self.address, self.options));
        self.address = server.url.trim_start_matches("http://").to_owned();
        server
    }
}

/// Each test adds a line of its own to the file `executed`, and the last one fails.
fn counted_run(lab: &Lab, name: usize, tests: usize) -> Value {
    let command =
        |test| format!("echo {name}/t{test} >> executed; sleep 0.02; [ {test} != {} ]", tests - 1);
    let commands: Vec<String> = (0..tests).map(command).collect();
    in_lab(lab, &commands.iter().map(String::as_str).collect::<Vec<_>>())
}

fn in_lab(lab: &Lab, commands: &[&str]) -> Value {
    let mut request = request_of(commands);
    request["root"] = lab.path("").to_str().into();
    request
}

/// For a run from [`counted_run`]. Returns how many attempts were lost.
#[track_caller]
fn assert_one_right_verdict_each(report: &Value, tests: usize) -> usize {
    let names: BTreeSet<&str> =
        results(report).iter().map(|r| r["test"].as_str().unwrap()).collect();
    assert_eq!((names.len(), results(report).len()), (tests, tests));
    let mut losses = 0;
    for result in results(report) {
        let right = if result["test"] == format!("t{}", tests - 1) { "failed" } else { "passed" };
        let attempts = result["attempts"].as_array().unwrap().iter().filter(|a| a["late"] == false);
        let (lost, answers): (Vec<_>, Vec<_>) = attempts.partition(|a| a["outcome"] == "lost");
        let expected = if lost.len() == 3 { ("errored", 0) } else { (right, 1) };
        assert_eq!((result["verdict"].as_str().unwrap(), answers.len()), expected, "{result:#}");
        losses += lost.len();
    }
    losses
}

#[track_caller]
fn assert_each_executed_once(lab: &Lab, tests: usize) {
    let executed = lab.read("executed");
    assert_eq!(
        (executed.lines().count(), BTreeSet::from_iter(executed.lines()).len()),
        (tests, tests)
    );
}

fn await_running_test(server: &Server) {
    wait_until("a test to run", || {
        server.get("/devices").as_array().unwrap().iter().any(|gpu| gpu["running"][0].is_object())
    });
}

fn await_results(server: &Server, run: u64, count: usize) {
    wait_until("results", || {
        server.get(&format!("/runs/{run}/results?limit=5000"))["items"][count - 1].is_object()
    });
}

/// Returns the last server, and the runs that were acknowledged.
fn kill_repeatedly<'a>(site: &mut Site<'a>, mut server: Server<'a>) -> (Server<'a>, Vec<u64>) {
    let mut runs = Vec::new();
    for (round, ms) in KILL_AFTER_MS.into_iter().enumerate() {
        runs.push(server.submit(&counted_run(site.lab, round, 12)));
        if round % 2 == 1 {
            await_results(&server, runs[round], 1);
        }
        sleep(Duration::from_millis(ms));
        drop(server);
        server = site.serve();
    }
    (server, runs)
}

fn a_server_killed_at_any_moment_loses_no_run_and_repeats_no_test(database: &str) {
    let lab = Lab::new("sm_90:2");
    let mut site = Site::new(&lab, database, "--no-worker");
    let server = site.serve();
    let token = server.new_token("worker");
    let _workers = ["a", "b"].map(|name| server.worker(name, &token, ""));

    let (server, runs) = kill_repeatedly(&mut site, server);
    for &run in &runs {
        assert_eq!(assert_one_right_verdict_each(&server.report(run), 12), 0);
    }
    assert_each_executed_once(&lab, 12 * runs.len());
}

fn a_server_killed_with_its_own_worker_ends_every_run(database: &str) {
    let lab = Lab::new("sm_90:2");
    let mut site = Site::new(&lab, database, "--lease 5s");
    let server = site.serve();
    let (server, runs) = kill_repeatedly(&mut site, server);
    for (round, run) in runs.into_iter().enumerate() {
        let report = server.report(run);
        assert_one_right_verdict_each(&report, 12);
        for result in results(&report).iter().filter(|result| result["verdict"] != "errored") {
            let line = format!("{round}/{}", result["test"].as_str().unwrap());
            assert!(lab.read("executed").lines().any(|executed| executed == line), "{line}");
        }
    }
}

fn a_frozen_workers_test_goes_to_another_and_its_late_result_changes_nothing(database: &str) {
    let lab = Lab::new("sm_90");
    let server = Site::new(&lab, database, "--no-worker --lease 3s").serve();
    let token = server.new_token("worker");
    let frozen = server.worker("frozen", &token, "");
    let fails_the_first_time =
        "mkdir first || exit 0; until [ -e wake ]; do sleep 0.05; done; exit 1";
    let run = server.submit(&in_lab(&lab, &[fails_the_first_time, "true"]));
    await_running_test(&server);
    wait_until("the test to begin", || lab.path("first").exists());
    frozen.signal(Signal::STOP);

    let other = server.worker("other", &token, "");
    let before = server.report(run);
    assert_eq!(verdicts(&before), ["t0 passed lost,passed", "t1 passed passed"]);
    other.signal(Signal::TERM);
    other.finish().expect(0);

    lab.write("wake", "");
    frozen.signal(Signal::CONT);
    wait_until("the late result", || {
        server.report(run)["results"][0]["attempts"][2]["late"] == true
    });
    let mut after = server.report(run);
    for result in after["results"].as_array_mut().unwrap() {
        result["attempts"].as_array_mut().unwrap().retain(|attempt| attempt["late"] == false);
    }
    assert_eq!(after, before);
    assert_eq!(server.report(server.submit(&request_of(&["true"])))["status"], "passed");
}

fn a_test_whose_worker_freezes_every_time_is_errored(database: &str) {
    let lab = Lab::new("sm_90");
    let server = Site::new(&lab, database, "--no-worker --lease 2s").serve();
    let worker = server.worker("worker", &server.new_token("worker"), "");
    let run = server.submit(&request_of(&["sleep 600"]));
    for _ in 0..3 {
        await_running_test(&server);
        worker.signal(Signal::STOP);
        wait_until("the lease to run out", || server.get("/workers")[0].is_null());
        worker.signal(Signal::CONT);
    }
    let report = server.report(run);
    assert!(verdicts(&report)[0].starts_with("t0 errored lost,lost,lost"), "{report:#}");
    assert_eq!(report["status"], "incomplete");
}

fn a_follower_carries_on_through_a_restart(database: &str) {
    let lab = Lab::new("sm_90");
    let waits =
        "echo > waiting; until [ -e go ]; do sleep 0.05; done; echo > gone; echo boom; exit 1";
    lab.suite("", &[("before", "true", ""), ("during", waits, ""), ("later", "true", "")]);
    let mut site = Site::new(&lab, database, "--no-worker");
    let server = site.serve();
    let _worker = server.worker("worker", &server.new_token("worker"), "");
    let follower = server.start("run --json report.json");
    lab.await_line("waiting");
    await_results(&server, 1, 1);

    drop(server);
    follower.await_stderr("cannot reach");
    lab.write("go", "").await_line("gone");
    let server = site.serve();
    follower.finish().expect(1).says("boom");
    let report: Value = serde_json::from_str(&lab.read("report.json")).unwrap();
    assert_eq!(
        verdicts(&report),
        ["before passed passed", "during failed failed", "later passed passed"]
    );
    assert_eq!(server.get("/runs")["items"].as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn when_one_of_two_servers_is_killed_the_other_finishes_its_run() {
    let (lab, database) = (Lab::new("sm_90:2"), TestDatabase::postgres());
    let doomed = Site::new(&lab, database.url(), "--no-worker --lease 4s").serve();
    let survivor = Site::new(&lab, database.url(), "--no-worker --lease 4s --data-dir b").serve();
    let token = doomed.new_token("worker");
    let _workers = [doomed.worker("cut-off", &token, ""), survivor.worker("spared", &token, "")];

    let run = doomed.submit(&counted_run(&lab, 0, 200));
    await_results(&survivor, run, 20);
    drop(doomed);
    let report = survivor.report(run);
    assert_one_right_verdict_each(&report, 200);
    assert_eq!(report["archs"][0]["counts"]["passed"], 199);
    wait_until("the lease to run out", || survivor.get("/workers")[1].is_null());
}

#[test]
#[ignore = "needs PostgreSQL's initdb and pg_ctl"]
fn a_run_carries_on_through_restarts_of_postgres() {
    let (lab, cluster) = (Lab::new("sm_90:2"), PostgresCluster::create());
    let server = Site::new(&lab, &cluster.url(), "--no-worker").serve();
    let _worker = server.worker("worker", &server.new_token("worker"), "");
    let run = server.submit(&counted_run(&lab, 0, 600));

    // The second is a crash, after which PostgreSQL recovers from its log.
    for (results, mode) in [(10, "fast"), (200, "immediate")] {
        await_results(&server, run, results);
        cluster.stop(mode);
        server.call_as(&server.token, "GET /runs", "").expect(503);
        cluster.start();
    }
    assert_eq!(assert_one_right_verdict_each(&server.report(run), 600), 0);
    assert_each_executed_once(&lab, 600);
}
