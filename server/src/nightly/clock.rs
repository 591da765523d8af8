//! Keeping schedules, and firing those that are due.

use gpulane_model::TokenId;
use gpulane_model::nightly::{Firing, FiringCause, FiringState, Schedule, ScheduleInfo};
use gpulane_store::{FiringStep, NewFiring, StoreError};

use super::firings::{RECENT, build_order};
use super::{Bot, Calendar};
use crate::config::Receiver;

/// A firing this late is shown as a catch-up.
const LATE_MS: u64 = 120_000;
/// Of one outage.
const MOST_MISSED_SHOWN: usize = 100;

impl Bot {
    /// Makes the stored schedules agree with the configuration file.
    pub async fn adopt_schedules(&self) -> Result<(), StoreError> {
        for old in self.store().schedules().await?.iter().filter(|old| old.configured) {
            if self.config.schedule.iter().all(|new| new.name != old.schedule.name) {
                self.store().remove_schedule(&old.schedule.name).await?;
            }
        }
        for schedule in &self.config.schedule {
            let old = self.store().schedule(&schedule.name).await?;
            let new = self.define(schedule.clone(), old.as_ref(), None).await?;
            let new = ScheduleInfo { configured: true, owner: None, ..new };
            if old.as_ref() != Some(&new) {
                self.store().put_schedule(&new, true).await?;
            }
        }
        // It may yet be added over REST, but a misspelt name would silence the receiver.
        for (receiver, schedules, _) in self.config.receivers().map(Receiver::head) {
            for name in schedules {
                if self.store().schedule(name).await?.is_none() {
                    tracing::warn!(
                        "receiver {receiver:?} names {name:?}, but there is no such schedule"
                    );
                }
            }
        }
        Ok(())
    }

    /// What to store for a checked schedule. One whose times stay the same keeps its due time, so
    /// that a restart still catches up.
    pub(crate) async fn define(
        &self,
        schedule: Schedule,
        old: Option<&ScheduleInfo>,
        by: Option<TokenId>,
    ) -> Result<ScheduleInfo, StoreError> {
        let times = |it: &Schedule| (it.cron.clone(), it.time_zone.clone());
        let paused = old.is_some_and(|old| old.paused);
        let next_at_ms = match old {
            Some(old) if paused || times(&old.schedule) == times(&schedule) => old.next_at_ms,
            _ => self.next_time(&schedule).await?,
        };
        let owner = old.map_or(by, |old| old.owner);
        Ok(ScheduleInfo { schedule, paused, configured: false, owner, next_at_ms })
    }

    /// Times that pass during a pause are not missed.
    pub(crate) async fn set_paused(
        &self,
        mut info: ScheduleInfo,
        paused: bool,
    ) -> Result<ScheduleInfo, StoreError> {
        if info.paused != paused {
            info.paused = paused;
            info.next_at_ms = if paused { None } else { self.next_time(&info.schedule).await? };
            self.store().put_schedule(&info, true).await?;
        }
        Ok(info)
    }

    async fn next_time(&self, schedule: &Schedule) -> Result<Option<u64>, StoreError> {
        let now_ms = self.store().time_ms().await?;
        Ok(Calendar::of(schedule).ok().and_then(|calendar| calendar.next_after(now_ms)))
    }

    /// Of the times that have passed, the last fires and the others are missed.
    pub async fn fire_due_schedules(&self) -> Result<(), StoreError> {
        let now_ms = self.store().time_ms().await?;
        for info in self.store().schedules().await? {
            let is_due = info.next_at_ms.is_some_and(|at_ms| at_ms <= now_ms);
            let Some(calendar) = is_due.then(|| Calendar::of(&info.schedule).ok()).flatten() else {
                continue;
            };
            let times = std::iter::successors(info.next_at_ms, |ms| calendar.next_after(*ms));
            let times = times.take_while(|at_ms| *at_ms <= now_ms).take(MOST_MISSED_SHOWN + 1);
            let firings = self.firings_at(&info.schedule, times.collect(), now_ms).await?;
            self.store().fire_due(&info, calendar.next_after(now_ms), firings).await?;
        }
        Ok(())
    }

    async fn firings_at(
        &self,
        schedule: &Schedule,
        times_ms: Vec<u64>,
        now_ms: u64,
    ) -> Result<Vec<NewFiring>, StoreError> {
        let mut recent = self.store().firings(&schedule.name, None, RECENT).await?;
        recent.retain(Firing::is_by_clock);
        let open = self.store().firings_in(&[FiringState::Building, FiringState::Testing]).await?;
        let is_busy = open.iter().any(|it| it.is_by_clock() && it.schedule.name == schedule.name);
        let at = |due_at_ms: u64| NewFiring {
            occasion: format!("clock {due_at_ms}"),
            firing: Firing::new(schedule, FiringCause::Clock, due_at_ms),
            step: FiringStep::default(),
        };
        let mut firings: Vec<NewFiring> = times_ms.into_iter().map(at).collect();
        let missed = firings.len().saturating_sub(usize::from(!is_busy));
        let why = if is_busy { "the one before had not ended" } else { "no server was running" };
        for NewFiring { firing, .. } in &mut firings[..missed] {
            (firing.state, firing.reason) = (FiringState::Missed, Some(why.to_owned()));
        }
        let Some(NewFiring { firing, step, .. }) = firings.last_mut() else { return Ok(firings) };
        if missed > 0 && recent.first().is_none_or(|last| last.state != FiringState::Missed) {
            step.messages = self.messages_on_missed(schedule, missed, why);
        }
        if !is_busy {
            if missed > 0 || now_ms - firing.due_at_ms > LATE_MS {
                firing.cause = FiringCause::CatchUp;
            }
            let unless = self.last_tested(schedule).await?.filter(|_| schedule.skip_unchanged);
            step.build = Some(build_order(firing, unless));
        }
        Ok(firings)
    }
}
