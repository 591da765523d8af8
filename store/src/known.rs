//! Marks on failures that someone has looked at.

use std::collections::HashMap;

use gpulane_model::{Arch, KnownFailure, NewKnownFailure, Run};

use crate::database::Tx;
use crate::sql::{Row, Sql, sql};
use crate::{Store, StoreError};

/// By test and architecture.
pub(crate) struct Marks(HashMap<(String, Option<Arch>), KnownFailure>);

impl Store {
    pub async fn mark_known(
        &self,
        new: NewKnownFailure,
        author: Option<String>,
    ) -> Result<KnownFailure, StoreError> {
        let mut tx = self.write().await?;
        let select = "SELECT id FROM test WHERE suite = ? AND name = ?";
        if tx.optional(sql!(select, new.suite.clone(), new.test.clone())).await?.is_none() {
            return Err(StoreError::NoSuchTest(format!("the suite `{}`", new.suite), new.test));
        }
        let now_ms = tx.now_ms().await?;
        let insert = sql!(
            "INSERT INTO known_failure (suite, variant, test, arch, reason, link, author,
                expires_at_ms) VALUES (?, ?, ?, ?, ?, ?, ?, ?)
             ON CONFLICT (suite, variant, test, arch) DO UPDATE SET reason = excluded.reason,
                link = excluded.link, author = excluded.author,
                expires_at_ms = excluded.expires_at_ms RETURNING *",
            new.suite,
            new.variant,
            new.test,
            new.arch.map(|arch| arch.to_string()).unwrap_or_default(),
            new.reason,
            new.link,
            author,
            now_ms + new.expires_in.unwrap_or(NewKnownFailure::DEFAULT_LIFE).as_ms(),
        );
        let known = known_failure(&tx.one(insert).await?, now_ms)?;
        tx.commit().await?;
        Ok(known)
    }

    /// Those that have expired too. The soonest to expire come first.
    pub async fn known_failures(&self) -> Result<Vec<KnownFailure>, StoreError> {
        select(&mut self.read().await?, sql!("ORDER BY expires_at_ms, id")).await
    }

    pub async fn forget_known(&self, id: i64) -> Result<KnownFailure, StoreError> {
        let mut tx = self.write().await?;
        let row =
            tx.optional(sql!("DELETE FROM known_failure WHERE id = ? RETURNING *", id)).await?;
        let known = known_failure(&row.ok_or(StoreError::NoSuchMark(id))?, tx.now_ms().await?)?;
        tx.commit().await?;
        Ok(known)
    }
}

/// The marks on a run's suite and variant that have not expired, for one test or for all.
pub(crate) async fn in_force(
    tx: &mut Tx,
    run: &Run,
    test: Option<&str>,
) -> Result<Marks, StoreError> {
    let condition = sql!("WHERE suite = ? AND variant = ?", run.suite.clone(), run.variant.clone());
    let marks = select(tx, condition.then_if("AND test = ?", test.map(str::to_owned))).await?;
    let current = marks.into_iter().filter(|mark| !mark.expired);
    Ok(Marks(current.map(|mark| ((mark.test.clone(), mark.arch), mark)).collect()))
}

impl Marks {
    pub fn on(&self, test: &str, arch: Arch) -> Option<KnownFailure> {
        [Some(arch), None].iter().find_map(|arch| self.0.get(&(test.to_owned(), *arch))).cloned()
    }
}

async fn select(tx: &mut Tx, rest: Sql) -> Result<Vec<KnownFailure>, StoreError> {
    let now_ms = tx.now_ms().await?;
    let rows = tx.all(sql!("SELECT * FROM known_failure").then(rest)).await?;
    rows.iter().map(|row| known_failure(row, now_ms)).collect()
}

fn known_failure(row: &Row, now_ms: u64) -> Result<KnownFailure, StoreError> {
    let is_for_all = row.get::<String>("arch")?.is_empty();
    let expires_at_ms = row.get("expires_at_ms")?;
    Ok(KnownFailure {
        id: row.get("id")?,
        suite: row.get("suite")?,
        variant: row.get("variant")?,
        test: row.get("test")?,
        arch: if is_for_all { None } else { row.get("arch")? },
        reason: row.get("reason")?,
        link: row.get("link")?,
        author: row.get("author")?,
        expires_at_ms,
        expired: expires_at_ms <= now_ms,
    })
}
