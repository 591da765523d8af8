//! Which receivers hear of what.

use gpulane_model::nightly::{Bisection, Firing, FiringState, Schedule};
use gpulane_model::{Arch, DeviceState, Run, RunStatus};
use gpulane_store::{Message, StoreError};
use serde_json::{Value, json};

use super::letter::{IssueAction, Letter, State, Status};
use super::story::Story;
use super::wording::{Markup, bisection_body, bisection_title, simulated_note};
use crate::Bot;
use crate::config::{Email, Receiver, Slack, Webhook};

impl Bot {
    /// For a commit whose tests are yet to run, or have been cancelled.
    pub(crate) fn messages_on_start(&self, firing: &Firing, archs: &[Arch]) -> Vec<Message> {
        let (state, description) = match firing.state {
            FiringState::AwaitingApproval => {
                (State::Pending, "waiting for a maintainer's approval")
            }
            FiringState::Building => (State::Pending, "building"),
            FiringState::Cancelled => (State::Cancelled, "cancelled"),
            _ => (State::Running, "testing"),
        };
        let mut messages = Vec::new();
        for receiver in self.config.receivers_of(&firing.schedule.name) {
            let whole = has_overall_status(firing).then_some(None);
            let status = |arch| self.status(receiver, firing, arch, state, description);
            messages.extend(archs.iter().copied().map(Some).chain(whole).filter_map(status));
            if firing.state == FiringState::AwaitingApproval {
                let text = format!(
                    "This commit is from a fork. To test it on GPUs, a maintainer can review it and \
                     run:\n\n    gpulane schedule approve {} {}\n",
                    firing.schedule.name,
                    firing.revision.as_deref().unwrap_or_default(),
                );
                messages.extend(comment(receiver, firing, &text));
            }
        }
        messages
    }

    pub(crate) async fn messages_on_end(
        &self,
        firing: &Firing,
        run: Run,
        bisections: &[Bisection],
    ) -> Result<Vec<Message>, StoreError> {
        let receivers = self.config.receivers_of(&firing.schedule.name);
        if receivers.is_empty() {
            return Ok(Vec::new());
        }
        let last = self.last_done(&firing.schedule.name).await?;
        let is_latest = last.as_ref().is_none_or(|last| last.id < firing.id);
        let has_recovered =
            last.is_some_and(|it| it.reason.is_some() || it.status == Some(RunStatus::Incomplete));
        let story = self.story(firing, run, bisections).await?;
        let is_news = firing.pull_request.is_none()
            && (has_recovered || story.archs.iter().any(|on| on.has_news));
        let mut messages = Vec::new();
        for receiver in receivers {
            for on in story.archs.iter().filter(|on| on.arch.is_some()) {
                let description = format!("{}{}", on.summary, simulated_note(story.run.simulated));
                messages.extend(self.status(receiver, firing, on.arch, on.state, &description));
            }
            if has_overall_status(firing) {
                let (state, headline) = story.headline();
                messages.extend(self.status(receiver, firing, None, state, &headline));
            }
            messages.extend(comment(receiver, firing, &story.body(Markup::Markdown)));
            if is_latest {
                messages.extend(issue(receiver, &story, true));
            }
            if is_news || hears_all(receiver) {
                let event = json!({"event": "run", "report": story});
                messages.extend(notice(
                    receiver,
                    &story.title(),
                    |markup| story.body(markup),
                    event,
                ));
            }
        }
        Ok(messages)
    }

    pub(crate) async fn messages_on_bisection(
        &self,
        it: &Bisection,
    ) -> Result<Vec<Message>, StoreError> {
        if !it.is_of_the_branch() {
            return Ok(Vec::new());
        }
        let (link, mut messages) = (self.link(&format!("/runs/{}", it.run)), Vec::new());
        let mut story = None;
        if let Some(last) = self.last_done(&it.schedule.name).await?
            && let Some(run) = last.run
        {
            let (run, fresh) = (self.store().run(run).await?, std::slice::from_ref(it));
            story = Some(self.story(&last, run, fresh).await?);
        }
        for receiver in self.config.receivers_of(&it.schedule.name) {
            messages.extend(story.as_ref().and_then(|story| issue(receiver, story, false)));
            let event = json!({"event": "bisection", "bisection": it, "link": link});
            let body = |markup| bisection_body(it, &link, markup);
            messages.extend(notice(receiver, &bisection_title(it), body, event));
        }
        Ok(messages)
    }

    pub(crate) fn messages_on_missed(
        &self,
        schedule: &Schedule,
        count: usize,
        why: &str,
    ) -> Vec<Message> {
        let (name, link) = (&schedule.name, self.link("/schedules"));
        let title = format!("{name}: missed {count} {}", if count == 1 { "run" } else { "runs" });
        let body = |markup: Markup| {
            format!("{title}, because {why}.\n{}\n", markup.link("Schedules", &link))
        };
        let event = json!({"event": "missed", "schedule": name, "count": count, "reason": why});
        let receivers = self.config.receivers_of(name).into_iter();
        receivers.filter_map(|receiver| notice(receiver, &title, body, event.clone())).collect()
    }

    /// Each quarantine is told once, to all that take notices.
    pub async fn report_quarantines(&self) -> Result<(), StoreError> {
        if self.config.receivers().next().is_none() {
            return Ok(());
        }
        let reported = self.store().reported_quarantines().await?;
        let workers = self.store().workers().await?;
        for gpu in workers.into_iter().flat_map(|worker| worker.devices) {
            let key = (gpu.host.clone(), gpu.device.id.clone());
            match (gpu.device.state, reported.contains(&key)) {
                (DeviceState::Quarantined, false) => {
                    let body = |markup: Markup| {
                        let why = gpu.device.reason.as_deref().unwrap_or_default();
                        let [id, host, why] =
                            [key.1.as_str(), &key.0, why].map(|it| markup.quote(it));
                        let fleet = markup.link("Fleet", &self.link("/fleet"));
                        format!("GPU {id} on {host} is quarantined: {why}\n{fleet}\n")
                    };
                    let event = json!({"event": "quarantine", "device": gpu});
                    let tell = |to| notice(to, "A GPU is quarantined", body, event.clone());
                    let messages = self.config.receivers().filter_map(tell).collect();
                    self.store().report_quarantine(key, Some(messages)).await?;
                }
                (DeviceState::Idle | DeviceState::Running, true) => {
                    self.store().report_quarantine(key, None).await?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn status(
        &self,
        receiver: Receiver,
        firing: &Firing,
        arch: Option<Arch>,
        state: State,
        description: &str,
    ) -> Option<Message> {
        matches!(receiver, Receiver::Github(_) | Receiver::Gitlab(_)).then_some(())?;
        let arch = arch.map(|arch| format!("/{arch}")).unwrap_or_default();
        let status = Status {
            revision: firing.revision.clone()?,
            git_ref: firing.git_ref.clone(),
            context: format!("gpulane/{}{arch}", firing.schedule.name),
            state,
            description: description.to_owned(),
            link: self
                .link(&firing.run.map_or("/schedules".to_owned(), |run| format!("/runs/{run}"))),
        };
        let summary = format!("{} at {:.12}: {description}", status.context, status.revision);
        Some(Letter::Status(status).to(receiver, &summary))
    }
}

/// Until its build has ended, such a firing has no architecture to put a status on.
fn has_overall_status(firing: &Firing) -> bool {
    firing.schedule.recipe().archs.is_empty()
}

fn hears_all(receiver: Receiver) -> bool {
    matches!(
        receiver,
        Receiver::Slack(Slack { always: true, .. })
            | Receiver::Webhook(Webhook { always: true, .. })
            | Receiver::Email(Email { always: true, .. })
    )
}

fn marker(schedule: &str) -> String {
    format!("<!-- gpulane {schedule} -->\n")
}

fn comment(receiver: Receiver, firing: &Firing, text: &str) -> Option<Message> {
    let pull_request = firing.pull_request.filter(|_| matches!(receiver, Receiver::Github(_)))?;
    let marker = marker(&firing.schedule.name);
    let letter = Letter::Comment { pull_request, body: format!("{marker}{text}"), marker };
    Some(
        letter.to(
            receiver,
            &format!("{}: comment on pull request {pull_request}", firing.schedule.name),
        ),
    )
}

/// A run that tested nothing leaves the issue as it is.
fn issue(receiver: Receiver, story: &Story, is_fresh: bool) -> Option<Message> {
    let keeps_one = matches!(receiver, Receiver::Github(forge) if forge.issue != Some(false));
    (keeps_one && story.pull_request.is_none() && !story.run.archs.is_empty()).then_some(())?;
    let (action, summary) = match (story.has_new_failures(), story.is_all_fixed()) {
        (true, _) if is_fresh => (IssueAction::Open, "open or update the issue"),
        (_, true) => (IssueAction::Close, "close the issue, if one is open"),
        _ => (IssueAction::Update, "update the issue, if one is open"),
    };
    let marker = marker(&story.schedule);
    let body = format!("{marker}{}", story.body(Markup::Markdown));
    let title = format!("GPU tests fail in {}", story.schedule);
    let letter = Letter::Issue { marker, title, body, action };
    Some(letter.to(receiver, &format!("{}: {summary}", story.schedule)))
}

fn notice(
    receiver: Receiver,
    title: &str,
    body: impl Fn(Markup) -> String,
    mut event: Value,
) -> Option<Message> {
    let text = |markup| Letter::Text { subject: title.to_owned(), body: body(markup) };
    let letter = match receiver {
        Receiver::Github(_) | Receiver::Gitlab(_) => return None,
        Receiver::Slack(_) => text(Markup::Slack),
        Receiver::Email(_) => text(Markup::Plain),
        Receiver::Webhook(_) => {
            event["title"] = title.into();
            Letter::Json(event)
        }
    };
    Some(letter.to(receiver, title))
}
