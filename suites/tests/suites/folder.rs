//! A scratch folder to write suites in.

use std::fs;
use std::path::{Path, PathBuf};

use gpulane_model::Suite;
use gpulane_suites::{Diagnostic, SuiteError, SuiteFile};
use tempfile::TempDir;

pub const NAME: &str = "légion [1] *tests";

pub struct Folder {
    pub path: PathBuf,
    _parent: TempDir,
}

impl Folder {
    /// Its name has an accent, spaces and glob characters, none of which may matter.
    pub fn new() -> Self {
        let parent = TempDir::new().unwrap();
        let path = parent.path().canonicalize().unwrap().join(NAME);
        fs::create_dir(&path).unwrap();
        Self { path, _parent: parent }
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }
}

pub fn load(path: &Path) -> Result<SuiteFile, SuiteError> {
    SuiteFile::load(path, &[], &[])
}

pub fn read(name: &str, content: impl AsRef<[u8]>) -> Result<Suite, SuiteError> {
    load(&Folder::new().write(name, content)).map(|file| file.suite)
}

pub fn diagnose(name: &str, content: &str) -> Diagnostic {
    match read(name, content) {
        Err(SuiteError::Invalid(diagnostic)) => diagnostic,
        other => panic!("{content}\ngave {other:?}"),
    }
}

pub fn names(suite: &Suite) -> Vec<&str> {
    suite.test.iter().map(|test| test.name.as_str()).collect()
}
