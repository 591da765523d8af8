//! Loading a suite in whichever format it comes, and finding its tests.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use gpulane_model::{
    Arch, Discover, DiscoverKind, Feature, Features, FieldError, FieldPath, Suite, closest, limits,
};

use crate::ctest::BuildTree;
use crate::diagnostic::{Diagnostic, Fault};
use crate::discovery::{DiscoveryError, DiscoveryOptions, Search};
use crate::display_text::shorten;
use crate::landmarks::kind_of_folder;
use crate::source::{DEFAULT_FILE, Source, SourceError};
use crate::{command_list, gpulane_toml};

#[derive(Debug, Clone, PartialEq)]
pub struct SuiteFile {
    pub suite: Suite,
    /// The file itself, or another tool's folder. Absolute, and valid UTF-8.
    pub path: PathBuf,
    /// The file's folder, or the current one for `/dev/stdin` and the like. Absolute, and valid
    /// UTF-8.
    pub root: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum SuiteError {
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Invalid(#[from] Diagnostic),
    #[error("{file}: declares no feature `{name}`; {advice}")]
    UnknownFeature { file: PathBuf, name: String, advice: String },
    #[error("{file}: a value given with --feature does not fit {path}; give a version or false")]
    UnfitFeature { file: PathBuf, path: FieldPath },
    #[error("{0}: [[discover]] needs the architectures to look for; name them with --arch")]
    NoArchs(PathBuf),
    #[error("{file}: [[discover]] `{pattern}`: {cause}")]
    Discovery { file: PathBuf, pattern: String, cause: DiscoveryError },
}

#[derive(Clone, Copy)]
enum Format {
    Toml,
    List,
}

impl Format {
    fn of(source: &Source) -> Self {
        let is_toml = source.file_name().to_ascii_lowercase().ends_with(".toml");
        if is_toml { Self::Toml } else { Self::List }
    }

    fn read(self, source: &Source) -> Result<Suite, Fault> {
        match self {
            Self::Toml => gpulane_toml::read(&source.text),
            Self::List => command_list::read(source.file_name(), &source.text),
        }
    }

    /// Reads the text again, so that a suite without errors never pays for remembering places.
    fn locate(self, text: &str, error: &FieldError) -> Fault {
        match self {
            Self::Toml => gpulane_toml::locate(text, error),
            Self::List => command_list::locate(text, error),
        }
    }
}

impl SuiteFile {
    /// Reads and checks a `*.toml`, a folder holding a `gpulane.toml`, or a text file with one
    /// shell command a line. `features` replace values that the suite declares. `present` are the
    /// architectures that real GPUs report.
    pub fn load(
        path: &Path,
        features: &[(String, Feature)],
        present: &[Arch],
    ) -> Result<Self, SuiteError> {
        let source = match (Source::read(path), kind_of_folder(path)) {
            (Err(SourceError::NoSuiteInFolder { .. }), Some(kind)) => {
                set_features(&mut Features::new(), features, path)?;
                return Self::of_folder(path, kind);
            }
            (source, _) => source?,
        };
        let format = Format::of(&source);
        let in_file = |fault: Fault| fault.in_file(&source.typed, &source.text);
        let mut suite = format.read(&source).map_err(in_file)?;
        if suite.name.is_empty() {
            suite.name = default_name(&source);
        }
        let declared = suite.features.clone();
        set_features(&mut suite.features, features, &source.typed)?;
        if let Err(error) = suite.check(present) {
            suite.features = declared;
            return Err(match suite.check(present) {
                Err(own) if own == error => in_file(format.locate(&source.text, &error)).into(),
                _ => SuiteError::UnfitFeature { file: source.typed, path: error.path },
            });
        }
        suite.check_references().map_err(|error| in_file(format.locate(&source.text, &error)))?;
        Ok(Self { suite, path: source.path, root: source.root })
    }

    /// Another tool's folder stands for a suite in it that has one rule.
    fn of_folder(folder: &Path, kind: DiscoverKind) -> Result<Self, SuiteError> {
        let unreadable = |cause| SourceError::Unreadable { path: folder.to_owned(), cause };
        let root = folder.canonicalize().map_err(unreadable)?;
        root.to_str().ok_or_else(|| SourceError::PathNotUtf8(root.clone()))?;
        // Most build trees are called `build`, and each project should have its own history.
        let tree = (kind == DiscoverKind::Ctest).then(|| BuildTree::new(root.clone()));
        let project = tree.as_ref().and_then(BuildTree::project_name).map(OsStr::new);
        // And most lit suites are called `test`.
        let above = root.parent().filter(|_| kind == DiscoverKind::Lit && root.ends_with("test"));
        let project = project.or(above.and_then(Path::file_name));
        let suite = Suite {
            name: name_from(project.or(root.file_name())),
            timeout: tree.as_ref().and_then(BuildTree::default_timeout),
            discover: vec![Discover::new(kind, ".".to_owned())],
            ..Suite::default()
        };
        Ok(Self { suite, path: root.clone(), root })
    }

    /// Expands each `[[discover]]` into tests for these architectures. On an error the suite is
    /// left as it was.
    pub fn discover(&mut self, archs: &[Arch]) -> Result<(), SuiteError> {
        self.discover_with(archs, DiscoveryOptions::default()).map(drop)
    }

    /// Like [`SuiteFile::discover`], and returns the architectures to run on: unless they were
    /// named, a build leaves out those that it is not for.
    pub fn discover_with(
        &mut self,
        archs: &[Arch],
        options: DiscoveryOptions,
    ) -> Result<Vec<Arch>, SuiteError> {
        if self.suite.discover.is_empty() {
            return Ok(archs.to_vec());
        }
        if archs.is_empty() {
            return Err(SuiteError::NoArchs(self.path.clone()));
        }
        let written: HashSet<&str> = self.suite.test.iter().map(|t| t.name.as_str()).collect();
        let mut tests = Vec::new();
        for rule in &self.suite.discover {
            let room = limits::TESTS.saturating_sub(self.suite.test.len() + tests.len());
            let mut archs = archs.to_vec();
            archs.retain(|arch| rule.archs.is_empty() || rule.archs.contains(arch));
            archs.sort();
            archs.dedup();
            if archs.is_empty() {
                continue;
            }
            // Loading has checked them.
            let exclude = rule.exclude.iter().flat_map(|glob| glob::Pattern::new(glob)).collect();
            let (suite, root, written) = (&self.suite, &*self.root, &written);
            let found =
                Search { rule, suite, options, exclude, root, archs, written, room }.tests();
            tests.extend(found.map_err(|cause| SuiteError::Discovery {
                file: self.path.clone(),
                pattern: rule.path.clone(),
                cause,
            })?);
        }
        self.suite.test.append(&mut tests);
        let rules = std::mem::take(&mut self.suite.discover);
        let mut archs = archs.to_vec();
        let has_tests = |arch: &Arch| {
            self.suite.test.iter().any(|test| test.archs.is_empty() || test.archs.contains(arch))
        };
        let has_a_build = rules.iter().any(|rule| rule.kind != DiscoverKind::Glob);
        if has_a_build && !options.archs_were_named && archs.iter().any(has_tests) {
            archs.retain(has_tests);
        }
        Ok(archs)
    }
}

fn default_name(source: &Source) -> String {
    let is_usual = source.file_name().eq_ignore_ascii_case(DEFAULT_FILE);
    name_from(if is_usual { source.root.file_name() } else { source.path.file_stem() })
}

fn name_from(name: Option<&OsStr>) -> String {
    let name = name.and_then(|name| name.to_str()).filter(|name| !name.trim().is_empty());
    shorten(name.unwrap_or("suite"), limits::LABEL_BYTES)
}

fn set_features(
    declared: &mut Features,
    given: &[(String, Feature)],
    file: &Path,
) -> Result<(), SuiteError> {
    for (name, value) in given {
        if let Some((_, old)) = declared.iter_mut().find(|(key, _)| key.eq_ignore_ascii_case(name))
        {
            *old = value.clone();
            continue;
        }
        let names: Vec<String> = declared.keys().map(|name| name.to_lowercase()).collect();
        let advice = match closest(name, names.iter().map(String::as_str)) {
            Some(near) => format!("did you mean `{near}`?"),
            None if names.is_empty() => format!("add it under [features] in a {DEFAULT_FILE}"),
            None => format!("use one of: {}", names.join(", ")),
        };
        let (file, name) = (file.to_owned(), name.clone());
        return Err(SuiteError::UnknownFeature { file, name, advice });
    }
    Ok(())
}
