//! Figures about the whole store, for monitoring.

use gpulane_model::{Arch, Counts, Verdict};

use crate::sql::sql;
use crate::{Store, StoreError, runs};

/// Of every run that there has been on one architecture.
#[derive(Debug, Clone)]
pub struct ArchTotals {
    pub arch: Arch,
    pub counts: Counts,
    pub attempts: u64,
    pub duration_ms: u64,
}

impl Store {
    /// Reads only the runs' summaries.
    pub async fn totals(&self) -> Result<Vec<ArchTotals>, StoreError> {
        let mut select = sql!("SELECT arch");
        for column in Verdict::ALL.iter().map(|v| v.as_str()).chain(["attempts", "duration_ms"]) {
            select = select.then(sql!(", CAST(sum(")).then(sql!(column));
            select = select.then(sql!(") AS BIGINT) AS")).then(sql!(column));
        }
        let from = sql!("FROM run_summary JOIN variant ON id = variant_id GROUP BY arch");
        let mut totals = Vec::new();
        for row in self.read().await?.all(select.then(from)).await? {
            totals.push(ArchTotals {
                arch: row.get("arch")?,
                counts: runs::counts(&row)?,
                attempts: row.get("attempts")?,
                duration_ms: row.get("duration_ms")?,
            });
        }
        Ok(totals)
    }

    pub async fn count_unfinished_runs(&self) -> Result<u32, StoreError> {
        let select = sql!("SELECT count(*) AS runs FROM run WHERE finished_at_ms IS NULL");
        self.read().await?.one(select).await?.get("runs")
    }

    pub async fn count_waiting_builds(&self) -> Result<u32, StoreError> {
        let select = sql!("SELECT count(*) AS builds FROM build WHERE state = 'queued'");
        self.read().await?.one(select).await?.get("builds")
    }

    pub async fn count_pending_deliveries(&self) -> Result<u32, StoreError> {
        let select = sql!("SELECT count(*) AS messages FROM delivery WHERE state = 'pending'");
        self.read().await?.one(select).await?.get("messages")
    }

    /// Those of servers, not of runs without one.
    pub async fn count_workers(&self) -> Result<u32, StoreError> {
        let select = sql!("SELECT count(*) AS workers FROM worker WHERE owner IS NULL");
        self.read().await?.one(select).await?.get("workers")
    }
}
