//! Pushes and pull requests, as GitHub and GitLab announce them.

use axum::http::HeaderMap;
use gpulane_model::nightly::{Firing, FiringCause, FiringState, check_commit_id};
use gpulane_store::{FiringStep, NewFiring, RunStep, StoreError};
use ring::hmac;
use serde_json::Value;

use super::Bot;
use super::firings::{OPEN, RECENT, build_order};
use crate::config::{Forge, Receiver};

#[derive(Debug, thiserror::Error)]
pub(crate) enum TriggerError {
    #[error("the signature does not match the webhook's secret")]
    Unsigned,
    #[error("{0}")]
    Malformed(String),
}

#[derive(Debug)]
pub(crate) struct Event {
    /// The branch pushed to, or that the pull request is to be merged into.
    branch: String,
    revision: String,
    /// Empty if the event moves no ref.
    before: String,
    /// Tells a repeated announcement from a new event for the same commit.
    stamp: String,
    pull: Option<Pull>,
}

#[derive(Debug)]
struct Pull {
    number: u64,
    git_ref: String,
    is_from_fork: bool,
    is_closed: bool,
}

impl Event {
    /// `None` for an event that sets nothing off.
    pub fn read(
        receiver: Receiver,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<Option<Self>, TriggerError> {
        let header = |name| headers.get(name).map_or(&[][..], |value| value.as_bytes());
        let (Receiver::Github(forge) | Receiver::Gitlab(forge)) = receiver else {
            return Err(TriggerError::Unsigned);
        };
        let secret =
            forge.webhook_secret.as_ref().ok_or(TriggerError::Unsigned)?.expose().as_bytes();
        let is_github = matches!(receiver, Receiver::Github(_));
        // Both comparisons take the same time wherever they differ.
        let is_signed = if is_github {
            let digits = header("x-hub-signature-256").strip_prefix(b"sha256=").unwrap_or_default();
            let key = hmac::Key::new(hmac::HMAC_SHA256, secret);
            hex::decode(digits).is_ok_and(|tag| hmac::verify(&key, body, &tag).is_ok())
        } else {
            blake3::hash(header("x-gitlab-token")) == blake3::hash(secret)
        };
        if !is_signed {
            return Err(TriggerError::Unsigned);
        }
        let json: Value = serde_json::from_slice(body).map_err(|_| {
            TriggerError::Malformed("set the webhook's content type to application/json".into())
        })?;
        let (event, repository) =
            match header(if is_github { "x-github-event" } else { "x-gitlab-event" }) {
                b"push" => (Self::push(&json), "/repository/full_name"),
                b"pull_request" => (Self::pull_request(&json), "/repository/full_name"),
                b"Push Hook" => (Self::push(&json), "/project/path_with_namespace"),
                b"Merge Request Hook" => {
                    (Self::merge_request(&json), "/project/path_with_namespace")
                }
                _ => return Ok(None),
            };
        let Some(event) = event else { return Ok(None) };
        if !text(&json, repository).eq_ignore_ascii_case(&forge.repository) {
            return Err(TriggerError::Malformed(format!("this hook is for {}", forge.repository)));
        }
        check_commit_id(&event.revision)
            .map_err(|error| TriggerError::Malformed(format!("the revision {error}")))?;
        Ok(Some(event))
    }

    fn push(json: &Value) -> Option<Self> {
        let revision = text(json, "/after");
        // A deleted branch is at a revision of zeros.
        revision.contains(|digit| digit != '0').then_some(())?;
        let branch = text(json, "/ref").strip_prefix("refs/heads/")?.to_owned();
        let before = text(json, "/before");
        Some(Self { branch, revision, stamp: before.clone(), before, pull: None })
    }

    fn pull_request(json: &Value) -> Option<Self> {
        let is_closed = match json["action"].as_str()? {
            "opened" | "reopened" | "synchronize" => false,
            "closed" => true,
            _ => return None,
        };
        let (pull, number) = (&json["pull_request"], json["number"].as_u64()?);
        let is_from_fork = !is_same_id(&pull["head"]["repo"]["id"], &pull["base"]["repo"]["id"]);
        let git_ref = format!("refs/pull/{number}/head");
        Some(Self {
            branch: text(pull, "/base/ref"),
            revision: text(pull, "/head/sha"),
            before: text(json, "/before"),
            stamp: text(pull, "/updated_at"),
            pull: Some(Pull { number, git_ref, is_from_fork, is_closed }),
        })
    }

    fn merge_request(json: &Value) -> Option<Self> {
        let request = &json["object_attributes"];
        let is_closed = match request["action"].as_str()? {
            "open" | "reopen" => false,
            // Only an update that brings commits has `oldrev`.
            "update" if request["oldrev"].is_string() => false,
            "close" | "merge" => true,
            _ => return None,
        };
        let number = request["iid"].as_u64()?;
        let is_from_fork =
            !is_same_id(&request["source_project_id"], &request["target_project_id"]);
        let git_ref = format!("refs/merge-requests/{number}/head");
        Some(Self {
            branch: text(request, "/target_branch"),
            revision: text(request, "/last_commit/id"),
            before: text(request, "/oldrev"),
            stamp: text(request, "/updated_at"),
            pull: Some(Pull { number, git_ref, is_from_fork, is_closed }),
        })
    }
}

fn text(json: &Value, pointer: &str) -> String {
    json.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned()
}

/// A fork that has been deleted has no id.
fn is_same_id(one: &Value, other: &Value) -> bool {
    one.is_u64() && one == other
}

impl Bot {
    /// Returns the event's firings, which are old ones if it was announced before.
    pub(crate) async fn trigger(
        &self,
        forge: &Forge,
        event: &Event,
    ) -> Result<Vec<Firing>, StoreError> {
        let cause = if event.pull.is_some() { FiringCause::PullRequest } else { FiringCause::Push };
        let number = event.pull.as_ref().map(|pull| pull.number);
        if event.pull.as_ref().is_some_and(|pull| pull.is_closed) {
            for firing in self.store().firings_in(OPEN).await? {
                if firing.pull_request == number && forge.schedules.contains(&firing.schedule.name)
                {
                    self.cancel_firing(firing, "the pull request was closed").await?;
                }
            }
            return Ok(Vec::new());
        }
        let mut firings = Vec::new();
        for name in forge.schedules.iter().filter(|_| forge.triggers.contains(&cause)) {
            let info = self.store().schedule(name).await?;
            let Some(info) = info.filter(|it| !it.paused && it.schedule.branch == event.branch)
            else {
                continue;
            };
            let mut firing = Firing::new(&info.schedule, cause, self.store().time_ms().await?);
            (firing.revision, firing.pull_request) = (Some(event.revision.clone()), number);
            firing.replaces = Some(event.before.clone()).filter(|id| check_commit_id(id).is_ok());
            if let Some(pull) = &event.pull {
                firing.git_ref.clone_from(&pull.git_ref);
                if pull.is_from_fork {
                    firing.state = FiringState::AwaitingApproval;
                }
            }
            if self.is_overtaken(&firing).await? {
                continue;
            }
            let stamp = blake3::hash(event.stamp.as_bytes());
            let occasion = format!("{} {} {stamp}", firing.git_ref, event.revision);
            let step = self.first_step(&firing);
            firings.push(self.store().fire(NewFiring { occasion, firing, step }).await?.0);
        }
        Ok(firings)
    }

    /// Events come in no promised order, and people send again those that a stopped server missed.
    /// One whose commit is known to have been replaced must not cancel the run of its successor.
    async fn is_overtaken(&self, new: &Firing) -> Result<bool, StoreError> {
        let mut earlier = self.store().firings(&new.schedule.name, None, RECENT).await?;
        earlier.retain(|it| it.cause == new.cause && it.git_ref == new.git_ref);
        // A forced push can go back to such a commit.
        let is_current = |last: &Firing| [&new.replaces, &new.revision].contains(&&last.revision);
        Ok(!earlier.first().is_some_and(is_current)
            && earlier.iter().any(|it| it.replaces == new.revision))
    }

    /// `None` if no pull request of the schedule waits with exactly that commit.
    pub(crate) async fn approve(
        &self,
        schedule: &str,
        revision: &str,
        by: &str,
    ) -> Result<Option<Firing>, StoreError> {
        let waiting = FiringState::AwaitingApproval;
        let mut firings = self.store().firings_in(&[waiting]).await?.into_iter();
        let is_it =
            |it: &Firing| it.schedule.name == schedule && it.revision.as_deref() == Some(revision);
        let Some(mut firing) = firings.rfind(is_it) else { return Ok(None) };
        (firing.state, firing.approved_by) = (FiringState::Building, Some(by.to_owned()));
        let step = self.first_step(&firing);
        self.store().advance_firing(waiting, firing, step).await
    }

    fn first_step(&self, firing: &Firing) -> FiringStep {
        let may_run = firing.state == FiringState::Building;
        FiringStep {
            build: may_run.then(|| build_order(firing, None)),
            run: may_run.then_some(RunStep::Reserve(None)),
            messages: self.messages_on_start(firing, &firing.schedule.recipe().archs),
            ..FiringStep::default()
        }
    }
}
