//! Servers and workers for tests, on loopback.

use serde_json::Value;

use crate::lab::{Lab, Ran, Running, wait_until};

pub struct Server<'a> {
    pub lab: &'a Lab,
    pub process: Running,
    pub url: String,
    /// An admin's.
    pub token: String,
}

pub struct Answer {
    pub status: u16,
    pub content_type: String,
    pub text: String,
    headers: reqwest::header::HeaderMap,
}

impl Lab {
    /// On a free port, unless `options` has `--listen`.
    pub fn serve(&self, options: &str) -> Server<'_> {
        let listen = if options.contains("--listen") { "" } else { "--listen 127.0.0.1:0" };
        let process = self.start(&format!("serve {listen} {options}"));
        let url = process.await_stderr("listening on ").split(' ').next().unwrap().to_owned();
        Server { lab: self, process, url, token: self.read("data/admin-token").trim().to_owned() }
    }
}

impl Server<'_> {
    /// A command of the server's own user, which finds the admin token by itself.
    pub fn start(&self, arguments: &str) -> Running {
        Running::start(self.lab.command(arguments).env("GPULANE_SERVER", &self.url))
    }

    pub fn gpulane(&self, arguments: &str) -> Ran {
        self.start(arguments).finish()
    }

    pub fn new_token(&self, role: &str) -> String {
        self.gpulane(&format!("token create --role {role}")).expect(0).stdout.trim().to_owned()
    }

    /// A connected worker with its own data and locks, in the lab's folder `name`.
    pub fn worker(&self, name: &str, token: &str, options: &str) -> Running {
        let mut command = self
            .lab
            .command(&format!("worker --data-dir {name} --lock-dir {name}/locks {options}"));
        let worker =
            Running::start(command.env("GPULANE_SERVER", &self.url).env("GPULANE_TOKEN", token));
        worker.await_stderr("connected to ");
        worker
    }

    /// `request` is a method and a path below `/api/v1`, or from the root if it starts with `//`.
    pub fn call(
        &self,
        request: &str,
        headers: &[(&str, &str)],
        body: impl Into<Vec<u8>>,
    ) -> Answer {
        let (method, path) = request.split_once(' ').unwrap();
        let path = path.strip_prefix("//").map_or_else(|| format!("api/v1{path}"), str::to_owned);
        gpulane_server::install_tls_provider();
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none());
        let mut request = client
            .build()
            .unwrap()
            .request(method.parse().unwrap(), format!("{}/{path}", self.url));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let response = request.body(body.into()).send().await.unwrap();
            let content_type =
                response.headers().get("content-type").map(|v| v.to_str().unwrap().to_owned());
            let (status, content_type) =
                (response.status().as_u16(), content_type.unwrap_or_default());
            let headers = response.headers().clone();
            Answer { status, content_type, headers, text: response.text().await.unwrap() }
        })
    }

    pub fn call_as(&self, token: &str, request: &str, body: impl ToString) -> Answer {
        self.call(request, &[("authorization", &format!("Bearer {token}"))], body.to_string())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call_as(&self.token, &format!("GET {path}"), "").expect(200).json()
    }

    /// Returns the run's id.
    #[track_caller]
    pub fn submit(&self, request: &Value) -> u64 {
        self.call_as(&self.token, "POST /runs", request).expect(201).json()["id"].as_u64().unwrap()
    }

    /// Waits for the run to end.
    pub fn report(&self, run: u64) -> Value {
        wait_until("the run to end", || {
            !self.get(&format!("/runs/{run}"))["finished_at_ms"].is_null()
        });
        self.get(&format!("/runs/{run}/report.json"))
    }
}

impl Answer {
    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{:.2000}", self.text);
        assert!(
            status < 400 || self.content_type == "application/problem+json",
            "{}",
            self.content_type
        );
        self
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }
}

/// A request for a suite of shell commands, each named by its position.
pub fn request_of(commands: &[&str]) -> Value {
    let test =
        |(index, command)| serde_json::json!({"name": format!("t{index}"), "command": command});
    let tests: Value = commands.iter().enumerate().map(test).collect();
    serde_json::json!({"suite": {"name": "s", "test": tests}, "archs": ["sm_90"]})
}
