//! A suite, in no runner's format.

use std::fmt;

/// Many tests that run the same command, and all pass.
#[derive(Debug, Clone, PartialEq)]
pub struct Workload {
    pub tests: usize,
    pub command: Vec<String>,
    /// Added to the environment that the runner starts in.
    pub env: Vec<(String, String)>,
}

impl Workload {
    pub fn new(tests: usize, command: &[&str]) -> Self {
        let command = command.iter().map(|&word| word.to_owned()).collect();
        Self { tests, command, env: Vec::new() }
    }

    pub fn with_env(mut self, env: &[(&str, &str)]) -> Self {
        self.env.extend(env.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        self
    }

    pub fn test_names(&self) -> impl Iterator<Item = String> {
        (0..self.tests).map(|index| format!("t{index:05}"))
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = self.command.iter().filter_map(|word| word.rsplit('/').next());
        write!(f, "{} x `{}`", self.tests, words.collect::<Vec<_>>().join(" "))
    }
}
