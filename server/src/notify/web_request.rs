//! One HTTP request to a receiver, and what its answer means for the message.

use std::time::{Duration, UNIX_EPOCH};

use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder, StatusCode, Url, redirect};

use super::letter::SendError;
use crate::config::is_loopback;

const PATIENCE: Duration = Duration::from_secs(30);
/// A page of a hundred long issues.
const ANSWER_BYTES: usize = 32 << 20;
/// What GitHub asks for when a rate limit names no time.
const RATE_LIMIT_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// It follows no redirect, which could take the secret elsewhere.
pub(super) fn client(url: &str) -> Result<Client, SendError> {
    crate::install_tls_provider();
    let mut client = (Client::builder().redirect(redirect::Policy::none()).timeout(PATIENCE))
        .user_agent(concat!("gpulane/", env!("CARGO_PKG_VERSION")));
    let url = Url::parse(url).map_err(|error| SendError::Refused(error.to_string()))?;
    if url.host_str().is_some_and(is_loopback) {
        client = client.no_proxy();
    }
    if url.scheme() == "http" {
        client = client.tls_certs_only([]);
    }
    client.build().map_err(away)
}

pub(super) async fn send(request: RequestBuilder) -> Result<Answer, SendError> {
    exchange(request).await?.accepted()
}

/// Whatever the status.
pub(super) async fn exchange(request: RequestBuilder) -> Result<Answer, SendError> {
    let mut response = request.send().await.map_err(away)?;
    let mut body = Vec::new();
    while let Some(bytes) =
        response.chunk().await.map_err(away)?.filter(|_| body.len() < ANSWER_BYTES)
    {
        body.extend_from_slice(&bytes);
    }
    Ok(Answer { status: response.status(), headers: response.headers().clone(), body })
}

/// Only the deepest cause says anything, and it does not name the URL.
fn away(error: reqwest::Error) -> SendError {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
    SendError::Later(causes.last().map(ToString::to_string).unwrap_or_default(), None)
}

impl Answer {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn complaint(&self) -> String {
        format!("{}: {}", self.status, self.text())
    }

    pub fn json<T: serde::de::DeserializeOwned>(&self) -> Result<T, SendError> {
        serde_json::from_slice(&self.body)
            .map_err(|_| SendError::Later("the answer is not what its API describes".into(), None))
    }

    /// A fault in the message is final. One in the token or the service may be mended.
    pub fn accepted(self) -> Result<Self, SendError> {
        match self.status.as_u16() {
            200..=299 => Ok(self),
            400 | 404 | 410 | 413 | 422 => Err(SendError::Refused(self.complaint())),
            _ => Err(SendError::Later(self.complaint(), self.asked_pause())),
        }
    }

    pub fn asked_pause(&self) -> Option<Duration> {
        let number = |name: &str| self.headers.get(name)?.to_str().ok()?.trim().parse::<u64>().ok();
        let reset =
            number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining") == Some(0));
        let until_reset =
            |at| Duration::from_secs(at).saturating_sub(UNIX_EPOCH.elapsed().unwrap_or_default());
        let is_limited =
            self.status == StatusCode::TOO_MANY_REQUESTS || self.text().contains("rate limit");
        (number("retry-after").map(Duration::from_secs).or(reset.map(until_reset)))
            .or(is_limited.then_some(RATE_LIMIT_PAUSE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pause_s(status: u16, headers: &[(&'static str, String)], body: &str) -> Option<u64> {
        let headers =
            headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let status = StatusCode::from_u16(status).unwrap();
        match (Answer { status, headers: headers.collect(), body: body.into() }).accepted() {
            Err(SendError::Later(_, pause)) => Some(pause.unwrap_or_default().as_secs()),
            _ => None,
        }
    }

    #[test]
    fn rate_limits_are_waited_out_and_only_a_bad_message_is_given_up() {
        let in_an_hour = (UNIX_EPOCH.elapsed().unwrap().as_secs() + 3600).to_string();
        let left = |count: &str| {
            [("x-ratelimit-remaining", count.into()), ("x-ratelimit-reset", in_an_hour.clone())]
        };
        assert!(pause_s(403, &left("0"), "").unwrap() > 3000);
        assert_eq!(pause_s(403, &left("9"), "You have exceeded a secondary rate limit"), Some(60));
        assert_eq!(pause_s(429, &[("retry-after", "7".into())], ""), Some(7));
        assert_eq!(
            [401, 409, 502, 422].map(|it| pause_s(it, &[], "")),
            [Some(0), Some(0), Some(0), None]
        );
    }
}
