//! The loop that carries results out and work in.

use std::time::Duration;

use gpulane_model::WorkerId;
use gpulane_model::protocol::{Hello, SyncReply, SyncRequest, Welcome};
use tokio::time::sleep;

use crate::worker::{Shared, WorkerError};

/// Results gather for this long, so that a commit serves many.
const BATCH: Duration = Duration::from_millis(100);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(2);

/// The way to the server, in memory or over a network.
pub trait Transport {
    fn hello(&mut self, hello: &Hello) -> impl Future<Output = Result<Welcome, TransportError>>;

    fn sync(
        &mut self,
        worker: WorkerId,
        request: &SyncRequest,
    ) -> impl Future<Output = Result<SyncReply, TransportError>>;

    /// Resolves when the server may have news since the last sync.
    fn nudged(&mut self, worker: WorkerId) -> impl Future<Output = ()>;
}

#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    /// Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Refused(String),
}

pub(crate) struct Link<'a, T> {
    shared: &'a Shared,
    transport: T,
    hello: Hello,
    lease: Option<Welcome>,
}

enum SyncError {
    Transport(TransportError),
    Worker(WorkerError),
}

impl<'a, T: Transport> Link<'a, T> {
    pub fn new(shared: &'a Shared, transport: T, hello: Hello) -> Self {
        Self { shared, transport, hello, lease: None }
    }

    pub async fn run(mut self) -> Result<(), WorkerError> {
        let mut retry_pause = None;
        loop {
            match self.sync().await {
                Ok(()) => {
                    if retry_pause.take().is_some() {
                        tracing::info!("results are being stored again");
                    }
                }
                Err(SyncError::Transport(TransportError::Unavailable(cause))) => {
                    if retry_pause.is_none() {
                        tracing::warn!("{cause}; results wait on disk while this is retried");
                    }
                    let pause = retry_pause.map_or(BATCH, |last| LONGEST_RETRY_PAUSE.min(last * 2));
                    sleep(*retry_pause.insert(pause)).await;
                    continue;
                }
                Err(SyncError::Transport(TransportError::Refused(cause))) => {
                    return Err(WorkerError::Refused(cause));
                }
                Err(SyncError::Worker(error)) => return Err(error),
            }
            if self.is_done() {
                return Ok(());
            }
            self.wait_for_a_reason().await;
        }
    }

    async fn sync(&mut self) -> Result<(), SyncError> {
        let lease = match self.lease {
            Some(lease) => lease,
            None => self.transport.hello(&self.hello).await.map_err(SyncError::Transport)?,
        };
        self.lease = Some(lease);
        let reports = self.shared.spool().oldest().map_err(|e| SyncError::Worker(e.into()))?;
        let has_batch = reports.is_some();
        let request = self.shared.state().backlog.request(reports.unwrap_or_default());
        let reply = self.transport.sync(lease.worker, &request).await;
        let reply = reply.map_err(SyncError::Transport)?;
        if reply.lease_lost {
            tracing::warn!("the lease ran out, so this worker's tests have gone to others");
            self.lease = None;
        }
        self.shared.state().backlog.apply(&request, reply);
        self.shared.wake_dispatcher.notify_one();
        if has_batch {
            self.shared.spool().acknowledge_oldest().map_err(|e| SyncError::Worker(e.into()))?;
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        // A job is spooled before it leaves the backlog, so this order misses none.
        let state = self.shared.state();
        let is_settled = state.stop.is_some() && state.backlog.is_settled();
        drop(state);
        is_settled && self.shared.spool().is_empty()
    }

    async fn wait_for_a_reason(&mut self) {
        let Some(lease) = self.lease.filter(|_| !self.shared.spool().is_backed_up()) else {
            return;
        };
        let batch_gathered = async {
            self.shared.has_news.notified().await;
            sleep(BATCH).await;
        };
        tokio::select! {
            () = self.shared.wake_link.notified() => {}
            () = batch_gathered => {}
            () = self.transport.nudged(lease.worker) => {}
            () = sleep(Duration::from_millis(lease.lease_ms / 6)) => {}
        }
    }
}
