use askama::Template;
use gpulane_model::nightly::{
    Bisection, Build, BuildState, Delivery, DeliveryState, Firing, FiringState, ScheduleInfo,
    Suspect,
};
use gpulane_model::{RunStatus, Verdict};

use crate::log::LogPage;
use crate::parts::{self, State};
use crate::{Frame, links, words};

#[derive(Template)]
#[template(path = "schedules.html")]
pub struct SchedulesPage<'a> {
    pub frame: &'a Frame,
    /// Each with its latest firings.
    pub schedules: &'a [(ScheduleInfo, Vec<Firing>)],
    pub bisections: &'a [Bisection],
    pub deliveries: &'a [Delivery],
}

#[derive(Template)]
#[template(path = "build.html")]
pub struct BuildPage<'a> {
    pub frame: &'a Frame,
    pub build: &'a Build,
    pub log: &'a [u8],
}

impl SchedulesPage<'_> {
    fn may_pause(&self, info: &ScheduleInfo) -> bool {
        let viewer = self.frame.viewer.as_ref();
        self.frame.is_admin() || viewer.is_some_and(|token| info.owner == Some(token.id))
    }

    fn state(&self, firing: &Firing) -> State {
        match firing.state {
            FiringState::AwaitingApproval => State::new("warn", "◌", "awaiting approval"),
            FiringState::Building => State::new("live", "●", "building"),
            FiringState::Testing => State::new("live", "●", "testing"),
            FiringState::Done => parts::status(firing.status.unwrap_or(RunStatus::Incomplete)),
            FiringState::Skipped => State::new("quiet", "–", "unchanged"),
            FiringState::Missed => State::new("bad", "∅", "missed"),
            FiringState::Cancelled => parts::verdict(Verdict::Cancelled),
        }
    }

    fn awaits_approval(&self, firing: &Firing) -> bool {
        firing.state == FiringState::AwaitingApproval
    }

    fn finding(&self, bisection: &Bisection, suspect: &Suspect) -> String {
        bisection.describe(suspect, |text| format!("“{text}”"))
    }

    fn test_link(&self, bisection: &Bisection, suspect: &Suspect) -> String {
        links::test(bisection.run, &suspect.test, bisection.arch)
    }

    fn delivery_state(&self, delivery: &Delivery) -> State {
        match delivery.state {
            DeliveryState::Pending if delivery.error.is_some() => {
                State::new("warn", "↻", "retrying")
            }
            DeliveryState::Pending => State::new("live", "◌", "pending"),
            DeliveryState::Delivered => State::new("good", "✓", "delivered"),
            DeliveryState::Refused => State::new("bad", "✕", "refused"),
        }
    }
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

    fn last_page(&self) -> LogPage {
        LogPage::new(self.log, None)
    }
}
