//! A firing's steps: from its build to its run, and from its run to reports and bisections.

use gpulane_model::nightly::{
    BisectRequest, BuildOrder, BuildOutcome, BuildTarget, FailedBuild, Firing, FiringCause,
    FiringState, Schedule,
};
use gpulane_model::{Baseline, FieldError, Plan, Run, RunRequest, RunStatus, TokenId};
use gpulane_store::{Actor, FiringStep, NewFiring, RunStep, StoreError, Submission};

use super::{BisectError, Bot};
use crate::secret::random_text;

/// How many firings back to look for the last of a kind.
pub(crate) const RECENT: u32 = 200;

pub(super) const OPEN: &[FiringState] =
    &[FiringState::AwaitingApproval, FiringState::Building, FiringState::Testing];

impl Bot {
    /// Fires a schedule now. The same `key` from the same token gives the same firing.
    pub(crate) async fn fire_now(
        &self,
        schedule: &Schedule,
        by: TokenId,
        key: Option<String>,
    ) -> Result<Firing, StoreError> {
        let firing = Firing::new(schedule, FiringCause::Request, self.store().time_ms().await?);
        let step = FiringStep {
            build: Some(build_order(&firing, None)),
            run: Some(RunStep::Reserve(Some(by))),
            ..FiringStep::default()
        };
        let occasion = format!("request {by} {}", key.unwrap_or_else(random_text));
        Ok(self.store().fire(NewFiring { occasion, firing, step }).await?.0)
    }

    /// The latest firing of the schedule's own branch whose run came to an end.
    pub(crate) async fn last_done(&self, schedule: &str) -> Result<Option<Firing>, StoreError> {
        let done = self.store().firings(schedule, Some(FiringState::Done), RECENT).await?;
        Ok(done.into_iter().find(|firing| firing.pull_request.is_none()))
    }

    /// Its revision, if it gave a whole answer for the schedule as that now is.
    pub(super) async fn last_tested(
        &self,
        schedule: &Schedule,
    ) -> Result<Option<String>, StoreError> {
        let last = self.last_done(&schedule.name).await?.filter(|last| {
            last.schedule == *schedule
                && last.reason.is_none()
                && matches!(last.status, Some(RunStatus::Passed | RunStatus::Failed))
        });
        Ok(last.and_then(|last| last.revision))
    }

    /// Trouble with one does not hold up the others.
    pub async fn advance_firings(&self) -> Result<(), StoreError> {
        let (open, mut done) = (self.store().firings_in(OPEN).await?, Ok(()));
        for (place, firing) in open.iter().enumerate() {
            let advanced = match open[place + 1..].iter().any(|newer| supersedes(newer, firing)) {
                true => self.cancel_firing(firing.clone(), "a newer commit was pushed").await,
                false => self.advance(firing.clone()).await,
            };
            done = done.and(advanced);
        }
        done
    }

    async fn advance(&self, firing: Firing) -> Result<(), StoreError> {
        if let Some(run) = firing.run {
            let run = self.store().run(run).await?;
            if run.status == RunStatus::Cancelled {
                return self.cancel_firing(firing, &run.reason.unwrap_or_default()).await;
            } else if run.status.is_finished() {
                return self.conclude(firing, run).await;
            }
        }
        let Some(build) = firing.build.filter(|_| firing.state == FiringState::Building) else {
            return Ok(());
        };
        match self.store().build_outcome(build).await? {
            Some(outcome) => self.start_tests(firing, outcome).await,
            None => Ok(()),
        }
    }

    async fn start_tests(
        &self,
        mut firing: Firing,
        outcome: BuildOutcome,
    ) -> Result<(), StoreError> {
        (firing.state, firing.reason) = (FiringState::Testing, outcome.reason());
        let mut step =
            FiringStep { run: Some(RunStep::End(RunStatus::Incomplete)), ..FiringStep::default() };
        match outcome {
            BuildOutcome::Unchanged { revision } => {
                (firing.state, firing.revision) = (FiringState::Skipped, Some(revision));
                step.run = None;
            }
            BuildOutcome::Failed { revision, .. } => firing.revision = Some(revision),
            BuildOutcome::Errored { .. } | BuildOutcome::History { .. } => {}
            BuildOutcome::Built { request, failed } => {
                firing.revision.clone_from(&request.revision);
                firing.unbuilt = failed.iter().map(|FailedBuild { arch, .. }| *arch).collect();
                let request = RunRequest {
                    branch: Some(firing.branch()),
                    baseline: Some(Baseline::Branch(firing.schedule.branch.clone())),
                    retries: firing.schedule.retries,
                    share: firing.schedule.share,
                    ..for_schedule(*request, &firing.schedule)
                };
                match self.submission(request).await? {
                    Ok(mut submission) => {
                        // With no tests, they keep the run from being green.
                        submission.plan.archs.extend(&firing.unbuilt);
                        step.messages = self.messages_on_start(&firing, &submission.plan.archs);
                        step.run = Some(RunStep::Fill(Box::new(submission)));
                    }
                    Err(error) => firing.reason = Some(format!("its suite was refused: {error}")),
                }
            }
        }
        self.store().advance_firing(FiringState::Building, firing, step).await?;
        self.coordinator.wake_all();
        Ok(())
    }

    async fn conclude(&self, mut firing: Firing, run: Run) -> Result<(), StoreError> {
        let from = std::mem::replace(&mut firing.state, FiringState::Done);
        firing.status = Some(run.status);
        let mut bisections = Vec::new();
        if firing.schedule.bisect && firing.pull_request.is_none() {
            match self.bisections_of(&firing, &run, &BisectRequest::default()).await {
                Ok(wanted) => bisections = wanted,
                Err(BisectError::Store(error)) => return Err(error),
                Err(_) => {}
            }
        }
        let messages = self.messages_on_end(&firing, run, &bisections).await?;
        let step = FiringStep { bisections, messages, ..FiringStep::default() };
        self.store().advance_firing(from, firing, step).await.map(drop)
    }

    pub(super) async fn cancel_firing(
        &self,
        mut firing: Firing,
        why: &str,
    ) -> Result<(), StoreError> {
        let mut archs = firing.schedule.recipe().archs;
        if let Some(id) = firing.run {
            let run = self.store().run(id).await?;
            if run.status.is_finished() && run.status != RunStatus::Cancelled {
                return self.conclude(firing, run).await;
            } else if !run.archs.is_empty() {
                archs = run.archs.iter().map(|on| on.arch).collect();
            }
        }
        let from = std::mem::replace(&mut firing.state, FiringState::Cancelled);
        firing.status = firing.run.map(|_| RunStatus::Cancelled);
        firing.reason = Some(why.to_owned());
        let step = FiringStep {
            run: firing.run.map(|_| RunStep::End(RunStatus::Cancelled)),
            messages: self.messages_on_start(&firing, &archs),
            ..FiringStep::default()
        };
        self.store().advance_firing(from, firing, step).await?;
        self.coordinator.wake_all();
        Ok(())
    }

    /// Planned off the threads that serve heartbeats.
    pub(super) async fn submission(
        &self,
        request: RunRequest,
    ) -> Result<Result<Submission, FieldError>, StoreError> {
        let present = self.store().archs_present(request.simulated).await?;
        let plan = move || {
            let stored = serde_json::to_vec(&request).map_err(FieldError::new)?;
            let plan = Plan::new(request, &present)?;
            Ok(Submission { plan, by: Actor::Server, request: Some(stored), idempotency_key: None })
        };
        Ok(tokio::task::spawn_blocking(plan).await.unwrap_or_else(|e| Err(FieldError::new(e))))
    }
}

fn supersedes(newer: &Firing, older: &Firing) -> bool {
    matches!(older.cause, FiringCause::Push | FiringCause::PullRequest)
        && (newer.cause, newer.pull_request) == (older.cause, older.pull_request)
        && newer.schedule.name == older.schedule.name
}

pub(super) fn build_order(firing: &Firing, unless: Option<String>) -> BuildOrder {
    let target = match firing.revision.clone() {
        Some(id) => BuildTarget::Commit { id },
        None => BuildTarget::Tip { unless },
    };
    BuildOrder { recipe: firing.schedule.recipe(), git_ref: firing.git_ref.clone(), target }
}

/// What a build made, under the schedule's settings.
pub(super) fn for_schedule(built: RunRequest, schedule: &Schedule) -> RunRequest {
    let RunRequest { suite, archs, root, shipment, revision, .. } = built;
    RunRequest {
        suite,
        archs,
        root,
        shipment,
        revision,
        variant: schedule.variant.clone(),
        labels: schedule.labels.clone(),
        wait: schedule.wait,
        priority: schedule.priority,
        lean_contexts: schedule.lean_contexts,
        ..RunRequest::default()
    }
}
