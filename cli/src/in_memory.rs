//! Joins a worker to a coordinator in the same process.

use std::path::Path;

use futures_util::{FutureExt, TryFutureExt};
use gpulane_model::protocol::{Hello, SyncReply, SyncRequest, Welcome};
use gpulane_model::{Digest, WorkerId};
use gpulane_server::{ArtifactError, ArtifactStore, Coordinator, WorkWatch};
use gpulane_store::{Actor, StoreError};
use gpulane_worker::{Artifacts, Transfer, Transport, TransportError};
use tokio::fs::File;
use tokio::sync::oneshot;
use tokio_util::io::{ReaderStream, StreamReader};

pub struct InMemory {
    coordinator: Coordinator,
    actor: Actor,
    work: WorkWatch,
    /// Dropped after the first try at registering.
    greeting: Option<oneshot::Sender<()>>,
}

impl InMemory {
    pub fn new(coordinator: &Coordinator, actor: Actor) -> Self {
        Self {
            coordinator: coordinator.clone(),
            actor,
            work: coordinator.watch_work(),
            greeting: None,
        }
    }

    /// Ends once the worker has tried to register, or is gone.
    pub fn greeted(&mut self) -> impl Future<Output = ()> + use<> {
        let (greeting, greeted) = oneshot::channel();
        self.greeting = Some(greeting);
        greeted.map(drop)
    }

    /// A server's own worker outlasts any trouble with the store. A lone run ends, and says why.
    fn classify(&self, error: &StoreError) -> TransportError {
        match self.actor == Actor::Server || matches!(error, StoreError::Unavailable(_)) {
            true => TransportError::Unavailable(error.to_string()),
            false => TransportError::Refused(error.to_string()),
        }
    }
}

impl Transport for InMemory {
    async fn hello(&mut self, hello: &Hello) -> Result<Welcome, TransportError> {
        let _greeting = self.greeting.take();
        self.coordinator.hello(&self.actor, hello).await.map_err(|error| self.classify(&error))
    }

    async fn sync(
        &mut self,
        worker: WorkerId,
        request: &SyncRequest,
    ) -> Result<SyncReply, TransportError> {
        self.work.mark_seen();
        self.coordinator
            .sync(&self.actor, worker, request)
            .await
            .map_err(|error| self.classify(&error))
    }

    async fn goodbye(&mut self, worker: WorkerId) {
        // If it fails, the lease runs out instead.
        let _ = self.coordinator.goodbye(&self.actor, worker).await;
    }

    async fn nudged(&mut self) {
        self.work.changed().await;
    }
}

pub struct LocalArtifacts(pub ArtifactStore);

impl Artifacts for LocalArtifacts {
    fn download<'a>(&'a self, digest: &'a Digest, to: &'a Path) -> Transfer<'a> {
        let download = async move {
            let mut content = StreamReader::new(self.0.get(digest).await?.1);
            tokio::io::copy_buf(&mut content, &mut File::create(to).await?).await?;
            Ok(())
        };
        Box::pin(download.map_err(refused))
    }

    fn upload<'a>(&'a self, digest: &'a Digest, from: &'a Path) -> Transfer<'a> {
        let upload =
            async move { self.0.put(digest, ReaderStream::new(File::open(from).await?)).await };
        Box::pin(upload.map_err(refused))
    }
}

fn refused(error: ArtifactError) -> TransportError {
    TransportError::Refused(error.to_string())
}
