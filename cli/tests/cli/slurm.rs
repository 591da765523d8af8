//! A server that starts its own workers, with scripts standing in for Slurm's commands.

use std::time::Duration;

use gpulane_test_database::TestDatabase;
use serde_json::{Value, json};

use crate::lab::{Lab, Running, results, wait_until};
use crate::service::{Server, request_of};

/// Job N is the folder `jobs/N`. It is pending until [`start_job`] runs its script.
const SBATCH: &str = r#"cd "$(dirname "$0")"; echo >> calls
[ -e refusal ] && { cat refusal >&2; exit 1; }
mkdir -p jobs; id=1; until mkdir jobs/$id 2>/dev/null; do id=$((id + 1)); done
cd jobs/$id; cat > script; env > environment; printf '%s\n' "$@" > options
echo PENDING > state; sed -n 's/^--job-name=//p' options > name; echo $id"#;
const SQUEUE: &str = r#"cd "$(dirname "$0")"; echo >> polls
[ -e outage ] && { echo 'Unable to contact slurm controller' >&2; exit 1; }
for id in $(ls jobs); do echo "$(cat jobs/$id/name)|$id|$(cat jobs/$id/state)|Resources"; done"#;
const SCANCEL: &str = r#"echo CANCELLED > "$(dirname "$0")/jobs/$2/state""#;
/// The server's URL is not known until it listens, so jobs read it from a file.
const ON_NODE: &str = r#"for word; do
    shift; [ "$word" = --server=http://127.0.0.1:1 ] && word=--server=$(cat "$(dirname "$0")/url")
    set -- "$@" "$word"
done; exec gpulane "$@""#;

/// `pool` is more lines for a pool of sm_90. `slurm/` in the lab comes first on the server's PATH.
pub fn serve<'a>(lab: &'a Lab, pool: &str, options: &str) -> Server<'a> {
    lab.script("on-node", ON_NODE);
    let [program, logs] = ["on-node", ""].map(|name| json!(lab.path(name)));
    let locks = json!(format!("--lock-dir={}", lab.path("locks").display()));
    lab.write(
        "slurm.toml",
        format!(
            "server = 'http://127.0.0.1:1'\nprogram = {program}\nlog_dir = {logs}\npoll = '200ms'
            [[pool]]\nname = 'h100'\narch = 'sm_90'\nidle_exit = '3s'\nworker_options = [{locks}]\n{pool}"
        ),
    );
    let mut command = lab
        .command(&format!("serve --listen 127.0.0.1:0 --no-worker --slurm slurm.toml {options}"));
    let path = command.get_envs().find(|(name, _)| *name == "PATH").unwrap().1.unwrap();
    let path = format!("{}:{}", lab.path("slurm").display(), path.display());
    command.env("PATH", path).env("SLURM_CONF", lab.path("slurm.conf"));
    let process = Running::start(command.env("SERVERS_SECRET", "hunter2"));
    let url = process.await_stderr("listening on ").split(' ').next().unwrap().to_owned();
    lab.write("url", &url);
    Server { lab, process, url, token: lab.read("data/admin-token").trim().to_owned() }
}

#[track_caller]
pub fn await_reason(server: &Server, text: &str) {
    let reason = || server.get("/queue")[0]["reason"].as_str().unwrap_or_default().to_owned();
    wait_until(text, || reason().contains(text));
}

pub fn await_revocations(server: &Server) {
    let is_over = |token: &Value| token["role"] != "worker" || !token["revoked_at_ms"].is_null();
    wait_until("revocations", || server.get("/tokens").as_array().unwrap().iter().all(is_over));
}

const POOL: &str = "gres = 'gpu:h100:2'\nmax_workers = 3\nsimulate = 'sm_90:2'\n";

fn stand_in_lab() -> Lab {
    let lab = Lab::new("");
    lab.script("slurm/sbatch", SBATCH)
        .script("slurm/squeue", SQUEUE)
        .script("slurm/scancel", SCANCEL);
    lab
}

fn count(lab: &Lab, log: &str) -> usize {
    lab.read(&format!("slurm/{log}")).len()
}

fn await_polls(lab: &Lab) {
    let before = count(lab, "polls");
    wait_until("more polls", || count(lab, "polls") > before + 4);
}

fn start_job(lab: &Lab, id: u32) -> Running {
    lab.await_line(&format!("slurm/jobs/{id}/name"));
    lab.write(&format!("slurm/jobs/{id}/state"), "RUNNING");
    Running::start(lab.program("bash").arg(format!("slurm/jobs/{id}/script")))
}

#[test]
fn a_job_has_its_own_token_from_submission_until_it_ends() {
    let lab = stand_in_lab();
    let server = serve(&lab, &format!("{POOL}setup = 'export SITE=ours'"), "");
    let run =
        server.submit(&request_of(&[r#"[ "$SITE" = ours ] && ! env | grep -q =gpulane_"#; 2]));
    await_reason(&server, "Slurm pool h100: job 1 is pending (Resources)");

    let [script, options, environment] =
        ["script", "options", "environment"].map(|name| lab.read(&format!("slurm/jobs/1/{name}")));
    let token = script.split_once("GPULANE_TOKEN=").unwrap().1.split(' ').next().unwrap();
    assert!(options.contains("--gres=gpu:h100:2\n--time=240\n"), "{options}");
    assert!(!options.contains(token) && !environment.contains(token));
    assert!(!environment.contains("hunter2") && !environment.contains("GPULANE_"), "{environment}");
    server.call_as(token, "POST /runs", request_of(&["true"])).expect(403);

    start_job(&lab, 1).finish().expect(0).says("there is no work");
    assert_eq!(server.report(run)["status"], "passed");
    lab.write("slurm/jobs/1/state", "COMPLETED");
    await_revocations(&server);
    server.call_as(token, "POST /runs", request_of(&["true"])).expect(401);
    assert_eq!(count(&lab, "calls"), 1);
}

#[test]
fn the_limit_holds_through_a_restart_and_an_outage_and_unwanted_jobs_are_withdrawn() {
    let lab = stand_in_lab();
    let server = serve(&lab, POOL, "");
    let run = server.submit(&request_of(&["true"; 50]));
    await_polls(&lab);
    drop(server);
    let server = serve(&lab, POOL, "");
    lab.write("slurm/outage", "");
    await_reason(&server, "squeue failed: Unable to contact slurm controller");
    std::fs::remove_file(lab.path("slurm/outage")).unwrap();
    await_polls(&lab);
    assert_eq!(count(&lab, "calls"), 3);

    server.gpulane(&format!("cancel {run}")).expect(0);
    await_revocations(&server);
    assert_eq!((lab.read("slurm/jobs/3/state"), count(&lab, "calls")), ("CANCELLED\n".into(), 3));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn two_servers_share_one_limit() {
    let (lab, database) = (stand_in_lab(), TestDatabase::postgres());
    let options = format!("--database '{}'", database.url());
    let servers = [serve(&lab, POOL, &options), serve(&lab, POOL, &options)];
    let run = servers[0].submit(&request_of(&["true"; 20]));
    await_reason(&servers[1], "is pending");
    await_polls(&lab);
    assert_eq!(count(&lab, "calls"), 3);
    start_job(&lab, 1).finish().expect(0);
    assert_eq!(results(&servers[0].report(run)).len(), 20);
}

#[test]
fn work_that_no_pool_suits_starts_nothing() {
    let lab = stand_in_lab();
    let server = serve(&lab, &format!("{POOL}memory_mib = 1000"), "");
    let mut requests = [(); 5].map(|()| request_of(&["true"]));
    requests[0]["archs"] = json!(["gfx942"]);
    requests[1]["labels"] = json!(["cuda-13"]);
    requests[2]["simulated"] = json!(false);
    requests[3]["suite"]["test"][0]["gpus"] = json!(3);
    requests[4]["suite"]["test"][0]["memory_mib"] = json!(1001);
    for mut request in requests {
        request["wait"] = json!("500ms");
        assert_eq!(server.report(server.submit(&request))["status"], "incomplete");
    }
    assert_eq!(count(&lab, "calls"), 0);
}

#[test]
fn refusals_and_jobs_that_die_at_once_back_off_and_say_why() {
    let lab = stand_in_lab();
    lab.write("slurm/refusal", "sbatch: error: invalid partition specified: gpu\n");
    let server = serve(&lab, POOL, "");
    let run = server.submit(&request_of(&["true"; 6]));
    await_reason(&server, "backing off, since sbatch failed: invalid partition specified: gpu");
    wait_until("three tries", || count(&lab, "calls") == 3);
    std::thread::sleep(Duration::from_millis(600));
    assert_eq!(count(&lab, "calls"), 3);

    std::fs::remove_file(lab.path("slurm/refusal")).unwrap();
    await_reason(&server, "job 1 is pending");
    lab.write("slurm/jobs/1/state", "FAILED");
    await_reason(&server, "job 1 ended FAILED before its worker connected; see /");
    start_job(&lab, 2).finish().expect(0);
    assert_eq!(server.report(run)["status"], "passed");
}

#[test]
fn a_bad_file_stops_the_server_from_starting() {
    let lab = Lab::new("");
    lab.write("slurm.toml", "sever = 'x'");
    lab.gpulane("serve --listen 127.0.0.1:0 --slurm slurm.toml").expect(2).says("`sever`");
}
