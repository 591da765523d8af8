//! Ending a run before all of its tests have run.

use gpulane_model::{RunId, RunStatus, Verdict};

use crate::books::{Books, finish_if_complete};
use crate::database::Tx;
use crate::job::Job;
use crate::sql::{CHUNK, sql};
use crate::{Store, StoreError};

impl Store {
    /// Every test without a verdict is `cancelled`. A run that has ended is left as it is.
    pub async fn cancel(&self, run: RunId, reason: &str) -> Result<(), StoreError> {
        let mut tx = self.write().await?;
        let exists = tx.optional(sql!("SELECT id FROM run WHERE id = ?", run)).await?;
        exists.ok_or(StoreError::NoSuchRun(run))?;
        end(&mut tx, run, RunStatus::Cancelled, Verdict::Cancelled, reason).await?;
        tx.announce_work().await?;
        tx.commit().await
    }

    /// Ends what a process that ran tests without a server left unfinished, and forgets its worker.
    pub async fn retire_owner(
        &self,
        owner: &str,
        status: RunStatus,
        reason: &str,
    ) -> Result<(), StoreError> {
        let mut tx = self.write().await?;
        tx.lock(sql!("SELECT id FROM worker WHERE owner = ?", owner.to_owned())).await?;
        let verdict =
            if status == RunStatus::Cancelled { Verdict::Cancelled } else { Verdict::Errored };
        let select = "SELECT id FROM run WHERE finished_at_ms IS NULL AND owner = ? ORDER BY id";
        for row in tx.all(sql!(select, owner.to_owned())).await? {
            end(&mut tx, row.get("id")?, status, verdict, reason).await?;
        }
        tx.run(sql!("DELETE FROM worker WHERE owner = ?", owner.to_owned())).await?;
        tx.commit().await
    }
}

pub(crate) async fn end(
    tx: &mut Tx,
    run: RunId,
    status: RunStatus,
    verdict: Verdict,
    reason: &str,
) -> Result<(), StoreError> {
    let mut books = Books::open(tx, vec![run]).await?;
    books.end_as(run, status, reason);
    let mut from = 0;
    loop {
        let condition =
            sql!("run_id = ? AND position >= ? ORDER BY position LIMIT ?", run, from, CHUNK);
        let jobs = Job::select(tx, condition).await?;
        let Some(last) = jobs.last() else { break };
        from = last.attempt.job + 1;
        for job in &jobs {
            books.withdraw(job);
            books.decide(job, verdict, reason);
        }
        books.flush(tx).await?;
    }
    // A run that waits for its build has no test whose verdict would end it.
    if from == 0 && books.is_unfinished(run) {
        finish_if_complete(tx, run, Some((status, reason.to_owned())), books.now_ms).await?;
    }
    books.close(tx).await.map(drop)
}
