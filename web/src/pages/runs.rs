use askama::Template;
use gpulane_model::{Page, Run, RunFilter, RunId, RunStatus};

use crate::parts::{self, Link, Tally};
use crate::{Frame, links, words};

#[derive(Template)]
#[template(path = "runs.html")]
pub struct RunsPage<'a> {
    pub frame: &'a Frame,
    pub filter: &'a RunFilter,
    pub runs: &'a Page<Run>,
}

impl RunsPage<'_> {
    fn statuses(&self) -> Vec<Link> {
        let link = |status: Option<RunStatus>| {
            let filter = RunFilter { status, before: None, ..self.filter.clone() };
            let text = status.map_or("all", RunStatus::as_str);
            Link::new(text, links::with_query("/runs", filter), status == self.filter.status)
        };
        [None].into_iter().chain(RunStatus::ALL.iter().copied().map(Some)).map(link).collect()
    }

    fn older(&self) -> Option<String> {
        let before = Some(RunId(self.runs.next?));
        Some(links::with_query("/runs", RunFilter { before, ..self.filter.clone() }))
    }

    fn of_branch(&self, run: &Run) -> String {
        links::with_query("/runs", RunFilter { branch: run.branch.clone(), ..self.filter.clone() })
    }

    fn changes(&self, run: &Run) -> Vec<Link> {
        parts::change_links(run.id, None, None, |change| run.changed(change))
    }

    /// Counts alone would make a run that was cut short look green.
    fn tally(&self, run: &Run) -> Option<Tally> {
        matches!(run.status, RunStatus::Passed | RunStatus::Failed)
            .then(|| Tally::new(run.counts()))
    }
}
