//! From a suite on this machine, and the command line, to a request.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use anyhow::Result;
use gpulane_model::{Arch, ArchError, Feature, Need, Origin, RunRequest, Span};
use gpulane_suites::{DiscoveryOptions, SuiteFile};

use crate::exit::BadInput;
use crate::host::Host;
use crate::settings::Settings;

pub struct Order {
    pub suite: PathBuf,
    pub archs: Vec<ArchChoice>,
    pub features: Vec<String>,
    pub build_config: Option<String>,
    /// All but the suite and the architectures.
    pub request: RunRequest,
}

/// An order whose suite has been read and checked.
pub struct Loaded {
    file: SuiteFile,
    request: RunRequest,
    archs_were_named: bool,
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
        let names_one = self.archs.iter().any(|choice| matches!(choice, ArchChoice::One(_)));
        let names_none = self.archs.is_empty();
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
            build_config: self.build_config,
            timeout: request.timeout,
            simulate: settings.simulation()?.map(|gpus| gpus.to_string()),
            lock_dir: lock_dir.as_deref().map(text_of),
            ship: None,
            worker_labels: request.labels.clone(),
        });
        request.suite.archs.clone_from(&file.suite.archs);
        request.archs = request.chosen_archs(present);
        let archs_were_named = names_one || (names_none && !file.suite.archs.is_empty());
        Ok(Loaded { file, request, archs_were_named })
    }
}

impl Loaded {
    pub fn has_archs(&self) -> bool {
        !self.request.archs.is_empty()
    }

    /// Finds the suite's tests for the run's architectures.
    pub fn discover(self, settings: &Settings) -> Result<RunRequest> {
        let Self { mut file, request, archs_were_named } = self;
        let origin = request.origin.clone().unwrap_or_default();
        let cards = LazyCell::new(|| Host::discover(settings).map(|host| host.cards()));
        let on_gpus = |arch, gpus| {
            let need = Need { arch, gpus, memory_mib: 0 };
            cards.as_ref().ok().filter(|cards| need.fits(cards.iter().copied()))?;
            Some(exec_command(need, &origin, request.wait))
        };
        let build_config = origin.build_config.as_deref();
        let options = DiscoveryOptions { archs_were_named, build_config, on_gpus: &on_gpus };
        let archs = file.discover_with(&request.archs, options)?;
        Ok(RunRequest { root: Some(text_of(&file.root)), suite: file.suite, archs, ..request })
    }
}

fn exec_command(need: Need, origin: &Origin, wait: Option<Span>) -> Vec<String> {
    let options = [
        ("arch", Some(need.arch.to_string())),
        ("gpus", Some(need.gpus.to_string())),
        ("wait", wait.map(|wait| wait.to_string())),
        ("simulate", origin.simulate.clone()),
        ("lock-dir", origin.lock_dir.clone()),
    ];
    let options =
        options.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
    ["/proc/self/exe", "exec"].map(str::to_owned).into_iter().chain(options).collect()
}

fn parse_feature(text: &str) -> Result<(String, Feature), BadInput> {
    let (name, value) = text.split_once('=').unwrap_or((text, "true"));
    let value = value.parse().map_err(|error| BadInput(format!("--feature {name}: {error}")))?;
    Ok((name.trim().to_owned(), value))
}

fn text_of(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
