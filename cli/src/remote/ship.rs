//! `--ship`: uploads what the server lacks of a folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use gpulane_model::api::Digests;
use gpulane_model::{Digest, Entry, EntryKind, Manifest, Shipment, limits};
use gpulane_server::ArtifactStore;
use gpulane_worker::{Artifacts, digest_of};

use super::Client;
use crate::exit::BadInput;
use crate::in_memory::LocalArtifacts;
use crate::report::text;

const UPLOADS_AT_ONCE: usize = 8;
/// Keeps a question within the API's limit on a body.
const DIGESTS_AT_ONCE: usize = 10_000;

#[derive(Clone, Copy)]
pub enum Depot<'a> {
    /// In a server's own process.
    Here(&'a ArtifactStore),
    Server(&'a Client),
}

impl Depot<'_> {
    async fn missing(self, digests: Vec<Digest>) -> Result<Vec<Digest>> {
        Ok(match self {
            Self::Here(store) => store.missing(digests).await?,
            Self::Server(client) => {
                client.post::<Digests>("/artifacts/missing", &Digests { digests }).await?.digests
            }
        })
    }

    async fn upload(self, digest: &Digest, from: &Path) -> Result<()> {
        match self {
            Self::Here(store) => LocalArtifacts(store.clone()).upload(digest, from).await?,
            Self::Server(client) => client.patiently(|| client.upload_file(digest, from)).await?,
        }
        Ok(())
    }
}

pub async fn ship(depot: Depot<'_>, folder: &Path) -> Result<Shipment> {
    let unshippable =
        |error: anyhow::Error| BadInput(format!("cannot ship {}: {error}", folder.display()));
    let built_at = names_of(folder).map_err(unshippable)?;
    let names = built_at.clone();
    let manifest = tokio::task::spawn_blocking(move || list(&names)).await?.map_err(unshippable)?;
    let mut listing = tempfile::NamedTempFile::new()?;
    listing.write_all(&serde_json::to_vec(&manifest)?)?;
    let (listing_digest, _) = digest_of(&listing.reopen()?)?;

    let mut files: BTreeMap<&Digest, (PathBuf, u64)> = BTreeMap::new();
    for entry in &manifest.entries {
        if let EntryKind::File { digest, bytes, .. } = &entry.kind {
            files.insert(digest, (built_at[0].join(&entry.path), *bytes));
        }
    }
    let digests: Vec<Digest> = files.keys().copied().cloned().collect();
    let mut missing = Vec::new();
    for digests in digests.chunks(DIGESTS_AT_ONCE) {
        let answer = depot.missing(digests.to_vec()).await?;
        missing.extend(answer.iter().filter_map(|digest| files.get_key_value(digest)));
    }
    let mib = missing.iter().map(|(_, (_, bytes))| bytes).sum::<u64>() as f64 / f64::from(1 << 20);
    let count = text::count(manifest.files().count() as u32, "file");
    tracing::info!("shipping {count}: {} to upload ({mib:.1} MiB)", missing.len());
    let uploads = missing.iter().map(|(digest, (path, _))| depot.upload(digest, path));
    stream::iter(uploads).buffer_unordered(UPLOADS_AT_ONCE).try_collect::<()>().await?;
    depot.upload(&listing_digest, listing.path()).await?;

    let built_at = built_at.iter().map(|path| path.to_string_lossy().into_owned()).collect();
    Ok(Shipment { manifest: listing_digest, built_at })
}

/// The folder's absolute path as it was given and, if links lead there, as it really is. A suite
/// may use either.
fn names_of(folder: &Path) -> Result<Vec<PathBuf>> {
    let real = folder.canonicalize()?;
    if !real.is_dir() || real.parent().is_none() {
        bail!("give the folder that the build is in");
    }
    let given: PathBuf = std::path::absolute(folder)?.components().collect();
    let is_other_name =
        given != real && !given.components().any(|part| part == Component::ParentDir);
    Ok(if is_other_name { vec![given, real] } else { vec![real] })
}

fn list(built_at: &[PathBuf]) -> Result<Manifest> {
    let walk = walkdir::WalkDir::new(&built_at[0]).min_depth(1).sort_by_file_name().into_iter();
    // A repository's history is large, and may hold credentials.
    let walk = walk.filter_entry(|entry| entry.file_name() != ".git");
    let found = walk.take(limits::SHIPPED_FILES + 1).collect::<Result<Vec<_>, _>>()?;
    if found.len() > limits::SHIPPED_FILES {
        bail!("it holds over {} files", limits::SHIPPED_FILES);
    }
    let (mut entries, mut outer_links) = (Vec::new(), Vec::new());
    for entry in found {
        let text = |path: &Path| match path.to_str() {
            Some(text) => Ok(text.to_owned()),
            None => bail!("the name of {} is not UTF-8", entry.path().display()),
        };
        let path = text(entry.path().strip_prefix(&built_at[0])?)?;
        let metadata = entry.metadata()?;
        let mode = metadata.permissions().mode() & 0o777;
        let kind = if metadata.is_dir() {
            EntryKind::Folder { mode }
        } else if metadata.is_symlink() {
            let target = inner_target(&fs::read_link(entry.path())?, entry.depth(), built_at);
            if leaves_tree(&target, entry.depth()) {
                outer_links.push(path.clone());
            }
            EntryKind::Link { target: text(&target)? }
        } else if !metadata.is_file() {
            continue;
        } else if metadata.len() > limits::FILE_BYTES {
            bail!("{path} is over {} GiB", limits::FILE_BYTES >> 30);
        } else {
            let read = File::open(entry.path()).and_then(|file| digest_of(&file));
            let (digest, bytes) = read.map_err(|error| anyhow::anyhow!("{path}: {error}"))?;
            EntryKind::File { mode, bytes, digest }
        };
        entries.push(Entry { path, kind });
    }
    if let Some(first) = outer_links.first() {
        let links = text::count(outer_links.len() as u32, "link");
        tracing::warn!(
            "what lies behind {links} is outside the folder, and is not shipped (such as {first:?})"
        );
    }
    Ok(Manifest { entries })
}

/// An absolute link into the folder becomes a relative one, which works wherever it is unpacked.
fn inner_target(target: &Path, depth: usize, built_at: &[PathBuf]) -> PathBuf {
    match built_at.iter().find_map(|folder| target.strip_prefix(folder).ok()) {
        Some(inner) => Path::new(&format!("./{}", "../".repeat(depth - 1))).join(inner),
        None => target.to_owned(),
    }
}

fn leaves_tree(target: &Path, depth: usize) -> bool {
    let step = |depth: usize, part| match part {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    };
    target.components().try_fold(depth - 1, step).is_none()
}
