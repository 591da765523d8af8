//! The hook: a script whose interpreter is gpulane, and whose last line holds its options.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::ExecOptions;

pub(super) const HELPER: &str = "__hook";
const MARK: &str = "# Written by `gpulane hook`. Run that again to change it.";
/// What Linux before 5.1 reads of a `#!` line.
const LONGEST_FIRST_LINE: usize = 127;
const LARGEST_BYTES: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum HookError {
    #[error("{0} exists and is not a hook; remove it, or name another file")]
    Occupied(PathBuf),
    #[error("cannot write the hook {path}: {cause}")]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error("cannot read the hook {path}: {cause}; write it again with `gpulane hook`")]
    Unreadable { path: PathBuf, cause: io::Error },
}

/// Writes a hook that runs `gpulane`. The paths in `options` must not depend on the working folder.
pub fn write_hook(path: &Path, gpulane: &Path, options: &ExecOptions) -> Result<(), HookError> {
    let is_occupied = match fs::metadata(path) {
        Ok(found) if !found.is_file() => true,
        Ok(found) => found.len() > 0 && !text_of(path).is_ok_and(|text| text.contains(MARK)),
        Err(_) => false,
    };
    if is_occupied {
        return Err(HookError::Occupied(path.to_owned()));
    }
    let write = || {
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder)?;
        // By renaming, so that a test that starts meanwhile finds a whole hook.
        let mut builder = tempfile::Builder::new();
        let mut draft = builder.permissions(Permissions::from_mode(0o777)).tempfile_in(folder)?;
        draft.write_all(&start_of_script(gpulane)?)?;
        writeln!(draft, "{MARK}\n# {}", serde_json::to_string(options)?)?;
        draft.into_temp_path().persist(&path)?;
        match fs::remove_file(faults_of(&path)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    };
    write().map_err(|cause| HookError::Unwritable { path: path.to_owned(), cause })
}

/// A shell costs half a millisecond, so it is used only for a path that `#!` cannot hold.
fn start_of_script(gpulane: &Path) -> io::Result<Vec<u8>> {
    let path = gpulane.as_os_str().as_bytes();
    let direct = [b"#!", path, b" ", HELPER.as_bytes(), b"\n"].concat();
    if direct.len() <= LONGEST_FIRST_LINE && !path.iter().any(u8::is_ascii_whitespace) {
        return Ok(direct);
    }
    let quoted = shlex::bytes::try_quote(path).map_err(io::Error::other)?;
    Ok([b"#!/bin/sh\nexec ", &*quoted, b" ", HELPER.as_bytes(), b" \"$0\" \"$@\"\n"].concat())
}

pub(super) fn read(path: &Path) -> Result<ExecOptions, HookError> {
    let options = text_of(path).and_then(|text| {
        let line = text.trim_end().lines().next_back().unwrap_or_default();
        Ok(serde_json::from_str(line.trim_start_matches('#'))?)
    });
    options.map_err(|cause| HookError::Unreadable { path: path.to_owned(), cause })
}

fn text_of(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(1024);
    File::open(path)?.take(LARGEST_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub(super) fn faults_of(hook: &Path) -> PathBuf {
    hook.with_added_extension("faults")
}
