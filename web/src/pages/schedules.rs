use std::collections::{BTreeMap, BTreeSet};

use askama::Template;
use gpulane_model::nightly::{
    Bisection, Delivery, DeliveryState, Firing, FiringState, ScheduleInfo, Suspect,
};
use gpulane_model::{BuildId, RunId, RunStatus, Verdict};

use crate::failures::{self, Failures};
use crate::parts::{self, Link, State};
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

/// The bisections of one run.
struct Inquiry<'a> {
    run: RunId,
    /// Its tests, by what was found.
    findings: BTreeMap<String, Failures<'a>>,
    /// To each bisection's own runs.
    probes: Vec<Link>,
    builds: BTreeSet<BuildId>,
}

impl<'a> SchedulesPage<'a> {
    fn may_pause(&self, info: &ScheduleInfo) -> bool {
        let viewer = self.frame.viewer.as_ref();
        self.frame.is_admin() || viewer.is_some_and(|token| info.owner == Some(token.id))
    }

    fn state(&self, firing: &Firing) -> State {
        firing_state(firing)
    }

    fn awaits_approval(&self, firing: &Firing) -> bool {
        firing.state == FiringState::AwaitingApproval
    }

    /// Newest first. A test that was searched for again shows its latest finding.
    fn inquiries(&self) -> Vec<Inquiry<'a>> {
        let (mut by_run, mut seen) = (BTreeMap::new(), BTreeSet::new());
        for bisection in self.bisections {
            let (run, arch) = (bisection.run, bisection.arch);
            let inquiry = by_run.entry(run).or_insert_with(|| Inquiry {
                run,
                findings: BTreeMap::new(),
                probes: Vec::new(),
                builds: BTreeSet::new(),
            });
            let is_latest = |suspect: &&'a Suspect| seen.insert((run, arch, &suspect.test));
            let suspects: Vec<_> = bisection.suspects.iter().filter(is_latest).collect();
            if !suspects.is_empty() {
                let href = links::with_query("/runs", [("branch", bisection.branch())]);
                inquiry.probes.push(Link::new(arch, href, false));
                inquiry.builds.extend(bisection.builds.values().copied());
            }
            for suspect in suspects {
                let alike = inquiry.findings.entry(failures::finding((bisection, suspect)));
                alike.or_default().add(run, &suspect.test, arch, false);
            }
        }
        by_run.into_values().rev().collect()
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

pub(super) fn firing_state(firing: &Firing) -> State {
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
