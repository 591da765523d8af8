//! What there is to tell of a firing whose run has ended. The JSON webhook sends it as it is.

use std::collections::HashMap;

use gpulane_model::nightly::{Bisection, BuildState, Firing, Suspect};
use gpulane_model::{Arch, ArchComparison, Change, DiffQuery, Difference, Run, Verdict};
use gpulane_store::StoreError;
use gpulane_web::test_link;
use serde::Serialize;

use super::letter::State;
use crate::Bot;

/// Tests named in each list of each architecture.
const MOST_NAMED: usize = 200;
const RECENT_BISECTIONS: u32 = 100;

#[derive(Debug, Serialize)]
pub(super) struct Story {
    pub schedule: String,
    pub pull_request: Option<u64>,
    pub run: Run,
    pub link: String,
    /// Of a build that did not succeed.
    pub build_link: Option<String>,
    pub archs: Vec<ArchStory>,
    #[serde(skip)]
    pub bisections: Vec<Bisection>,
}

#[derive(Debug, Serialize)]
pub(super) struct ArchStory {
    /// Null if the run ended before any was known.
    pub arch: Option<Arch>,
    pub state: State,
    pub summary: String,
    pub new_failures: Vec<Failure>,
    pub still_failing: Vec<Failure>,
    pub fixed: Vec<String>,
    #[serde(skip)]
    pub has_news: bool,
}

#[derive(Debug, Serialize)]
pub(super) struct Failure {
    pub test: String,
    pub cause: String,
    pub link: String,
}

impl Bot {
    /// `fresh` are bisections that are newer than what is stored.
    pub(super) async fn story(
        &self,
        firing: &Firing,
        run: Run,
        fresh: &[Bisection],
    ) -> Result<Story, StoreError> {
        let build = match firing.build {
            Some(id) => self.store().build(id).await?.filter(|it| it.state != BuildState::Done),
            None => None,
        };
        let untested = |arch, state, summary: &str| ArchStory {
            arch,
            state,
            summary: summary.to_owned(),
            new_failures: Vec::new(),
            still_failing: Vec::new(),
            fixed: Vec::new(),
            has_news: true,
        };
        let unbuilt = |arch| untested(arch, State::BuildFailed, "the build failed");
        let mut causes = HashMap::new();
        for group in self.store().causes(&run).await?.groups {
            let cause =
                group.line.map_or(group.ending.clone(), |it| format!("{}: {it}", group.ending));
            causes.extend(group.tests.into_iter().map(|it| ((it.test, it.arch), cause.clone())));
        }
        let mut archs = Vec::new();
        for on in self.store().compare(&run, DiffQuery::default()).await?.archs {
            archs.push(match firing.unbuilt.contains(&on.after.arch) {
                true => unbuilt(Some(on.after.arch)),
                false => self.arch_story(&run, &on, &causes),
            });
        }
        for arch in self.store().archs_without_a_gpu_answer(run.id).await? {
            let is_it = |on: &&mut ArchStory| on.arch == Some(arch) && on.state == State::Passed;
            if let Some(on) = archs.iter_mut().find(is_it) {
                *on =
                    untested(on.arch, State::Incomplete, "every test that needs a GPU was skipped");
            }
        }
        if archs.is_empty() {
            let named = firing.schedule.recipe().archs;
            let unnamed = named.is_empty().then_some(None);
            archs.extend(named.into_iter().map(Some).chain(unnamed).map(|arch| match &build {
                Some(build) if build.state == BuildState::Failed => unbuilt(arch),
                _ => untested(arch, State::Incomplete, "nothing was tested"),
            }));
        }
        let schedule = firing.schedule.name.clone();
        let mut bisections = self.store().bisections(Some(&schedule), RECENT_BISECTIONS).await?;
        bisections.retain(|stored| fresh.iter().all(|it| it.id != stored.id));
        bisections.splice(0..0, fresh.iter().cloned());
        bisections.retain(|it| it.git_ref == firing.git_ref);
        bisections.sort_by_key(|it| std::cmp::Reverse(it.run));
        Ok(Story {
            schedule,
            pull_request: firing.pull_request,
            link: self.link(&format!("/runs/{}", run.id)),
            build_link: build.map(|build| self.link(&format!("/builds/{}", build.id))),
            run,
            archs,
            bisections,
        })
    }

    fn arch_story(
        &self,
        run: &Run,
        on: &ArchComparison,
        causes: &HashMap<(String, Arch), String>,
    ) -> ArchStory {
        let arch = on.after.arch;
        let summary = run.archs.iter().find(|summary| summary.arch == arch);
        let counts = summary.map(|summary| summary.counts).unwrap_or_default();
        let with =
            |change| on.tests.iter().filter(move |it| it.change == change && it.known.is_none());
        let failure = |Difference { test, .. }: &Difference| Failure {
            test: test.clone(),
            cause: causes.get(&(test.clone(), arch)).map_or("failed", String::as_str).to_owned(),
            link: self.link(&test_link(run.id, test, arch)),
        };
        let unrun = counts.errored + counts.cancelled;
        let state = match (counts.count(Verdict::is_failure), counts.count(Verdict::is_answer)) {
            (0, answers) if unrun > 0 || answers == 0 => State::Incomplete,
            (0, _) => State::Passed,
            _ => State::Failed,
        };
        let changes = [Change::NewFailure, Change::StillFailing, Change::Fixed, Change::Missing];
        let changes = changes.map(|change| (change, with(change).count() as u32));
        let has_news = state == State::Incomplete
            || unrun > 0
            || changes.iter().any(|(change, count)| *change != Change::StillFailing && *count > 0);
        let changes = changes.into_iter().filter(|(_, count)| *count > 0);
        let mut parts: Vec<String> = changes.map(|(change, count)| change.counted(count)).collect();
        let known = on.tests.iter().filter(|test| test.known.is_some()).count() as u32;
        for (count, what) in [(known, "known to fail"), (unrun, "not run"), (counts.flaky, "flaky")]
        {
            parts.extend((count > 0).then(|| format!("{count} {what}")));
        }
        parts.push(format!("{} of {} passed", counts.passed, counts.total()));
        ArchStory {
            arch: Some(arch),
            state,
            summary: parts.join(", "),
            new_failures: with(Change::NewFailure).take(MOST_NAMED).map(failure).collect(),
            still_failing: with(Change::StillFailing).take(MOST_NAMED).map(failure).collect(),
            fixed: with(Change::Fixed).take(MOST_NAMED).map(|it| it.test.clone()).collect(),
            has_news,
        }
    }
}

impl Story {
    pub fn has_new_failures(&self) -> bool {
        self.archs.iter().any(|on| !on.new_failures.is_empty())
    }

    /// Every test gave an answer, and no failure is left but known ones.
    pub fn is_all_fixed(&self) -> bool {
        self.run.counts().errored == 0
            && self.archs.iter().all(|on| {
                matches!(on.state, State::Passed | State::Failed)
                    && on.new_failures.is_empty()
                    && on.still_failing.is_empty()
            })
    }

    /// The latest search for a test. One that has broken anew has no use for an older one.
    pub fn search_for(
        &self,
        test: &str,
        arch: Arch,
        is_new: bool,
    ) -> Option<(&Bisection, &Suspect)> {
        let fits = |it: &&Bisection| it.arch == arch && (!is_new || it.run == self.run.id);
        let mut fitting = self.bisections.iter().filter(fits);
        fitting.find_map(|it| Some((it, it.suspects.iter().find(|one| one.test == test)?)))
    }
}
