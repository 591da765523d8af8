use gpulane_model::{BuildId, Run, Verdict};

use crate::parts::Link;
use crate::{Frame, links, words};

/// What the pages of one run have above their own content.
#[derive(Clone, Copy)]
pub struct RunHead<'a> {
    pub run: &'a Run,
    pub can_cancel: bool,
    /// If it is a schedule's.
    pub build: Option<BuildId>,
}

impl RunHead<'_> {
    pub(crate) fn tabs(&self, frame: &Frame) -> Vec<Link> {
        let tab = |(text, path)| {
            let href = format!("/runs/{}{path}", self.run.id);
            let is_current = frame.address.split('?').next() == Some(&href);
            Link::new(text, href, is_current)
        };
        [("Results", ""), ("Causes", "/causes"), ("Timeline", "/timeline")].map(tab).into()
    }

    /// Only a server's own runs have their suite stored.
    pub(crate) fn can_rerun(&self, frame: &Frame) -> bool {
        let run = self.run;
        let has_suite = run.submitter.is_some() && !run.imported;
        frame.can_submit() && has_suite && run.status.is_finished() && self.has_blockers()
    }

    fn has_blockers(&self) -> bool {
        self.run.counts().count(Verdict::blocks) > 0
    }

    pub(crate) fn progress(&self) -> String {
        let run = self.run;
        match run.finished_at_ms {
            Some(_) if run.imported => words::count(run.total(), "result"),
            Some(end_ms) => {
                let took = words::duration(end_ms.saturating_sub(run.created_at_ms));
                format!("{} in {took}", words::count(run.total(), "result"))
            }
            None => {
                let [done, all] = [run.counts().total(), run.total()].map(words::number);
                format!("{done} of {all} done")
            }
        }
    }

    pub(crate) fn siblings(&self) -> String {
        links::of_suite("/runs", self.run)
    }
}
