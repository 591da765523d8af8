//! Applying the store's retention policy, to the database and to the artifacts.

use std::collections::HashSet;
use std::time::{Duration, Instant, SystemTime};

use futures_util::TryStreamExt;
use gpulane_model::{Digest, Manifest};
use gpulane_store::{Store, StoreError};

use crate::artifacts::USERS;
use crate::{ArtifactError, ArtifactStore};

const INTERVAL_MS: u64 = 3600 * 1000;
const LOOK_EVERY: Duration = Duration::from_secs(60);
/// A file is uploaded before the run or the result that names it is stored.
const GRACE: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, Clone)]
pub struct Pruner {
    pub store: Store,
    pub artifacts: ArtifactStore,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Pruned {
    pub runs: u64,
    pub files: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum PruneError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Artifacts(#[from] ArtifactError),
    #[error(
        "another database keeps its files in the same artifact store, so none is removed; give \
         each its own --artifacts, or delete {USERS}/{0} there if that database is gone"
    )]
    Shared(String),
    #[error("the manifest {0} is unreadable: {1}")]
    Manifest(Digest, serde_json::Error),
}

impl Pruner {
    /// Notes in the artifact store that this database uses it, which also proves that it can.
    /// Returns the ids of the other databases that do.
    pub async fn sign_in(&self) -> Result<Vec<String>, PruneError> {
        Ok(self.artifacts.sign_in(&self.store.retention().await?.store_id).await?)
    }

    pub async fn require_sole_use(&self) -> Result<(), PruneError> {
        self.sign_in().await?.pop().map_or(Ok(()), |other| Err(PruneError::Shared(other)))
    }

    /// Never returns.
    pub async fn prune_hourly(&self) {
        loop {
            self.prune_if_due(Duration::MAX).await;
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Unless some process has in the last hour. A failure is only logged.
    pub async fn prune_if_due(&self, patience: Duration) {
        // An outage is logged by whatever else needs the store.
        if self.store.take_turn_to_prune(INTERVAL_MS).await.unwrap_or(false) {
            match self.prune(patience).await {
                Ok(Pruned { runs: 0, files: 0 }) => {}
                Ok(Pruned { runs, files }) => {
                    tracing::info!(
                        runs,
                        files,
                        "removed old logs and files; see `gpulane retention`"
                    );
                }
                Err(error) => tracing::warn!("cannot remove old logs and files: {error}"),
            }
        }
    }

    /// The runs that are still due after `patience` are left for the next time.
    pub async fn prune(&self, patience: Duration) -> Result<Pruned, PruneError> {
        let (started, mut pruned) = (Instant::now(), Pruned::default());
        let policy = self.store.retention().await?.policy;
        if let Some(logs_ms) = policy.logs_ms {
            let due = self.store.runs_to_prune(logs_ms).await?;
            for run in due.into_iter().take_while(|_| started.elapsed() < patience) {
                self.store.prune_run(run).await?;
                pruned.runs += 1;
            }
        }
        self.require_sole_use().await?;
        // Taken first, so that a file which comes into use from here on counts as used.
        let since = SystemTime::now() - GRACE;
        let builds_ms = policy.builds_ms.unwrap_or(u64::MAX);
        let keep = files_in_use(&self.store, &self.artifacts, builds_ms).await?;
        pruned.files = self.artifacts.remove_unused(keep, since).await?;
        self.store.note_pruned().await?;
        Ok(pruned)
    }
}

/// The attachments, and the manifests and files of the builds that were used in the last `builds_ms`.
pub async fn files_in_use(
    store: &Store,
    artifacts: &ArtifactStore,
    builds_ms: u64,
) -> Result<HashSet<Digest>, PruneError> {
    let mut files = store.attachments_in_use().await?;
    for digest in store.manifests_in_use(builds_ms).await? {
        files.insert(digest.clone());
        let content = match artifacts.get(&digest).await {
            // It may have gone under a shorter policy.
            Err(ArtifactError::Missing(_)) => continue,
            found => found?.1,
        };
        let json: Vec<u8> =
            content.map_ok(Vec::from).try_concat().await.map_err(ArtifactError::Storage)?;
        let manifest: Manifest =
            serde_json::from_slice(&json).map_err(|error| PruneError::Manifest(digest, error))?;
        files.extend(manifest.files().map(|(file, _)| file.clone()));
    }
    Ok(files)
}
