//! Emptying the outbox. Each receiver has a loop of its own, so one that is down delays no other.

use std::time::Duration;

use futures_util::future::join_all;
use gpulane_model::nightly::DeliveryState;
use gpulane_store::{Parcel, StoreError};
use reqwest::header::CONTENT_TYPE;
use ring::hmac;
use serde_json::{Value, json};

use super::letter::{Letter, SendError};
use super::{github, gitlab, mail, web_request};
use crate::Bot;
use crate::config::{Receiver, Webhook};
use crate::duties::every;

/// GitHub and Slack both ask for a second between posts.
const PACE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(900);
/// Whatever a receiver asks for.
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(24 * 3600);

impl Bot {
    pub(crate) async fn deliver_messages(&self) {
        let serve = |receiver| every(PACE, "empty the outbox", move || self.deliver_one(receiver));
        let loops: Vec<_> = self.config.receivers().map(serve).collect();
        join_all(loops).await;
    }

    /// A later message that this one would overwrite, if it were sent again.
    pub(crate) async fn successor_of(&self, id: i64) -> Result<Option<i64>, StoreError> {
        let read = |payload: &str| serde_json::from_str::<Letter>(payload).ok();
        let mut page = self.store().payloads(id, id).await?;
        let Some(own) = page.first().and_then(|(_, payload)| read(payload)) else {
            return Ok(None);
        };
        while let Some(&(last, _)) = page.last() {
            for (later, payload) in page.iter().filter(|(other, _)| *other > id) {
                if read(payload).is_some_and(|letter| letter.replaces(&own)) {
                    return Ok(Some(*later));
                }
            }
            page = self.store().payloads(id, last + 1).await?;
        }
        Ok(None)
    }

    async fn deliver_one(&self, receiver: Receiver<'_>) -> Result<(), StoreError> {
        let lease = self.coordinator.lease;
        let lease_ms = lease.as_millis() as u64;
        let Some(parcel) = self.store().take_parcel(receiver.name(), lease_ms).await? else {
            return Ok(());
        };
        let renewing = async {
            loop {
                tokio::time::sleep(lease / 3).await;
                // If it fails, the message may be sent twice, which is better than not at all.
                let _ = self
                    .store()
                    .settle_parcel(&parcel, DeliveryState::Pending, None, lease_ms)
                    .await;
            }
        };
        let sent = tokio::select! {
            sent = send(receiver, &parcel) => sent,
            never = renewing => never,
        };
        let (state, error, pause) = match sent {
            Ok(()) => (DeliveryState::Delivered, None, Duration::ZERO),
            Err(SendError::Refused(why)) => (DeliveryState::Refused, Some(why), Duration::ZERO),
            Err(SendError::Later(why, asked)) => {
                let backoff = (PACE * (1 << parcel.attempt.min(10))).min(LONGEST_PAUSE);
                let asked = asked.unwrap_or_default().min(LONGEST_ASKED_PAUSE);
                (DeliveryState::Pending, Some(why), backoff.max(asked))
            }
        };
        let error = error.map(|why| fit_to_show(&why, receiver));
        let is_news = parcel.attempt == 1 || state == DeliveryState::Refused;
        if let Some(why) = error.as_ref().filter(|_| is_news) {
            tracing::warn!("cannot deliver message {} to {}: {why}", parcel.id, receiver.name());
        }
        self.store().settle_parcel(&parcel, state, error, pause.as_millis() as u64).await
    }
}

/// A receiver's complaint may repeat the secret, or the path of a URL that is one.
fn fit_to_show(why: &str, receiver: Receiver) -> String {
    let secret = receiver.head().2.map(|secret| secret.expose());
    let parts = secret
        .into_iter()
        .flat_map(|it| it.split(['/', '?']).filter(|part| part.len() >= 8).chain([it]));
    let hidden = parts.rev().fold(why.to_owned(), |text, part| text.replace(part, "…"));
    hidden.chars().map(|c| if c.is_control() { ' ' } else { c }).take(300).collect()
}

async fn send(receiver: Receiver<'_>, parcel: &Parcel) -> Result<(), SendError> {
    let letter = serde_json::from_str(&parcel.payload);
    match (receiver, letter.map_err(|error| SendError::Refused(error.to_string()))?) {
        (Receiver::Github(forge), letter) => github::send(forge, letter).await,
        (Receiver::Gitlab(forge), Letter::Status(status)) => gitlab::send(forge, status).await,
        (Receiver::Email(email), Letter::Text { subject, body }) => {
            mail::send(email, parcel, subject, body).await
        }
        (Receiver::Slack(slack), Letter::Text { body, .. }) => {
            let url = slack.url.expose();
            let message = json!({"text": body, "unfurl_links": false});
            web_request::send(web_request::client(url)?.post(url).json(&message)).await.map(drop)
        }
        (Receiver::Webhook(webhook), Letter::Json(event)) => {
            post_signed(webhook, parcel, event).await
        }
        _ => Err(SendError::of_another_kind()),
    }
}

/// The id and the time are in the signed body, so that a receiver can drop a repeat or a replay.
async fn post_signed(
    webhook: &Webhook,
    parcel: &Parcel,
    mut event: Value,
) -> Result<(), SendError> {
    event["delivery"] = parcel.id.into();
    event["created_at_ms"] = parcel.created_at_ms.into();
    let body = event.to_string();
    let key = hmac::Key::new(hmac::HMAC_SHA256, webhook.secret.expose().as_bytes());
    let signature = format!("sha256={}", hex::encode(hmac::sign(&key, body.as_bytes())));
    let request = (web_request::client(&webhook.url)?.post(&webhook.url))
        .header(CONTENT_TYPE, "application/json")
        .header("X-Gpulane-Signature-256", signature);
    web_request::send(request.body(body)).await.map(drop)
}
