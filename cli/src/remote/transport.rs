//! Joins a worker to a server over HTTP.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use gpulane_model::protocol::{Hello, News, SyncReply, SyncRequest, Welcome};
use gpulane_model::{Digest, WorkerId};
use gpulane_worker::{Artifacts, Transfer, Transport, TransportError};
use reqwest::Method;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::{Client, ClientError};

/// Well inside a lease, so that a connection that died silently does not cost it.
const SYNC_PATIENCE: Duration = Duration::from_secs(12);
const SLOWEST_BYTES_PER_SECOND: u64 = 100_000;

pub struct OverHttp {
    client: Client,
    has_news: Arc<Notify>,
    /// One long poll for the worker's whole life. Ending one at each sync would cost a connection.
    _listening: JoinSet<()>,
}

impl OverHttp {
    pub fn new(client: Client) -> Self {
        let (has_news, mut listening) = (Arc::new(Notify::new()), JoinSet::new());
        listening.spawn(listen(client.clone(), has_news.clone()));
        Self { client, has_news, _listening: listening }
    }
}

async fn listen(client: Client, has_news: Arc<Notify>) {
    let mut seen_us = 0;
    loop {
        let request = client.request(Method::GET, "/news").query(&[("after_us", seen_us)]);
        match client.json::<News>(request.timeout(Duration::from_secs(40))).await {
            Ok(news) if news.at_us > seen_us => {
                seen_us = news.at_us;
                has_news.notify_one();
            }
            Ok(_) => {}
            Err(_) => {
                seen_us = 0;
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

impl Transport for OverHttp {
    async fn hello(&mut self, hello: &Hello) -> Result<Welcome, TransportError> {
        let request = self.client.request(Method::POST, "/workers").json(hello);
        let welcome: Welcome = self.client.json(request.timeout(SYNC_PATIENCE)).await?;
        tracing::info!("connected to {} as worker {}", self.client.url, welcome.worker);
        Ok(welcome)
    }

    async fn sync(
        &mut self,
        worker: WorkerId,
        request: &SyncRequest,
    ) -> Result<SyncReply, TransportError> {
        let body = serde_json::to_vec(request)
            .map_err(|error| TransportError::Refused(error.to_string()))?;
        let patience =
            SYNC_PATIENCE + Duration::from_secs(body.len() as u64 / SLOWEST_BYTES_PER_SECOND);
        let request = self.client.request(Method::POST, &format!("/workers/{worker}/sync"));
        Ok(self.client.json(request.body(body).timeout(patience)).await?)
    }

    async fn goodbye(&mut self, worker: WorkerId) {
        let request = self.client.request(Method::DELETE, &format!("/workers/{worker}"));
        // If it is lost, the lease runs out instead.
        let _ = self.client.send(request.timeout(SYNC_PATIENCE)).await;
    }

    async fn nudged(&mut self) {
        self.has_news.notified().await;
    }
}

impl Artifacts for Client {
    fn download<'a>(&'a self, digest: &'a Digest, to: &'a Path) -> Transfer<'a> {
        Box::pin(self.download_file(digest, to).err_into())
    }

    fn upload<'a>(&'a self, digest: &'a Digest, from: &'a Path) -> Transfer<'a> {
        Box::pin(self.upload_file(digest, from).err_into())
    }
}

impl From<ClientError> for TransportError {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Away(..) => Self::Unavailable(error.to_string()),
            ClientError::Refused(..) => Self::Refused(format!("the server refused: {error}")),
            ClientError::File(_) => Self::Refused(error.to_string()),
        }
    }
}
