use askama::Template;
use gpulane_model::{Arch, Run, SlowTest, Standing, Trends};

use crate::parts::{self, Link};
use crate::{Frame, links, words};

#[derive(Template)]
#[template(path = "trends.html")]
pub struct TrendsPage<'a> {
    pub frame: &'a Frame,
    pub standings: &'a [Standing],
    pub shown: Option<(&'a Run, &'a Trends)>,
}

impl TrendsPage<'_> {
    fn suites(&self) -> Vec<Link> {
        parts::suite_links("/trends", self.standings, self.shown.map(|shown| shown.0))
    }

    fn test(&self, run: &gpulane_model::RunId, test: &str, arch: &Arch) -> Link {
        Link::new(test, links::test(*run, test, *arch), false)
    }

    fn percent_of_slowest(&self, trends: &Trends, test: &SlowTest) -> u64 {
        100 * test.duration_ms / trends.slowest.first().map_or(1, |first| first.duration_ms.max(1))
    }
}
