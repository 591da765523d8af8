//! The output of tests that are still running.

use gpulane_model::protocol::LiveOutput;
use gpulane_model::{Arch, AttemptId, Log, RunId, WorkerId, limits};

use crate::database::Tx;
use crate::job::Job;
use crate::sql::{json, sql};
use crate::{Store, StoreError};

/// A test that has no verdict yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LiveLog {
    /// Its job's latest hand-out.
    pub attempt: AttemptId,
    /// What that has printed, each piece with its offset.
    pub pieces: Vec<(u64, Log)>,
}

impl Store {
    /// The job of a test that has no verdict yet.
    pub async fn job_of(
        &self,
        run: RunId,
        test: &str,
        arch: Arch,
    ) -> Result<Option<u32>, StoreError> {
        // The text only narrows the search: the name is compared once the list is parsed.
        let pattern = crate::results::containing(&json(&test));
        let condition = sql!(
            r"run_id = ? AND variant_id IN (SELECT id FROM variant WHERE arch = ?)
              AND tests LIKE ? ESCAPE '\'",
            run,
            arch,
            pattern,
        );
        let jobs = Job::select(&mut self.read().await?, condition).await?;
        let has_test = |job: &&Job| job.tests.iter().any(|open| *open.name == *test);
        Ok(jobs.iter().find(has_test).map(|job| job.attempt.job))
    }

    /// `None` once the job is done. `seen` is a hand-out and how much of its output is not wanted.
    pub async fn live_log(
        &self,
        run: RunId,
        job: u32,
        seen: Option<(AttemptId, u64)>,
    ) -> Result<Option<LiveLog>, StoreError> {
        let mut tx = self.read().await?;
        let select = sql!("SELECT fence FROM job WHERE run_id = ? AND position = ?", run, job);
        let Some(row) = tx.optional(select).await? else { return Ok(None) };
        let attempt = AttemptId { run, job, fence: row.get("fence")? };
        let from = seen.filter(|(earlier, _)| *earlier == attempt).map_or(0, |(_, bytes)| bytes);
        let select = "SELECT byte_offset, bytes FROM live_output
            WHERE run_id = ? AND position = ? AND fence = ? AND byte_offset >= ? ORDER BY byte_offset";
        let mut pieces = Vec::new();
        for row in tx.all(sql!(select, run, job, attempt.fence, from)).await? {
            pieces.push((row.get("byte_offset")?, Log(row.get("bytes")?)));
        }
        Ok(Some(LiveLog { attempt, pieces }))
    }
}

/// Keeps the end of each job's output, if the worker still holds the job.
pub(crate) async fn append(
    tx: &mut Tx,
    worker: WorkerId,
    output: &[LiveOutput],
) -> Result<(), StoreError> {
    for LiveOutput { attempt: AttemptId { run, job, fence }, offset, log } in output.iter().cloned()
    {
        let insert = "INSERT INTO live_output (run_id, position, fence, byte_offset, bytes)
            SELECT run_id, position, fence, ?, ? FROM job
            WHERE run_id = ? AND position = ? AND fence = ? AND worker_id = ?
            ON CONFLICT DO NOTHING RETURNING fence";
        let inserted = tx.optional(sql!(insert, offset, log.0, run, job, fence, worker)).await?;
        let oldest = offset.checked_sub(limits::LOG_BYTES as u64).filter(|_| inserted.is_some());
        if let Some(oldest) = oldest {
            let delete =
                "DELETE FROM live_output WHERE run_id = ? AND position = ? AND byte_offset < ?";
            tx.run(sql!(delete, run, job, oldest)).await?;
        }
    }
    Ok(())
}
