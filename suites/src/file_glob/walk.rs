//! Finds the files of a pattern. The glob library only matches names here: its own walk drops
//! names that are not UTF-8, follows links in circles, and cannot say where `{arch}` matched.

use std::fs::{self, FileType};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use glob::{Pattern, PatternError};
use gpulane_model::limits;

use crate::discovery::ARCH;

#[derive(Debug, thiserror::Error)]
pub enum GlobError {
    #[error("not a valid pattern: {}", .0.msg)]
    Pattern(PatternError),
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("the name of {0:?} is not UTF-8; rename it, or list it in `exclude`")]
    NotUtf8(PathBuf),
    #[error("this takes the suite over the limit of {} tests; narrow the pattern", limits::TESTS)]
    TooMany,
}

/// What stands between two slashes.
enum Segment {
    Literal(String),
    /// `**`
    Folders,
    /// The patterns on either side of each `{arch}`.
    Wild(Vec<Pattern>),
}

pub(crate) struct PathPattern {
    /// The leading folders that have no wildcard, ending in a slash unless there are none.
    pub base: String,
    below: Vec<Segment>,
}

/// Is given a file, and its path below the base with `{arch}` in place of the architecture.
type Found<'a> = &'a mut dyn FnMut(&Path, String) -> Result<(), GlobError>;

impl PathPattern {
    pub fn new(path: &str) -> Result<Self, GlobError> {
        let is_wild = |name: &str| name.contains(['*', '?', '[']);
        let mut names: Vec<&str> = path.split('/').filter(|n| !matches!(*n, "" | ".")).collect();
        names.dedup_by(|a, b| *a == "**" && *b == "**");
        if names.last() == Some(&"**") {
            names.push("*");
        }
        let first_wild = names.iter().position(|name| is_wild(name));
        let (folders, below) = names.split_at(first_wild.unwrap_or(names.len().saturating_sub(1)));
        let mut base = if path.starts_with('/') { "/" } else { "" }.to_owned();
        base.extend(folders.iter().flat_map(|folder| [folder, "/"]));
        let below = below.iter().map(|&name| match name {
            "**" => Ok(Segment::Folders),
            _ if !is_wild(name) => Ok(Segment::Literal(name.to_owned())),
            _ => name.split(ARCH).map(Pattern::new).collect::<Result<_, _>>().map(Segment::Wild),
        });
        Ok(Self { base, below: below.collect::<Result<_, _>>().map_err(GlobError::Pattern)? })
    }

    pub fn find(&self, root: &Path, arch: &str, found: Found) -> Result<(), GlobError> {
        Walk { arch, found }.below(&root.join(self.base.replace(ARCH, arch)), "", &self.below)
    }
}

struct Walk<'a> {
    arch: &'a str,
    found: Found<'a>,
}

impl Walk<'_> {
    fn below(&mut self, folder: &Path, above: &str, segments: &[Segment]) -> Result<(), GlobError> {
        let Some((segment, rest)) = segments.split_first() else { return Ok(()) };
        match segment {
            Segment::Literal(name) => {
                let path = folder.join(name.replace(ARCH, self.arch));
                if let Some(metadata) = if_present(&path, path.symlink_metadata())? {
                    self.matched(&path, metadata.file_type(), format!("{above}{name}"), rest)?;
                }
            }
            Segment::Folders => {
                self.below(folder, above, rest)?;
                for (path, name, kind) in entries(folder)? {
                    if kind.is_dir() && !name.starts_with('.') {
                        self.below(&path, &format!("{above}{name}/"), segments)?;
                    }
                }
            }
            Segment::Wild(pieces) => {
                let wants_hidden = pieces[0].as_str().starts_with('.');
                for (path, name, kind) in entries(folder)? {
                    if (wants_hidden || !name.starts_with('.'))
                        && let Some(name) = generic_name(pieces, &name, self.arch)
                    {
                        self.matched(&path, kind, format!("{above}{name}"), rest)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn matched(
        &mut self,
        path: &Path,
        kind: FileType,
        name: String,
        rest: &[Segment],
    ) -> Result<(), GlobError> {
        if !rest.is_empty() {
            return self.below(path, &format!("{name}/"), rest);
        }
        // A broken link is a test whose program is missing, which must not pass unnoticed.
        let is_linked_file = || path.metadata().map_or(true, |target| target.is_file());
        if kind.is_file() || (kind.is_symlink() && is_linked_file()) {
            (self.found)(path, name)?;
        }
        Ok(())
    }
}

/// If `name` is the pieces with `arch` between them, the name with `{arch}` in those places.
fn generic_name(pieces: &[Pattern], name: &str, arch: &str) -> Option<String> {
    let (first, rest) = pieces.split_first()?;
    if rest.is_empty() {
        return first.matches(name).then(|| name.to_owned());
    }
    name.match_indices(arch).filter(|(at, _)| first.matches(&name[..*at])).find_map(|(at, _)| {
        let tail = generic_name(rest, &name[at + arch.len()..], arch)?;
        Some(format!("{}{ARCH}{tail}", &name[..at]))
    })
}

fn entries(folder: &Path) -> Result<Vec<(PathBuf, String, FileType)>, GlobError> {
    let describe = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        Ok((entry.path(), entry.file_name().to_string_lossy().into_owned(), entry.file_type()?))
    };
    let Some(entries) = if_present(folder, fs::read_dir(folder))? else { return Ok(Vec::new()) };
    let entries: io::Result<_> = entries.map(describe).collect();
    entries.map_err(|cause| GlobError::Unreadable { path: folder.to_owned(), cause })
}

/// What is absent matches nothing. What cannot be read might hold tests, so it is an error.
fn if_present<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>, GlobError> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(cause) => Err(GlobError::Unreadable { path: path.to_owned(), cause }),
    }
}
