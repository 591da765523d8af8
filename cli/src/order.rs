//! From a suite on this machine, and the command line, to a request.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpulane_model::{Arch, ArchError, Feature, Origin, RunRequest};
use gpulane_suites::SuiteFile;

use crate::exit::BadInput;
use crate::settings::Settings;

pub struct Order {
    pub suite: PathBuf,
    pub archs: Vec<ArchChoice>,
    pub features: Vec<String>,
    /// All but the suite and the architectures.
    pub request: RunRequest,
}

/// An order whose suite has been read and checked.
pub struct Loaded {
    file: SuiteFile,
    request: RunRequest,
}

#[derive(Debug, Clone, Copy)]
pub enum ArchChoice {
    Native,
    One(Arch),
}

impl std::str::FromStr for ArchChoice {
    type Err = ArchError;

    fn from_str(text: &str) -> Result<Self, ArchError> {
        if text.trim().eq_ignore_ascii_case("native") {
            Ok(Self::Native)
        } else {
            text.parse().map(Self::One)
        }
    }
}

impl Order {
    pub fn load(self, present: &[Arch], settings: &Settings) -> Result<Loaded> {
        let mut request = self.request;
        for choice in self.archs {
            match choice {
                ArchChoice::Native => request.archs.extend(present),
                ArchChoice::One(arch) => {
                    let exists = arch.check_exists(present);
                    request
                        .archs
                        .push(exists.map_err(|error| BadInput(format!("--arch: {error}")))?);
                }
            }
        }
        let features =
            self.features.iter().map(|text| parse_feature(text)).collect::<Result<Vec<_>, _>>()?;
        let path = if self.suite == Path::new("-") { "/dev/stdin".into() } else { self.suite };
        let file = SuiteFile::load(&path, &features, present)?;
        let is_a_stream =
            ["/dev/stdin", "/dev/fd", "/proc"].iter().any(|start| file.path.starts_with(start))
                || !(file.path.is_file() || file.path.is_dir());
        let lock_dir = settings.custom_lock_dir().map(std::path::absolute).transpose()?;
        request.origin = Some(Origin {
            suite_file: if is_a_stream { String::new() } else { text_of(&file.path) },
            features: self.features,
            timeout: request.timeout,
            simulate: settings.simulation()?.map(|gpus| gpus.to_string()),
            lock_dir: lock_dir.as_deref().map(text_of),
            ship: None,
        });
        request.suite.archs.clone_from(&file.suite.archs);
        request.archs = request.chosen_archs(present);
        Ok(Loaded { file, request })
    }
}

impl Loaded {
    pub fn has_archs(&self) -> bool {
        !self.request.archs.is_empty()
    }

    /// Finds the suite's tests for the run's architectures.
    pub fn discover(self) -> Result<RunRequest> {
        let Self { mut file, request } = self;
        file.discover(&request.archs)?;
        Ok(RunRequest { root: Some(text_of(&file.root)), suite: file.suite, ..request })
    }
}

fn parse_feature(text: &str) -> Result<(String, Feature), BadInput> {
    let (name, value) = text.split_once('=').unwrap_or((text, "true"));
    let value = value.parse().map_err(|error| BadInput(format!("--feature {name}: {error}")))?;
    Ok((name.trim().to_owned(), value))
}

fn text_of(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
