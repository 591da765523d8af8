//! The rule that picks the next commit to try for one test, and says when one may be blamed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A culprit fails this often and its parent passes this often, with no exception. A test that
/// fails at random gets past that less than once in a thousand searches.
pub const REPEATS: u32 = 5;

/// What one test did at each commit tried. Commit 0 is the good one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(value_type = BTreeMap<String, Tally>)]
pub struct Trail(BTreeMap<usize, Tally>);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Tally {
    pub passes: u32,
    pub failures: u32,
    /// The commit does not build, or the test could not be run there.
    pub untestable: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Finding {
    Culprit {
        commit: usize,
    },
    /// One of these did it, and all but the last are untestable.
    Among {
        first: usize,
        last: usize,
    },
    Flaky {
        commit: usize,
    },
    /// The good commit fails too, so something outside the repository has changed.
    FailedBefore,
    /// An end of the range is untestable.
    Untestable {
        commit: usize,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Next {
    /// Commits, and how many more times to run the test at each.
    Try(Vec<(usize, u32)>),
    Found(Finding),
}

impl Finding {
    /// `None` if it blames no commit.
    pub fn last_good_and_first_bad(self) -> Option<[usize; 2]> {
        match self {
            Self::Culprit { commit } => Some([commit - 1, commit]),
            Self::Among { first, last } => Some([first - 1, last]),
            Self::Flaky { .. } | Self::FailedBefore | Self::Untestable { .. } => None,
        }
    }
}

impl Trail {
    pub fn at(&mut self, commit: usize) -> &mut Tally {
        self.0.entry(commit).or_default()
    }

    /// `bad` is the place of the commit at which the test was seen to fail.
    pub fn next(&self, bad: usize) -> Next {
        let at = |commit: usize| self.0.get(&commit).copied().unwrap_or_default();
        let tries = |commit: usize| at(commit).passes + at(commit).failures;
        let up_to = |wanted: &[(usize, u32)]| {
            let lacking = wanted.iter().map(|&(c, times)| (c, times.saturating_sub(tries(c))));
            let lacking: Vec<_> = lacking.filter(|(_, times)| *times > 0).collect();
            (!lacking.is_empty()).then_some(Next::Try(lacking))
        };
        let is_mixed = |c: &usize| at(*c).passes > 0 && (at(*c).failures > 0 || *c == bad);
        if let Some(commit) = self.0.keys().copied().find(is_mixed) {
            return Next::Found(Finding::Flaky { commit });
        }
        if let Some(commit) = [0, bad].into_iter().find(|end| at(*end).untestable) {
            return Next::Found(Finding::Untestable { commit });
        }
        // The ends come first: they are built already, and may show that no commit is to blame.
        if let Some(next) = up_to(&[(0, 1), (bad, REPEATS)]) {
            return next;
        }
        if at(0).failures > 0 {
            return up_to(&[(0, REPEATS)]).unwrap_or(Next::Found(Finding::FailedBefore));
        }
        let usable = || self.0.iter().filter(|(_, tally)| !tally.untestable);
        let failing = usable().find(|(_, tally)| tally.failures > 0).map_or(bad, |(c, _)| *c);
        let passing = usable().rfind(|(c, tally)| **c < failing && tally.passes > 0);
        let passing = passing.map_or(0, |(commit, _)| *commit);
        let between: Vec<usize> = (passing + 1..failing).filter(|c| !at(*c).untestable).collect();
        if let Some(&middle) = between.get(between.len().saturating_sub(1) / 2) {
            return Next::Try(vec![(middle, 1)]);
        }
        let finding = match failing - passing {
            1 => Finding::Culprit { commit: failing },
            _ => Finding::Among { first: passing + 1, last: failing },
        };
        up_to(&[(passing, REPEATS), (failing, REPEATS)]).unwrap_or(Next::Found(finding))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `passes` gives `None` for a commit that does not build. Also returns the builds it took.
    fn search(bad: usize, mut passes: impl FnMut(usize) -> Option<bool>) -> (Finding, usize) {
        let mut trail = Trail::default();
        loop {
            let wanted = match trail.next(bad) {
                Next::Found(finding) => return (finding, trail.0.len() - 2),
                Next::Try(wanted) => wanted,
            };
            for commit in wanted.into_iter().flat_map(|(c, times)| vec![c; times as usize]) {
                match passes(commit) {
                    Some(true) => trail.at(commit).passes += 1,
                    Some(false) => trail.at(commit).failures += 1,
                    None => trail.at(commit).untestable = true,
                }
            }
        }
    }

    #[test]
    fn any_culprit_among_thirty_is_found_in_six_builds_around_any_broken_commit() {
        for (culprit, broken) in (1..=29).flat_map(|c| (1..29).map(move |b| (c, b))) {
            let (finding, builds) = search(29, |at| (at != broken).then_some(at < culprit));
            let expected = match culprit == broken || culprit == broken + 1 {
                true => Finding::Among { first: broken, last: broken + 1 },
                false => Finding::Culprit { commit: culprit },
            };
            assert_eq!(finding, expected);
            assert!(builds <= 6, "{builds} builds for {culprit} and {broken}");
        }
    }

    #[test]
    fn a_changed_driver_or_a_failure_that_went_away_names_no_commit_and_builds_nothing() {
        assert_eq!(search(29, |_| Some(false)), (Finding::FailedBefore, 0));
        assert_eq!(search(29, |_| Some(true)), (Finding::Flaky { commit: 29 }, 0));
        assert_eq!(search(29, |_| None), (Finding::Untestable { commit: 0 }, 0));
    }

    #[test]
    fn a_test_that_fails_at_random_names_no_commit() {
        for mut seed in 0..300_u64 {
            let coin = |_| {
                seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                Some(seed >> 63 == 0)
            };
            assert!(!matches!(search(29, coin).0, Finding::Culprit { .. }));
        }
    }
}
