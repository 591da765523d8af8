//! Shipped files and attachments, kept by content hash.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::SystemTime;

use axum::body::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use gpulane_model::{Digest, limits};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

#[derive(Debug, Clone)]
pub struct ArtifactStore {
    folder: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum ArtifactError {
    #[error("there is no file {0}")]
    Missing(Digest),
    #[error("the content's BLAKE3 hash is {0}; did the file change while it was being sent?")]
    WrongDigest(Digest),
    #[error("a file may be at most {} GiB", limits::FILE_BYTES >> 30)]
    TooLarge,
    #[error("the upload broke off: {0}")]
    BrokeOff(io::Error),
    #[error("cannot use the artifact store: {0}")]
    Storage(#[from] io::Error),
}

impl ArtifactStore {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    fn path(&self, digest: &Digest) -> PathBuf {
        self.folder.join(&digest.as_str()[..2]).join(digest.as_str())
    }

    /// Those that are not stored. The others are marked as just used.
    pub async fn missing(&self, mut digests: Vec<Digest>) -> Result<Vec<Digest>, ArtifactError> {
        let store = self.clone();
        let keep_missing = move || {
            let touch = |digest: &Digest| {
                std::fs::File::open(store.path(digest))
                    .map(|file| file.set_modified(SystemTime::now()))
            };
            digests.retain(|digest| touch(digest).is_err());
            digests
        };
        Ok(tokio::task::spawn_blocking(keep_missing).await.map_err(io::Error::other)?)
    }

    /// The size and the content.
    pub async fn get(
        &self,
        digest: &Digest,
    ) -> Result<(u64, BoxStream<'static, io::Result<Bytes>>), ArtifactError> {
        let file = match tokio::fs::File::open(self.path(digest)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(ArtifactError::Missing(digest.clone()));
            }
            opened => opened?,
        };
        Ok((file.metadata().await?.len(), ReaderStream::with_capacity(file, 256 << 10).boxed()))
    }

    /// Stores the content if it has that digest: whole and durably, or not at all.
    pub async fn put(
        &self,
        digest: &Digest,
        content: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<(), ArtifactError> {
        let path = self.path(digest);
        let folder = path.parent().unwrap_or(&self.folder);
        tokio::fs::create_dir_all(folder).await?;
        let (file, draft) = tempfile::NamedTempFile::new_in(folder)?.into_parts();
        let (mut file, mut hasher) = (tokio::fs::File::from_std(file), blake3::Hasher::new());
        let mut content = std::pin::pin!(content);
        while let Some(bytes) = content.next().await {
            let bytes = bytes.map_err(ArtifactError::BrokeOff)?;
            if hasher.update(&bytes).count() > limits::FILE_BYTES {
                return Err(ArtifactError::TooLarge);
            }
            file.write_all(&bytes).await?;
        }
        let found = Digest::from_bytes(hasher.finalize().as_bytes());
        if found != *digest {
            return Err(ArtifactError::WrongDigest(found));
        }
        file.flush().await?;
        file.sync_all().await?;
        draft.persist(&path).map_err(io::Error::from)?;
        Ok(tokio::fs::File::open(folder).await?.sync_all().await?)
    }
}
