//! Joins a worker to a coordinator in the same process.

use gpulane_model::WorkerId;
use gpulane_model::protocol::{Hello, SyncReply, SyncRequest, Welcome};
use gpulane_server::{Coordinator, WorkWatch};
use gpulane_store::{Actor, StoreError};
use gpulane_worker::{Transport, TransportError};

pub struct InMemory {
    coordinator: Coordinator,
    actor: Actor,
    work: WorkWatch,
}

impl InMemory {
    pub fn new(coordinator: &Coordinator, actor: Actor) -> Self {
        Self { coordinator: coordinator.clone(), actor, work: coordinator.watch_work() }
    }
}

impl Transport for InMemory {
    async fn hello(&mut self, hello: &Hello) -> Result<Welcome, TransportError> {
        self.coordinator.hello(&self.actor, hello).await.map_err(classify)
    }

    async fn sync(
        &mut self,
        worker: WorkerId,
        request: &SyncRequest,
    ) -> Result<SyncReply, TransportError> {
        self.work.mark_seen();
        self.coordinator.sync(&self.actor, worker, request).await.map_err(classify)
    }

    async fn nudged(&mut self, _: WorkerId) {
        self.work.changed().await;
    }
}

fn classify(error: StoreError) -> TransportError {
    match error {
        StoreError::Unavailable(_) => TransportError::Unavailable(error.to_string()),
        _ => TransportError::Refused(error.to_string()),
    }
}
