//! Every view is an address. Users' text goes only into queries, encoded.

use gpulane_model::{Arch, Change, Run, RunId};
use serde::{Deserialize, Serialize};

/// Which part of a run's matrix to show.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MatrixQuery {
    /// How the names start.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub folder: String,
    /// Words that the names contain, in any letter case.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub search: String,
    pub show: Option<Show>,
    /// `show` looks at this architecture alone.
    pub arch: Option<Arch>,
    /// A run to compare with, in place of the baseline.
    pub against: Option<RunId>,
    /// From 1.
    pub page: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Show {
    Blocking,
    OneArch,
    Flaky,
    Known,
    #[serde(untagged)]
    Changed(Change),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TestPageQuery {
    pub test: String,
    pub arch: Arch,
    pub attempt: Option<u32>,
    /// Of the log, from 1. By default the last.
    pub page: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct BuildPageQuery {
    /// Of the log, from 1. By default the last.
    pub page: Option<usize>,
}

pub fn with_query(path: &str, query: impl Serialize) -> String {
    match serde_urlencoded::to_string(query).expect("queries are flat") {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

pub fn test(run: RunId, test: &str, arch: Arch) -> String {
    TestPageQuery { test: test.to_owned(), arch, attempt: None, page: None }.link(run)
}

/// A page about a run's suite and variant.
pub fn of_suite(path: &str, run: &Run) -> String {
    with_query(path, [("suite", &run.suite), ("variant", &run.variant)])
}

impl MatrixQuery {
    pub(crate) fn link(&self, run: RunId) -> String {
        with_query(&format!("/runs/{run}"), self)
    }
}

impl TestPageQuery {
    pub(crate) fn link(&self, run: RunId) -> String {
        with_query(&format!("/runs/{run}/test"), self)
    }
}
