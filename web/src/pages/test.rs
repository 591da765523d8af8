use askama::Template;
use gpulane_model::nightly::Bisection;
use gpulane_model::{Attempt, History, HistoryPoint, Run, RunId, TestResult, reproduce_command};

use crate::links::{self, TestPageQuery};
use crate::log::LogPage;
use crate::parts::{self, Link, State};
use crate::{Frame, failures, words};

/// The height of the plot's tallest bar.
const PLOT_PIXELS: f64 = 84.0;

#[derive(Template)]
#[template(path = "test.html")]
pub struct TestPage<'a> {
    pub frame: &'a Frame,
    pub run: &'a Run,
    pub query: &'a TestPageQuery,
    /// On every architecture on which it has a verdict.
    pub results: &'a [TestResult],
    pub history: &'a History,
    /// Of the run in which it broke, newest first.
    pub bisections: &'a [Bisection],
    /// The attempt whose log this is. `None` for a test that has not ended, or never started.
    pub attempt: Option<u32>,
    pub log: &'a [u8],
}

struct PlotBar {
    href: String,
    title: String,
    state: State,
    height: f64,
}

impl<'a> TestPage<'a> {
    fn result(&self) -> Option<&'a TestResult> {
        self.results.iter().find(|result| result.arch == self.query.arch)
    }

    fn attempts(&self) -> &'a [Attempt] {
        self.result().map_or(&[], |result| &result.attempts)
    }

    fn arch_tabs(&self) -> Vec<(Option<State>, Link)> {
        let tabs = self.run.archs.iter().filter_map(|on| {
            let result = self.results.iter().find(|result| result.arch == on.arch);
            let is_current = on.arch == self.query.arch;
            let link =
                Link::new(on.arch, links::test(self.run.id, &self.query.test, on.arch), is_current);
            (result.is_some() || is_current)
                .then(|| (result.map(|r| parts::verdict(r.verdict)), link))
        });
        tabs.collect()
    }

    fn in_run(&self, run: &RunId) -> String {
        links::test(*run, &self.query.test, self.query.arch)
    }

    fn point(&self, point: &HistoryPoint) -> Link {
        let at = point.revision.as_deref().map(words::revision);
        let text = at.map_or_else(|| format!("run {}", point.run), str::to_owned);
        Link::new(text, self.in_run(&point.run), false)
    }

    fn finding(&self, first_bad: &HistoryPoint) -> Option<String> {
        failures::search_for(self.bisections, first_bad.run, &self.query.test, self.query.arch)
            .map(failures::brief_finding)
    }

    fn attempt_link(&self, attempt: &Attempt) -> Link {
        let query =
            TestPageQuery { attempt: Some(attempt.number), page: None, ..self.query.clone() };
        let text = format!("Attempt {}", attempt.number);
        Link::new(text, query.link(self.run.id), query.attempt == self.attempt)
    }

    fn log_page(&self) -> LogPage {
        LogPage::new(self.log, self.query.page)
    }

    fn pager(&self, log: &LogPage) -> Vec<Link> {
        parts::pager(log.number, log.pages, |page| {
            TestPageQuery { page: Some(page), ..self.query.clone() }.link(self.run.id) + "#log"
        })
    }

    fn mark_action(&self) -> String {
        let query = TestPageQuery { attempt: None, page: None, ..self.query.clone() };
        links::with_query(&format!("/runs/{}/known", self.run.id), query)
    }

    fn raw_log(&self) -> String {
        let query = TestPageQuery { attempt: self.attempt, page: None, ..self.query.clone() };
        links::with_query(&format!("/api/v1/runs/{}/log", self.run.id), query)
    }

    fn reproduce(&self) -> String {
        let server = self.run.submitter.as_ref().map(|_| self.frame.server_url.as_str());
        reproduce_command(self.run, &self.query.test, self.query.arch, server)
    }

    fn longest_ms(&self) -> u64 {
        self.history.points.iter().map(|point| point.duration_ms).max().unwrap_or(0)
    }

    /// Oldest first.
    fn plot(&self) -> Vec<PlotBar> {
        let bar = |point: &HistoryPoint| {
            let (state, took) = (parts::verdict(point.verdict), words::duration(point.duration_ms));
            let share = point.duration_ms as f64 / self.longest_ms().max(1) as f64;
            PlotBar {
                href: self.in_run(&point.run),
                title: format!("{}: {}, {took}", self.point(point).text, state.word),
                state,
                height: (share * PLOT_PIXELS).round().max(3.0),
            }
        };
        self.history.points.iter().rev().map(bar).collect()
    }
}
