//! The loop that carries results out and work in.

use std::time::{Duration, Instant};

use gpulane_model::WorkerId;
use gpulane_model::protocol::{Hello, SyncReply, SyncRequest, Welcome};
use tokio::time::sleep;

use crate::spool::SpoolError;
use crate::worker::{Shared, WorkerError};

/// Results gather for this long, or longer if the server asks, so that a commit serves many.
const BATCH: Duration = Duration::from_millis(100);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(2);
const LAST_PATIENCE: Duration = Duration::from_secs(10);

/// The way to the server, in memory or over a network.
pub trait Transport {
    fn hello(&mut self, hello: &Hello) -> impl Future<Output = Result<Welcome, TransportError>>;

    fn sync(
        &mut self,
        worker: WorkerId,
        request: &SyncRequest,
    ) -> impl Future<Output = Result<SyncReply, TransportError>>;

    /// Ends the lease at once, so that nothing waits for it to run out.
    fn goodbye(&mut self, worker: WorkerId) -> impl Future<Output = ()>;

    /// Resolves when the server may have news since the last sync.
    fn nudged(&mut self) -> impl Future<Output = ()>;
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
    batch: Duration,
    finished_at: Option<Instant>,
}

#[derive(Debug, thiserror::Error)]
enum SyncError {
    #[error(transparent)]
    Transport(#[from] TransportError),
    #[error(transparent)]
    Spool(#[from] SpoolError),
}

impl<'a, T: Transport> Link<'a, T> {
    pub fn new(shared: &'a Shared, transport: T, hello: Hello) -> Self {
        Self { shared, transport, hello, lease: None, batch: BATCH, finished_at: None }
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
                    if self.has_waited_enough() {
                        return Err(WorkerError::Unreachable(cause));
                    }
                    let pause = retry_pause.map_or(BATCH, |last| LONGEST_RETRY_PAUSE.min(last * 2));
                    sleep(*retry_pause.insert(pause)).await;
                    continue;
                }
                Err(SyncError::Transport(TransportError::Refused(cause))) => {
                    return Err(WorkerError::Refused(cause));
                }
                Err(SyncError::Spool(error)) => return Err(error.into()),
            }
            if self.is_done() {
                if let Some(lease) = self.lease {
                    self.transport.goodbye(lease.worker).await;
                }
                return Ok(());
            }
            self.wait_for_a_reason().await;
        }
    }

    async fn sync(&mut self) -> Result<(), SyncError> {
        let lease = match self.lease {
            Some(lease) => lease,
            None => {
                let lease = *self.lease.insert(self.transport.hello(&self.hello).await?);
                self.shared.spool().note_lease(lease.worker)?;
                lease
            }
        };
        let reports = self.shared.spool().oldest()?;
        let has_batch = reports.is_some();
        let mut request = self.shared.state().backlog.request(reports.unwrap_or_default());
        if self.shared.spool().is_backed_up() {
            request.demand.clear();
        }
        let reply = self.transport.sync(lease.worker, &request).await?;
        self.batch = BATCH.max(Duration::from_millis(reply.batch_ms.into()));
        if reply.lease_lost {
            tracing::warn!("the lease ran out, so this worker's tests have gone to others");
            self.lease = None;
        }
        self.shared.state().backlog.apply(&request, reply);
        self.shared.wake_dispatcher.notify_one();
        if has_batch {
            self.shared.spool().acknowledge_oldest()?;
        }
        let former_leases = self.shared.spool().take_former_leases();
        for worker in former_leases {
            self.transport.goodbye(worker).await;
        }
        Ok(())
    }

    /// A worker that is stopping does not wait for ever for a server that is away.
    fn has_waited_enough(&mut self) -> bool {
        let state = self.shared.state();
        let is_finished = state.stop.is_some() && state.backlog.is_idle();
        drop(state);
        let patience = if self.shared.spool().is_empty() { Duration::ZERO } else { LAST_PATIENCE };
        is_finished && self.finished_at.get_or_insert_with(Instant::now).elapsed() >= patience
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
            sleep(self.batch).await;
        };
        tokio::select! {
            () = self.shared.wake_link.notified() => {}
            () = batch_gathered => {}
            () = self.transport.nudged() => {}
            () = sleep(Duration::from_millis(lease.lease_ms / 6)) => {}
        }
    }
}
