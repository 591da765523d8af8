use askama::Template;
use gpulane_model::{Cause, Causes};

use super::RunHead;
use crate::parts::{self, Link};
use crate::{Frame, links, words};

const GROUPS: usize = 60;
const TESTS_PER_GROUP: usize = 12;

#[derive(Template)]
#[template(path = "causes.html")]
pub struct CausesPage<'a> {
    pub frame: &'a Frame,
    pub head: RunHead<'a>,
    pub causes: &'a Causes,
}

impl<'a> CausesPage<'a> {
    fn groups(&self) -> &'a [Cause] {
        &self.causes.groups[..self.causes.groups.len().min(GROUPS)]
    }

    /// Its first tests, each with its architectures.
    fn tests(&self, cause: &'a Cause) -> Vec<(&'a str, Vec<Link>)> {
        let by_name = cause.tests.chunk_by(|a, b| a.test == b.test).take(TESTS_PER_GROUP);
        let tests = by_name.map(|same| {
            let archs = same.iter().map(|one| {
                let href = links::test(self.head.run.id, &one.test, one.arch);
                Link { class: "chip bad", ..Link::new(one.arch, href, false) }
            });
            (same[0].test.as_str(), archs.collect())
        });
        tests.collect()
    }

    fn more_tests(&self, cause: &Cause) -> u32 {
        cause.tests.chunk_by(|a, b| a.test == b.test).count().saturating_sub(TESTS_PER_GROUP) as u32
    }

    fn not_shown(&self) -> u32 {
        let hidden = self.causes.groups.iter().skip(GROUPS).map(|cause| cause.tests.len() as u32);
        self.causes.unexamined + hidden.sum::<u32>()
    }
}
