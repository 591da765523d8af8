//! Files that travel by content hash: a shipped build, and what tests leave behind.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::suite_check::{check_text, ensure};
use crate::text_form::serde_as_text;
use crate::{FieldError, limits};

/// A BLAKE3 hash in lower-case hex, and so always safe as a file name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String, pattern = "^[0-9a-f]{64}$")]
pub struct Digest(String);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Attachment {
    /// Its path inside the test's output folder.
    pub name: String,
    pub bytes: u64,
    pub digest: Digest,
}

/// A folder that was uploaded for a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Shipment {
    /// The digest of its [`Manifest`] as JSON.
    pub manifest: Digest,
    /// The absolute paths that it had where it was built. Workers put their own in their place.
    pub built_at: Vec<String>,
}

/// A folder's contents, each folder before what is in it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub entries: Vec<Entry>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub path: String,
    pub kind: EntryKind,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum EntryKind {
    Folder { mode: u32 },
    File { mode: u32, bytes: u64, digest: Digest },
    Link { target: String },
}

const PATH_BYTES: usize = 4096;

impl Digest {
    pub fn from_bytes(hash: &[u8; 32]) -> Self {
        Self(hash.iter().map(|byte| format!("{byte:02x}")).collect())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_hex = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        (is_hex && text.len() == 64)
            .then(|| Self(text.to_owned()))
            .ok_or("not 64 lower-case hex digits")
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(Digest, "a BLAKE3 hash in hex");

impl Attachment {
    pub fn check(&self) -> Result<(), FieldError> {
        check_inner_path(&self.name).map_err(|e| e.in_key("name"))
    }
}

impl Shipment {
    pub(crate) fn check(&self) -> Result<(), FieldError> {
        ensure(self.built_at.len() <= 8, || "at most 8").map_err(|e| e.in_key("built_at"))?;
        self.built_at.iter().enumerate().try_for_each(|(index, path)| {
            let inner = path.strip_prefix('/').ok_or_else(|| FieldError::new("must be absolute"));
            inner.and_then(check_inner_path).map_err(|e| e.in_item("built_at", index))
        })
    }
}

impl Manifest {
    /// Passes only a tree that can be unpacked without writing outside it: every entry lies in a
    /// real folder of the tree, never behind a link.
    pub fn check(&self) -> Result<(), FieldError> {
        let most = limits::SHIPPED_FILES;
        ensure(self.entries.len() <= most, || format!("over the limit of {most} files"))
            .map_err(|e| e.in_key("entries"))?;
        let mut is_folder: HashMap<&str, bool> = HashMap::new();
        for (index, entry) in self.entries.iter().enumerate() {
            let mut check = || {
                check_inner_path(&entry.path)?;
                let parent = entry.path.rsplit_once('/').map(|(parent, _)| is_folder.get(parent));
                ensure(
                    parent.is_none_or(|known| known == Some(&true)),
                    || "its folder is not listed",
                )?;
                let earlier =
                    is_folder.insert(&entry.path, matches!(entry.kind, EntryKind::Folder { .. }));
                ensure(earlier.is_none(), || "is listed twice")?;
                match &entry.kind {
                    EntryKind::Folder { mode } | EntryKind::File { mode, .. } => {
                        ensure(*mode <= 0o777, || "a mode has only the nine permission bits")
                    }
                    EntryKind::Link { target } => {
                        ensure(!target.is_empty(), || "a link needs a target")?;
                        check_text(target, PATH_BYTES)
                    }
                }
            };
            check().map_err(|e| e.in_item("entries", index))?;
        }
        Ok(())
    }

    /// Each file's digest and size.
    pub fn files(&self) -> impl Iterator<Item = (&Digest, u64)> {
        self.entries.iter().filter_map(|entry| match &entry.kind {
            EntryKind::File { digest, bytes, .. } => Some((digest, *bytes)),
            _ => None,
        })
    }
}

fn check_inner_path(path: &str) -> Result<(), FieldError> {
    check_text(path, PATH_BYTES)?;
    ensure(path.split('/').all(|part| !matches!(part, "" | "." | "..")), || {
        format!("`{path}` is not a plain path inside its folder")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(paths: &[&str]) -> Result<(), FieldError> {
        let entry = |path: &&str| match path.split_once(" -> ") {
            Some((path, to)) => {
                Entry { path: path.into(), kind: EntryKind::Link { target: to.into() } }
            }
            None => Entry { path: (*path).into(), kind: EntryKind::Folder { mode: 0o755 } },
        };
        Manifest { entries: paths.iter().map(entry).collect() }.check()
    }

    #[test]
    fn nothing_can_be_placed_outside_the_tree() {
        assert_eq!(check(&["a", "a/b", "a/l -> ../a/b"]), Ok(()));
        for paths in [
            &["../x"][..],
            &["/x"],
            &["a", "a/../../x"],
            &["a/b"],
            &["l -> /etc", "l/x"],
            &["l -> /etc", "l"],
            &["a", "a -> /etc"],
            &["a\0"],
        ] {
            assert!(check(paths).is_err(), "{paths:?}");
        }
    }
}
