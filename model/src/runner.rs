//! How a worker runs and judges a test's process, and the cases that one process reports.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::CtestRules;
use crate::text_form::is_default;

/// Discovery sets it. It holds what a worker needs beyond the command.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Runner {
    /// One test, judged by its exit status and its checks.
    #[default]
    Command,
    /// One test, judged as CTest would.
    Ctest(Box<CtestRules>),
    /// An image for a GPU loader, judged by its exit status.
    LlvmLibc {
        /// For a suite that names none.
        #[serde(default, skip_serializing_if = "is_default")]
        loader: Option<String>,
        /// Between the loader and the image.
        #[serde(default, skip_serializing_if = "is_default")]
        loader_args: Vec<String>,
    },
    /// The one case that the command selects, judged by GoogleTest's own report.
    Gtest,
    /// The cases of one file. A case's id is its node id without the file's name, and the id `::`
    /// stands for whatever the file holds.
    Pytest {
        /// How many cases the file had when it was listed.
        listed: u32,
    },
    /// A shard of a lit suite. A case's id is its full name in lit.
    Lit {
        /// What lit is to search for the cases.
        suite: String,
    },
}

impl Runner {
    /// Its job is granted no GPU. Each of its steps takes what the job needs, for a moment.
    pub fn takes_own_lanes(&self) -> bool {
        matches!(self, Self::Lit { .. })
    }

    pub fn ctest_rules(&self) -> Option<&CtestRules> {
        if let Self::Ctest(rules) = self { Some(rules) } else { None }
    }
}

/// One of the tests that a single process reports.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    /// What the tool calls it, if not `name`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub id: Option<String>,
}

impl Case {
    /// A case that is named by `prefix` and its id.
    pub fn new(prefix: &str, id: &str) -> Self {
        let name = format!("{prefix}{id}");
        Self { id: (name != id).then(|| id.to_owned()), name }
    }

    pub fn id(&self) -> &str {
        self.id.as_deref().unwrap_or(&self.name)
    }
}
