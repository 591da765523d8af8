//! The queue of builds. Each has a lease of its own, since a host that builds need have no GPU.

use gpulane_model::nightly::{
    Build, BuildClaim, BuildEnd, BuildOrder, BuildOutcome, BuildProgress, BuildState,
};
use gpulane_model::{BuildId, Log, limits};

use crate::database::Tx;
use crate::sql::{Row, Sql, compress, json, sql};
use crate::{Actor, Store, StoreError};

/// An older outcome may rest on files or tools that are gone.
const SHARED_FOR_MS: u64 = 12 * 3600 * 1000;

const COLUMNS: &str = "SELECT id, state, reason, build_order, host, fence, created_at_ms,
    seen_at_ms, finished_at_ms FROM build";

impl Store {
    /// The most pressing build that the host has the labels for, and its fence.
    pub async fn claim_build(
        &self,
        by: &Actor,
        claim: &BuildClaim,
    ) -> Result<Option<(BuildId, u32, BuildOrder)>, StoreError> {
        let select = sql!(COLUMNS).then(sql!("WHERE state = 'queued' ORDER BY priority DESC, id"));
        let rows = self.read().await?.all(select).await?;
        for row in rows {
            let (id, order): (BuildId, BuildOrder) = (row.get("id")?, row.json("build_order")?);
            if !order.recipe.labels.iter().all(|label| claim.labels.contains(label)) {
                continue;
            }
            let mut tx = self.write().await?;
            let update = "UPDATE build SET state = 'running', fence = fence + 1, token_id = ?,
                host = ?, seen_at_ms = ? WHERE id = ? AND state = 'queued' RETURNING fence";
            let update = sql!(update, by.token(), claim.host.clone(), tx.now_ms().await?, id);
            if let Some(row) = tx.optional(update).await? {
                tx.commit().await?;
                return Ok(Some((id, row.get("fence")?, order)));
            }
        }
        Ok(None)
    }

    /// Says whether the build is still theirs.
    pub async fn renew_build(
        &self,
        by: &Actor,
        id: BuildId,
        progress: &BuildProgress,
    ) -> Result<bool, StoreError> {
        let log = compress(&progress.log_tail.0);
        let mut tx = self.write().await?;
        let update = sql!("UPDATE build SET log = ?, seen_at_ms = ?", log, tx.now_ms().await?);
        let is_theirs = tx.optional(update.then(held(by, id, progress.fence))).await?.is_some();
        tx.commit().await?;
        Ok(is_theirs)
    }

    /// A repeat, or the end of a hand-out that was taken back, has no effect.
    pub async fn end_build(
        &self,
        by: &Actor,
        id: BuildId,
        end: &BuildEnd,
    ) -> Result<(), StoreError> {
        let log = compress(&end.log.0);
        let mut tx = self.write().await?;
        let update = ending(&end.outcome, tx.now_ms().await?).then(sql!(", log = ?", log));
        tx.run(update.then(held(by, id, end.fence))).await?;
        tx.commit().await
    }

    /// Requeues builds whose host is silent, and gives up on those that no host takes.
    pub async fn expire_builds(&self, lease_ms: u64) -> Result<(), StoreError> {
        let mut tx = self.read().await?;
        let open = tx.all(sql!(COLUMNS).then(sql!("WHERE state IN ('queued', 'running')"))).await?;
        if open.is_empty() {
            return Ok(());
        }
        let cutoff_ms = tx.now_ms().await?.saturating_sub(lease_ms);
        let watch = tx.one(sql!("SELECT * FROM fleet")).await?;
        // After an outage, hosts get a full lease to come back.
        if watch.get::<u64>("watched_since_ms")? >= cutoff_ms
            || watch.get::<u64>("watched_latest_ms")? < cutoff_ms + lease_ms / 2
        {
            return Ok(());
        }
        let recent = sql!("SELECT id FROM build WHERE seen_at_ms >= ? LIMIT 1", cutoff_ms);
        let hosts_are_busy = tx.optional(recent).await?.is_some();
        drop(tx);
        let now_ms = cutoff_ms + lease_ms;
        for row in open {
            let (state, seen_at_ms): (BuildState, u64) =
                (row.get("state")?, row.get("seen_at_ms")?);
            let wait = row.json::<BuildOrder>("build_order")?.recipe.wait;
            let queued_at_ms = seen_at_ms.max(row.get("created_at_ms")?);
            let give_up = |reason: String| ending(&BuildOutcome::Errored { reason }, now_ms);
            let update = match state {
                BuildState::Queued if !hosts_are_busy && queued_at_ms + wait.as_ms() < now_ms => {
                    give_up(format!("no host with the build's labels took it in {wait}"))
                }
                BuildState::Running if seen_at_ms < cutoff_ms => match row.get::<u32>("fence")? {
                    // Its wait for a host starts again.
                    ..limits::LOSSES => {
                        sql!("UPDATE build SET state = 'queued', seen_at_ms = ?", cutoff_ms)
                    }
                    losses => give_up(format!("{losses} hosts were lost while they built it")),
                },
                _ => continue,
            };
            let unchanged = "WHERE id = ? AND state = ? AND seen_at_ms = ?";
            let unchanged = sql!(unchanged, row.get::<BuildId>("id")?, state, seen_at_ms);
            let mut tx = self.write().await?;
            tx.run(update.then(unchanged)).await?;
            tx.commit().await?;
        }
        Ok(())
    }

    pub async fn build(&self, id: BuildId) -> Result<Option<Build>, StoreError> {
        let select = sql!(COLUMNS).then(sql!("WHERE id = ?", id));
        self.read().await?.optional(select).await?.as_ref().map(build).transpose()
    }

    /// Newest first.
    pub async fn builds(&self, limit: u32) -> Result<Vec<Build>, StoreError> {
        let select = sql!(COLUMNS).then(sql!("ORDER BY id DESC LIMIT ?", limit));
        self.read().await?.all(select).await?.iter().map(build).collect()
    }

    /// While it runs, only the end.
    pub async fn build_log(&self, id: BuildId) -> Result<Option<Log>, StoreError> {
        let select = sql!("SELECT log FROM build WHERE id = ?", id);
        let row = self.read().await?.optional(select).await?;
        row.map(|row| Ok(Log(row.decompress("log")?.unwrap_or_default()))).transpose()
    }

    /// `None` until it has ended.
    pub async fn build_outcome(&self, id: BuildId) -> Result<Option<BuildOutcome>, StoreError> {
        let select = sql!("SELECT outcome FROM build WHERE id = ?", id);
        let row = self.read().await?.one(select).await?;
        let outcome = row.decompress("outcome")?.map(|json| serde_json::from_slice(&json));
        (outcome.transpose())
            .map_err(|error| StoreError::Unreadable { column: "outcome", cause: error.to_string() })
    }
}

fn held(by: &Actor, id: BuildId, fence: u32) -> Sql {
    let condition = "WHERE id = ? AND fence = ? AND state = 'running'
        AND token_id IS NOT DISTINCT FROM ? RETURNING id";
    sql!(condition, id, fence, by.token())
}

fn ending(outcome: &BuildOutcome, now_ms: u64) -> Sql {
    sql!(
        "UPDATE build SET state = ?, reason = ?, outcome = ?, finished_at_ms = ?",
        outcome.state(),
        outcome.reason(),
        compress(json(outcome).as_bytes()),
        now_ms,
    )
}

pub(super) async fn insert(
    tx: &mut Tx,
    order: &BuildOrder,
    priority: i32,
    share_key: Option<String>,
) -> Result<BuildId, StoreError> {
    let insert = "INSERT INTO build (state, priority, build_order, share_key, created_at_ms)
                  VALUES ('queued', ?, ?, ?, ?) RETURNING id";
    let insert = sql!(insert, priority, json(order), share_key, tx.now_ms().await?);
    tx.one(insert).await?.get("id")
}

/// A recent build of the same order, or a new one.
pub(super) async fn shared(
    tx: &mut Tx,
    order: &BuildOrder,
    priority: i32,
) -> Result<BuildId, StoreError> {
    let key = blake3::hash(json(order).as_bytes()).to_string();
    let since_ms = tx.now_ms().await?.saturating_sub(SHARED_FOR_MS);
    let select = "SELECT id FROM build WHERE share_key = ? AND created_at_ms >= ?
                  AND state <> 'errored' LIMIT 1";
    match tx.optional(sql!(select, key.clone(), since_ms)).await? {
        Some(row) => row.get("id"),
        None => insert(tx, order, priority, Some(key)).await,
    }
}

pub(super) async fn cancel(tx: &mut Tx, id: BuildId) -> Result<(), StoreError> {
    let update = "UPDATE build SET state = 'cancelled', finished_at_ms = ?
                  WHERE id = ? AND finished_at_ms IS NULL";
    let now_ms = tx.now_ms().await?;
    tx.run(sql!(update, now_ms, id)).await
}

fn build(row: &Row) -> Result<Build, StoreError> {
    let BuildOrder { recipe, target, .. } = row.json("build_order")?;
    Ok(Build {
        id: row.get("id")?,
        schedule: recipe.schedule,
        target,
        state: row.get("state")?,
        reason: row.get("reason")?,
        host: row.get("host")?,
        created_at_ms: row.get("created_at_ms")?,
        finished_at_ms: row.get("finished_at_ms")?,
    })
}
