//! A message as it waits in the outbox, and why sending it may fail.

use std::time::Duration;

use gpulane_store::Message;
use serde::{Deserialize, Serialize};

use crate::config::Receiver;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Letter {
    Status(Status),
    /// `body` starts with `marker`, by which the one to update is found.
    Comment {
        pull_request: u64,
        marker: String,
        body: String,
    },
    Issue {
        marker: String,
        title: String,
        body: String,
        action: IssueAction,
    },
    Text {
        subject: String,
        body: String,
    },
    Json(serde_json::Value),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Status {
    pub revision: String,
    pub git_ref: String,
    pub context: String,
    pub state: State,
    pub description: String,
    pub link: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    Pending,
    Running,
    Passed,
    Failed,
    BuildFailed,
    Incomplete,
    Cancelled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum IssueAction {
    /// Or update the one that is open.
    Open,
    Update,
    Close,
}

#[derive(Debug)]
pub(super) enum SendError {
    /// With how long the receiver asked us to wait.
    Later(String, Option<Duration>),
    Refused(String),
}

impl Letter {
    /// Whether the receiver would show this in place of `older`.
    pub fn replaces(&self, older: &Self) -> bool {
        match (self, older) {
            (Self::Status(a), Self::Status(b)) => {
                a.revision == b.revision && a.context == b.context
            }
            (
                Self::Comment { pull_request: a, marker, .. },
                Self::Comment { pull_request: b, marker: same, .. },
            ) => a == b && marker == same,
            (Self::Issue { marker, .. }, Self::Issue { marker: same, .. }) => marker == same,
            _ => false,
        }
    }

    pub fn to(&self, receiver: Receiver, summary: &str) -> Message {
        Message {
            receiver: receiver.name().to_owned(),
            summary: summary.to_owned(),
            payload: serde_json::to_string(self).expect("a letter has only string keys"),
        }
    }
}

impl SendError {
    pub fn of_another_kind() -> Self {
        Self::Refused("it was written for another kind of receiver".to_owned())
    }
}
