//! Browsers' sign-ins. Each stands for a token, and ends when that is revoked.

use gpulane_model::{Token, TokenId};

use crate::sql::sql;
use crate::tokens::{hash, token};
use crate::{Store, StoreError};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SessionKind {
    Cookie,
    /// Good only for getting a cookie, once.
    Link,
}

impl Store {
    pub async fn add_session(
        &self,
        kind: SessionKind,
        secret: &str,
        token: TokenId,
        life_ms: u64,
    ) -> Result<(), StoreError> {
        let mut tx = self.write().await?;
        let now_ms = tx.now_ms().await?;
        tx.run(sql!("DELETE FROM session WHERE expires_at_ms <= ?", now_ms)).await?;
        let insert = "INSERT INTO session (secret_hash, token_id, is_link, expires_at_ms) VALUES (?, ?, ?, ?)";
        tx.run(sql!(insert, hash(secret), token, kind == SessionKind::Link, now_ms + life_ms))
            .await?;
        tx.commit().await
    }

    /// `None` if the session is unknown or has expired, or its token is revoked.
    pub async fn session_token(
        &self,
        kind: SessionKind,
        secret: &str,
    ) -> Result<Option<Token>, StoreError> {
        let mut tx = self.read().await?;
        let select = "SELECT token.* FROM session JOIN token ON token.id = token_id
            WHERE session.secret_hash = ? AND is_link = ? AND expires_at_ms > ?
              AND revoked_at_ms IS NULL";
        let select = sql!(select, hash(secret), kind == SessionKind::Link, tx.now_ms().await?);
        tx.optional(select).await?.as_ref().map(token).transpose()
    }

    /// Of several calls for one session, only one says that it ended it.
    pub async fn end_session(&self, secret: &str) -> Result<bool, StoreError> {
        let mut tx = self.write().await?;
        let delete = "DELETE FROM session WHERE secret_hash = ? RETURNING token_id";
        let was_there = tx.optional(sql!(delete, hash(secret))).await?.is_some();
        tx.commit().await?;
        Ok(was_there)
    }
}
