//! What every page has around it.

use gpulane_model::{Role, Token};

use crate::parts::When;

/// The navigation: each section's name and address.
pub(crate) const SECTIONS: [(&str, &str); 7] = [
    ("Overview", "/"),
    ("Runs", "/runs"),
    ("Flaky and slow", "/trends"),
    ("Known failures", "/known"),
    ("Status", "/status"),
    ("Schedules", "/schedules"),
    ("Fleet", "/fleet"),
];

#[derive(Debug, Clone)]
pub struct Frame {
    /// Nobody where reading is public, or before signing in.
    pub viewer: Option<Token>,
    pub now_ms: u64,
    /// The page's own path and query.
    pub address: String,
    /// The server's scheme and host, as the viewer reaches it.
    pub server_url: String,
}

impl Frame {
    pub(crate) fn is_in(&self, section: &str) -> bool {
        let path = self.address.split('?').next().unwrap_or_default();
        path.strip_prefix(section).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    pub(crate) fn can_submit(&self) -> bool {
        self.viewer.as_ref().is_some_and(|token| token.role.includes(Role::Submit))
    }

    pub(crate) fn is_admin(&self) -> bool {
        self.viewer.as_ref().is_some_and(|token| token.role == Role::Admin)
    }

    pub(crate) fn when(&self, at_ms: impl std::borrow::Borrow<u64>) -> When {
        When::new(*at_ms.borrow(), self.now_ms)
    }
}
