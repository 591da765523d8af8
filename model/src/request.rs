//! A request to run a suite.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::suite_check::{check_archs, check_text, check_timeout, ensure};
use crate::{Arch, Baseline, FieldError, Shipment, Span, Suite, limits};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RunRequest {
    pub suite: Suite,
    /// By default the suite's list, else every architecture present.
    #[serde(default)]
    pub archs: Vec<Arch>,
    /// A build's label, such as `vendor-math`. Each variant has its own history.
    #[serde(default)]
    pub variant: String,
    /// Only tests whose name matches this regular expression.
    pub filter: Option<String>,
    /// Only tests that have a matching label for each of these regular expressions.
    #[serde(default)]
    pub label_regex: Vec<String>,
    /// No test that has a label which matches this one.
    pub label_exclude: Option<String>,
    /// Only these tests, each on its own architecture.
    pub only: Option<Vec<Selection>>,
    /// For tests that set none of their own. It wins over the suite's.
    pub timeout: Option<Span>,
    /// How long a test may wait for a GPU that others hold, or for a worker that fits it.
    pub wait: Option<Span>,
    #[serde(default)]
    pub retries: u32,
    /// How many tests may be on a GPU at once. Any but a clean pass is then confirmed alone.
    #[serde(default)]
    pub share: crate::Share,
    /// Gives CUDA one work queue, which starts faster but serialises streams.
    #[serde(default)]
    pub lean_contexts: bool,
    pub revision: Option<String>,
    pub branch: Option<String>,
    /// A run to compare with, or a branch to find one on.
    pub baseline: Option<Baseline>,
    /// The folder on the workers that relative paths start from.
    pub root: Option<String>,
    pub shipment: Option<Shipment>,
    pub origin: Option<Origin>,
    /// A run gets GPUs only when no run of a higher priority can use them.
    #[serde(default)]
    #[schema(minimum = -100, maximum = 100)]
    pub priority: i32,
    /// Only workers that have all of these labels take its tests.
    #[serde(default)]
    pub labels: Vec<String>,
    /// Whether to use simulated GPUs. By default, only if the server has never seen a real one.
    pub simulated: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    pub test: String,
    pub arch: Arch,
}

/// How the run was asked for on the command line, so that a failure can be reproduced.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Origin {
    pub suite_file: String,
    pub features: Vec<String>,
    pub build_config: Option<String>,
    pub timeout: Option<Span>,
    pub simulate: Option<String>,
    pub lock_dir: Option<String>,
    pub ship: Option<String>,
    pub worker_labels: Vec<String>,
}

impl RunRequest {
    pub const DEFAULT_TIMEOUT: Span = Span::from_secs(300);
    pub const DEFAULT_WAIT: Span = Span::from_secs(3600);

    /// The architectures to run on, in the order asked for and each once.
    pub fn chosen_archs(&self, present: &[Arch]) -> Vec<Arch> {
        let lists = [&self.archs[..], &self.suite.archs[..], present];
        let mut chosen = Vec::new();
        for arch in lists.into_iter().find(|list| !list.is_empty()).unwrap_or_default() {
            if !chosen.contains(arch) {
                chosen.push(*arch);
            }
        }
        chosen
    }

    pub(crate) fn check(&self, present: &[Arch]) -> Result<(), FieldError> {
        self.suite.check(present).map_err(|e| e.in_key("suite"))?;
        ensure(
            self.suite.discover.is_empty(),
            || "only a client can see the files; list the tests, or submit with `gpulane run`",
        )
        .map_err(|e| e.in_key("discover").in_key("suite"))?;
        check_archs(&self.archs, present)?;
        check_timeout(self.timeout)?;
        ensure(self.retries <= limits::RETRIES, || format!("at most {}", limits::RETRIES))
            .map_err(|e| e.in_key("retries"))?;
        ensure(self.priority.unsigned_abs() <= 100, || "must be from -100 to 100")
            .map_err(|e| e.in_key("priority"))?;
        check_labels(&self.labels)?;
        check_labels(&self.label_regex)
            .map_err(|e| FieldError::new(e.message).in_key("label_regex"))?;
        if let Some(shipment) = &self.shipment {
            shipment.check().map_err(|e| e.in_key("shipment"))?;
        }
        if let Some(Baseline::Branch(branch)) = &self.baseline {
            check_text(branch, limits::LABEL_BYTES).map_err(|e| e.in_key("baseline"))?;
        }
        for (key, text, most_bytes) in [
            ("variant", Some(&self.variant), limits::LABEL_BYTES),
            ("revision", self.revision.as_ref(), limits::LABEL_BYTES),
            ("branch", self.branch.as_ref(), limits::LABEL_BYTES),
            ("filter", self.filter.as_ref(), 64 << 10),
            ("label_exclude", self.label_exclude.as_ref(), 64 << 10),
            ("root", self.root.as_ref(), 4096),
        ] {
            check_text(text.map_or("", String::as_str), most_bytes).map_err(|e| e.in_key(key))?;
        }
        ensure(self.root.as_ref().is_none_or(|root| root.starts_with('/')), || "must be absolute")
            .map_err(|e| e.in_key("root"))
    }
}

pub(crate) fn check_labels(labels: &[String]) -> Result<(), FieldError> {
    ensure(labels.len() <= limits::LABELS, || format!("at most {}", limits::LABELS))
        .map_err(|e| e.in_key("labels"))?;
    labels.iter().enumerate().try_for_each(|(index, label)| {
        check_text(label, limits::LABEL_BYTES).map_err(|e| e.in_item("labels", index))
    })
}
