//! Holding jobs back until those before them have their verdicts. See [`gpulane_model::Ties`].

use std::collections::BTreeMap;
use std::mem::take;

use gpulane_model::{AttemptId, Fate, RunId, Ties, Verdict};

use crate::StoreError;
use crate::database::Tx;
use crate::job::{Job, attempt_id, rows_of};
use crate::sql::{Sql, json, sql, values};

/// What a transaction's verdicts mean for the jobs that wait.
#[derive(Default)]
pub(crate) struct Gates {
    /// How many jobs before each gate have finished.
    finished: BTreeMap<(RunId, u32), u32>,
    doomed: BTreeMap<(RunId, u32), Fate>,
}

#[derive(Default)]
pub(crate) struct Released {
    pub has_work: bool,
    /// Their turn has come, but they are not to run.
    pub fated: Vec<AttemptId>,
}

impl Gates {
    pub fn note_verdict(&mut self, job: &Job, test: &str, verdict: Verdict) {
        let Some(ties) = job.ties.as_ref().filter(|ties| !ties.order.sets_up.is_empty()) else {
            return;
        };
        let (verdict, how) = match verdict {
            Verdict::Failed | Verdict::Errored if ties.is_replay => {
                (Verdict::Errored, "did not pass when it was run again after a worker was lost")
            }
            Verdict::Failed => (Verdict::Failed, "failed"),
            Verdict::Errored | Verdict::Cancelled => (Verdict::Errored, "could not be run"),
            _ => return,
        };
        let fate = Fate { verdict, reason: format!("not run, because its set-up `{test}` {how}") };
        for &gate in &ties.order.sets_up {
            self.doomed.entry((job.run(), gate)).or_insert_with(|| fate.clone());
        }
    }

    pub fn note_finished(&mut self, job: &Job) {
        for &gate in job.ties.iter().flat_map(|ties| &ties.order.opens) {
            *self.finished.entry((job.run(), gate)).or_default() += 1;
        }
    }

    pub async fn release(&mut self, tx: &mut Tx) -> Result<Released, StoreError> {
        for ((run, gate), fate) in take(&mut self.doomed) {
            for rows in waiting_at(tx, run, gate).await? {
                let update = sql!("UPDATE job SET fate = ? WHERE fate IS NULL AND", json(&fate));
                tx.run(update.then(rows)).await?;
            }
        }
        let mut released = Released::default();
        for ((run, gate), count) in take(&mut self.finished) {
            let update = "UPDATE gate SET pending = pending - ? WHERE run_id = ? AND id = ? RETURNING pending";
            if tx.one(sql!(update, count, run, gate)).await?.get::<i64>("pending")? > 0 {
                continue;
            }
            for rows in waiting_at(tx, run, gate).await? {
                let update = sql!("UPDATE job SET closed_gates = closed_gates - 1 WHERE")
                    .then(rows)
                    .then(sql!("RETURNING run_id, position, fence, closed_gates, fate"));
                for row in tx.all(update).await? {
                    match (row.get::<u32>("closed_gates")?, row.get::<Option<String>>("fate")?) {
                        (0, Some(_)) => released.fated.push(attempt_id(&row)?),
                        (0, None) => released.has_work = true,
                        _ => {}
                    }
                }
            }
        }
        Ok(released)
    }
}

/// Conditions that select the jobs. As a subquery, PostgreSQL might read the whole run for each gate.
async fn waiting_at(tx: &mut Tx, run: RunId, gate: u32) -> Result<Vec<Sql>, StoreError> {
    let select = sql!("SELECT position FROM waiter WHERE run_id = ? AND gate_id = ?", run, gate);
    let mut jobs = Vec::new();
    for row in tx.all(select).await? {
        jobs.push(AttemptId { run, job: row.get("position")?, fence: 0 });
    }
    Ok(rows_of(&jobs))
}

/// Stores the gates between these jobs, each given with its position.
pub(crate) async fn insert(
    tx: &mut Tx,
    run: RunId,
    jobs: &[(usize, &Ties)],
) -> Result<(), StoreError> {
    let (mut pending, mut waiters) = (BTreeMap::<u32, u32>::new(), Vec::new());
    for &(position, ties) in jobs {
        ties.opens.iter().for_each(|&gate| *pending.entry(gate).or_default() += 1);
        waiters.extend(ties.waits_at.iter().map(|&gate| values![run, gate, position]));
    }
    let gates = pending.into_iter().map(|(gate, count)| values![run, gate, count]);
    tx.insert("INSERT INTO gate (run_id, id, pending) VALUES", gates.collect(), "").await?;
    tx.insert("INSERT INTO waiter (run_id, gate_id, position) VALUES", waiters, "").await
}

/// For a run that has ended. Any job that it still has is a replay that nothing waits for.
pub(crate) async fn remove(tx: &mut Tx, run: RunId) -> Result<(), StoreError> {
    for delete in [
        "DELETE FROM gate WHERE run_id = ?",
        "DELETE FROM waiter WHERE run_id = ?",
        "DELETE FROM provider WHERE run_id = ?",
        "DELETE FROM job WHERE run_id = ?",
    ] {
        tx.run(sql!(delete, run)).await?;
    }
    Ok(())
}
