//! Artifacts in a folder. A file's modification time says when it was last used.

use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use axum::body::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use gpulane_model::Digest;
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use crate::ArtifactError;
use crate::artifacts::{Content, USERS, key};

/// What the name of an unfinished upload starts with.
const DRAFT: &str = ".tmp";

#[derive(Debug, Clone)]
pub(crate) struct Folder(pub PathBuf);

impl Folder {
    async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let root = self.0.clone();
        tokio::task::spawn_blocking(move || work(&root)).await.map_err(io::Error::other)?
    }

    pub async fn missing(&self, mut digests: Vec<Digest>) -> io::Result<Vec<Digest>> {
        self.off_thread(move |root| {
            let touch = |digest: &Digest| {
                fs::File::open(root.join(key(digest)))
                    .map(|file| file.set_modified(SystemTime::now()))
            };
            digests.retain(|digest| touch(digest).is_err());
            Ok(digests)
        })
        .await
    }

    pub async fn get(&self, digest: &Digest) -> io::Result<(u64, Content)> {
        let file = tokio::fs::File::open(self.0.join(key(digest))).await?;
        Ok((file.metadata().await?.len(), ReaderStream::with_capacity(file, 256 << 10).boxed()))
    }

    pub async fn put(
        &self,
        digest: &Digest,
        mut content: impl Stream<Item = Result<Bytes, ArtifactError>> + Unpin,
    ) -> Result<(), ArtifactError> {
        let path = self.0.join(key(digest));
        let folder = path.parent().unwrap_or(&self.0);
        tokio::fs::create_dir_all(folder).await?;
        let (file, draft) = tempfile::NamedTempFile::with_prefix_in(DRAFT, folder)?.into_parts();
        let mut file = tokio::fs::File::from_std(file);
        while let Some(bytes) = content.try_next().await? {
            file.write_all(&bytes).await?;
        }
        file.flush().await?;
        file.sync_all().await?;
        draft.persist(&path).map_err(io::Error::from)?;
        Ok(tokio::fs::File::open(folder).await?.sync_all().await?)
    }

    pub async fn digests(&self) -> io::Result<Vec<Digest>> {
        let digest = |file: &fs::DirEntry| file.file_name().to_str()?.parse().ok();
        self.off_thread(move |root| Ok(files(root)?.iter().filter_map(digest).collect())).await
    }

    /// Also removes the uploads that a killed process left unfinished.
    pub async fn remove_unused(&self, keep: HashSet<Digest>, since: SystemTime) -> io::Result<u64> {
        self.off_thread(move |root| {
            let mut removed = 0;
            for file in files(root)? {
                let name = file.file_name().to_string_lossy().into_owned();
                let may_go = name.parse().map_or(name.starts_with(DRAFT), |d| !keep.contains(&d));
                if may_go && file.metadata().and_then(|m| m.modified()).is_ok_and(|at| at < since) {
                    fs::remove_file(file.path())?;
                    removed += 1;
                }
            }
            Ok(removed)
        })
        .await
    }

    pub async fn sign_in(&self, store_id: String) -> io::Result<Vec<String>> {
        self.off_thread(move |root| {
            let folder = root.join(USERS);
            fs::create_dir_all(&folder)?;
            fs::write(folder.join(store_id), "")?;
            fs::read_dir(folder)?
                .map(|file| Ok(file?.file_name().to_string_lossy().into()))
                .collect()
        })
        .await
    }
}

fn files(root: &Path) -> io::Result<Vec<fs::DirEntry>> {
    let mut files = Vec::new();
    for first_byte in 0..=u8::MAX {
        match fs::read_dir(root.join(format!("{first_byte:02x}"))) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            entries => files.extend(entries?.collect::<io::Result<Vec<_>>>()?),
        }
    }
    Ok(files)
}
