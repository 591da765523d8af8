//! Which of a suite's tests a run is for, and what each is called.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use regex::Regex;

use crate::{Arch, FieldError, RunRequest, Test};

pub(crate) struct Selector {
    filter: Option<Regex>,
    labels: Vec<Regex>,
    excluded_label: Option<Regex>,
    /// Those that have not been met yet.
    only: Option<BTreeSet<(Arc<str>, Arch)>>,
}

impl Selector {
    pub fn take_from(request: &mut RunRequest) -> Result<Self, FieldError> {
        let compile = |key: &'static str| {
            move |text: &String| Regex::new(text).map_err(|e| FieldError::new(e).in_key(key))
        };
        let labels = request.label_regex.iter().map(compile("label_regex"));
        let only = request.only.take().map(Vec::into_iter);
        Ok(Self {
            filter: request.filter.as_ref().map(compile("filter")).transpose()?,
            labels: labels.collect::<Result<_, _>>()?,
            excluded_label: request
                .label_exclude
                .as_ref()
                .map(compile("label_exclude"))
                .transpose()?,
            only: only.map(|only| only.map(|one| (one.test.into(), one.arch)).collect()),
        })
    }

    pub fn is_partial(&self) -> bool {
        self.filter.is_some()
            || self.only.is_some()
            || self.excluded_label.is_some()
            || !self.labels.is_empty()
    }

    /// Whether the process is asked for by its own name, which a pytest file that could not be
    /// imported had in the run that is being repeated.
    pub fn selects_all_cases(&mut self, test: &Test, arch: Arch) -> bool {
        let only = self.only.as_mut().filter(|_| test.names().all(|name| name != test.name));
        only.is_some_and(|only| only.remove(&(test.name.as_str().into(), arch)))
    }

    pub fn selects(&mut self, test: &Test, name: &Arc<str>, arch: Arch) -> bool {
        let has = |wanted: &Regex| test.labels.iter().any(|label| wanted.is_match(label));
        self.only.as_mut().is_none_or(|only| only.remove(&(name.clone(), arch)))
            && (test.unfiltered
                || (self.filter.as_ref().is_none_or(|filter| filter.is_match(name))
                    && self.labels.iter().all(has)
                    && !self.excluded_label.as_ref().is_some_and(has)))
    }

    /// Leaving a test out quietly would let a rerun pass without its failure.
    pub fn check_all_were_met(&self) -> Result<(), FieldError> {
        let Some((name, arch)) = self.only.as_ref().and_then(BTreeSet::first) else {
            return Ok(());
        };
        Err(FieldError::new(format!(
            "the suite has no test `{name}` on {arch} to select; leave it out with a filter"
        )))
    }
}

/// A repeated name is another test, not a retry: the second `t` on an architecture is `t #2`.
pub(crate) struct Names {
    written: HashSet<Arc<str>>,
    repeated: HashSet<Arc<str>>,
    last_number: HashMap<(Arc<str>, Arch), u32>,
}

impl Names {
    pub fn of<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let mut written = HashSet::new();
        let repeated = names.filter_map(|name| written.replace(name.into())).collect();
        Self { written, repeated, last_number: HashMap::new() }
    }

    /// Call it for every test in the suite's order, selected or not, so that a name is the same in
    /// every run.
    pub fn next(&mut self, written: &str, arch: Arch) -> Arc<str> {
        let written = self.written.get(written).cloned().unwrap_or_else(|| written.into());
        if !self.repeated.contains(&written) {
            return written;
        }
        let number = self.last_number.entry((written.clone(), arch)).or_default();
        loop {
            *number += 1;
            let numbered = format!("{written} #{number}");
            if *number == 1 {
                return written;
            } else if !self.written.contains(numbered.as_str()) {
                return numbered.into();
            }
        }
    }
}
