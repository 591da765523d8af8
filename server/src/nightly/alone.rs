//! A whole bisection for a process that has no schedules, and waits for the answer.

use std::time::Duration;

use gpulane_model::Verdict;
use gpulane_model::nightly::{BisectRequest, Bisection, Firing, FiringCause, Schedule};
use gpulane_store::{FiringStep, NewFiring, RunStep};

use super::firings::{OPEN, build_order};
use super::{BisectError, Bot};

const LOOK_AGAIN: Duration = Duration::from_millis(200);
/// Of a failed build.
const LOG_LINES_SHOWN: usize = 30;

impl Bot {
    /// Runs the suite at `bad`, and searches for what fails there. The store must be new, and
    /// something must be doing the bot's duties, building and testing.
    pub async fn bisect_to_the_end(
        &self,
        schedule: &Schedule,
        bad: String,
        request: &BisectRequest,
    ) -> Result<Vec<Bisection>, BisectError> {
        let store = self.store();
        let mut firing = Firing::new(schedule, FiringCause::Request, store.time_ms().await?);
        (firing.git_ref, firing.revision) = (bad.clone(), Some(bad.clone()));
        let (build, run) = (Some(build_order(&firing, None)), Some(RunStep::Reserve(None)));
        let step = FiringStep { build, run, ..FiringStep::default() };
        let (firing, _) = store.fire(NewFiring { occasion: bad.clone(), firing, step }).await?;
        while !store.firings_in(OPEN).await?.is_empty() {
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        let (run, build) = firing.run.zip(firing.build).expect("its first step has both");
        let run = store.run(run).await?;
        if run.counts().count(Verdict::is_failure) == 0 {
            let mut why = format!("no test fails at {bad:.12}");
            if let Some(reason) = run.reason {
                let log = store.build_log(build).await?.unwrap_or_default();
                let log = String::from_utf8_lossy(&log.0);
                let lines: Vec<&str> = log.lines().collect();
                let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
                why = format!("{why}: {reason}\n{tail}");
            }
            return Err(BisectError::Impossible(why));
        }
        for bisection in self.bisections_of(&firing, &run, request).await? {
            store.add_bisection(bisection).await?;
        }
        while !store.open_bisections().await?.is_empty() {
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        Ok(store.bisections(None, u32::MAX).await?)
    }
}
