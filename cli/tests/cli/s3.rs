//! Artifacts in a bucket, on an S3 server of the test's own.

use std::net::TcpListener;
use std::process::Command;

use gpulane_model::Digest;
use gpulane_test_database::TestDatabase;
use serde_json::json;

use crate::lab::{Lab, Running, verdicts};
use crate::retention::let_days_pass;
use crate::service::Server;

const SECRET: &str = "a-key-for-tests";

/// It serves the lab's folder `s3`, in which `bucket` is the one bucket. Start another after changing
/// the folder: rclone caches it, and with `--dir-cache-time 0s` it spins and can deadlock.
struct S3<'a> {
    lab: &'a Lab,
    url: String,
    _process: Running,
}

impl<'a> S3<'a> {
    fn start(lab: &'a Lab) -> Self {
        let mut rclone = lab.write("s3/bucket/not-ours", "").program("rclone");
        rclone.args(["serve", "s3", "s3", "--addr", "127.0.0.1:0"]);
        let process = Running::start(rclone.args(["--auth-key", &format!("tester,{SECRET}")]));
        let port = process.await_stderr("http://127.0.0.1:");
        let url = format!("http://127.0.0.1:{}", port.split('/').next().unwrap());
        Self { lab, url, _process: process }
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self.lab.command(arguments);
        command.envs([
            ("GPULANE_ARTIFACTS", "s3://bucket/gpu/lane"),
            ("AWS_ENDPOINT_URL", &self.url),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", "tester"),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
        ]);
        command
    }

    fn gpulane(&self, arguments: &str) -> crate::lab::Ran {
        Running::start(&mut self.command(arguments)).finish()
    }

    fn serve(&self, options: &str) -> Server<'a> {
        serve(self.lab, &mut self.command(&format!("serve --listen 127.0.0.1:0 {options}")))
    }
}

fn serve<'a>(lab: &'a Lab, command: &mut Command) -> Server<'a> {
    let process = Running::start(command);
    let url = process.await_stderr("listening on ").split(' ').next().unwrap().to_owned();
    Server { lab, process, url, token: lab.read("data/admin-token").trim().to_owned() }
}

fn digest(content: &str) -> Digest {
    Digest::from_bytes(blake3::hash(content.as_bytes()).as_bytes())
}

#[test]
#[ignore = "needs rclone"]
fn builds_and_attachments_travel_through_a_bucket_whose_keys_no_test_sees() {
    let lab = Lab::new("sm_90");
    let s3 = S3::start(&lab);
    // More than one part of an upload.
    lab.write("build/large", "x".repeat(11 << 20)).write("build/empty", "");
    let attach = r#"test -e build/empty && wc -c < build/large > "$GPULANE_OUTPUT_DIR/size""#;
    lab.suite("", &[("attach", attach, ""), ("keys", "! env | grep AWS_", "")]);
    let server = s3.serve("");
    let report = server.gpulane("run --ship build --arch sm_90 --json -").expect(0).json();
    assert_eq!(verdicts(&report), ["attach passed passed", "keys passed passed"]);
    server.gpulane("attachments 1 -o saved").expect(0);
    assert_eq!(lab.read("saved/sm_90/attach/1/size"), "11534336\n");
    assert!(!lab.path("data/artifacts").exists());

    let path = format!("/artifacts/{}", digest("right"));
    for wrong in ["wrong".to_owned(), "y".repeat(11 << 20)] {
        server.call_as(&server.token, &format!("PUT {path}"), wrong).expect(422);
        server.call_as(&server.token, &format!("GET {path}"), "").expect(404);
    }

    s3.gpulane("backup copy").expect(0).says("1 run and 4 files");
    s3.gpulane("restore copy --data-dir new --artifacts s3://bucket/new").expect(0).says("4 files");
    s3.gpulane("attachments 1 -o again --data-dir new --artifacts s3://bucket/new").expect(0);
    assert_eq!(lab.read("again/sm_90/attach/1/size"), "11534336\n");
}

#[test]
#[ignore = "needs rclone"]
fn pruning_a_bucket_spares_what_was_just_asked_for_and_what_is_not_ours() {
    let (lab, database) = (Lab::new(""), TestDatabase::sqlite());
    let store = format!("--database {}", database.url());
    let [wanted, unwanted] = ["wanted", "unwanted"].map(|content| {
        let digest = digest(content);
        lab.write(&format!("s3/bucket/gpu/lane/{:.2}/{digest}", digest.as_str()), content);
        digest
    });
    lab.write("s3/bucket/gpu/lane/notes.txt", "mine");
    let s3 = S3::start(&lab);
    s3.gpulane(&format!("token list {store}")).expect(0);
    s3.gpulane(&format!("retention --logs 1d --prune {store}")).expect(0).says("removed 0 files");
    let_days_pass(2, &database, &lab.path("s3"));
    let s3 = S3::start(&lab);
    // Not the server's turn.
    database.execute("UPDATE retention SET begun_at_ms = unixepoch() * 1000");
    let server = s3.serve(&format!("--no-worker {store}"));
    let missing = |digests: &[&Digest]| {
        let asked = json!({"digests": digests});
        server.call_as(&server.token, "POST /artifacts/missing", asked).expect(200).json()
    };
    assert_eq!(missing(&[&wanted]), json!({"digests": []}));
    s3.gpulane(&format!("retention --prune {store}")).expect(0).says("removed 1 file");
    assert_eq!(missing(&[&wanted, &unwanted]), json!({"digests": [unwanted]}));
    assert_eq!(lab.read("s3/bucket/gpu/lane/notes.txt"), "mine");
}

#[test]
#[ignore = "needs rclone"]
fn a_server_does_not_start_on_a_bucket_that_refuses_its_keys() {
    let lab = Lab::new("");
    let s3 = S3::start(&lab);
    let mut serve = s3.command("serve --no-worker --listen 127.0.0.1:0");
    let ran = Running::start(serve.env("AWS_SECRET_ACCESS_KEY", "mistyped")).finish();
    assert!(
        !ran.expect(3)
            .says("cannot use the artifact store")
            .says("Signature")
            .stderr
            .contains("mistyped")
    );
}

#[test]
fn without_keys_no_metadata_service_is_asked() {
    let (lab, stand_in) = (Lab::new(""), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}", stand_in.local_addr().unwrap());
    let mut serve = lab.command("serve --no-worker --listen 127.0.0.1:0 --artifacts s3://bucket");
    serve.env("AWS_METADATA_ENDPOINT", &url).env("AWS_ENDPOINT_URL", &url);
    Running::start(&mut serve).finish().expect(2).says("AWS_ALLOW_HTTP");
    serve.env("AWS_ALLOW_HTTP", "true").env("AWS_ACCESS_KEY_ID", "");
    Running::start(&mut serve).finish().expect(2).says("--s3-instance-credentials");
    stand_in.set_nonblocking(true).unwrap();
    assert!(stand_in.accept().is_err());
}

#[test]
fn an_endpoint_that_the_client_would_refuse_is_explained() {
    let (lab, stand_in) = (Lab::new(""), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = stand_in.local_addr().unwrap();
    let mut serve = lab.command("serve --no-worker --listen 127.0.0.1:0 --artifacts s3://bucket");
    serve.env("AWS_ACCESS_KEY_ID", "tester").env("AWS_SECRET_ACCESS_KEY", SECRET);
    serve.env("AWS_ENDPOINT_URL", address.to_string());
    Running::start(&mut serve).finish().expect(2).says("must be a URL");
    serve.env("AWS_ENDPOINT_URL", format!("http://{address}")).env("AWS_ALLOW_HTTP", "false");
    Running::start(&mut serve).finish().expect(2).says("AWS_ALLOW_HTTP=true");
}

#[test]
fn the_databases_password_does_not_reach_the_servers_own_tests() {
    let lab = Lab::new("sm_90");
    let mut command = lab.command("serve --listen 127.0.0.1:0");
    let server = serve(&lab, command.env("PGPASSWORD", SECRET).env("OTHER", "kept"));
    let request = crate::service::request_of(&[r#"test "$OTHER,$PGPASSWORD" = kept,"#]);
    assert_eq!(server.report(server.submit(&request))["status"], "passed");
}
