//! A worker's sync, in one transaction: record its results, renew its lease, hand it work.

use std::collections::{BTreeMap, HashSet};

use gpulane_model::protocol::{JobReport, SyncReply, SyncRequest};
use gpulane_model::{AttemptId, RunId, TokenId, WorkerId};

use crate::books::{AttemptKey, Books};
use crate::claim::{self, Claim};
use crate::database::Tx;
use crate::job::{Job, OpenTest, attempt_id, rows_of};
use crate::lease::Lease;
use crate::sql::{CHUNK, json, sql};
use crate::{Actor, Store, StoreError, live};

#[derive(Debug)]
pub struct Synced {
    pub reply: SyncReply,
    pub has_verdicts: bool,
    /// Jobs went back to the queue, where other workers may want them.
    pub has_work: bool,
}

impl Store {
    pub async fn sync(
        &self,
        by: &Actor,
        worker: WorkerId,
        request: &SyncRequest,
    ) -> Result<Synced, StoreError> {
        let mut tx = self.write().await?;
        let lease = Lease::hold(&mut tx, by, worker).await?;
        let mut reply = SyncReply { lease_lost: lease.is_none(), ..SyncReply::default() };
        if let Some(lease) = lease.as_ref().filter(|lease| request.sequence == lease.sync_sequence)
        {
            claim::hand_out_again(&mut tx, lease, request, &mut reply).await?;
            reply.ended = ended(&mut tx, &request.runs).await?;
        }
        // A request that is repeated or overtaken may still report, but says nothing of the present.
        let lease = lease.filter(|lease| request.sequence > lease.sync_sequence);

        let reported = request.reports.iter().map(|report| &report.attempt);
        let mut runs: Vec<RunId> = reported.chain(&request.returned).map(|id| id.run).collect();
        runs.extend(request.output.iter().map(|output| output.attempt.run));
        let missed_reply = lease.as_ref().filter(|lease| request.last_reply < lease.sync_sequence);
        if let Some(lease) = missed_reply {
            runs.extend(lease.runs(&mut tx).await?);
        }
        let mut claim = None;
        if let Some(lease) = &lease {
            let prepared = Claim::prepare(&mut tx, lease, request, &self.fleet_sizes).await?;
            runs.extend(claim.insert(prepared).runs());
        }

        let mut books = Books::open(&mut tx, runs).await?;
        record(&mut tx, &mut books, by.token(), worker, request).await?;
        if missed_reply.is_some() {
            books.flush(&mut tx).await?;
            let never_arrived =
                sql!("worker_id = ? AND job.sync_sequence > ?", worker, request.last_reply);
            Job::select(&mut tx, never_arrived).await?.iter().for_each(|job| books.release(job));
        }
        let now_ms = books.now_ms;
        let effects = books.close(&mut tx).await?;

        if let Some(claim) = claim {
            claim.hand_out(&mut tx, now_ms, &mut reply).await?;
            live::append(&mut tx, worker, &request.output).await?;
            reply.ended = ended(&mut tx, &request.runs).await?;
            tx.run(sql!(
                "UPDATE worker SET sync_sequence = ?, seen_at_ms = ?, running = ?, blocked = ?,
                    conditions = ? WHERE id = ?",
                request.sequence,
                now_ms,
                json(&request.running),
                json(&request.blocked),
                json(&request.conditions),
                worker,
            ))
            .await?;
        }
        tx.commit().await?;
        Ok(Synced { reply, has_verdicts: effects.has_verdicts, has_work: effects.has_work })
    }
}

/// A report counts only from the token that holds the job's latest hand-out. It may come through a
/// newer lease than the one that took the job: a worker that restarts sends what it had spooled.
async fn record(
    tx: &mut Tx,
    books: &mut Books,
    token: Option<TokenId>,
    worker: WorkerId,
    request: &SyncRequest,
) -> Result<(), StoreError> {
    let mut reports: BTreeMap<AttemptId, &JobReport> =
        request.reports.iter().map(|report| (report.attempt, report)).collect();
    let returned: HashSet<&AttemptId> = request.returned.iter().collect();
    let attempts: Vec<AttemptId> = reports.keys().chain(&request.returned).copied().collect();
    for job in Job::of_attempts(tx, &attempts).await? {
        let holder = job.holder.as_ref().filter(|holder| holder.token == token);
        let Some(holder) = holder.filter(|_| books.is_unfinished(job.run())) else { continue };
        if let Some(report) = reports.remove(&job.attempt) {
            books.settle(job, report);
        } else if holder.worker == worker && returned.contains(&job.attempt) {
            books.release(&job);
        }
    }

    // Whatever is left is late, or else a repeat or not this token's, and has no effect.
    let attempts: Vec<AttemptId> = reports.keys().copied().collect();
    for rows in rows_of(&attempts) {
        for row in tx.all(sql!("SELECT * FROM withdrawn WHERE").then(rows)).await? {
            let id = attempt_id(&row)?;
            let is_theirs = row.get::<Option<TokenId>>("token_id")? == token;
            let Some(report) = reports.get(&id).filter(|_| is_theirs) else { continue };
            let (host, variant_id): (String, i64) = (row.get("host")?, row.get("variant_id")?);
            for test in row.json::<Vec<OpenTest>>("tests")? {
                if let Some(case) = report.cases.iter().find(|case| case.test == *test.name) {
                    let key = AttemptKey { id, test_id: test.id, variant_id, late: true, step: 1 };
                    books.add_attempt(key, report, case, &host);
                }
            }
            let delete = "DELETE FROM withdrawn WHERE run_id = ? AND position = ? AND fence = ?";
            tx.run(sql!(delete, id.run, id.job, id.fence)).await?;
        }
    }
    Ok(())
}

async fn ended(tx: &mut Tx, runs: &[RunId]) -> Result<Vec<RunId>, StoreError> {
    let mut unfinished = HashSet::<RunId>::new();
    for chunk in runs.chunks(CHUNK) {
        let select = sql!("SELECT id FROM run WHERE finished_at_ms IS NULL AND id IN");
        for row in tx.all(select.list(chunk.iter().copied())).await? {
            unfinished.insert(row.get("id")?);
        }
    }
    Ok(runs.iter().copied().filter(|run| !unfinished.contains(run)).collect())
}
