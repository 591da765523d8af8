//! Shipped files by content hash, and unpacking a tree from them.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use futures_util::{StreamExt, TryStreamExt, stream};
use gpulane_model::{Digest, EntryKind, Manifest};
use tokio::task::spawn_blocking;

use crate::artifacts::{Artifacts, digest_of, until_answered};

const DOWNLOADS_AT_ONCE: usize = 8;

/// Several workers may share one folder.
#[derive(Debug, Clone)]
pub struct Cache {
    pub folder: PathBuf,
    /// After each unpacking, the files used longest ago are removed down to this size.
    pub most_bytes: u64,
}

impl Cache {
    /// Fills the empty folder `tree`. Files are copied, so that no test can spoil the cache.
    pub(crate) async fn unpack(
        &self,
        manifest: &Digest,
        tree: &Path,
        artifacts: &dyn Artifacts,
    ) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        // Shared while unpacking and exclusive for trimming, so no file goes while it is needed.
        let in_use = File::open(&self.folder)?;
        let in_use = spawn_blocking(move || in_use.lock_shared().map(|()| in_use)).await??;
        self.fetch(manifest.clone(), artifacts).await?;
        let manifest: Manifest =
            serde_json::from_slice(&tokio::fs::read(self.path(manifest)).await?)?;
        manifest.check().map_err(io::Error::other)?;
        let digests: HashSet<Digest> = manifest.files().map(|(digest, _)| digest.clone()).collect();
        let fetches = stream::iter(digests).map(|digest| self.fetch(digest, artifacts));
        fetches.buffer_unordered(DOWNLOADS_AT_ONCE).try_collect::<()>().await?;

        let (cache, tree) = (self.clone(), tree.to_owned());
        let finish = move || {
            cache.write_tree(&manifest, &tree)?;
            in_use.unlock()?;
            if in_use.try_lock().is_ok() {
                cache.trim()?;
            }
            in_use.unlock()
        };
        spawn_blocking(finish).await?
    }

    fn path(&self, digest: &Digest) -> PathBuf {
        self.folder.join(digest.as_str())
    }

    /// What is cached is checked too: it was never synced to the disk.
    async fn fetch(&self, digest: Digest, artifacts: &dyn Artifacts) -> io::Result<()> {
        if is_intact(self.path(&digest), digest.clone()).await? {
            return Ok(());
        }
        let draft = tempfile::NamedTempFile::new_in(&self.folder)?;
        until_answered(|| artifacts.download(&digest, draft.path())).await?;
        if !is_intact(draft.path().to_owned(), digest.clone()).await? {
            return Err(io::Error::other(format!("the server's copy of {digest} is damaged")));
        }
        draft.persist(self.path(&digest))?;
        Ok(())
    }

    fn write_tree(&self, manifest: &Manifest, tree: &Path) -> io::Result<()> {
        for entry in &manifest.entries {
            let path = tree.join(&entry.path);
            match &entry.kind {
                EntryKind::Folder { .. } => fs::create_dir(&path)?,
                EntryKind::Link { target } => std::os::unix::fs::symlink(target, &path)?,
                EntryKind::File { mode, digest, .. } => {
                    let mut copy = OpenOptions::new().write(true).create_new(true).open(&path)?;
                    io::copy(&mut File::open(self.path(digest))?, &mut copy)?;
                    copy.set_permissions(Permissions::from_mode(*mode))?;
                }
            }
        }
        // Last and from the inside out, since a folder may be read-only.
        for entry in manifest.entries.iter().rev() {
            if let EntryKind::Folder { mode } = entry.kind {
                fs::set_permissions(tree.join(&entry.path), Permissions::from_mode(mode))?;
            }
        }
        Ok(())
    }

    fn trim(&self) -> io::Result<()> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let (path, metadata) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?;
            files.push((std::cmp::Reverse(metadata.modified()?), metadata.len(), path));
        }
        files.sort_unstable();
        let mut kept_bytes = 0;
        for (_, bytes, path) in files {
            if kept_bytes + bytes > self.most_bytes {
                fs::remove_file(path)?
            } else {
                kept_bytes += bytes
            }
        }
        Ok(())
    }
}

/// Also marks the file as just used.
async fn is_intact(path: PathBuf, digest: Digest) -> io::Result<bool> {
    let check = move || {
        let file = File::open(path)?;
        file.set_modified(SystemTime::now())?;
        io::Result::Ok(digest_of(&file)?.0 == digest)
    };
    Ok(spawn_blocking(check).await?.unwrap_or(false))
}
