use askama::Template;
use gpulane_model::{ArchSummary, Run, Standing, Verdict};

use crate::parts::{self, Link, Meter, Tally};
use crate::{Frame, links, words};

#[derive(Template)]
#[template(path = "status.html")]
pub struct StatusPage<'a> {
    pub frame: &'a Frame,
    pub standings: &'a [Standing],
    pub shown: Option<&'a Run>,
}

impl StatusPage<'_> {
    fn suites(&self) -> Vec<Link> {
        parts::suite_links("/status", self.standings, self.shown)
    }

    fn meter(&self, on: &ArchSummary) -> Meter {
        Meter::new(on.counts, on.total)
    }

    fn tally(&self, on: &ArchSummary) -> Tally {
        Tally::of(on)
    }

    fn counts(&self, on: &ArchSummary) -> Vec<u32> {
        Verdict::ALL.iter().map(|verdict| on.counts.of(*verdict)).collect()
    }

    /// This suite, variant and branch under another path.
    fn export(&self, path: &str, run: &Run) -> String {
        let (suite, variant) = (Some(&run.suite), Some(&run.variant));
        links::with_query(
            path,
            [("suite", suite), ("variant", variant), ("branch", run.branch.as_ref())],
        )
    }

    fn badge_markdown(&self, run: &Run) -> String {
        let ([badge, page], url) =
            (["/badge.svg", "/status"].map(|p| self.export(p, run)), &self.frame.server_url);
        format!("[![GPU tests]({url}{badge})]({url}{page})")
    }
}
