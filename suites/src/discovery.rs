//! What every kind of `[[discover]]` is given, and the choice among the kinds.

use std::collections::HashSet;
use std::path::Path;

use gpulane_model::{Arch, Discover, DiscoverKind, Test};

use crate::file_glob::{self, GlobError};

#[derive(Debug, thiserror::Error)]
pub enum DiscoveryError {
    #[error(transparent)]
    Glob(#[from] GlobError),
}

/// One rule's search.
pub(crate) struct Search<'a> {
    pub rule: &'a Discover,
    /// The folder that relative paths start from.
    pub root: &'a Path,
    /// The run's architectures that the rule is for. Sorted, and never empty.
    pub archs: Vec<Arch>,
    /// The names of the suite's own tests, which replace any that are found.
    pub written: &'a HashSet<&'a str>,
    /// How many more tests the suite can take.
    pub room: usize,
}

impl Search<'_> {
    pub fn tests(&self) -> Result<Vec<Test>, DiscoveryError> {
        match self.rule.kind {
            DiscoverKind::Glob => Ok(file_glob::expand(self)?),
        }
    }
}

/// The files by which another tool's folder is known, for `gpulane run FOLDER`. The first wins.
const LANDMARKS: &[(&str, DiscoverKind)] = &[];

pub(crate) fn kind_of_folder(folder: &Path) -> Option<DiscoverKind> {
    LANDMARKS.iter().find(|(file, _)| folder.join(file).is_file()).map(|(_, kind)| *kind)
}
