//! What a server does by the clock. Any number of servers may do it at once.

use std::time::Duration;

use gpulane_store::StoreError;

use crate::Coordinator;

const SECOND: Duration = Duration::from_secs(1);

impl Coordinator {
    /// Never returns.
    pub async fn do_duties(&self) {
        tokio::join!(
            every(self.lease / 6, "watch the leases", || self.expire_leases()),
            every(SECOND, "watch the queue", || self.give_up_on_stuck_jobs()),
            every(SECOND, "count the workers", || self.count_workers()),
            every(SECOND, "listen to the other servers", || self.relay_news()),
        );
    }

    async fn expire_leases(&self) -> Result<(), StoreError> {
        for host in self.store().expire_leases(self.lease.as_millis() as u64).await? {
            tracing::warn!(
                "the worker on {host:?} stopped answering; its jobs are back in the queue"
            );
            self.wake_all();
        }
        Ok(())
    }

    async fn give_up_on_stuck_jobs(&self) -> Result<(), StoreError> {
        if self.store().give_up_on_stuck_jobs().await? {
            self.wake_all();
        }
        Ok(())
    }

    async fn relay_news(&self) -> Result<(), StoreError> {
        let Some(mut listener) = self.store().listen_for_work().await? else {
            return std::future::pending().await;
        };
        loop {
            self.wake_all();
            listener.next().await?;
        }
    }
}

/// A failure is logged once, not on every round of an outage.
pub(crate) async fn every<F: Future<Output = Result<(), StoreError>>>(
    pause: Duration,
    what: &str,
    duty: impl Fn() -> F,
) {
    let mut is_failing = false;
    loop {
        let done = duty().await;
        match &done {
            Err(error) if !is_failing => tracing::warn!("cannot {what}: {error}"),
            Ok(()) if is_failing => tracing::info!("can {what} again"),
            _ => {}
        }
        is_failing = done.is_err();
        tokio::time::sleep(pause).await;
    }
}
