//! What changed between two runs. A comparison never alters a verdict.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::text_form::word_enum;
use crate::{Arch, ArchSummary, Cell, KnownFailure, Run, RunId, RunStatus, Sheet, Verdict};

/// Short tests double by noise alone, so "much slower" takes both of these.
const SLOWER_FACTOR: u64 = 2;
const SLOWER_BY_MS: u64 = 1000;
/// New failures that a summary names.
const NAMED: usize = 5;

word_enum! {
    /// From the most pressing to the least.
    Change, "change" {
        NewFailure = "new_failure",
        StillFailing = "still_failing",
        /// It is no longer in the suite, or is now skipped.
        Missing = "missing",
        Slower = "slower",
        Fixed = "fixed",
        NewTest = "new_test",
    }
}

/// What a run is to be compared with, in place of the default.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "a run's number or a branch's name")]
pub enum Baseline {
    Run(RunId),
    /// The latest complete run of this branch.
    Branch(String),
}

/// Tests by change, on one architecture.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Changes {
    /// Without one, every failure is new and nothing else has changed.
    pub baseline: Option<RunId>,
    pub new_failure: u32,
    pub still_failing: u32,
    pub missing: u32,
    pub slower: u32,
    pub fixed: u32,
    pub new_test: u32,
    /// The first few by name.
    pub first_new_failures: Vec<String>,
}

/// With no parameter, a run against its baselines.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DiffQuery {
    /// The run to compare with.
    pub against: Option<RunId>,
    /// Only this architecture.
    pub arch: Option<Arch>,
    /// The architecture to compare `arch` with: of `against`, else of the same run.
    pub against_arch: Option<Arch>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Comparison {
    pub archs: Vec<ArchComparison>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ArchComparison {
    pub before: Option<Side>,
    pub after: Side,
    pub changes: Changes,
    /// Those that have a change, by name.
    pub tests: Vec<Difference>,
}

/// One architecture of one run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Side {
    pub run: RunId,
    pub arch: Arch,
    pub variant: String,
    pub revision: Option<String>,
    pub simulated: bool,
    /// It lists every test of its suite, so a test that it lacks did not exist.
    pub lists_all: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Difference {
    pub test: String,
    pub change: Change,
    pub before: Option<Cell>,
    pub after: Option<Cell>,
    /// The mark on it, if it fails and has one that has not expired.
    pub known: Option<KnownFailure>,
}

impl Change {
    /// `None` stands for a test that is not there.
    pub fn between(before: Option<Cell>, after: Option<Cell>) -> Option<Self> {
        use Verdict::*;
        let is_slower = before.zip(after).is_some_and(|(before, after)| {
            after.duration_ms >= before.duration_ms.saturating_mul(SLOWER_FACTOR)
                && after.duration_ms >= before.duration_ms.saturating_add(SLOWER_BY_MS)
        });
        match (before.map(|cell| cell.verdict), after.map(|cell| cell.verdict)) {
            (Some(Failed), Some(Failed)) | (Some(UnexpectedPass), Some(UnexpectedPass)) => {
                Some(Self::StillFailing)
            }
            (_, Some(Failed | UnexpectedPass)) => Some(Self::NewFailure),
            (Some(Failed | UnexpectedPass | ExpectedFailure), Some(Passed)) => Some(Self::Fixed),
            (None, Some(_)) => Some(Self::NewTest),
            (Some(_), None) => Some(Self::Missing),
            (Some(before), Some(Skipped)) if before.is_answer() => Some(Self::Missing),
            (Some(Passed | Flaky), Some(Passed | Flaky)) if is_slower => Some(Self::Slower),
            _ => None,
        }
    }

    /// `1 new failure`, `3 fixed`
    pub fn counted(self, count: u32) -> String {
        let plural = count != 1 && matches!(self, Self::NewFailure | Self::NewTest);
        format!("{count} {}{}", self.as_str().replace('_', " "), if plural { "s" } else { "" })
    }
}

impl Baseline {
    /// The branches to look for a baseline on, in turn. A topic branch is held to the trunk, or
    /// its own second run would make its failures old.
    pub fn default_branches(own: Option<&str>) -> Vec<Option<&str>> {
        match own {
            Some("main" | "master") => vec![own],
            Some(_) => vec![Some("main"), Some("master"), own],
            None => vec![None, Some("main"), Some("master")],
        }
    }
}

impl Changes {
    pub fn of(&self, change: Change) -> u32 {
        match change {
            Change::NewFailure => self.new_failure,
            Change::StillFailing => self.still_failing,
            Change::Missing => self.missing,
            Change::Slower => self.slower,
            Change::Fixed => self.fixed,
            Change::NewTest => self.new_test,
        }
    }

    fn count(baseline: Option<RunId>, tests: &[Difference]) -> Self {
        let with = |change| tests.iter().filter(move |test| test.change == change);
        let count = |change| with(change).count() as u32;
        let named = with(Change::NewFailure).take(NAMED);
        Self {
            baseline,
            new_failure: count(Change::NewFailure),
            still_failing: count(Change::StillFailing),
            missing: count(Change::Missing),
            slower: count(Change::Slower),
            fixed: count(Change::Fixed),
            new_test: count(Change::NewTest),
            first_new_failures: named.map(|test| test.test.clone()).collect(),
        }
    }
}

impl Side {
    pub fn of(run: &Run, arch: Arch) -> Self {
        Self {
            run: run.id,
            arch,
            variant: run.variant.clone(),
            revision: run.revision.clone(),
            simulated: run.simulated,
            lists_all: run.lists_all_tests(),
        }
    }
}

impl ArchComparison {
    pub fn new(before: Option<(Side, &Sheet)>, (after, sheet): (Side, &Sheet)) -> Self {
        let old = before.iter().flat_map(|(side, sheet)| sheet.cells_on(side.arch));
        let (mut old, mut new) = (old.peekable(), sheet.cells_on(after.arch).peekable());
        let before_lists_all = before.as_ref().is_some_and(|(side, _)| side.lists_all);
        let mut tests = Vec::new();
        while let Some(name) = old.peek().into_iter().chain(new.peek()).map(|next| next.0).min() {
            let was = old.next_if(|next| next.0 == name).map(|next| next.1);
            let is = new.next_if(|next| next.0 == name).map(|next| next.1);
            let change = Change::between(was, is).filter(|change| match change {
                Change::NewTest => before_lists_all,
                Change::Missing => is.is_some() || after.lists_all,
                _ => true,
            });
            tests.extend(change.map(|change| Difference {
                test: name.to_owned(),
                change,
                before: was,
                after: is,
                known: None,
            }));
        }
        drop(old);
        let before = before.map(|(side, _)| side);
        let changes = Changes::count(before.as_ref().map(|side| side.run), &tests);
        Self { before, after, changes, tests }
    }

    pub fn find(&self, test: &str) -> Option<&Difference> {
        let index = self.tests.binary_search_by(|other| other.test.as_str().cmp(test));
        index.ok().map(|index| &self.tests[index])
    }
}

impl Comparison {
    pub fn count(&self, change: Change) -> u32 {
        self.archs.iter().map(|arch| arch.changes.of(change)).sum()
    }

    /// The new failures that nobody has marked as known.
    pub fn regressions(&self) -> impl Iterator<Item = (Arch, &Difference)> {
        let all = self.archs.iter().flat_map(|on| on.tests.iter().map(|t| (on.after.arch, t)));
        all.filter(|(_, test)| test.change == Change::NewFailure && test.known.is_none())
    }
}

impl ArchSummary {
    /// Every test has its answer or was skipped, and not all were skipped.
    pub fn is_complete(&self) -> bool {
        let answers = self.counts.count(Verdict::is_answer);
        answers > 0 && answers + self.counts.skipped == self.total
    }
}

impl Run {
    /// An imported report that is incomplete may have been cut short.
    pub fn lists_all_tests(&self) -> bool {
        let is_doubtful = self.imported && self.status == RunStatus::Incomplete;
        self.status.is_finished() && !self.partial && !is_doubtful
    }

    /// Whether later runs may be held to it, by default, on this architecture.
    pub fn can_be_baseline(&self, arch: Arch) -> bool {
        self.lists_all_tests() && self.archs.iter().any(|on| on.arch == arch && on.is_complete())
    }

    /// Over all architectures. 0 until the run has ended.
    pub fn changed(&self, change: Change) -> u32 {
        self.archs.iter().filter_map(|on| on.changes.as_ref()).map(|on| on.of(change)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Verdict::*;

    fn cell(verdict: Verdict) -> Option<Cell> {
        Some(Cell { verdict, duration_ms: 10 })
    }

    #[test]
    fn a_failure_is_new_unless_the_baseline_has_the_very_same_verdict() {
        for before in Verdict::ALL.iter().map(|verdict| cell(*verdict)).chain([None]) {
            for after in [cell(Failed), cell(UnexpectedPass)] {
                let expected =
                    if before == after { Change::StillFailing } else { Change::NewFailure };
                assert_eq!(Change::between(before, after), Some(expected), "{before:?}");
            }
        }
    }

    #[test]
    fn only_a_clean_pass_is_a_fix() {
        for &after in Verdict::ALL {
            let is_fixed = Change::between(cell(Failed), cell(after)) == Some(Change::Fixed);
            assert_eq!(is_fixed, after == Passed, "{after}");
        }
        assert_eq!(Change::between(cell(Failed), cell(Skipped)), Some(Change::Missing));
        assert_eq!(Change::between(cell(Errored), cell(Passed)), None);
    }

    #[test]
    fn slower_takes_twice_as_long_and_a_second_more() {
        let took = |duration_ms| Some(Cell { verdict: Passed, duration_ms });
        for (before, after, is_slower) in
            [(10, 1009, false), (10, 1010, true), (5000, 9999, false), (5000, 10_000, true)]
        {
            let change = Change::between(took(before), took(after));
            assert_eq!(change, is_slower.then_some(Change::Slower), "{before} to {after}");
        }
    }
}
