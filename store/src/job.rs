//! A row of the `job` table.

use std::sync::Arc;

use gpulane_model::{AttemptId, Fate, Need, RunId, Ties, TokenId, Tries, WorkerId};
use serde::{Deserialize, Serialize};

use crate::StoreError;
use crate::database::Tx;
use crate::need::NeedKey;
use crate::sql::{Row, Sql, sql};

#[derive(Debug)]
pub(crate) struct Job {
    /// With the fence of its latest hand-out.
    pub attempt: AttemptId,
    pub need: NeedKey,
    pub predicted_ms: Option<u64>,
    pub recalls: u32,
    pub holder: Option<Holder>,
    pub tests: Vec<OpenTest>,
    pub ties: Option<JobTies>,
    pub group: Option<u32>,
    pub fate: Option<Fate>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct JobTies {
    #[serde(flatten)]
    pub order: Ties,
    /// Its own; the row has its group's.
    pub need: Need,
    /// Its tests have their verdicts. It runs again only for the files that it leaves.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_replay: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Holder {
    pub worker: WorkerId,
    pub token: Option<TokenId>,
    pub host: String,
}

/// A test that has no verdict yet.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct OpenTest {
    pub id: i64,
    pub name: Arc<str>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub expect_failure: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub alone: bool,
    #[serde(flatten)]
    pub tries: Tries,
}

impl Job {
    /// `condition` follows `WHERE`.
    pub async fn select(tx: &mut Tx, condition: Sql) -> Result<Vec<Self>, StoreError> {
        let select = sql!(
            "SELECT run_id, position, fence, variant_id, gpus, memory_mib, predicted_ms, recalls,
                    tests, ties, group_id, fate, worker_id, token_id, host
             FROM job LEFT JOIN worker ON worker.id = worker_id WHERE"
        );
        tx.all(select.then(condition)).await?.iter().map(Self::from_row).collect()
    }

    fn from_row(row: &Row) -> Result<Self, StoreError> {
        let holder = match row.get("worker_id")? {
            Some(worker) => {
                Some(Holder { worker, token: row.get("token_id")?, host: row.get("host")? })
            }
            None => None,
        };
        Ok(Self {
            attempt: attempt_id(row)?,
            need: NeedKey::from_row(row)?,
            predicted_ms: row.get("predicted_ms")?,
            recalls: row.get("recalls")?,
            holder,
            tests: row.json("tests")?,
            ties: row.optional_json("ties")?,
            group: row.get("group_id")?,
            fate: row.optional_json("fate")?,
        })
    }

    pub fn run(&self) -> RunId {
        self.attempt.run
    }

    pub fn is_replay(&self) -> bool {
        self.ties.as_ref().is_some_and(|ties| ties.is_replay)
    }

    /// The jobs that these hand-outs were of, if they are still unfinished.
    pub async fn of_attempts(tx: &mut Tx, attempts: &[AttemptId]) -> Result<Vec<Self>, StoreError> {
        let mut jobs = Vec::new();
        for condition in rows_of(attempts) {
            jobs.extend(Self::select(tx, condition).await?);
        }
        Ok(jobs)
    }
}

pub(crate) fn attempt_id(row: &Row) -> Result<AttemptId, StoreError> {
    Ok(AttemptId { run: row.get("run_id")?, job: row.get("position")?, fence: row.get("fence")? })
}

/// Conditions that together select each of these attempts' jobs once.
pub(crate) fn rows_of(attempts: &[AttemptId]) -> Vec<Sql> {
    let mut keys: Vec<(RunId, u32)> = attempts.iter().map(|id| (id.run, id.job)).collect();
    keys.sort_unstable();
    keys.dedup();
    let chunks = keys.chunk_by(|a, b| a.0 == b.0).flat_map(|run| run.chunks(crate::sql::CHUNK));
    let condition = |chunk: &[(RunId, u32)]| {
        // The range is for PostgreSQL, which may check the list only after it has read the rows.
        let ((run, first), (_, last)) = (chunk[0], chunk[chunk.len() - 1]);
        sql!("run_id = ? AND position BETWEEN ? AND ? AND position IN", run, first, last)
            .list(chunk.iter().map(|key| key.1))
    };
    chunks.map(condition).collect()
}
