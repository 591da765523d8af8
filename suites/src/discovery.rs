//! What every kind of `[[discover]]` is given, and the choice among the kinds.

use std::collections::HashSet;
use std::path::Path;

use gpulane_model::{Arch, Command, Discover, DiscoverKind, Suite, Test, limits};

use crate::build_fit::UnknownBuild;
use crate::ctest::{self, CtestError};
use crate::display_text::shorten;
use crate::file_glob::{self, GlobError};
use crate::{gtest, lit, llvm_libc, pytest};

pub(crate) const ARCH: &str = "{arch}";

/// What the command line and this host add to a suite's rules.
#[derive(Clone, Copy)]
pub struct DiscoveryOptions<'a> {
    /// False if the architectures are merely those that are present.
    pub archs_were_named: bool,
    /// CTest's `-C`. It wins over a rule's.
    pub build_config: Option<&'a str>,
    /// The start of a `gpulane exec` command that takes so many of this host's GPUs, if it has them.
    pub on_gpus: &'a dyn Fn(Arch, u32) -> Option<Vec<String>>,
}

impl Default for DiscoveryOptions<'_> {
    fn default() -> Self {
        Self { archs_were_named: true, build_config: None, on_gpus: &|_, _| None }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DiscoveryError {
    #[error(transparent)]
    Glob(#[from] GlobError),
    #[error(transparent)]
    Ctest(#[from] CtestError),
    #[error(transparent)]
    UnknownBuild(#[from] UnknownBuild),
}

/// One rule's search.
pub(crate) struct Search<'a> {
    pub rule: &'a Discover,
    pub suite: &'a Suite,
    pub options: DiscoveryOptions<'a>,
    pub exclude: Vec<glob::Pattern>,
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
            DiscoverKind::Ctest => ctest::expand(self),
            DiscoverKind::Lit => lit::expand(self),
            DiscoverKind::LlvmLibc => llvm_libc::expand(self),
            DiscoverKind::Gtest => gtest::expand(self),
            DiscoverKind::Pytest => pytest::expand(self),
        }
    }

    pub fn name(&self, found: &str) -> String {
        shorten(&found.replace('\0', ""), limits::TEST_NAME_BYTES)
    }

    /// Whether the suite neither excludes nor replaces a test of this name.
    pub fn keeps(&self, name: &str) -> bool {
        !self.written.contains(name) && !self.exclude.iter().any(|glob| glob.matches(name))
    }

    /// Stands for tests that cannot be found or run, so that their absence is never green.
    pub fn errored(&self, name: &str, archs: Vec<Arch>, reason: String) -> Test {
        let test = self.rule.test(self.name(name), Command::Shell("false".into()));
        Test { archs, error_reason: Some(reason), unfiltered: true, ..test }
    }
}
