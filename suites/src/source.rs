//! From the path that a user typed to a suite file's place and text.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use gpulane_model::{closest, limits};

use crate::diagnostic::{Diagnostic, Fault};

pub(crate) const DEFAULT_FILE: &str = "gpulane.toml";

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("{path}: no such file or folder; {advice}")]
    Missing { path: PathBuf, advice: String },
    #[error("{folder}: this folder has no {DEFAULT_FILE}; {advice}")]
    NoSuiteInFolder { folder: PathBuf, advice: String },
    #[error("{path}: cannot be read: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{0}: this path is not UTF-8; rename the file or folder")]
    PathNotUtf8(PathBuf),
    #[error("{0}: is over the limit of {mib} MiB; split the suite", mib = limits::SUITE_BYTES >> 20)]
    TooLarge(PathBuf),
    #[error("{0}: is a program (an ELF binary), not a suite; name it in a list or {DEFAULT_FILE}")]
    Program(PathBuf),
    #[error("{0}: holds NUL bytes, so it is binary or UTF-16; save the suite as UTF-8 text")]
    Binary(PathBuf),
    #[error(transparent)]
    NotUtf8(Diagnostic),
}

pub(crate) struct Source {
    /// As the user would write it, for messages.
    pub typed: PathBuf,
    pub path: PathBuf,
    pub root: PathBuf,
    /// Without a byte-order mark, and with LF line ends: a CR must not reach a shell.
    pub text: String,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, SourceError> {
        let typed = if path.is_dir() { suite_in(path)? } else { path.to_owned() };
        let bytes = read_bounded(&typed)?;
        let (path, root) = place(&typed).map_err(unreadable(&typed))?;
        if let Some(path) = [&path, &root].into_iter().find(|path| path.to_str().is_none()) {
            return Err(SourceError::PathNotUtf8(path.clone()));
        }
        let text = decode(&typed, &bytes)?;
        Ok(Self { typed, path, root, text })
    }

    pub fn file_name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> SourceError {
    move |cause| SourceError::Unreadable { path: path.to_owned(), cause }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into()));
    let mut names: Vec<String> = names.collect::<io::Result<_>>()?;
    names.sort();
    Ok(names)
}

fn suite_in(folder: &Path) -> Result<PathBuf, SourceError> {
    let usual = folder.join(DEFAULT_FILE);
    if usual.symlink_metadata().is_ok() {
        return Ok(usual);
    }
    let names = names_in(folder).map_err(unreadable(folder))?;
    let in_other_case: Vec<&str> =
        names.iter().map(String::as_str).filter(|n| n.eq_ignore_ascii_case(DEFAULT_FILE)).collect();
    let advice = match in_other_case[..] {
        [name] => return Ok(folder.join(name)),
        [] => match closest(DEFAULT_FILE, names.iter().map(String::as_str)) {
            Some(near) if near.contains('.') => format!("rename `{near}` if that is the suite"),
            _ if folder.join("CMakeCache.txt").is_file() => {
                "for CTest's tests, call enable_testing() in the top CMakeLists.txt".to_owned()
            }
            _ if folder.join("CMakeLists.txt").is_file() => {
                "for CTest's tests, name the project's build folder".to_owned()
            }
            _ => "add one, or name a suite file or a list of commands".to_owned(),
        },
        _ => format!("name one of {}", in_other_case.join(", ")),
    };
    Err(SourceError::NoSuiteInFolder { folder: folder.to_owned(), advice })
}

fn missing(path: &Path) -> SourceError {
    let wanted = path.file_name().unwrap_or_default().to_string_lossy();
    let names = names_in(folder_of(path)).unwrap_or_default();
    let advice = match closest(&wanted, names.iter().map(String::as_str)) {
        Some(near) if near == wanted => "it is a link to something that is gone".to_owned(),
        Some(near) => format!("did you mean `{}`?", path.with_file_name(near).display()),
        None => format!("name a {DEFAULT_FILE}, a folder holding one, or a list of commands"),
    };
    SourceError::Missing { path: path.to_owned(), advice }
}

fn read_bounded(path: &Path) -> Result<Vec<u8>, SourceError> {
    let file = File::open(path).map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => missing(path),
        _ => unreadable(path)(cause),
    })?;
    let within_limit = |size: u64| {
        (size <= limits::SUITE_BYTES).then_some(size).ok_or(SourceError::TooLarge(path.to_owned()))
    };
    let size = within_limit(file.metadata().map_err(unreadable(path))?.len())?;
    // A pipe or a device has no size, and may have no end.
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(limits::SUITE_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable(path))?;
    within_limit(bytes.len() as u64)?;
    Ok(bytes)
}

/// The file's absolute path and the folder that its relative paths start from. A link to a suite
/// file is not followed, so one file can serve several build folders.
fn place(file: &Path) -> io::Result<(PathBuf, PathBuf)> {
    let folder = folder_of(file);
    if ["/dev", "/dev/fd", "/proc/self/fd"].iter().any(|streams| folder == Path::new(streams)) {
        return Ok((file.to_owned(), std::env::current_dir()?));
    }
    let root = folder.canonicalize()?;
    Ok((root.join(file.file_name().unwrap_or_default()), root))
}

fn decode(path: &Path, bytes: &[u8]) -> Result<String, SourceError> {
    if bytes.starts_with(b"\x7fELF") {
        return Err(SourceError::Program(path.to_owned()));
    }
    if bytes.contains(&0) {
        return Err(SourceError::Binary(path.to_owned()));
    }
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let text = str::from_utf8(bytes).map_err(|error| {
        let fault = Fault::new(error.valid_up_to(), "this is not UTF-8; save the file as UTF-8");
        SourceError::NotUtf8(fault.in_file(path, &String::from_utf8_lossy(bytes)))
    })?;
    Ok(text.replace("\r\n", "\n"))
}
