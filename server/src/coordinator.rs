//! The store, plus waking whoever waits for what a transaction changed. It keeps no scheduling
//! state of its own, so a restart loses nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use gpulane_model::protocol::{Hello, SyncReply, SyncRequest, Welcome};
use gpulane_model::{Progress, ResultFilter, RunId, RunStatus, WorkerId};
use gpulane_store::{Actor, Store, StoreError, Submission, Submitted};
use tokio::sync::watch;

/// Another process may have changed the store, and cannot wake us.
const LOOK_AGAIN: Duration = Duration::from_millis(500);
const RESULTS_AT_ONCE: u32 = 1000;
/// A run's syncs take turns, so the whole fleet is asked to send about one in this time.
const SYNC_SPACING_MS: u32 = 8;
/// Half of the work that a worker holds ready. One that runs dry syncs at once regardless.
const LONGEST_BATCH_MS: u32 = 1000;

#[derive(Debug, Clone)]
pub struct Coordinator {
    store: Store,
    pub(crate) lease: Duration,
    /// When there was last news for workers, in microseconds since 1970.
    work: watch::Sender<u64>,
    verdicts: watch::Sender<()>,
    /// As last counted.
    workers: Arc<AtomicU32>,
}

/// Tells a worker that there may be news since it last looked.
#[derive(Debug)]
pub struct WorkWatch(watch::Receiver<u64>);

impl Coordinator {
    pub fn new(store: Store, lease: Duration) -> Self {
        Self {
            store,
            lease,
            work: watch::Sender::new(now_us()),
            verdicts: watch::Sender::new(()),
            workers: Arc::default(),
        }
    }

    /// For reading. Changes go through the coordinator, which wakes those who wait for them.
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub async fn submit(&self, submission: Submission) -> Result<Submitted, StoreError> {
        let submitted = self.store.submit(submission).await?;
        self.wake_workers();
        Ok(submitted)
    }

    pub async fn cancel(&self, run: RunId, reason: &str) -> Result<(), StoreError> {
        self.store.cancel(run, reason).await?;
        self.wake_all();
        Ok(())
    }

    /// See [`Store::retire_owner`].
    pub async fn retire_owner(
        &self,
        owner: &str,
        status: RunStatus,
        reason: &str,
    ) -> Result<(), StoreError> {
        self.store.retire_owner(owner, status, reason).await?;
        self.wake_all();
        Ok(())
    }

    pub async fn hello(&self, by: &Actor, hello: &Hello) -> Result<Welcome, StoreError> {
        let worker = self.store.hello(by, hello).await?;
        Ok(Welcome { worker, lease_ms: self.lease.as_millis() as u64 })
    }

    pub async fn sync(
        &self,
        by: &Actor,
        worker: WorkerId,
        request: &SyncRequest,
    ) -> Result<SyncReply, StoreError> {
        let synced = self.store.sync(by, worker, request).await?;
        if synced.has_work {
            self.wake_workers();
        }
        if synced.has_verdicts {
            self.verdicts.send_replace(());
        }
        let batch_ms = self.workers.load(Ordering::Relaxed).saturating_mul(SYNC_SPACING_MS);
        Ok(SyncReply { batch_ms: batch_ms.min(LONGEST_BATCH_MS), ..synced.reply })
    }

    pub(crate) async fn count_workers(&self) -> Result<(), StoreError> {
        self.workers.store(self.store.count_workers().await?, Ordering::Relaxed);
        Ok(())
    }

    pub async fn goodbye(&self, by: &Actor, worker: WorkerId) -> Result<(), StoreError> {
        self.store.goodbye(by, worker).await?;
        self.wake_all();
        Ok(())
    }

    /// Waits for news later than `after_us`, and returns its time. A time, unlike a counter, still
    /// means something to the next server behind a load balancer.
    pub(crate) async fn news_after(&self, after_us: u64, patience: Duration) -> u64 {
        let mut work = self.work.subscribe();
        let news = tokio::time::timeout(patience, work.wait_for(|at_us| *at_us > after_us)).await;
        news.ok().and_then(Result::ok).map_or(after_us, |at_us| *at_us)
    }

    pub fn watch_work(&self) -> WorkWatch {
        WorkWatch(self.work.subscribe())
    }

    /// The results after sequence number `after`. Waits up to `patience` for there to be any.
    pub async fn progress(
        &self,
        id: RunId,
        after: u32,
        patience: Duration,
    ) -> Result<Progress, StoreError> {
        let deadline = tokio::time::Instant::now() + patience;
        let mut verdicts = self.verdicts.subscribe();
        loop {
            // The run first: once it has ended, every result is there to be read.
            let run = self.store.run(id).await?;
            let left = deadline.saturating_duration_since(tokio::time::Instant::now());
            if run.counts().total() > after || run.status.is_finished() || left.is_zero() {
                let (after, limit) = (Some(after), Some(RESULTS_AT_ONCE));
                let page = self
                    .store
                    .results(id, &ResultFilter { after, limit, ..Default::default() })
                    .await?;
                let is_last = run.status.is_finished() && page.next.is_none();
                return Ok(Progress { run, results: page.items, is_last });
            }
            let _ = tokio::time::timeout(left.min(LOOK_AGAIN), verdicts.changed()).await;
        }
    }

    pub(crate) fn wake_workers(&self) {
        self.work.send_modify(|at_us| *at_us = now_us().max(*at_us + 1));
    }

    pub(crate) fn wake_all(&self) {
        self.wake_workers();
        self.verdicts.send_replace(());
    }
}

impl WorkWatch {
    pub fn mark_seen(&mut self) {
        self.0.mark_unchanged();
    }

    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

fn now_us() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64)
}
