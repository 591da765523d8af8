//! A git repository with a build and a suite, for schedules to test.

use serde_json::{Value, json};

use crate::lab::{Lab, Running, wait_until};
use crate::receivers::{KEY, Receivers, SLACK_PATH, TOKEN};
use crate::service::Server;

/// A test fails on the architectures that the file of its name lists.
const BUILD: &str = r#"echo "$GPULANE_REVISION $1" >> "$HOME/builds"
env
if grep -qs "$1" broken; then echo 'error: expected ;'; exit 2; fi
while [ -e hold ] && [ ! -e "$HOME/go" ]; do sleep 0.05; done
mkdir -p out/$1
for test in add mul; do
    if grep -qs "$1" $test; then echo 'echo "error: @all <!channel> is wrong"; exit 1'; else echo env; fi > out/$1/$test
done"#;

const SUITE: &str = r#"name = "libm"
test = [{ name = "add", command = "sh out/{arch}/add" }, { name = "mul", command = "sh out/{arch}/mul" }]"#;

pub struct Project<'a>(pub &'a Lab);

impl<'a> Project<'a> {
    pub fn create(lab: &'a Lab) -> Self {
        lab.script("repo/build.sh", BUILD)
            .write("repo/gpulane.toml", SUITE)
            .write("home/builds", "");
        let project = Self(lab);
        project.git("init --quiet --initial-branch main");
        project
    }

    pub fn git(&self, arguments: &str) -> String {
        let mut git = self.0.program("git");
        git.args(["-C", "repo", "-c", "user.name=Ada", "-c", "user.email=ada@example.com"]);
        let ran = Running::start(git.args(shlex::split(arguments).unwrap())).finish();
        ran.expect(0).stdout.trim().to_owned()
    }

    /// Returns the commit's id.
    pub fn commit(&self, subject: &str, files: &[(&str, &str)]) -> String {
        for (name, content) in files {
            self.0.write(&format!("repo/{name}"), content);
        }
        self.git("add --all");
        self.git(&format!("commit --quiet --allow-empty -m '{subject}'"));
        self.git("rev-parse HEAD")
    }

    pub fn schedule(&self) -> Value {
        json!({
            "name": "nightly", "repository": self.0.path("repo"), "branch": "main",
            "build": "./build.sh {arch}", "suite": "gpulane.toml", "archs": ["sm_90", "gfx942"],
        })
    }

    /// Writes `server.toml`, with the schedule and a receiver of each of these kinds.
    pub fn configure(&self, to: &Receivers, kinds: &[&str]) {
        let Receivers { url, smtp_port, .. } = to;
        self.0
            .write("token", format!("{TOKEN}\r\n"))
            .write("slack", format!("{url}{SLACK_PATH}\n"));
        let mut config = "public_url = 'https://gpus.example.com'\n[[schedule]]\n".to_owned();
        for (key, value) in self.schedule().as_object().unwrap() {
            config += &format!("{key} = {value}\n");
        }
        let forge = "repository = 'o/r'\ntoken = { file = 'token' }\n\
            webhook_secret = { env = 'HOOK_KEY' }\ntriggers = ['push', 'pull_request']";
        for &kind in kinds {
            let own = match kind {
                "github" => format!("api_url = '{url}'\n{forge}"),
                "gitlab" => format!("api_url = '{url}/api/v4'\n{forge}"),
                "slack" => "url = { file = 'slack' }".to_owned(),
                "webhook" => format!("url = '{url}/events'\nsecret = {{ env = 'HOOK_KEY' }}"),
                _ => format!(
                    "host = '127.0.0.1'\nport = {smtp_port}\nsecurity = 'none'\n\
                     from = 'bot@example.com'\nto = ['team@example.com']"
                ),
            };
            config += &format!("[[{kind}]]\nname = '{kind}'\nschedules = ['nightly']\n{own}\n");
        }
        self.0.write("server.toml", config);
    }

    pub fn serve(&self, options: &str) -> Server<'a> {
        let arguments = format!("serve --listen 127.0.0.1:0 --config server.toml {options}");
        let process = Running::start(self.0.command(&arguments).env("HOOK_KEY", KEY));
        let url = process.await_stderr("listening on ").split(' ').next().unwrap().to_owned();
        Server {
            lab: self.0,
            process,
            url,
            token: self.0.read("data/admin-token").trim().to_owned(),
        }
    }

    /// Each commit that a build was started for, in order.
    pub fn built(&self) -> Vec<String> {
        let mut commits = Vec::new();
        for line in self.0.read("home/builds").lines() {
            let commit = line[..40].to_owned();
            commits.extend((!commits.contains(&commit)).then_some(commit));
        }
        commits
    }
}

impl Server<'_> {
    /// Returns the run's id.
    pub fn fire(&self) -> u64 {
        let run = self.call_as(&self.token, "POST /schedules/nightly/run", "").expect(201);
        run.json()["id"].as_u64().unwrap()
    }

    /// Waits until no firing, bisection or message is under way. Each one starts the next.
    pub fn settle(&self) {
        for (list, open) in [
            ("/schedules/nightly/firings", &["building", "testing"][..]),
            ("/bisections", &["searching"]),
            ("/deliveries", &["pending"]),
        ] {
            wait_until(list, || {
                std::thread::sleep(std::time::Duration::from_millis(100));
                let is_open = |item: &Value| open.contains(&item["state"].as_str().unwrap());
                !self.get(list).as_array().unwrap().iter().any(is_open)
            });
        }
    }
}
