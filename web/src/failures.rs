//! Lists of failing tests, each with its architectures, and what bisection found of them.

use std::collections::BTreeMap;

use askama::Template;
use askama::filters::HtmlSafe;
use gpulane_model::nightly::{Bisection, Finding, Suspect};
use gpulane_model::{Arch, RunId};

use crate::parts::Link;
use crate::{links, words};

const TESTS_SHOWN: usize = 12;

#[derive(Debug, Default, Template)]
#[template(path = "parts/failures.html")]
pub struct Failures<'a> {
    /// Each test's run and whether it is marked as known, by architecture.
    tests: BTreeMap<&'a str, BTreeMap<Arch, (RunId, bool)>>,
}

impl HtmlSafe for Failures<'_> {}

impl<'a> Failures<'a> {
    pub fn add(&mut self, run: RunId, test: &'a str, arch: Arch, is_known: bool) {
        self.tests.entry(test).or_default().insert(arch, (run, is_known));
    }

    /// Tests that are known wherever they fail come last.
    fn rows(&self) -> Vec<(&'a str, Vec<Link>)> {
        let mut tests: Vec<_> = self.tests.iter().collect();
        tests.sort_by_key(|(_, archs)| archs.values().all(|(_, is_known)| *is_known));
        let rows = tests.into_iter().take(TESTS_SHOWN).map(|(&test, archs)| {
            let chips = archs.iter().map(|(&arch, &(run, is_known))| {
                let (text, class) = match is_known {
                    true => (format!("{arch}, known"), "chip quiet"),
                    false => (arch.to_string(), "chip bad"),
                };
                Link { class, ..Link::new(text, links::test(run, test, arch), false) }
            });
            (test, chips.collect())
        });
        rows.collect()
    }

    fn not_shown(&self) -> u32 {
        self.tests.len().saturating_sub(TESTS_SHOWN) as u32
    }
}

/// The latest search for a test of a run. `bisections` has the newest first.
pub fn search_for<'a>(
    bisections: &'a [Bisection],
    run: RunId,
    test: &str,
    arch: Arch,
) -> Option<(&'a Bisection, &'a Suspect)> {
    let mut here = bisections.iter().filter(|it| (it.run, it.arch) == (run, arch));
    here.find_map(|it| Some((it, it.suspects.iter().find(|suspect| suspect.test == test)?)))
}

pub fn finding((bisection, suspect): (&Bisection, &Suspect)) -> String {
    bisection.describe(suspect, |text| format!("“{text}”"))
}

/// With a culprit's id cut short.
pub fn brief_finding((bisection, suspect): (&Bisection, &Suspect)) -> String {
    let text = finding((bisection, suspect));
    let Some(Finding::Culprit { commit }) = suspect.finding else { return text };
    let id = &bisection.commits[commit].id;
    text.replacen(id, words::revision(id), 1)
}
