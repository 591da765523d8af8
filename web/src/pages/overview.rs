use std::collections::{BTreeMap, BTreeSet};

use askama::Template;
use gpulane_model::nightly::{Bisection, Firing, FiringState, ScheduleInfo};
use gpulane_model::{
    Arch, ArchSummary, Change, DeviceState, FleetDevice, KnownFailure, Run, RunGlance, RunStatus,
    Standing, WorkerInfo,
};

use super::schedules::firing_state;
use crate::failures::{self, Failures};
use crate::links::{MatrixQuery, Show};
use crate::parts::{self, ArchResult, Link, Meter, State};
use crate::{Frame, words};

#[derive(Template)]
#[template(path = "overview.html")]
pub struct OverviewPage<'a> {
    pub frame: &'a Frame,
    pub standings: &'a [Standing],
    pub unfinished: &'a [Run],
    pub known: &'a [KnownFailure],
    /// Each with the last firing of its own branch that has ended.
    pub schedules: &'a [(ScheduleInfo, Option<Firing>)],
    /// Of the standings' runs, newest first.
    pub bisections: &'a [Bisection],
    pub workers: &'a [WorkerInfo],
}

struct News<'a> {
    run: &'a Run,
    all: Link,
    /// Each baseline, by its revision if that is known.
    since: Vec<Link>,
    /// By what bisection found.
    tests: BTreeMap<Option<String>, Failures<'a>>,
    /// Those that the run's summaries count but do not name.
    rest: Option<Link>,
}

impl<'a> OverviewPage<'a> {
    fn headline(&self) -> (State, String) {
        let runs = || self.standings.iter().map(|standing| &standing.run);
        let suites = |is: fn(&Run) -> bool| runs().filter(|run| is(run)).count() as u32;
        let new: u32 = runs().map(|run| self.regressions(run)).sum();
        let with_new = runs().filter(|run| self.regressions(run) > 0).count() as u32;
        let lapses = self.lapses().len() as u32;
        let failing = suites(|run| run.status == RunStatus::Failed);
        let open = suites(|run| run.partial || run.status != RunStatus::Passed);
        let (status, text) = if new > 0 {
            let [new, suites] = [words::count(new, "new failure"), words::count(with_new, "suite")];
            (RunStatus::Failed, format!("{new} in {suites}"))
        } else if lapses > 0 {
            let schedules = words::count(lapses, "schedule");
            (RunStatus::Incomplete, format!("{schedules} left code untested"))
        } else if failing > 0 {
            (
                RunStatus::Failed,
                format!("Nothing new; {} still failing", words::count(failing, "suite")),
            )
        } else if open > 0 {
            (
                RunStatus::Incomplete,
                format!("{} without a whole answer", words::count(open, "suite")),
            )
        } else {
            (RunStatus::Passed, "Every suite passed".to_owned())
        };
        (parts::status(status), text)
    }

    /// Last firings that gave no whole answer. Where nothing was built, the suite's row still
    /// shows the night before.
    fn lapses(&self) -> Vec<&'a Firing> {
        let lasts = self.schedules.iter().filter_map(|(_, last)| last.as_ref());
        let is_whole = |firing: &Firing| {
            let has_answer = matches!(firing.status, Some(RunStatus::Passed | RunStatus::Failed));
            firing.state == FiringState::Skipped || has_answer && firing.unbuilt.is_empty()
        };
        lasts.filter(|firing| !is_whole(firing)).collect()
    }

    fn state(&self, firing: &Firing) -> State {
        firing_state(firing)
    }

    fn paused(&self) -> Vec<&'a ScheduleInfo> {
        self.schedules.iter().map(|(info, _)| info).filter(|info| info.paused).collect()
    }

    fn quarantined(&self) -> Vec<&'a FleetDevice> {
        let gpus = self.workers.iter().flat_map(|worker| &worker.devices);
        gpus.filter(|gpu| gpu.device.state == DeviceState::Quarantined).collect()
    }

    fn is_known(&self, run: &Run, test: &str, arch: Arch) -> bool {
        self.known.iter().any(|mark| mark.covers(run, test, arch))
    }

    /// A summary names only its first new failures. The others count as not known.
    fn newly_known(&self, run: &Run, on: &ArchSummary) -> u32 {
        let named = on.changes.iter().flat_map(|changes| &changes.first_new_failures);
        named.filter(|test| self.is_known(run, test, on.arch)).count() as u32
    }

    fn regressions(&self, run: &Run) -> u32 {
        let known: u32 = run.archs.iter().map(|on| self.newly_known(run, on)).sum();
        run.changed(Change::NewFailure).saturating_sub(known)
    }

    fn news(&self) -> Vec<News<'a>> {
        let has_news = |standing: &&Standing| self.regressions(&standing.run) > 0;
        self.standings.iter().filter(has_news).map(|standing| self.news_of(standing)).collect()
    }

    fn news_of(&self, Standing { run, recent }: &'a Standing) -> News<'a> {
        let (mut tests, mut baselines) = (BTreeMap::<_, Failures>::new(), BTreeSet::new());
        let mut unnamed = 0;
        for (arch, changes) in
            run.archs.iter().filter_map(|on| Some((on.arch, on.changes.as_ref()?)))
        {
            baselines.extend(changes.baseline.filter(|_| changes.new_failure > 0));
            unnamed += changes.new_failure.saturating_sub(changes.first_new_failures.len() as u32);
            for test in &changes.first_new_failures {
                let search = failures::search_for(self.bisections, run.id, test, arch);
                let alike = tests.entry(search.map(failures::brief_finding)).or_default();
                alike.add(run.id, test, arch, self.is_known(run, test, arch));
            }
        }
        let since = baselines.into_iter().map(|id| {
            let revision = recent.iter().find(|r| r.id == id).and_then(|r| r.revision.as_deref());
            let text =
                revision.map_or_else(|| format!("run {id}"), |at| words::revision(at).into());
            Link::new(text, format!("/runs/{id}"), false)
        });
        let show = Some(Show::Changed(Change::NewFailure));
        let href = MatrixQuery { show, ..MatrixQuery::default() }.link(run.id);
        let rest = (unnamed > 0).then(|| {
            Link::new(format!("and {} more", words::number(unnamed)), href.clone(), false)
        });
        let all = Link::new(Change::NewFailure.counted(self.regressions(run)), href, false);
        News { run, all, since: since.collect(), tests, rest }
    }

    fn archs(&self) -> BTreeSet<Arch> {
        self.standings.iter().flat_map(|standing| &standing.run.archs).map(|on| on.arch).collect()
    }

    fn cells(&self, run: &Run) -> Vec<Option<ArchResult>> {
        let cell = |arch| {
            let on = run.archs.iter().find(|on| on.arch == arch)?;
            Some(ArchResult::new(run.id, on, on.changes.as_ref(), self.newly_known(run, on), None))
        };
        self.archs().into_iter().map(cell).collect()
    }

    fn describe(&self, run: &RunGlance) -> String {
        let at = run.revision.as_deref().map(|at| format!(" at {}", words::revision(at)));
        let (partial, when) =
            (if run.partial { " (partial)" } else { "" }, self.frame.when(run.created_at_ms));
        format!("Run {}{partial}{}: {}, {}", run.id, at.unwrap_or_default(), run.status, when.text)
    }

    fn progress(&self, run: &Run) -> Meter {
        Meter::new(run.counts(), run.total())
    }
}
