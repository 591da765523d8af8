use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::text_form::word_enum;

word_enum! {
    DeliveryState, "delivery state" {
        Pending = "pending",
        Delivered = "delivered",
        /// Sending the same again would not help. It is kept, and can be retried by hand.
        Refused = "refused",
    }
}

/// A message in the outbox.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    pub id: i64,
    pub receiver: String,
    pub summary: String,
    pub state: DeliveryState,
    pub attempts: u32,
    pub error: Option<String>,
    pub created_at_ms: u64,
    /// When a pending one is next tried, or when another ended.
    pub at_ms: u64,
}
