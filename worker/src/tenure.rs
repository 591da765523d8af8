//! How long a worker may stay, where a batch scheduler has lent it its GPUs.

use std::time::{Duration, Instant};

use gpulane_model::protocol::Assignment;

use crate::backlog::Head;
use crate::worker::{Control, Stop};

/// A scheduler signals a job's processes one by one, so a test may end of the signal before its
/// worker has had it.
const SIGNAL_SPREAD: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// The default is to stay for ever.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tenure {
    pub idle_exit: Option<Duration>,
    pub time_limit: Option<Duration>,
    /// Its tests may be signalled along with it.
    pub is_preemptible: bool,
}

#[derive(Debug)]
pub(crate) struct Term {
    tenure: Tenure,
    started: Instant,
    last_busy: Instant,
}

impl Term {
    pub fn new(tenure: Tenure) -> Self {
        Self { tenure, started: Instant::now(), last_busy: Instant::now() }
    }

    /// How long after a job's end its outcome can be believed. Its GPU does not wait for that.
    pub fn doubt(&self) -> Duration {
        if self.tenure.is_preemptible { SIGNAL_SPREAD } else { Duration::ZERO }
    }

    /// Any job may start in the first half of the term, or the longest would be passed from worker
    /// to worker for ever.
    fn has_time_for(&self, job: &Assignment) -> bool {
        let needed = Duration::from_millis(job.process.timeout_ms.max(job.predicted_ms));
        let fits = |limit: Duration| self.started.elapsed() + needed.min(limit / 2) <= limit;
        self.tenure.time_limit.is_none_or(fits)
    }
}

impl Control {
    /// Drains the worker if the job may not end in time, so that a fresh one can take its place.
    pub(crate) fn has_time_for(&self, head: Head) -> bool {
        let mut state = self.0.state();
        state.term.last_busy = Instant::now();
        let fits =
            state.backlog.peek(head).is_none_or(|job| state.term.has_time_for(&job.assignment));
        drop(state);
        if !fits {
            tracing::info!("stopping, since the next test may not end within the time limit");
            self.stop(Stop::Drain);
        }
        fits
    }

    /// Stops the worker when its time is up. Never returns.
    pub async fn keep_to(&self, tenure: Tenure) {
        self.0.state().term = Term::new(tenure);
        while tenure.idle_exit.or(tenure.time_limit).is_some() {
            tokio::time::sleep(LOOK_EVERY).await;
            if let Some((stop, why)) = self.reason_to_leave() {
                tracing::info!("stopping, since {why}");
                self.stop(stop);
            }
        }
        std::future::pending().await
    }

    fn reason_to_leave(&self) -> Option<(Stop, &'static str)> {
        let mut state = self.0.state();
        if !state.backlog.is_idle() || !state.backlog.heads(|_| true).is_empty() {
            state.term.last_busy = Instant::now();
        }
        let Term { tenure, started, last_busy } = state.term;
        let reason = if tenure.time_limit.is_some_and(|limit| started.elapsed() >= limit) {
            (Stop::Abandon, "the time limit is reached")
        } else if tenure.idle_exit.is_some_and(|limit| last_busy.elapsed() >= limit) {
            (Stop::Drain, "there is no work")
        } else {
            return None;
        };
        (state.stop < Some(reason.0)).then_some(reason)
    }
}
