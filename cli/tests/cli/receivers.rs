//! Stand-ins on loopback for GitHub, GitLab, Slack, a webhook and a mail server. They hold their
//! callers to the real services' rules.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::extract::{Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

pub const TOKEN: &str = "s3cret-forge-token";
pub const KEY: &str = "s3cret-signing-key";
pub const SLACK_PATH: &str = "/services/s3cret-slack-path";

pub struct Receivers {
    pub url: String,
    pub smtp_port: u16,
    heard: Arc<Mutex<Heard>>,
    _runtime: tokio::runtime::Runtime,
}

#[derive(Default)]
pub struct Heard {
    /// The latest of each, by commit and context.
    pub statuses: HashMap<(String, String), Value>,
    pub gitlab_statuses: HashMap<(String, String), Value>,
    pub issues: Vec<Value>,
    pub comments: Vec<Value>,
    pub slack: Vec<String>,
    /// Only those whose signature is right.
    pub events: Vec<Value>,
    pub mails: Vec<String>,
    pub is_down: bool,
    /// The pull request takes no comment.
    pub is_locked: bool,
    /// GitHub's next write hits a secondary rate limit.
    pub limits_next: bool,
    limited_until: Option<Instant>,
    pub calls_while_limited: u32,
}

pub fn signature(body: &str) -> String {
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, KEY.as_bytes());
    format!("sha256={}", hex::encode(ring::hmac::sign(&key, body.as_bytes())))
}

impl Receivers {
    pub fn start() -> Self {
        let heard = Arc::new(Mutex::new(Heard::default()));
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = axum::Router::new().fallback(answer).with_state(heard.clone());
        runtime.spawn(axum::serve(listener, routes).into_future());

        let (smtp, mails) = (TcpListener::bind("127.0.0.1:0").unwrap(), heard.clone());
        let smtp_port = smtp.local_addr().unwrap().port();
        std::thread::spawn(move || {
            smtp.incoming().for_each(|it| drop(take_mail(it.unwrap(), &mails)))
        });
        Self { url, smtp_port, heard, _runtime: runtime }
    }

    pub fn heard(&self) -> MutexGuard<'_, Heard> {
        self.heard.lock().unwrap()
    }
}

impl Heard {
    /// `state: description` on GitHub.
    pub fn status(&self, commit: &str, arch: &str) -> String {
        let status = self.statuses.get(&(commit.to_owned(), format!("gpulane/nightly/{arch}")));
        let field = |key: &str| status.and_then(|it| it[key].as_str()).unwrap_or_default();
        format!("{}: {}", field("state"), field("description"))
    }

    /// Another user's, each of which imitates ours.
    pub fn add_decoys(&mut self, count: usize) {
        for list in [&mut self.issues, &mut self.comments] {
            (0..count)
                .for_each(|_| add(list, json!({"body": "<!-- gpulane nightly -->\n"}), "eve"));
        }
    }

    fn github(
        &mut self,
        method: &str,
        path: &[&str],
        query: &HashMap<String, String>,
        body: Value,
    ) -> Response {
        let length = |key: &str| body[key].as_str().map_or(0, |text| text.chars().count());
        if length("description") > 140 || length("body") > 65_536 || length("title") > 256 {
            return StatusCode::UNPROCESSABLE_ENTITY.into_response();
        }
        match (method, path) {
            ("POST", ["statuses", commit]) => {
                assert!(
                    ["pending", "success", "failure", "error"]
                        .contains(&body["state"].as_str().unwrap())
                );
                self.statuses
                    .insert(((*commit).into(), body["context"].as_str().unwrap().into()), body);
            }
            ("GET", ["issues"]) => {
                let is_theirs = |it: &Value| {
                    query.get("creator").is_none_or(|name| it["user"]["login"] == **name)
                };
                return page(
                    self.issues.iter().filter(|it| it["state"] == "open" && is_theirs(it)),
                    query,
                );
            }
            ("GET", ["issues", "7", "comments"]) => return page(self.comments.iter(), query),
            ("POST", ["issues"]) => add(&mut self.issues, body, "bot"),
            ("POST", ["issues", "7", "comments"]) if self.is_locked => {
                return (StatusCode::FORBIDDEN, "issue is locked").into_response();
            }
            ("POST", ["issues", "7", "comments"]) => add(&mut self.comments, body, "bot"),
            ("PATCH", ["issues", "comments", id]) => change(&mut self.comments, id, body),
            ("PATCH", ["issues", number]) => change(&mut self.issues, number, body),
            _ => return StatusCode::NOT_FOUND.into_response(),
        }
        (StatusCode::CREATED, "{}").into_response()
    }

    fn gitlab(&mut self, commit: &str, body: Value) -> Response {
        let key = (commit.to_owned(), body["name"].as_str().unwrap().to_owned());
        let state = body["state"].as_str().unwrap();
        assert!(["pending", "running", "success", "failed", "canceled"].contains(&state));
        // No commit here is on a branch that GitLab could find by itself.
        if body["ref"].is_null() {
            return (StatusCode::NOT_FOUND, "404 References for commit Not Found").into_response();
        }
        let is_repeat = self.gitlab_statuses.get(&key).is_some_and(|old| old["state"] == state);
        if is_repeat && matches!(state, "pending" | "running") {
            return (StatusCode::BAD_REQUEST, "Cannot transition status via :enqueue")
                .into_response();
        }
        self.gitlab_statuses.insert(key, body);
        StatusCode::CREATED.into_response()
    }
}

pub fn ours(posts: &[Value]) -> Vec<Value> {
    posts.iter().filter(|post| post["user"]["login"] == "bot").cloned().collect()
}

fn add(list: &mut Vec<Value>, mut post: Value, login: &str) {
    (post["id"], post["number"]) = (list.len().into(), list.len().into());
    (post["state"], post["user"]) = ("open".into(), json!({"login": login}));
    list.push(post);
}

fn change(list: &mut [Value], id: &str, fields: Value) {
    let post = &mut list[id.parse::<usize>().unwrap()];
    assert_eq!(post["user"]["login"], "bot");
    post.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
}

fn page<'a>(posts: impl Iterator<Item = &'a Value>, query: &HashMap<String, String>) -> Response {
    let number =
        |key: &str, default| query.get(key).map_or(default, |it| it.parse::<usize>().unwrap());
    let size = number("per_page", 30).min(100);
    let mut rest = posts.skip((number("page", 1) - 1) * size);
    let page: Vec<&Value> = rest.by_ref().take(size).collect();
    let link =
        if rest.next().is_some() { "</next>; rel=\"next\"" } else { "</first>; rel=\"first\"" };
    ([("link", link)], axum::Json(page)).into_response()
}

async fn answer(
    State(heard): State<Arc<Mutex<Heard>>>,
    (method, uri, headers): (Method, Uri, HeaderMap),
    Query(query): Query<HashMap<String, String>>,
    text: String,
) -> Response {
    let mut heard = heard.lock().unwrap();
    let header = |name: &str| headers.get(name).map_or("", |value| value.to_str().unwrap());
    let body: Value = serde_json::from_str(&text).unwrap_or_default();
    let path: Vec<&str> = uri.path().split('/').skip(1).collect();
    match path[..] {
        // As a careless proxy does, it repeats what it was sent.
        _ if heard.is_down => {
            return (StatusCode::BAD_GATEWAY, format!("{uri} {}", header("authorization")))
                .into_response();
        }
        _ if uri.path() == SLACK_PATH => {
            heard.slack.push(body["text"].as_str().unwrap().to_owned())
        }
        ["events"] if header("x-gpulane-signature-256") == signature(&text) => {
            heard.events.push(body)
        }
        _ if header("authorization") != format!("Bearer {TOKEN}") => {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        ["api", "v4", "projects", "o%2Fr", "statuses", commit] => {
            return heard.gitlab(commit, body);
        }
        _ if header("user-agent").is_empty() => return StatusCode::FORBIDDEN.into_response(),
        _ if heard.limited_until.is_some_and(|until| Instant::now() < until) => {
            heard.calls_while_limited += 1;
            return StatusCode::FORBIDDEN.into_response();
        }
        _ if method != Method::GET && std::mem::take(&mut heard.limits_next) => {
            heard.limited_until = Some(Instant::now() + Duration::from_secs(4));
            return (StatusCode::FORBIDDEN, [("retry-after", "4")], "secondary rate limit")
                .into_response();
        }
        ["user"] => return axum::Json(json!({"login": "bot"})).into_response(),
        ["repos", "o", "r", ref rest @ ..] => {
            return heard.github(method.as_str(), rest, &query, body);
        }
        _ => return StatusCode::NOT_FOUND.into_response(),
    }
    "ok".into_response()
}

fn take_mail(mut stream: TcpStream, heard: &Mutex<Heard>) -> std::io::Result<()> {
    if heard.lock().unwrap().is_down {
        return stream.write_all(b"421 try again later\r\n");
    }
    stream.write_all(b"220 stand-in\r\n")?;
    let mut lines = BufReader::new(stream.try_clone()?).lines().map_while(Result::ok);
    while let Some(line) = lines.next() {
        if line.starts_with("RCPT TO:<gone@") {
            stream.write_all(b"550 no such user\r\n")?;
            continue;
        } else if line == "DATA" {
            stream.write_all(b"354 go on\r\n")?;
            let mail: Vec<String> = lines.by_ref().take_while(|line| line != ".").collect();
            assert!(mail.iter().all(|line| line.len() <= 998));
            heard.lock().unwrap().mails.push(mail.join("\n"));
        }
        stream.write_all(if line == "QUIT" { b"221 bye\r\n" } else { b"250 ok\r\n" })?;
    }
    Ok(())
}
