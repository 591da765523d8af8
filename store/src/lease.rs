//! Workers' leases: granted by a hello, renewed by each sync, and ended by a goodbye or by time.

use gpulane_model::protocol::{Hello, RunningJob};
use gpulane_model::{DeviceState, RunId, TokenId, Verdict, WorkerId};

use crate::books::Books;
use crate::database::Tx;
use crate::job::Job;
use crate::sql::{Row, json, sql, values};
use crate::{Store, StoreError, groups};

/// A job may kill its host before the worker can say that it has started. Unlike a loss, a recall
/// proves little, so more are allowed.
const MOST_RECALLS: u32 = 10;
/// How long a worker that was cut off may still send its results as evidence.
const WITHDRAWN_KEPT_MS: u64 = 24 * 3600 * 1000;

/// On whose behalf something is done.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Actor {
    Token(TokenId),
    /// The worker inside a server.
    Server,
    /// One `gpulane run` without a server. Its worker takes its runs and no others.
    Owner(String),
}

impl Actor {
    pub(crate) fn token(&self) -> Option<TokenId> {
        if let Self::Token(token) = self { Some(*token) } else { None }
    }

    pub(crate) fn owner(&self) -> Option<String> {
        if let Self::Owner(owner) = self { Some(owner.clone()) } else { None }
    }
}

#[derive(Debug)]
pub(crate) struct Lease {
    pub worker: WorkerId,
    pub host: String,
    pub owner: Option<String>,
    pub simulated: bool,
    pub labels: Vec<String>,
    pub sync_sequence: u32,
    running: Vec<RunningJob>,
}

impl Lease {
    /// Locks the lease. `None` if it has ended.
    pub async fn hold(
        tx: &mut Tx,
        by: &Actor,
        worker: WorkerId,
    ) -> Result<Option<Self>, StoreError> {
        let Some(row) = tx.lock(sql!("SELECT * FROM worker WHERE id = ?", worker)).await?.pop()
        else {
            return Ok(None);
        };
        let lease = Self::from_row(&row)?;
        let is_theirs =
            row.get::<Option<TokenId>>("token_id")? == by.token() && lease.owner == by.owner();
        if is_theirs { Ok(Some(lease)) } else { Err(StoreError::NotYourWorker) }
    }

    fn from_row(row: &Row) -> Result<Self, StoreError> {
        Ok(Self {
            worker: row.get("id")?,
            host: row.get("host")?,
            owner: row.get("owner")?,
            simulated: row.get("simulated")?,
            labels: row.json("labels")?,
            sync_sequence: row.get("sync_sequence")?,
            running: row.json("running")?,
        })
    }

    /// The run of each job that the worker holds.
    pub async fn runs(&self, tx: &mut Tx) -> Result<Vec<RunId>, StoreError> {
        let select = sql!("SELECT run_id FROM job WHERE worker_id = ?", self.worker);
        tx.all(select).await?.iter().map(|row| row.get("run_id")).collect()
    }

    async fn end(self, tx: &mut Tx, why: &str) -> Result<(), StoreError> {
        let mut runs = self.runs(tx).await?;
        runs.extend(groups::of_worker(tx, self.worker).await?.into_iter().map(|(run, _)| run));
        let mut books = Books::open(tx, runs).await?;
        let note = format!("its worker on {} {why}", self.host);
        for mut job in Job::select(tx, sql!("worker_id = ?", self.worker)).await? {
            books.withdraw(&job);
            job.recalls += 1;
            match self.running.iter().find(|running| running.attempt == job.attempt) {
                Some(running) => books.settle_as_lost(job, running.devices.clone(), &note),
                None if job.recalls < MOST_RECALLS => books.requeue(job),
                None => {
                    let reason = format!("{MOST_RECALLS} workers were lost while they held it");
                    books.decide(&job, Verdict::Errored, &reason);
                }
            }
        }
        books.close(tx).await?;
        for (run, group) in groups::of_worker(tx, self.worker).await? {
            groups::restart(tx, run, group).await?;
        }
        tx.run(sql!("DELETE FROM worker WHERE id = ?", self.worker)).await
    }
}

impl Store {
    pub async fn hello(&self, by: &Actor, hello: &Hello) -> Result<WorkerId, StoreError> {
        let mut tx = self.write().await?;
        if !hello.simulated && by.owner().is_none() && !hello.devices.is_empty() {
            // From now on a simulated worker cannot pass a run that was meant for real GPUs.
            let first = "UPDATE fleet SET has_had_real_gpu = TRUE WHERE NOT has_had_real_gpu";
            tx.run(sql!(first)).await?;
        }
        let now_ms = tx.now_ms().await?;
        let row = values![
            by.token(),
            by.owner(),
            hello.host.clone(),
            hello.version.clone(),
            hello.simulated,
            json(&hello.labels),
            now_ms,
            now_ms,
        ];
        let insert = "INSERT INTO worker (token_id, owner, host, version, simulated, labels,
                connected_at_ms, seen_at_ms, running, blocked, sync_sequence)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, '[]', '[]', 0) RETURNING id";
        let worker: WorkerId = tx.one(crate::sql::Sql::new(insert, row)).await?.get("id")?;
        let gpus = hello.devices.iter().enumerate().map(|(position, gpu)| {
            let arch = gpu.arch.filter(|_| gpu.state != DeviceState::Unavailable);
            values![worker, position, gpu.id.clone(), arch, gpu.memory_mib, json(gpu)]
        });
        let insert =
            "INSERT INTO gpu (worker_id, position, device_id, arch, memory_mib, device) VALUES";
        tx.insert(insert, gpus.collect(), "").await?;
        crate::slurm::note_connection(&mut tx, by.token()).await?;
        tx.commit().await?;
        Ok(worker)
    }

    /// Ends a lease at its holder's wish. Jobs that it still has go back to the queue.
    pub async fn goodbye(&self, by: &Actor, worker: WorkerId) -> Result<(), StoreError> {
        let mut tx = self.write().await?;
        if let Some(lease) = Lease::hold(&mut tx, by, worker).await? {
            lease.end(&mut tx, "stopped").await?;
        }
        tx.commit().await
    }

    /// The lease of the process that a run without a server belongs to.
    pub async fn worker_of(&self, owner: &str) -> Result<Option<WorkerId>, StoreError> {
        let select = sql!("SELECT id FROM worker WHERE owner = ?", owner.to_owned());
        self.read().await?.optional(select).await?.map(|row| row.get("id")).transpose()
    }

    /// Ends the leases that have run out, and returns their hosts. Call it several times in each
    /// `lease_ms`: a longer gap is taken for an outage, after which everyone gets a full lease.
    pub async fn expire_leases(&self, lease_ms: u64) -> Result<Vec<String>, StoreError> {
        let mut tx = self.write().await?;
        let watch =
            tx.lock(sql!("SELECT * FROM fleet")).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
        let now_ms = tx.now_ms().await?;
        let had_outage = now_ms.abs_diff(watch.get("watched_latest_ms")?) > lease_ms / 2;
        let since_ms = if had_outage { now_ms } else { watch.get("watched_since_ms")? };
        tx.run(sql!(
            "UPDATE fleet SET watched_since_ms = ?, watched_latest_ms = ?",
            since_ms,
            now_ms
        ))
        .await?;
        tx.run(sql!(
            "DELETE FROM withdrawn WHERE at_ms < ?",
            now_ms.saturating_sub(WITHDRAWN_KEPT_MS)
        ))
        .await?;
        let cutoff_ms = now_ms.saturating_sub(lease_ms);
        let overdue =
            || sql!("SELECT * FROM worker WHERE owner IS NULL AND seen_at_ms < ?", cutoff_ms);
        let rows = if since_ms < cutoff_ms { tx.all(overdue()).await? } else { Vec::new() };
        tx.commit().await?;

        let mut hosts = Vec::new();
        for worker in rows.iter().map(|row| row.get::<WorkerId>("id")).collect::<Vec<_>>() {
            let mut tx = self.write().await?;
            if let Some(row) = tx.lock(overdue().then(sql!("AND id = ?", worker?))).await?.pop() {
                let lease = Lease::from_row(&row)?;
                hosts.push(lease.host.clone());
                lease.end(&mut tx, "stopped answering").await?;
            }
            tx.commit().await?;
        }
        Ok(hosts)
    }
}
