//! Who may do what on a server.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::TokenId;
use crate::text_form::word_enum;

word_enum! {
    Role, "role" {
        /// Sees runs, logs and the fleet.
        Read = "read",
        /// Also starts runs, which execute code on the workers, and cancels its own.
        Submit = "submit",
        /// Takes jobs and reports its own attempts, and nothing else.
        Worker = "worker",
        Admin = "admin",
    }
}

impl Role {
    pub fn includes(self, needed: Self) -> bool {
        self == needed || self == Self::Admin || (self, needed) == (Self::Submit, Self::Read)
    }
}

/// What is known of a token. Its secret is shown once and never stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: TokenId,
    pub name: String,
    pub role: Role,
    pub created_at_ms: u64,
    pub revoked_at_ms: Option<u64>,
}
