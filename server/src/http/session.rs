//! Signing a browser in. Its cookie holds a secret of its own, never the token.

use std::time::Duration;

use axum::http::{HeaderMap, header};
use gpulane_model::{Token, TokenId};
use gpulane_store::{SessionKind, StoreError};

use super::Service;
use crate::secret::random_text;

const COOKIE: &str = "gpulane_session";
const SESSION_LIFE: Duration = Duration::from_secs(14 * 24 * 3600);
const LINK_LIFE: Duration = Duration::from_secs(15 * 60);

impl Service {
    /// A path that signs in whoever opens it first, within 15 minutes.
    pub async fn sign_in_link(&self, token: TokenId) -> Result<String, StoreError> {
        let (secret, life_ms) = (random_text(), LINK_LIFE.as_millis() as u64);
        self.store().add_session(SessionKind::Link, &secret, token, life_ms).await?;
        Ok(format!("/sign-in#{secret}"))
    }

    /// The token that `secret` is, or whose link it is. A link is spent by this.
    pub(crate) async fn redeem(&self, secret: &str) -> Result<Option<Token>, StoreError> {
        let store = self.store();
        match store.session_token(SessionKind::Link, secret).await? {
            Some(token) => Ok(store.end_session(secret).await?.then_some(token)),
            None => store.token_for(secret).await,
        }
    }

    /// Returns the `Set-Cookie` header.
    pub(crate) async fn open_session(&self, token: TokenId) -> Result<String, StoreError> {
        let (secret, life_ms) = (random_text(), SESSION_LIFE.as_millis() as u64);
        self.store().add_session(SessionKind::Cookie, &secret, token, life_ms).await?;
        Ok(self.cookie(&secret, SESSION_LIFE))
    }

    /// Returns the `Set-Cookie` header.
    pub(crate) async fn close_session(&self, headers: &HeaderMap) -> Result<String, StoreError> {
        if let Some(secret) = cookie_secret(headers) {
            self.store().end_session(secret).await?;
        }
        Ok(self.cookie("", Duration::ZERO))
    }

    fn cookie(&self, secret: &str, life: Duration) -> String {
        let (seconds, secure) = (life.as_secs(), if self.is_https { "; Secure" } else { "" });
        format!("{COOKIE}={secret}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
    }
}

pub(super) fn cookie_secret(headers: &HeaderMap) -> Option<&str> {
    let lines = headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    let mut pairs = lines.flat_map(|line| line.split(';'));
    pairs.find_map(|pair| pair.trim().strip_prefix(COOKIE)?.strip_prefix('='))
}
