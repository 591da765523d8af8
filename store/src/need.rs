//! The `need` table: a server run's jobs, counted by what they ask of a worker.

use gpulane_model::RunId;

use crate::StoreError;
use crate::database::Tx;
use crate::sql::{Row, Sql, sql};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NeedKey {
    pub run: RunId,
    pub variant_id: i64,
    pub gpus: u32,
    pub memory_mib: u32,
}

impl NeedKey {
    /// Of a need, or of one of its jobs.
    pub fn from_row(row: &Row) -> Result<Self, StoreError> {
        Ok(Self {
            run: row.get("run_id")?,
            variant_id: row.get("variant_id")?,
            gpus: row.get("gpus")?,
            memory_mib: row.get("memory_mib")?,
        })
    }

    /// Selects the need, or its jobs.
    pub fn rows(self) -> Sql {
        let key = "run_id = ? AND variant_id = ? AND gpus = ? AND memory_mib = ?";
        sql!(key, self.run, self.variant_id, self.gpus, self.memory_mib)
    }

    /// The run must be locked.
    pub async fn add_jobs(self, tx: &mut Tx, jobs: i64) -> Result<(), StoreError> {
        tx.run(sql!("UPDATE need SET jobs = jobs + ? WHERE", jobs).then(self.rows())).await
    }
}
