//! The Slurm jobs that servers have asked for. Each is written down before it is submitted, so that
//! neither a restart nor a second server can exceed a pool's limit.

use gpulane_model::{Need, Role, TokenId};

use crate::database::Tx;
use crate::need::NeedKey;
use crate::sql::sql;
use crate::{Store, StoreError, tokens};

const LONGEST_PAUSE_MS: u64 = 600_000;
/// More waiting jobs than this ask for no more workers, and are not worth counting.
const MOST_COUNTED: u32 = 20_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SlurmJob {
    pub token: TokenId,
    pub pool: String,
    /// Unique, and known before Slurm gives it a number.
    pub name: String,
    pub is_submitted: bool,
    pub has_connected: bool,
    pub age_ms: u64,
}

/// A wish for one more job in a pool.
pub struct SlurmOrder<'a> {
    pub pool: &'a str,
    pub name: &'a str,
    /// The job's own worker token.
    pub secret: &'a str,
    pub most_jobs: u32,
    /// Of those, how many may be yet to connect.
    pub most_starting: u32,
}

/// Why a job gave no worker.
pub struct Setback {
    pub reason: String,
    /// It doubles with each setback in a row.
    pub first_pause_ms: u64,
}

/// Jobs of one run that need the same thing.
#[derive(Debug, Clone)]
pub struct Want {
    pub need: Need,
    pub labels: Vec<String>,
    pub simulated: Option<bool>,
    /// Those that a new worker could start at once.
    pub ready_jobs: u32,
    /// No connected worker will take them.
    pub is_stuck: bool,
    key: NeedKey,
    note: Option<String>,
}

impl Store {
    pub async fn wants(&self) -> Result<Vec<Want>, StoreError> {
        let mut tx = self.read().await?;
        let select = "SELECT need.*, arch, labels, simulated, has_had_real_gpu FROM need
            JOIN run ON run.id = run_id JOIN variant ON variant.id = variant_id CROSS JOIN fleet";
        let mut wants = Vec::new();
        for row in tx.all(sql!(select)).await? {
            let real_only = row.get::<bool>("has_had_real_gpu")?.then_some(false);
            let mut want = Want {
                need: Need {
                    arch: row.get("arch")?,
                    gpus: row.get("gpus")?,
                    memory_mib: row.get("memory_mib")?,
                },
                labels: row.json("labels")?,
                simulated: row.get::<Option<bool>>("simulated")?.or(real_only),
                ready_jobs: 0,
                is_stuck: row.get::<Option<u64>>("stuck_since_ms")?.is_some(),
                key: NeedKey::from_row(&row)?,
                note: row.get("note")?,
            };
            let count = sql!("SELECT count(*) AS jobs FROM (SELECT position FROM job WHERE")
                .then(want.key.rows())
                .then(sql!("AND worker_id IS NULL AND closed_gates = 0 AND home_id IS NULL"))
                .then(sql!("LIMIT ?) AS ready", MOST_COUNTED));
            want.ready_jobs = tx.one(count).await?.get("jobs")?;
            wants.push(want);
        }
        Ok(wants)
    }

    /// Sets what the queue adds to these jobs' reason for waiting.
    pub async fn note_want(&self, want: &Want, note: Option<String>) -> Result<(), StoreError> {
        if want.note == note {
            return Ok(());
        }
        let mut tx = self.write().await?;
        tx.run(sql!("UPDATE need SET note = ? WHERE", note).then(want.key.rows())).await?;
        tx.commit().await
    }

    /// The oldest first.
    pub async fn slurm_jobs(&self) -> Result<Vec<SlurmJob>, StoreError> {
        let mut tx = self.read().await?;
        let now_ms = tx.now_ms().await?;
        let mut jobs = Vec::new();
        for row in tx.all(sql!("SELECT * FROM slurm_job ORDER BY token_id")).await? {
            jobs.push(SlurmJob {
                token: row.get("token_id")?,
                pool: row.get("pool")?,
                name: row.get("name")?,
                is_submitted: row.get("is_submitted")?,
                has_connected: row.get("has_connected")?,
                age_ms: now_ms.saturating_sub(row.get("created_at_ms")?),
            });
        }
        Ok(jobs)
    }

    /// The pool's last setback, unless a worker has connected since.
    pub async fn slurm_trouble(&self, pool: &str) -> Result<Option<String>, StoreError> {
        let select = sql!("SELECT trouble FROM slurm_pool WHERE name = ?", pool.to_owned());
        self.read().await?.optional(select).await?.map_or(Ok(None), |row| row.get("trouble"))
    }

    /// Records a job and makes its token, unless the pool is full or backing off. A pool in trouble
    /// tries one job at a time.
    pub async fn reserve_slurm_job(
        &self,
        order: &SlurmOrder<'_>,
    ) -> Result<Option<TokenId>, StoreError> {
        let (pool, name) = (|| order.pool.to_owned(), || order.name.to_owned());
        let mut tx = self.write().await?;
        tx.run(sql!("INSERT INTO slurm_pool (name) VALUES (?) ON CONFLICT DO NOTHING", pool()))
            .await?;
        let state = tx.lock(sql!("SELECT * FROM slurm_pool WHERE name = ?", pool())).await?.pop();
        let state = state.ok_or(sqlx::Error::RowNotFound)?;
        let count = "SELECT count(*) AS jobs, count(*) FILTER (WHERE NOT has_connected) AS starting
            FROM slurm_job WHERE pool = ?";
        let counts = tx.one(sql!(count, pool())).await?;
        let is_in_trouble = state.get::<u32>("failures")? > 0;
        let most_starting = order.most_starting.min(if is_in_trouble { 1 } else { u32::MAX });
        let now_ms = tx.now_ms().await?;
        if now_ms < state.get("retry_at_ms")?
            || counts.get::<u32>("jobs")? >= order.most_jobs
            || counts.get::<u32>("starting")? >= most_starting
        {
            return Ok(None);
        }
        let insert = "INSERT INTO token (name, role, secret_hash, created_at_ms)
            VALUES (?, ?, ?, ?) RETURNING id";
        let token = sql!(insert, name(), Role::Worker, tokens::hash(order.secret), now_ms);
        let token: TokenId = tx.one(token).await?.get("id")?;
        let insert =
            "INSERT INTO slurm_job (token_id, pool, name, created_at_ms) VALUES (?, ?, ?, ?)";
        tx.run(sql!(insert, token, pool(), name(), now_ms)).await?;
        tx.commit().await?;
        Ok(Some(token))
    }

    /// From now on, its absence from Slurm's queue means that it has ended.
    pub async fn confirm_slurm_job(&self, token: TokenId) -> Result<(), StoreError> {
        let mut tx = self.write().await?;
        tx.run(sql!("UPDATE slurm_job SET is_submitted = TRUE WHERE token_id = ?", token)).await?;
        tx.commit().await
    }

    /// Forgets the job and revokes its token. `setback` counts only if its worker never connected.
    /// Says whether it did.
    pub async fn end_slurm_job(
        &self,
        token: TokenId,
        setback: Option<&Setback>,
    ) -> Result<bool, StoreError> {
        let mut tx = self.write().await?;
        let delete = sql!("DELETE FROM slurm_job WHERE token_id = ? RETURNING *", token);
        let Some(job) = tx.optional(delete).await? else { return Ok(false) };
        let now_ms = tx.now_ms().await?;
        let revoke = "UPDATE token SET revoked_at_ms = COALESCE(revoked_at_ms, ?) WHERE id = ?";
        tx.run(sql!(revoke, now_ms, token)).await?;
        let has_connected: bool = job.get("has_connected")?;
        let setback = setback.filter(|_| !has_connected);
        if let Some(Setback { reason, first_pause_ms }) = setback {
            let pool: String = job.get("pool")?;
            let count = "UPDATE slurm_pool SET failures = failures + 1, trouble = ? WHERE name = ?
                RETURNING failures";
            let failures: u32 =
                tx.one(sql!(count, reason.clone(), pool.clone())).await?.get("failures")?;
            let factor = 2u64.saturating_pow(failures - 1);
            let retry_at_ms = now_ms + first_pause_ms.saturating_mul(factor).min(LONGEST_PAUSE_MS);
            tx.run(sql!("UPDATE slurm_pool SET retry_at_ms = ? WHERE name = ?", retry_at_ms, pool))
                .await?;
        }
        tx.commit().await?;
        Ok(setback.is_some())
    }
}

/// If the token is a Slurm job's, its pool works.
pub(crate) async fn note_connection(tx: &mut Tx, token: Option<TokenId>) -> Result<(), StoreError> {
    let update = "UPDATE slurm_job SET has_connected = TRUE
        WHERE token_id = ? AND NOT has_connected RETURNING pool";
    let Some(job) = tx.optional(sql!(update, token)).await? else { return Ok(()) };
    let mend = "UPDATE slurm_pool SET failures = 0, retry_at_ms = 0, trouble = NULL WHERE name = ?";
    tx.run(sql!(mend, job.get::<String>("pool")?)).await
}
