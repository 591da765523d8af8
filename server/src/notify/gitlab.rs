//! GitLab's commit statuses.

use reqwest::StatusCode;
use serde_json::{Value, json};

use super::letter::{SendError, State, Status};
use super::web_request;
use crate::config::Forge;

const DESCRIPTION_CHARACTERS: usize = 255;

pub(super) async fn send(forge: &Forge, status: Status) -> Result<(), SendError> {
    let state = match status.state {
        State::Pending => "pending",
        State::Running => "running",
        State::Passed => "success",
        State::Failed | State::BuildFailed | State::Incomplete => "failed",
        State::Cancelled => "canceled",
    };
    let description = format!("{:.DESCRIPTION_CHARACTERS$}", status.description);
    let mut body = json!({
        "state": state, "name": status.context, "description": description, "target_url": status.link,
    });
    // A merge request's ref names no branch, since that may be in another repository.
    if let Some(branch) = status.git_ref.strip_prefix("refs/heads/") {
        body["ref"] = branch.into();
    }
    let (api, project) =
        (forge.api_url.trim_end_matches('/'), forge.repository.replace('/', "%2F"));
    let url = format!("{api}/projects/{project}/statuses/{}", status.revision);
    let client = web_request::client(api)?;
    let post = |body: &Value| {
        web_request::exchange(client.post(&url).bearer_auth(forge.token.expose()).json(body))
    };
    let mut answer = post(&body).await?;
    // Left to itself, GitLab finds a merge request's source branch. A fork's is not in the project.
    if answer.status == StatusCode::NOT_FOUND && body["ref"].is_null() {
        body["ref"] = status.git_ref.into();
        answer = post(&body).await?;
    }
    // GitLab refuses to make a status pending or running when it already is.
    let is_repeat = matches!(status.state, State::Pending | State::Running)
        && answer.status == StatusCode::BAD_REQUEST
        && answer.text().contains("Cannot transition status");
    if is_repeat { Ok(()) } else { answer.accepted().map(drop) }
}
