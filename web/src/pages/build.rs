use askama::Template;
use gpulane_model::nightly::{Build, BuildState, BuildTarget};
use gpulane_model::{RunStatus, Verdict};

use crate::links::{self, BuildPageQuery};
use crate::log::LogPage;
use crate::parts::{self, Link, State};
use crate::{Frame, words};

#[derive(Template)]
#[template(path = "build.html")]
pub struct BuildPage<'a> {
    pub frame: &'a Frame,
    pub build: &'a Build,
    pub query: BuildPageQuery,
    pub log: &'a [u8],
}

impl BuildPage<'_> {
    fn state(&self) -> State {
        match self.build.state {
            BuildState::Queued => parts::status(RunStatus::Queued),
            BuildState::Running => parts::status(RunStatus::Running),
            BuildState::Done => State::new("good", "✓", "done"),
            BuildState::Failed => parts::verdict(Verdict::Failed),
            BuildState::Errored => parts::verdict(Verdict::Errored),
            BuildState::Cancelled => parts::verdict(Verdict::Cancelled),
        }
    }

    fn target(&self) -> String {
        match &self.build.target {
            BuildTarget::Tip { .. } => "the tip of its branch".to_owned(),
            BuildTarget::Commit { id } => format!("commit {}", words::revision(id)),
            BuildTarget::History { good, bad } => {
                format!("lists the commits {}..{}", words::revision(good), words::revision(bad))
            }
        }
    }

    fn log_page(&self) -> LogPage {
        LogPage::new(self.log, self.query.page)
    }

    fn pager(&self, log: &LogPage) -> Vec<Link> {
        let path = format!("/builds/{}", self.build.id);
        parts::pager(log.number, log.pages, |page| {
            links::with_query(&path, BuildPageQuery { page: Some(page) })
        })
    }
}
