//! The properties of a CTest test that only its worker can apply.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Pattern;
use crate::text_form::{is_default, word_enum};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CtestRules {
    #[serde(skip_serializing_if = "is_default")]
    pub will_fail: bool,
    /// As with a `PASS_REGULAR_EXPRESSION`.
    #[serde(skip_serializing_if = "is_default")]
    pub ignores_exit_code: bool,
    /// From the working folder.
    #[serde(skip_serializing_if = "is_default")]
    pub required_files: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub env_changes: Vec<EnvChange>,
    #[serde(skip_serializing_if = "is_default")]
    pub resource_groups: Vec<Vec<Allocation>>,
    #[serde(skip_serializing_if = "is_default")]
    pub resource_ids: ResourceIds,
    /// Skipped, not errored, on a host with too few GPUs.
    #[serde(skip_serializing_if = "is_default")]
    pub skip_if_unfit: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub timeout_after_match: Option<TimeoutAfterMatch>,
    #[serde(skip_serializing_if = "is_default")]
    pub timeout_signal: Option<TimeoutSignal>,
    /// One case of a GoogleTest program, whose own report says whether it ran.
    #[serde(skip_serializing_if = "is_default")]
    pub is_gtest_case: bool,
    /// For each of its attempts.
    #[serde(skip_serializing_if = "is_default")]
    pub notes: Vec<String>,
}

/// One entry of `ENVIRONMENT_MODIFICATION`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EnvChange {
    pub name: String,
    pub operation: EnvOperation,
    pub value: String,
}

word_enum! {
    EnvOperation, "operation" {
        Reset = "reset",
        Set = "set",
        Unset = "unset",
        StringAppend = "string_append",
        StringPrepend = "string_prepend",
        PathListAppend = "path_list_append",
        PathListPrepend = "path_list_prepend",
        CmakeListAppend = "cmake_list_append",
        CmakeListPrepend = "cmake_list_prepend",
    }
}

impl EnvChange {
    /// `first` is the variable's value before any change.
    pub fn apply(&self, first: Option<String>, current: Option<String>) -> Option<String> {
        use EnvOperation::*;
        let separator = match self.operation {
            Reset => return first,
            Unset => return None,
            Set => return Some(self.value.clone()),
            _ if current.as_ref().is_none_or(String::is_empty) => "",
            StringAppend | StringPrepend => "",
            PathListAppend | PathListPrepend => ":",
            CmakeListAppend | CmakeListPrepend => ";",
        };
        let (current, value) = (current.unwrap_or_default(), &self.value);
        Some(match self.operation {
            StringAppend | PathListAppend | CmakeListAppend => {
                format!("{current}{separator}{value}")
            }
            _ => format!("{value}{separator}{current}"),
        })
    }
}

/// One requirement of a resource group, and what meets it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Allocation {
    pub resource: String,
    pub slots: u32,
    /// Which of the test's GPUs, if the resource is one.
    pub gpu: Option<u32>,
}

word_enum! {
    /// What the ids in `CTEST_RESOURCE_GROUP_*` are.
    #[derive(Default)]
    ResourceIds, "kind of id" {
        /// The number by which the test's own code knows the GPU.
        #[default]
        Ordinal = "ordinal",
        /// The GPU's entry in the visibility variable, for wrappers that copy it there.
        Mask = "mask",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TimeoutAfterMatch {
    pub pattern: Pattern,
    pub timeout_ms: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TimeoutSignal {
    /// Such as `SIGINT`.
    pub name: String,
    pub grace_ms: u16,
}
