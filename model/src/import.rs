//! Results that another runner reached, on their way to becoming a run.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::protocol::CaseReport;
use crate::selection::Names;
use crate::suite_check::{check_name, check_text};
use crate::{Arch, FieldError, Verdict, limits};

/// What a report does not say about itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ImportLabels {
    pub suite: String,
    pub arch: Arch,
    /// A build's label, such as `vendor-math`.
    #[serde(default)]
    pub variant: String,
    pub revision: Option<String>,
    pub branch: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ImportedResults {
    pub tests: Vec<ImportedTest>,
    /// Why the run cannot be green, even if no test blocks it.
    pub doubt: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ImportedTest {
    pub name: Arc<str>,
    pub verdict: Verdict,
    /// In the order they ran. Their `test` and `started_at_ms` are not used.
    pub attempts: Vec<CaseReport>,
}

/// Checked, and with a name of its own for each test.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Import {
    pub labels: ImportLabels,
    pub results: ImportedResults,
}

impl Import {
    pub fn new(labels: ImportLabels, mut results: ImportedResults) -> Result<Self, FieldError> {
        check_name(&labels.suite, limits::LABEL_BYTES).map_err(|e| e.in_key("suite"))?;
        labels.arch.check_exists(&[]).map_err(|e| FieldError::new(e).in_key("arch"))?;
        for (key, text) in [
            ("variant", Some(labels.variant.as_str())),
            ("revision", labels.revision.as_deref()),
            ("branch", labels.branch.as_deref()),
        ] {
            check_text(text.unwrap_or_default(), limits::LABEL_BYTES).map_err(|e| e.in_key(key))?;
        }
        let mut names = Names::of(results.tests.iter().map(|test| &*test.name));
        for test in &mut results.tests {
            test.name = names.next(&test.name, labels.arch);
        }
        Ok(Self { labels, results })
    }
}
