use askama::Template;
use gpulane_model::{Cause, Causes, KnownFailure};

use super::RunHead;
use crate::failures::Failures;
use crate::{Frame, parts, words};

const GROUPS: usize = 60;

#[derive(Template)]
#[template(path = "causes.html")]
pub struct CausesPage<'a> {
    pub frame: &'a Frame,
    pub head: RunHead<'a>,
    pub causes: &'a Causes,
    pub known: &'a [KnownFailure],
}

impl<'a> CausesPage<'a> {
    fn groups(&self) -> &'a [Cause] {
        &self.causes.groups[..self.causes.groups.len().min(GROUPS)]
    }

    fn tests(&self, cause: &'a Cause) -> Failures<'a> {
        let (run, mut failures) = (self.head.run, Failures::default());
        for one in &cause.tests {
            let is_known = cause.verdict.is_failure()
                && self.known.iter().any(|mark| mark.covers(run, &one.test, one.arch));
            failures.add(run.id, &one.test, one.arch, is_known);
        }
        failures
    }

    fn not_shown(&self) -> u32 {
        let hidden = self.causes.groups.iter().skip(GROUPS).map(|cause| cause.tests.len() as u32);
        self.causes.unexamined + hidden.sum::<u32>()
    }
}
