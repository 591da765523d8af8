//! The way to the files that the server keeps by content hash.

use std::fs::File;
use std::io;
use std::path::Path;
use std::pin::Pin;
use std::time::Duration;

use gpulane_model::Digest;

use crate::TransportError;

pub type Transfer<'a> = Pin<Box<dyn Future<Output = Result<(), TransportError>> + Send + 'a>>;

pub trait Artifacts: Send + Sync {
    /// Overwrites the file `to`.
    fn download<'a>(&'a self, digest: &'a Digest, to: &'a Path) -> Transfer<'a>;
    fn upload<'a>(&'a self, digest: &'a Digest, from: &'a Path) -> Transfer<'a>;
}

/// A file's digest and size.
pub fn digest_of(file: &File) -> io::Result<(Digest, u64)> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(file)?;
    Ok((Digest::from_bytes(hasher.finalize().as_bytes()), hasher.count()))
}

/// Tries until the server answers, however long it is away. Drop it to give up.
pub(crate) async fn until_answered<'a>(
    mut transfer: impl FnMut() -> Transfer<'a>,
) -> io::Result<()> {
    loop {
        match transfer().await {
            Err(TransportError::Unavailable(_)) => tokio::time::sleep(Duration::from_secs(1)).await,
            answered => return answered.map_err(io::Error::other),
        }
    }
}
