//! Keeping as many jobs in Slurm as the queue has use for. Any number of servers may do it at once.

use std::collections::HashMap;

use gpulane_store::{Setback, SlurmJob, SlurmOrder, Store, StoreError, Want};

use super::commands::{Listed, PATIENCE};
use super::config::{Pool, SlurmConfig};
use crate::duties::every;
use crate::secret::{new_secret, random_text};

/// A job that has not ended. Slurm does not list one that is still being submitted.
struct Live {
    job: SlurmJob,
    listed: Option<Listed>,
}

impl SlurmConfig {
    /// Never returns.
    pub async fn launch_workers(&self, store: &Store) {
        every(self.poll.duration(), "start workers on Slurm", || self.round(store)).await;
    }

    async fn round(&self, store: &Store) -> Result<(), StoreError> {
        // Ours first: a job that was submitted by then is sure to be in Slurm's list.
        let jobs = store.slurm_jobs().await?;
        let listing = if jobs.is_empty() { Ok(HashMap::new()) } else { self.list().await };
        let live = match listing {
            Ok(listing) => Ok(self.bury_ended(store, jobs, listing).await?),
            Err(error) => Err(error),
        };
        let mut wants = store.wants().await?;
        for pool in &self.pools {
            let suited: Vec<Want> =
                wants.extract_if(.., |want| want.ready_jobs > 0 && pool.suits(want)).collect();
            let note = match &live {
                Ok(live) => {
                    let own: Vec<_> = live.iter().filter(|one| one.job.pool == pool.name).collect();
                    self.resize(store, pool, &own, &suited).await?;
                    describe(pool, &own, store.slurm_trouble(&pool.name).await?)
                }
                Err(error) => error.to_string(),
            };
            for want in &suited {
                store.note_want(want, Some(format!("Slurm pool {}: {note}", pool.name))).await?;
            }
        }
        for want in &wants {
            store.note_want(want, None).await?;
        }
        Ok(())
    }

    /// Returns the jobs that are left.
    async fn bury_ended(
        &self,
        store: &Store,
        jobs: Vec<SlurmJob>,
        mut listing: HashMap<String, Listed>,
    ) -> Result<Vec<Live>, StoreError> {
        let mut live = Vec::new();
        for job in jobs {
            let may_yet_appear =
                !job.is_submitted && u128::from(job.age_ms) < 2 * PATIENCE.as_millis();
            let failure = match listing.remove(&job.name) {
                listed if listed.as_ref().map_or(may_yet_appear, |one| !one.has_ended()) => {
                    live.push(Live { job, listed });
                    continue;
                }
                Some(listed) if matches!(&*listed.state, "CANCELLED" | "PREEMPTED") => None,
                Some(Listed { id, state, .. }) => Some(format!(
                    "job {id} ended {state} before its worker connected; see {}",
                    self.log_file(&id)
                )),
                None => Some(format!("job {} left Slurm before its worker connected", job.name)),
            };
            let setback = failure.map(|reason| self.setback(reason));
            let has_counted = store.end_slurm_job(job.token, setback.as_ref()).await?;
            if let Some(setback) = setback.filter(|_| has_counted) {
                tracing::warn!("Slurm pool {}: {}", job.pool, setback.reason);
            }
        }
        Ok(live)
    }

    async fn resize(
        &self,
        store: &Store,
        pool: &Pool,
        live: &[&Live],
        wants: &[Want],
    ) -> Result<(), StoreError> {
        let starting: Vec<_> = live.iter().filter(|one| !one.job.has_connected).collect();
        if wants.is_empty() {
            // Only then: a job that is withdrawn loses its place in Slurm's queue.
            let listed = starting.iter().filter_map(|one| one.listed.as_ref());
            for pending in listed.filter(|listed| listed.is_pending()) {
                if let Err(error) = self.withdraw(pending).await {
                    tracing::warn!("Slurm pool {}: {error}", pool.name);
                }
            }
            return Ok(());
        }
        let gpus = |want: &Want| want.ready_jobs.saturating_mul(want.need.gpus.max(1));
        let mut wanted = wants.iter().map(gpus).fold(0, u32::saturating_add).div_ceil(pool.gpus());
        if starting.len() < live.len() && wants.iter().all(|want| want.is_stuck) {
            // The pool's workers cannot take this work, so a crowd of them would not help.
            wanted = wanted.min(1);
        }
        for _ in starting.len()..wanted as usize {
            if !self.start_one(store, pool, wanted).await? {
                break;
            }
        }
        Ok(())
    }

    async fn start_one(&self, store: &Store, pool: &Pool, wanted: u32) -> Result<bool, StoreError> {
        let (name, secret) = (format!("gpulane-{}-{:.10}", pool.name, random_text()), new_secret());
        let order = SlurmOrder {
            pool: &pool.name,
            name: &name,
            secret: &secret,
            most_jobs: pool.max_workers.get(),
            most_starting: wanted,
        };
        let Some(token) = store.reserve_slurm_job(&order).await? else { return Ok(false) };
        match self.submit(pool, &name, &secret).await {
            Ok(id) => {
                tracing::info!("Slurm pool {}: submitted job {id}", pool.name);
                store.confirm_slurm_job(token).await.map(|()| true)
            }
            // Should Slurm have taken the job all the same, its token no longer works.
            Err(error) => {
                tracing::warn!("Slurm pool {}: {error}", pool.name);
                store.end_slurm_job(token, Some(&self.setback(error.to_string()))).await?;
                Ok(false)
            }
        }
    }

    fn setback(&self, reason: String) -> Setback {
        Setback { reason, first_pause_ms: 2 * self.poll.as_ms() }
    }
}

fn describe(pool: &Pool, live: &[&Live], trouble: Option<String>) -> String {
    let pending = live.iter().filter_map(|one| one.listed.as_ref()).find(|job| job.is_pending());
    let connected = live.iter().filter(|one| one.job.has_connected).count();
    match (pending, trouble) {
        (Some(job), _) => format!("job {} is pending ({})", job.id, job.reason),
        (None, Some(trouble)) => format!("backing off, since {trouble}"),
        (None, None) if connected == 0 => "a worker is starting".to_owned(),
        (None, None) => format!("{connected} of at most {} workers are up", pool.max_workers),
    }
}
