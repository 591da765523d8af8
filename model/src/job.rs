//! What a worker needs to run a job. A job is one process, which reports one test or many.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::text_form::is_default;
use crate::{Arch, Command, DeviceId, LoaderKey, Pattern, Pin, Runner, Shipment};

/// What all jobs of a run have in common, kept once so that a job's size is its own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct RunContext {
    /// The folder that relative paths start from. Without one, the worker makes a scratch folder.
    pub root: Option<String>,
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
    pub pin: Pin,
    #[schema(value_type = BTreeMap<String, Vec<String>>)]
    pub loader: BTreeMap<LoaderKey, Vec<String>>,
    pub checks: Checks,
    /// How long to wait for a GPU that others hold.
    pub wait_ms: u64,
    pub priority: i32,
    pub share: crate::Share,
    pub lean_contexts: bool,
    pub shipment: Option<Shipment>,
}

/// A job's own process. `{arch}` still stands in its text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Process {
    pub command: Command,
    /// For each of its tests.
    pub timeout_ms: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cwd: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Checks,
    #[serde(default, skip_serializing_if = "is_default")]
    pub alone: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub runner: Runner,
    /// What the tool calls each case, where that is not the test's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub case_ids: BTreeMap<String, String>,
}

impl Process {
    /// What the tool calls one of the job's tests.
    pub fn case_id<'a>(&'a self, test: &'a str) -> &'a str {
        self.case_ids.get(test).map_or(test, String::as_str)
    }
}

/// What decides an outcome besides a zero exit status.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Checks {
    #[serde(skip_serializing_if = "is_default")]
    pub skip_exit_code: Option<u8>,
    #[serde(skip_serializing_if = "is_default")]
    pub pass_pattern: Option<Pattern>,
    #[serde(skip_serializing_if = "is_default")]
    pub fail_pattern: Option<Pattern>,
    #[serde(skip_serializing_if = "is_default")]
    pub skip_pattern: Option<Pattern>,
    #[serde(skip_serializing_if = "is_default")]
    pub reference_output: Option<String>,
}

/// The GPUs that a job must hold, all on one host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Need {
    pub arch: Arch,
    /// 0 for a host-only step, which still runs on a host that has the architecture.
    pub gpus: u32,
    pub memory_mib: u32,
}

impl RunContext {
    /// An architecture's loader wins over its vendor's.
    pub fn loader_for(&self, arch: Arch) -> &[String] {
        let keys = [LoaderKey::Arch(arch), LoaderKey::Vendor(arch.vendor())];
        keys.iter().find_map(|key| self.loader.get(key)).map_or(&[], Vec::as_slice)
    }
}

impl Checks {
    /// These checks, with the suite's where the test sets none.
    #[must_use]
    pub fn or(self, suite: &Self) -> Self {
        Self {
            skip_exit_code: self.skip_exit_code.or(suite.skip_exit_code),
            pass_pattern: self.pass_pattern.or_else(|| suite.pass_pattern.clone()),
            fail_pattern: self.fail_pattern.or_else(|| suite.fail_pattern.clone()),
            skip_pattern: self.skip_pattern.or_else(|| suite.skip_pattern.clone()),
            reference_output: self.reference_output,
        }
    }
}

/// What decides whether a GPU will do for a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Card {
    pub arch: Arch,
    /// 0 if it is not known, and then it is taken to be enough.
    pub memory_mib: u32,
    /// CUDA may show a process only one MIG instance, so they never make up a set.
    pub is_mig_instance: bool,
}

impl Card {
    pub fn new(id: &DeviceId, arch: Arch, memory_mib: u32) -> Self {
        Self { arch, memory_mib, is_mig_instance: id.as_str().starts_with("MIG-") }
    }
}

impl Need {
    pub fn accepts(&self, card: Card) -> bool {
        card.arch == self.arch
            && (card.memory_mib == 0 || card.memory_mib >= self.memory_mib)
            && !(card.is_mig_instance && self.gpus > 1)
    }

    /// Whether a host with these GPUs can ever run the job.
    pub fn fits(&self, cards: impl IntoIterator<Item = Card>) -> bool {
        cards.into_iter().filter(|card| self.accepts(*card)).count() >= self.gpus.max(1) as usize
    }
}

impl std::fmt::Display for Need {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.gpus {
            0 => write!(f, "a host with {}", self.arch)?,
            1 => write!(f, "1 {} GPU", self.arch)?,
            count => write!(f, "{count} {} GPUs", self.arch)?,
        }
        match self.memory_mib {
            0 => Ok(()),
            mib => write!(f, " of at least {mib} MiB"),
        }
    }
}
