//! Tokens. Only a hash of each secret is stored; secrets are random, so a fast hash is enough.

use gpulane_model::{Role, Token, TokenId};

use crate::sql::{Row, sql};
use crate::{Store, StoreError};

impl Store {
    pub async fn add_token(
        &self,
        name: &str,
        role: Role,
        secret: &str,
    ) -> Result<Token, StoreError> {
        let mut tx = self.write().await?;
        let now_ms = tx.now_ms().await?;
        let insert = "INSERT INTO token (name, role, secret_hash, created_at_ms) VALUES (?, ?, ?, ?) RETURNING *";
        let token =
            token(&tx.one(sql!(insert, name.to_owned(), role, hash(secret), now_ms)).await?)?;
        tx.commit().await?;
        Ok(token)
    }

    /// `None` if the secret is unknown or revoked.
    pub async fn token_for(&self, secret: &str) -> Result<Option<Token>, StoreError> {
        let select = "SELECT * FROM token WHERE secret_hash = ? AND revoked_at_ms IS NULL";
        self.read()
            .await?
            .optional(sql!(select, hash(secret)))
            .await?
            .as_ref()
            .map(token)
            .transpose()
    }

    pub async fn tokens(&self) -> Result<Vec<Token>, StoreError> {
        self.read()
            .await?
            .all(sql!("SELECT * FROM token ORDER BY id"))
            .await?
            .iter()
            .map(token)
            .collect()
    }

    /// `None` if there is no such token. Revoking one twice keeps the first time.
    pub async fn revoke_token(&self, id: TokenId) -> Result<Option<Token>, StoreError> {
        let mut tx = self.write().await?;
        let now_ms = tx.now_ms().await?;
        let update =
            "UPDATE token SET revoked_at_ms = COALESCE(revoked_at_ms, ?) WHERE id = ? RETURNING *";
        let revoked =
            tx.optional(sql!(update, now_ms, id)).await?.as_ref().map(token).transpose()?;
        tx.commit().await?;
        Ok(revoked)
    }
}

pub(crate) fn hash(secret: &str) -> String {
    blake3::hash(secret.as_bytes()).to_string()
}

pub(crate) fn token(row: &Row) -> Result<Token, StoreError> {
    Ok(Token {
        id: row.get("id")?,
        name: row.get("name")?,
        role: row.get("role")?,
        created_at_ms: row.get("created_at_ms")?,
        revoked_at_ms: row.get("revoked_at_ms")?,
    })
}
