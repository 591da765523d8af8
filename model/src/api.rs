//! Small bodies and queries of the REST API, shared by the server and its clients.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Arch, Digest, Role, Span, Token};

/// An error, as RFC 9457 describes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    #[serde(rename = "type")]
    pub kind: String,
    pub title: String,
    pub status: u16,
    pub detail: String,
    /// The field or parameter at fault, such as `suite.test[3].timeout`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}

/// Changes to a run's request, for running again the tests that blocked it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rerun {
    /// Only on these architectures.
    pub archs: Vec<Arch>,
    /// Only tests whose name matches this regular expression.
    pub filter: Option<String>,
    pub timeout: Option<Span>,
    pub wait: Option<Span>,
    pub retries: Option<u32>,
    pub priority: Option<i32>,
    pub share: Option<crate::Share>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LogQuery {
    pub test: String,
    pub arch: Arch,
    /// By default the running attempt, else the last.
    pub attempt: Option<u32>,
    /// Keep sending output until the test has its verdict.
    #[serde(default)]
    pub follow: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Drain {
    /// Needed only if several hosts have a GPU with this id.
    pub host: Option<String>,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub role: Role,
    /// Who or what it is for. Runs show it as their submitter.
    pub name: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    #[serde(flatten)]
    pub token: Token,
    /// Shown only this once.
    pub secret: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Digests {
    pub digests: Vec<Digest>,
}
