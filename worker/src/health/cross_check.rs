//! Trying failed tests on a sibling, for the bad card that passes its probes.
//!
//! A test is a witness against a card if it passes on the sibling and then fails on the card again.
//! The second step keeps flaky tests from accusing a healthy card.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gpulane_devices::Gpu;
use gpulane_model::protocol::CaseReport;
use gpulane_model::{AttemptId, DeviceId, Outcome};
use tokio::sync::watch;

use super::Clinic;
use super::clinic::Ailment;
use super::examination::Diagnosis;
use crate::backlog::Job;
use crate::done::{Done, is_failure};
use crate::execution::JobRun;
use crate::lane::Cancel;
use crate::scratch::Scratch;
use crate::workspace::Workspace;

/// Failures in a row that put a card under suspicion.
pub(super) const FIRST_STREAK: usize = 3;
/// One test may simply depend on which card it has.
const WITNESSES_TO_CONVICT: usize = 2;

pub(super) struct CrossCheck {
    pub suspect: Gpu,
    pub siblings: Vec<Gpu>,
    pub samples: Vec<(Job, Arc<Workspace>)>,
    pub earlier_witnesses: usize,
    pub scratch: PathBuf,
}

#[derive(Default)]
pub(super) struct Testimony {
    pub witnesses: Vec<AttemptId>,
    /// Tests that fail on the sibling too, and which that was.
    pub failed_elsewhere: Vec<(AttemptId, DeviceId)>,
}

/// Jobs of one test each, which repeat a job's failures on `gpu`.
pub(super) fn samples_of(done: &Done, gpu: &DeviceId) -> Vec<(Job, Arc<Workspace>)> {
    let had_lanes = !done.report.devices.is_empty();
    let was_on_it = |case: &&CaseReport| {
        let devices = if had_lanes { &done.report.devices } else { &case.devices };
        *devices == std::slice::from_ref(gpu)
    };
    let cases: Vec<&CaseReport> = done.report.cases.iter().filter(was_on_it).collect();
    // A timeout would be slow to repeat.
    let is_sample = |case: &&&CaseReport| is_failure(case) && case.outcome != Outcome::TimedOut;
    let failures: Vec<_> = cases.iter().filter(is_sample).collect();
    // A shard's tests come in no one order, so a majority stands for a streak.
    let count = match had_lanes {
        true => 1,
        false if failures.len() >= FIRST_STREAK && failures.len() * 2 > cases.len() => FIRST_STREAK,
        false => 0,
    };
    let spread = failures.iter().step_by((failures.len() / FIRST_STREAK).max(1));
    let sample = |case: &&&CaseReport| {
        let mut job = done.job.clone();
        job.assignment.tests = vec![case.test.clone()];
        (job, done.workspace.clone())
    };
    spread.take(count).map(sample).collect()
}

impl CrossCheck {
    pub async fn run(self, clinic: &Clinic, patience: Duration) -> Diagnosis {
        let mut testimony = Testimony::default();
        for sample in &self.samples {
            let attempt = sample.0.assignment.attempt;
            let Some((sibling, passed)) =
                self.try_on(&self.siblings, sample, clinic, patience).await
            else {
                break;
            };
            if !passed {
                testimony.failed_elsewhere.push((attempt, sibling));
                continue;
            }
            match self.try_on(std::slice::from_ref(&self.suspect), sample, clinic, patience).await {
                Some((_, false)) => testimony.witnesses.push(attempt),
                // The card has passed a test, and that clears it.
                _ => {
                    return Diagnosis::Healthy(Some(Testimony {
                        witnesses: Vec::new(),
                        ..testimony
                    }));
                }
            }
            if self.earlier_witnesses + testimony.witnesses.len() >= WITNESSES_TO_CONVICT {
                let test = &sample.0.assignment.tests[0];
                let reason =
                    format!("tests that pass on {sibling} keep failing on it, such as `{test}`");
                return Diagnosis::Sick(
                    self.suspect,
                    Ailment { passes_probes: true, ..Ailment::new(reason) },
                );
            }
        }
        Diagnosis::Healthy(Some(testimony))
    }

    /// Runs the test alone on one of `gpus`. Returns which, and whether it passed.
    async fn try_on(
        &self,
        gpus: &[Gpu],
        (job, workspace): &(Job, Arc<Workspace>),
        clinic: &Clinic,
        patience: Duration,
    ) -> Option<(DeviceId, bool)> {
        let folder = Scratch::create(&self.scratch, "output-").ok()?;
        let (gpu, lanes) = if job.assignment.process.runner.takes_own_lanes() {
            (gpus.first()?, Vec::new())
        } else {
            let lanes = clinic.take(gpus, 1, patience).await.ok()??;
            (gpus.iter().find(|gpu| gpu.id == *lanes[0].gpu())?, lanes)
        };
        if clinic.record_of(gpu).is_some() {
            return None;
        }
        // Dropping this future closes the supervisor's socket, which ends the test.
        let (_keep_going, cancel) = watch::channel(());
        let mut run = JobRun::new(
            job.clone(),
            vec![gpu.clone()],
            (lanes, clinic.locks.clone()),
            workspace.clone(),
            &folder,
            Cancel(cancel),
        );
        let cases = run.execute().await;
        match cases.first()?.outcome {
            Outcome::Passed => Some((gpu.id.clone(), true)),
            Outcome::Failed | Outcome::Crashed | Outcome::TimedOut => Some((gpu.id.clone(), false)),
            _ => None,
        }
    }
}
