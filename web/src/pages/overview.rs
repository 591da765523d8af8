use std::collections::{BTreeMap, BTreeSet};

use askama::Template;
use gpulane_model::{Arch, Change, KnownFailure, Run, RunGlance, RunStatus, Standing};

use crate::links::{self, MatrixQuery, Show};
use crate::parts::{self, ArchResult, Link, Meter, State};
use crate::{Frame, words};

/// New failures named for each suite.
const NAMED: usize = 5;

#[derive(Template)]
#[template(path = "overview.html")]
pub struct OverviewPage<'a> {
    pub frame: &'a Frame,
    pub standings: &'a [Standing],
    pub unfinished: &'a [Run],
    pub known: &'a [KnownFailure],
}

struct News<'a> {
    run: &'a Run,
    all: Link,
    /// Each baseline, by its revision if that is known.
    since: Vec<Link>,
    tests: Vec<(&'a str, Vec<Link>)>,
}

impl<'a> OverviewPage<'a> {
    fn headline(&self) -> (State, String) {
        let runs = || self.standings.iter().map(|standing| &standing.run);
        let suites = |is: fn(&Run) -> bool| runs().filter(|run| is(run)).count() as u32;
        let new: u32 = runs().map(|run| run.changed(Change::NewFailure)).sum();
        let with_new = suites(|run| run.changed(Change::NewFailure) > 0);
        let failing = suites(|run| run.status == RunStatus::Failed);
        let open = suites(|run| run.partial || run.status != RunStatus::Passed);
        let (status, text) = if new > 0 {
            let [new, suites] = [words::count(new, "new failure"), words::count(with_new, "suite")];
            (RunStatus::Failed, format!("{new} in {suites}"))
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

    fn news(&self) -> Vec<News<'a>> {
        let has_news = |standing: &&Standing| standing.run.changed(Change::NewFailure) > 0;
        self.standings.iter().filter(has_news).map(|standing| self.news_of(standing)).collect()
    }

    fn news_of(&self, Standing { run, recent }: &'a Standing) -> News<'a> {
        let (mut tests, mut baselines) = (BTreeMap::<&str, Vec<Link>>::new(), BTreeSet::new());
        for (arch, changes) in
            run.archs.iter().filter_map(|on| Some((on.arch, on.changes.as_ref()?)))
        {
            baselines.extend(changes.baseline.filter(|_| changes.new_failure > 0));
            for test in &changes.first_new_failures {
                let (text, class) = match self.known.iter().any(|mark| mark.covers(run, test, arch))
                {
                    true => (format!("{arch}, known"), "chip quiet"),
                    false => (arch.to_string(), "chip bad"),
                };
                let link = Link::new(text, links::test(run.id, test, arch), false);
                tests.entry(test).or_default().push(Link { class, ..link });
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
        let all =
            Link::new(Change::NewFailure.counted(run.changed(Change::NewFailure)), href, false);
        News { run, all, since: since.collect(), tests: tests.into_iter().take(NAMED).collect() }
    }

    fn archs(&self) -> BTreeSet<Arch> {
        self.standings.iter().flat_map(|standing| &standing.run.archs).map(|on| on.arch).collect()
    }

    fn cells(&self, run: &Run) -> Vec<Option<ArchResult>> {
        let cell = |arch| {
            let on = run.archs.iter().find(|on| on.arch == arch)?;
            Some(ArchResult::new(run.id, on, on.changes.as_ref(), None))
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
