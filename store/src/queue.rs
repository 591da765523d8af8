//! Why a server's jobs wait, and the deadline for those that nothing will ever run.

use std::collections::HashMap;

use gpulane_model::{Arch, Fate, Need, QueueEntry, RunId, Verdict, WaitCause};

use crate::books::Books;
use crate::database::Tx;
use crate::job::Job;
use crate::need::NeedKey;
use crate::sql::{CHUNK, json, sql};
use crate::{Store, StoreError, fleet};

struct NeedRow {
    key: NeedKey,
    need: Need,
    jobs: u32,
    suite: String,
    priority: i32,
    cause: WaitCause,
    reason: String,
    wait_ms: u64,
    stuck_since_ms: Option<u64>,
}

impl Store {
    /// The unfinished work of one run or of all, by priority and age.
    pub async fn queue(&self, run: Option<RunId>) -> Result<Vec<QueueEntry>, StoreError> {
        let mut tx = self.read().await?;
        // The range makes either database read only the few jobs that workers hold.
        let count = "SELECT run_id, variant_id, gpus, memory_mib, count(*) AS jobs FROM job
            WHERE worker_id BETWEEN (SELECT min(id) FROM worker) AND (SELECT max(id) FROM worker)
            GROUP BY variant_id, run_id, gpus, memory_mib";
        let mut assigned: HashMap<NeedKey, u32> = HashMap::new();
        for row in tx.all(sql!(count)).await? {
            assigned.insert(NeedKey::from_row(&row)?, row.get("jobs")?);
        }
        let mut top_priority: HashMap<Arch, i32> = HashMap::new();
        let mut entries = Vec::new();
        for mut row in needs(&mut tx).await?.into_iter().filter(|row| row.jobs > 0) {
            let assigned = assigned.get(&row.key).copied().unwrap_or(0);
            if !row.cause.is_stuck()
                && *top_priority.entry(row.need.arch).or_insert(row.priority) > row.priority
            {
                row.cause = WaitCause::HigherPriority;
                row.reason = row.cause.explain(row.need, &[]);
            }
            entries.push(QueueEntry {
                run: row.key.run,
                suite: row.suite,
                priority: row.priority,
                need: row.need,
                waiting: row.jobs - assigned,
                assigned,
                cause: row.cause,
                reason: row.reason,
                gives_up_at_ms: row.stuck_since_ms.map(|since_ms| since_ms + row.wait_ms),
            });
        }
        entries.retain(|entry| run.is_none_or(|run| run == entry.run));
        Ok(entries)
    }

    /// Ends as `errored` the jobs that have been stuck for their run's whole wait, and frees groups
    /// from workers that can no longer run them. Says whether it did either.
    pub async fn give_up_on_stuck_jobs(&self) -> Result<bool, StoreError> {
        let mut tx = self.read().await?;
        let (rows, now_ms) = (needs(&mut tx).await?, tx.now_ms().await?);
        drop(tx);
        let mut gave_up = self.restart_stranded_groups().await?;
        for row in rows {
            let stuck_since_ms = row.cause.is_stuck().then(|| row.stuck_since_ms.unwrap_or(now_ms));
            if stuck_since_ms != row.stuck_since_ms {
                let mut tx = self.write().await?;
                tx.run(
                    sql!("UPDATE need SET stuck_since_ms = ? WHERE", stuck_since_ms)
                        .then(row.key.rows()),
                )
                .await?;
                tx.commit().await?;
            }
            if stuck_since_ms.is_some_and(|since_ms| now_ms >= since_ms + row.wait_ms) {
                gave_up |= self.give_up(&row).await?;
            }
        }
        Ok(gave_up)
    }

    async fn give_up(&self, row: &NeedRow) -> Result<bool, StoreError> {
        let mut tx = self.write().await?;
        let mut books = Books::open(&mut tx, vec![row.key.run]).await?;
        let reason = format!("gave up after {}s: {}", row.wait_ms as f64 / 1000.0, row.reason);
        // A job behind a gate is decided in its turn, so that the jobs after it stay in order.
        let fate = json(&Fate { verdict: Verdict::Errored, reason: reason.clone() });
        let update =
            sql!("UPDATE job SET fate = ? WHERE closed_gates > 0 AND fate IS NULL AND", fate);
        tx.run(update.then(row.key.rows())).await?;
        loop {
            let waiting = row
                .key
                .rows()
                .then(sql!("AND worker_id IS NULL AND closed_gates = 0 LIMIT ?", CHUNK));
            let jobs = Job::select(&mut tx, waiting).await?;
            if jobs.is_empty() {
                break;
            }
            jobs.iter().for_each(|job| books.decide(job, Verdict::Errored, &reason));
            books.flush(&mut tx).await?;
        }
        let effects = books.close(&mut tx).await?;
        tx.run(sql!("DELETE FROM need WHERE jobs = 0 AND").then(row.key.rows())).await?;
        tx.commit().await?;
        Ok(effects.has_verdicts)
    }
}

async fn needs(tx: &mut Tx) -> Result<Vec<NeedRow>, StoreError> {
    let select = "SELECT need.*, arch, suite, priority, labels, wait_ms, simulated, has_had_real_gpu
        FROM need JOIN run ON run.id = run_id JOIN variant ON variant.id = variant_id CROSS JOIN fleet
        ORDER BY priority DESC, run_id, variant_id, gpus, memory_mib";
    let rows = tx.all(sql!(select)).await?;
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let (workers, _) = fleet::workers(tx).await?;
    let mut needs = Vec::with_capacity(rows.len());
    for row in rows {
        let need = Need {
            arch: row.get("arch")?,
            gpus: row.get("gpus")?,
            memory_mib: row.get("memory_mib")?,
        };
        let labels: Vec<String> = row.json("labels")?;
        let real_only = row.get::<bool>("has_had_real_gpu")?.then_some(false);
        let simulated = row.get::<Option<bool>>("simulated")?.or(real_only);
        let cause = WaitCause::of(need, &labels, simulated, &workers);
        let note = row.get::<Option<String>>("note")?.map(|note| format!("; {note}"));
        needs.push(NeedRow {
            key: NeedKey::from_row(&row)?,
            need,
            jobs: row.get("jobs")?,
            suite: row.get("suite")?,
            priority: row.get("priority")?,
            cause,
            reason: cause.explain(need, &labels) + note.as_deref().unwrap_or_default(),
            wait_ms: row.get("wait_ms")?,
            stuck_since_ms: row.get("stuck_since_ms")?,
        });
    }
    Ok(needs)
}
