//! GitHub's REST API. Our issue or comment is looked up each time by its marker and its author, so
//! that a repeat after a crash makes no second one, and nobody else's can pass for it.

use reqwest::header::{ACCEPT, LINK};
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::letter::{IssueAction, Letter, SendError, State, Status};
use super::web_request::{self, Answer, exchange};
use crate::config::Forge;

const DESCRIPTION_CHARACTERS: usize = 140;
const MOST_PAGES: u32 = 500;

struct Github<'a> {
    forge: &'a Forge,
    client: Client,
}

/// An issue or a comment.
#[derive(Deserialize)]
struct Post {
    id: u64,
    number: Option<u64>,
    body: Option<String>,
    user: Option<User>,
    /// Pull requests are listed among the issues.
    pull_request: Option<Value>,
}

#[derive(Deserialize)]
struct User {
    login: String,
}

pub(super) async fn send(forge: &Forge, letter: Letter) -> Result<(), SendError> {
    let github = Github { forge, client: web_request::client(&forge.api_url)? };
    match letter {
        Letter::Status(status) => github.set_status(status).await,
        Letter::Comment { pull_request, marker, body } => {
            let (comments, body) =
                (format!("issues/{pull_request}/comments"), json!({"body": body}));
            match github.find_ours(&comments, &marker).await? {
                Some(Post { id, .. }) => {
                    github.write(Method::PATCH, &format!("issues/comments/{id}"), body).await
                }
                None => github.write(Method::POST, &comments, body).await,
            }
        }
        Letter::Issue { marker, title, body, action } => {
            let open = github.find_ours("issues", &marker).await?.and_then(|issue| issue.number);
            let change = match action {
                IssueAction::Close => {
                    json!({"body": body, "state": "closed", "state_reason": "completed"})
                }
                _ => json!({"body": body}),
            };
            match (open, action) {
                (Some(number), _) => {
                    github.write(Method::PATCH, &format!("issues/{number}"), change).await
                }
                (None, IssueAction::Open) => {
                    github
                        .write(Method::POST, "issues", json!({"title": title, "body": body}))
                        .await
                }
                (None, _) => Ok(()),
            }
        }
        Letter::Text { .. } | Letter::Json(_) => Err(SendError::of_another_kind()),
    }
}

/// A locked conversation, or a token that is only for statuses, must not hold up all that follows.
async fn about_posts(request: RequestBuilder) -> Result<Answer, SendError> {
    let answer = exchange(request).await?;
    if is_forbidden(&answer) {
        Err(SendError::Refused(answer.complaint()))
    } else {
        answer.accepted()
    }
}

/// A rate limit has the same status.
fn is_forbidden(answer: &Answer) -> bool {
    answer.status == StatusCode::FORBIDDEN && answer.asked_pause().is_none()
}

impl Github<'_> {
    async fn set_status(&self, status: Status) -> Result<(), SendError> {
        let state = match status.state {
            State::Pending | State::Running => "pending",
            State::Passed => "success",
            State::Failed | State::BuildFailed => "failure",
            State::Incomplete | State::Cancelled => "error",
        };
        let description = format!("{:.DESCRIPTION_CHARACTERS$}", status.description);
        let body = json!({
            "state": state, "context": status.context, "description": description, "target_url": status.link,
        });
        let request = self.in_repository(Method::POST, &format!("statuses/{}", status.revision));
        web_request::send(request.json(&body)).await.map(drop)
    }

    /// `None` for an app's token, which may not ask.
    async fn own_login(&self) -> Result<Option<String>, SendError> {
        let answer = exchange(self.request(Method::GET, "user")).await?;
        if is_forbidden(&answer) {
            return Ok(None);
        }
        Ok(Some(answer.accepted()?.json::<User>()?.login))
    }

    /// Of issues, only open ones are listed.
    async fn find_ours(&self, list: &str, marker: &str) -> Result<Option<Post>, SendError> {
        let login = self.own_login().await?;
        let is_ours = |post: &Post| {
            let author = post.user.as_ref().map_or("", |user| &user.login);
            login.as_ref().map_or(author.ends_with("[bot]"), |login| login == author)
                && post.pull_request.is_none()
                && post.body.as_ref().is_some_and(|body| body.starts_with(marker.trim_end()))
        };
        let creator = login.as_ref().filter(|_| list == "issues");
        for page in 1..=MOST_PAGES {
            let request = self.in_repository(Method::GET, list).query(&[("creator", creator)]);
            let answer = about_posts(request.query(&[("per_page", 100), ("page", page)])).await?;
            let links = answer.headers.get(LINK).and_then(|value| value.to_str().ok());
            let found = answer.json::<Vec<Post>>()?.into_iter().find(is_ours);
            if found.is_some() || !links.is_some_and(|links| links.contains("rel=\"next\"")) {
                return Ok(found);
            }
        }
        Err(SendError::Refused(format!("{list} has over {MOST_PAGES} pages to search")))
    }

    async fn write(&self, method: Method, path: &str, body: Value) -> Result<(), SendError> {
        about_posts(self.in_repository(method, path).json(&body)).await.map(drop)
    }

    fn in_repository(&self, method: Method, path: &str) -> RequestBuilder {
        self.request(method, &format!("repos/{}/{path}", self.forge.repository))
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}/{path}", self.forge.api_url.trim_end_matches('/'));
        (self.client.request(method, url).bearer_auth(self.forge.token.expose()))
            .header(ACCEPT, "application/vnd.github+json")
            .header("X-GitHub-Api-Version", "2022-11-28")
    }
}
