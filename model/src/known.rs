//! Failures that someone has looked at. A mark never changes a verdict.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::suite_check::{check_text, ensure};
use crate::{Arch, FieldError, Run, Span, limits};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct KnownFailure {
    pub id: i64,
    pub suite: String,
    pub variant: String,
    pub test: String,
    /// Null for every architecture.
    pub arch: Option<Arch>,
    pub reason: String,
    pub link: Option<String>,
    /// The name of the token that made the mark. Null without a server.
    pub author: Option<String>,
    pub expires_at_ms: u64,
    pub expired: bool,
}

/// It replaces any mark on the same test, variant and architecture.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewKnownFailure {
    pub suite: String,
    #[serde(default)]
    pub variant: String,
    pub test: String,
    pub arch: Option<Arch>,
    pub reason: String,
    /// An `http` or `https` address, such as a bug's.
    pub link: Option<String>,
    /// 30 days by default, and at most a year.
    pub expires_in: Option<Span>,
}

impl KnownFailure {
    pub fn covers(&self, run: &Run, test: &str, arch: Arch) -> bool {
        (&self.suite, &self.variant, self.test.as_str()) == (&run.suite, &run.variant, test)
            && self.arch.is_none_or(|own| own == arch)
            && !self.expired
    }
}

impl NewKnownFailure {
    pub const DEFAULT_LIFE: Span = Span::from_secs(30 * 24 * 3600);

    pub fn check(&self) -> Result<(), FieldError> {
        let link = self.link.as_deref();
        for (key, text, most_bytes) in [
            ("variant", self.variant.as_str(), limits::LABEL_BYTES),
            ("reason", &self.reason, 1000),
            ("link", link.unwrap_or_default(), 2000),
        ] {
            check_text(text, most_bytes).map_err(|e| e.in_key(key))?;
        }
        ensure(!self.reason.trim().is_empty(), || "say why it fails")
            .map_err(|e| e.in_key("reason"))?;
        let is_web = |link: &str| {
            let link = link.to_ascii_lowercase();
            link.starts_with("https://") || link.starts_with("http://")
        };
        ensure(link.is_none_or(is_web), || "must start with https:// or http://")
            .map_err(|e| e.in_key("link"))
    }
}
