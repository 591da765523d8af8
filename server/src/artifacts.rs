//! Shipped files and attachments, kept by content hash.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::pin::pin;
use std::time::SystemTime;

use axum::body::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use gpulane_model::{Digest, limits};

use crate::artifact_bucket::{Bucket, BucketError, BucketSettings};
use crate::artifact_folder::Folder;

/// The folder in which each database that keeps files here has an empty file, named for its id.
pub(crate) const USERS: &str = "databases";
const COPIES_AT_ONCE: usize = 8;

pub(crate) type Content = BoxStream<'static, io::Result<Bytes>>;

#[derive(Debug, Clone)]
pub struct ArtifactStore(Place);

#[derive(Debug, Clone)]
enum Place {
    Folder(Folder),
    Bucket(Bucket),
}

/// Calls the method that both places have.
macro_rules! in_place {
    ($store:expr, $method:ident($($argument:expr),*)) => {
        match &$store.0 {
            Place::Folder(folder) => folder.$method($($argument),*).await,
            Place::Bucket(bucket) => bucket.$method($($argument),*).await,
        }
    };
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
    Storage(io::Error),
}

/// Not as its source, which would be printed a second time.
impl From<io::Error> for ArtifactError {
    fn from(error: io::Error) -> Self {
        Self::Storage(error)
    }
}

/// A file's path, in a folder and in a bucket alike.
pub(crate) fn key(digest: &Digest) -> String {
    format!("{:.2}/{digest}", digest.as_str())
}

impl ArtifactStore {
    pub fn new(folder: PathBuf) -> Self {
        Self(Place::Folder(Folder(folder)))
    }

    pub fn in_bucket(settings: &BucketSettings) -> Result<Self, BucketError> {
        Ok(Self(Place::Bucket(Bucket::new(settings)?)))
    }

    /// Those that are not stored. The others are marked as just used.
    pub async fn missing(&self, digests: Vec<Digest>) -> Result<Vec<Digest>, ArtifactError> {
        Ok(in_place!(self, missing(digests))?)
    }

    /// The size and the content.
    pub async fn get(&self, digest: &Digest) -> Result<(u64, Content), ArtifactError> {
        in_place!(self, get(digest)).map_err(|error| match error.kind() {
            ErrorKind::NotFound => ArtifactError::Missing(digest.clone()),
            _ => error.into(),
        })
    }

    /// Stores the content if it has that digest: whole and durably, or not at all.
    pub async fn put(
        &self,
        digest: &Digest,
        content: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<(), ArtifactError> {
        let start = (Box::pin(content), blake3::Hasher::new());
        let checked = pin!(stream::try_unfold(start, |(mut content, mut hasher)| async move {
            let Some(bytes) = content.try_next().await.map_err(ArtifactError::BrokeOff)? else {
                let found = Digest::from_bytes(hasher.finalize().as_bytes());
                return if found == *digest {
                    Ok(None)
                } else {
                    Err(ArtifactError::WrongDigest(found))
                };
            };
            if hasher.update(&bytes).count() > limits::FILE_BYTES {
                return Err(ArtifactError::TooLarge);
            }
            Ok(Some((bytes, (content, hasher))))
        }));
        in_place!(self, put(digest, checked))
    }

    /// Gives `other` every file that it lacks, and returns their number. Each is checked on the way.
    pub async fn copy_into(&self, other: &Self) -> Result<usize, ArtifactError> {
        let lacking = other.missing(in_place!(self, digests())?).await?;
        let copy = async |digest: &Digest| match self.get(digest).await {
            // It has been pruned since.
            Err(ArtifactError::Missing(_)) => Ok(()),
            found => other.put(digest, found?.1).await.map_err(|error| match error {
                ArtifactError::WrongDigest(_) => {
                    io::Error::other(format!("the file {} is damaged", key(digest))).into()
                }
                other => other,
            }),
        };
        let copies = stream::iter(&lacking).map(&copy);
        copies.buffer_unordered(COPIES_AT_ONCE).try_collect::<()>().await?;
        Ok(lacking.len())
    }

    /// Notes that this database keeps files here, and returns the ids of the others that do.
    pub(crate) async fn sign_in(&self, store_id: &str) -> Result<Vec<String>, ArtifactError> {
        let mut users = in_place!(self, sign_in(store_id.to_owned()))?;
        users.retain(|user| user != store_id);
        Ok(users)
    }

    /// Removes the files that are not in `keep` and have not been used `since`. Returns how many.
    pub(crate) async fn remove_unused(
        &self,
        keep: HashSet<Digest>,
        since: SystemTime,
    ) -> Result<u64, ArtifactError> {
        Ok(in_place!(self, remove_unused(keep, since))?)
    }
}
