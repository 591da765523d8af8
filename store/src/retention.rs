//! Forgetting old logs and attachments. Runs, verdicts and attempts are never removed.

use std::collections::HashSet;

use gpulane_model::{Attachment, Digest, RunContext, RunId};

use crate::database::Tx;
use crate::results::PRUNED_LOG;
use crate::runs::{self, line_of, on_branch};
use crate::sql::{Sql, compress, sql};
use crate::{Store, StoreError};

/// How long things are kept after their run has ended. `None` is for ever.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    /// Logs and attachments.
    pub logs_ms: Option<u64>,
    /// Shipped builds.
    pub builds_ms: Option<u64>,
}

#[derive(Debug, Clone)]
pub struct RetentionState {
    pub policy: Retention,
    /// Tells this store from others that use the same artifact store. A copy has its own.
    pub store_id: String,
    /// When a pruning last reached its end; 0 if none has.
    pub pruned_at_ms: u64,
}

/// A complete run of the main line that no later one has replaced as the default baseline.
const IS_BASELINE: &str = "status IN ('passed', 'failed') AND NOT partial
    AND COALESCE(branch, 'main') IN ('main', 'master') AND NOT EXISTS (
        SELECT 1 FROM run later
        WHERE later.suite = run.suite AND later.variant = run.variant AND later.id > run.id
          AND COALESCE(later.simulated, FALSE) = COALESCE(run.simulated, FALSE)
          AND COALESCE(later.branch, '') = COALESCE(run.branch, '')
          AND later.status IN ('passed', 'failed') AND NOT later.partial)";

impl Store {
    pub async fn retention(&self) -> Result<RetentionState, StoreError> {
        let row = self.read().await?.one(sql!("SELECT * FROM retention")).await?;
        Ok(RetentionState {
            policy: Retention { logs_ms: row.get("logs_ms")?, builds_ms: row.get("builds_ms")? },
            store_id: row.get("store_id")?,
            pruned_at_ms: row.get("pruned_at_ms")?,
        })
    }

    pub async fn set_retention(&self, policy: Retention) -> Result<(), StoreError> {
        let mut tx = self.write().await?;
        let update = "UPDATE retention SET logs_ms = ?, builds_ms = ?";
        tx.run(sql!(update, policy.logs_ms, policy.builds_ms)).await?;
        tx.commit().await
    }

    /// True for one caller in each interval, among all processes.
    pub async fn take_turn_to_prune(&self, interval_ms: u64) -> Result<bool, StoreError> {
        let mut tx = self.read().await?;
        let now_ms = tx.now_ms().await?;
        let begun_ms: u64 = tx.one(sql!("SELECT * FROM retention")).await?.get("begun_at_ms")?;
        drop(tx);
        if now_ms.abs_diff(begun_ms) < interval_ms {
            return Ok(false);
        }
        let mut tx = self.write().await?;
        let update = "UPDATE retention SET begun_at_ms = ? WHERE begun_at_ms = ? RETURNING 1";
        let has_turn = tx.optional(sql!(update, now_ms, begun_ms)).await?.is_some();
        tx.commit().await?;
        Ok(has_turn)
    }

    pub async fn note_pruned(&self) -> Result<(), StoreError> {
        let mut tx = self.write().await?;
        let now_ms = tx.now_ms().await?;
        tx.run(sql!("UPDATE retention SET pruned_at_ms = ?", now_ms)).await?;
        tx.commit().await
    }

    /// The runs whose logs are due to go, oldest first.
    pub async fn runs_to_prune(&self, logs_ms: u64) -> Result<Vec<RunId>, StoreError> {
        let mut tx = self.read().await?;
        let cutoff_ms = tx.now_ms().await?.saturating_sub(logs_ms);
        let select = "SELECT id FROM run WHERE NOT is_pruned AND finished_at_ms < ? AND NOT (";
        let select = sql!(select, cutoff_ms).then(sql!(IS_BASELINE)).then(sql!(") ORDER BY id"));
        tx.all(select).await?.iter().map(|row| row.get("id")).collect()
    }

    /// Removes a run's logs and attachments, except those of the failures that began in it, and
    /// what the service left before the run ended.
    pub async fn prune_run(&self, id: RunId) -> Result<(), StoreError> {
        let mut tx = self.write().await?;
        let run = runs::one(&mut tx, id).await?;
        let not_first_failures = || -> Sql {
            sql!(
                "run_id = ? AND (test_id, variant_id) NOT IN (
                    SELECT v.test_id, v.variant_id FROM verdict v
                    WHERE v.run_id = ? AND v.verdict IN ('failed', 'unexpected_pass')
                      AND v.verdict <> COALESCE((
                        SELECT earlier.verdict FROM run CROSS JOIN verdict earlier
                        WHERE earlier.run_id = run.id AND earlier.test_id = v.test_id
                          AND earlier.variant_id = v.variant_id AND run.id < ?
                          AND earlier.verdict NOT IN ('errored', 'cancelled', 'skipped') AND",
                id,
                id,
                id,
            )
            .then(line_of(&run))
            .then(sql!("AND"))
            .then(on_branch(run.branch.as_deref()))
            .then(sql!("ORDER BY run.id DESC LIMIT 1), ''))"))
        };
        tx.run(sql!("DELETE FROM log WHERE").then(not_first_failures())).await?;
        let detach = "UPDATE attempt SET attachments = '[]' WHERE attachments <> '[]' AND";
        tx.run(sql!(detach).then(not_first_failures())).await?;
        tx.run(sql!("UPDATE run SET is_pruned = TRUE WHERE id = ?", id)).await?;
        prune_leftovers(&mut tx, run.finished_at_ms.unwrap_or(0)).await?;
        tx.commit().await
    }

    /// The manifests of the builds of runs that are unfinished, or ended within `builds_ms`.
    pub async fn manifests_in_use(&self, builds_ms: u64) -> Result<HashSet<Digest>, StoreError> {
        let mut tx = self.read().await?;
        let cutoff_ms = tx.now_ms().await?.saturating_sub(builds_ms);
        let select = "SELECT context FROM run JOIN run_input ON run_id = id
            WHERE finished_at_ms IS NULL OR finished_at_ms >= ?";
        let mut manifests = HashSet::new();
        for row in tx.all(sql!(select, cutoff_ms)).await? {
            let RunContext { shipment, .. } = row.json("context")?;
            manifests.extend(shipment.map(|shipment| shipment.manifest));
        }
        Ok(manifests)
    }

    /// The files that attempts still name.
    pub async fn attachments_in_use(&self) -> Result<HashSet<Digest>, StoreError> {
        let mut tx = self.read().await?;
        let select = "SELECT DISTINCT run_id FROM attempt WHERE attachments <> '[]'";
        let rows = tx.all(sql!(select)).await?;
        let mut digests = HashSet::new();
        for run in rows.iter().map(|row| row.get::<RunId>("run_id")).collect::<Vec<_>>() {
            let select = "SELECT attachments FROM attempt WHERE attachments <> '[]' AND run_id = ?";
            for row in tx.all(sql!(select, run?)).await? {
                let files: Vec<Attachment> = row.json("attachments")?;
                digests.extend(files.into_iter().map(|file| file.digest));
            }
        }
        Ok(digests)
    }
}

/// Builds' logs, and workers' revoked tokens, of which Slurm leaves one for each job.
async fn prune_leftovers(tx: &mut Tx, until_ms: u64) -> Result<(), StoreError> {
    let note = compress(PRUNED_LOG.as_bytes());
    let update = "UPDATE build SET log = ? WHERE finished_at_ms <= ? AND log <> ?";
    tx.run(sql!(update, note.clone(), until_ms, note)).await?;
    let delete = "DELETE FROM token WHERE role = 'worker' AND revoked_at_ms <= ?
        AND NOT EXISTS (SELECT 1 FROM worker WHERE token_id = token.id)
        AND NOT EXISTS (SELECT 1 FROM session WHERE token_id = token.id)
        AND NOT EXISTS (SELECT 1 FROM slurm_job WHERE token_id = token.id)";
    tx.run(sql!(delete, until_ms)).await
}
