//! Each GPU's state, and the failures that wait for it to be cleared.
//!
//! A failure is provisional until its GPU next passes a test or a cross-check or, with nothing else
//! to run, a probe. So a quarantine can still excuse it, and no verdict is ever rewritten.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use gpulane_devices::Gpu;
use gpulane_devices::health::{Quarantine, XidBlame};
use gpulane_model::protocol::GpuCondition;
use gpulane_model::{AttemptId, DeviceId, DeviceState, Outcome, Remark};
use tokio::task::JoinSet;

use super::clinic::Ailment;
use super::cross_check::{CrossCheck, FIRST_STREAK, Testimony, samples_of};
use super::examination::{Diagnosis, Examination};
use super::{CheckIn, Clinic, Intrusion, Status};
use crate::done::{Done, is_failure};

/// The streak that brings an examination doubles while the card keeps being cleared, so that a
/// commit that breaks everything does not run twice.
const LONGEST_STREAK: usize = 24;
const MOST_SAMPLES: usize = 6;

pub(crate) struct Ward {
    pub clinic: Clinic,
    charts: BTreeMap<DeviceId, Chart>,
    scratch: PathBuf,
    visits: JoinSet<Visit>,
    /// Jobs whose outcomes now stand, until the dispatcher collects them.
    released: Vec<Done>,
}

struct Chart {
    gpu: Gpu,
    status: Status,
    /// A task has the GPU, so no test may start on it.
    is_examined: bool,
    is_watched: bool,
    must_probe: bool,
    unowned_mib: Option<u32>,
    xids_seen_until: SystemTime,
    provisional: Vec<Done>,
    /// A probe has passed since the last of those.
    is_probed_clean: bool,
    /// A shard has joined those since the examination began, so it did not cover that one's GPUs.
    has_latecomer: bool,
    witnesses: HashSet<AttemptId>,
    streak_limit: usize,
}

enum Visit {
    Watched {
        gpu: DeviceId,
        status: Status,
    },
    /// `gpu` has the failures on its chart, though they may have used others too.
    Examined {
        gpu: DeviceId,
        is_final: bool,
        diagnosis: Diagnosis,
    },
}

impl Ward {
    pub fn new(gpus: &[Gpu], clinic: Clinic, scratch: PathBuf) -> Self {
        let chart = |gpu: &Gpu| Chart {
            gpu: gpu.clone(),
            status: clinic.record_of(gpu).map_or(Status::InService, Status::from),
            is_examined: false,
            is_watched: false,
            must_probe: true,
            unowned_mib: None,
            xids_seen_until: SystemTime::now(),
            provisional: Vec::new(),
            is_probed_clean: false,
            has_latecomer: false,
            witnesses: HashSet::new(),
            streak_limit: FIRST_STREAK,
        };
        let charts = gpus.iter().map(|gpu| (gpu.id.clone(), chart(gpu))).collect();
        Self { clinic, charts, scratch, visits: JoinSet::new(), released: Vec::new() }
    }

    fn chart(&mut self, gpu: &DeviceId) -> &mut Chart {
        self.charts.get_mut(gpu).expect("every GPU has a chart")
    }

    pub fn status(&self, gpu: &DeviceId) -> &Status {
        &self.charts[gpu].status
    }

    pub fn is_examined(&self, gpu: &DeviceId) -> bool {
        self.charts[gpu].is_examined
    }

    pub fn holds_a_job(&self) -> bool {
        self.charts.values().any(|chart| !chart.provisional.is_empty())
    }

    pub fn take_released(&mut self) -> Vec<Done> {
        std::mem::take(&mut self.released)
    }

    /// For a job that is about to start. A GPU is probed before its first, and before a job that
    /// is suspected of having broken another.
    pub fn check_in(&mut self, gpu: &DeviceId, is_suspect: bool, is_shared: bool) -> CheckIn {
        let chart = self.chart(gpu);
        let must_probe = std::mem::take(&mut chart.must_probe) || is_suspect;
        // Beside other tests, memory is forever being freed.
        CheckIn {
            gpu: chart.gpu.clone(),
            must_probe,
            unowned_mib: chart.unowned_mib.filter(|_| !is_shared),
        }
    }

    pub fn set_status(&mut self, gpu: &DeviceId, status: Status) {
        let chart = self.chart(gpu);
        if status != Status::InService {
            (chart.must_probe, chart.unowned_mib) = (true, None);
        }
        chart.status = status.clone();
        if let Status::Quarantined { reason, is_manual: false } = status {
            self.excuse(gpu, &reason, Some(Remark::MayHaveBrokenGpu));
        }
    }

    pub fn receive(&mut self, mut done: Done) {
        let gpus: Vec<DeviceId> = done.gpus.iter().map(|gpu| gpu.id.clone()).collect();
        for (gpu, mib) in gpus.iter().zip(&done.signs.unowned_mib) {
            self.chart(gpu).unowned_mib = Some(*mib).filter(|_| !done.needs_confirming());
        }
        if let Some(pid) = done.signs.survivor {
            // Its supervisor keeps the lock, so there can be no probe, and the outcome stands.
            let ailment = Ailment::new(format!("process {pid} survived SIGKILL"));
            done.gpus.iter().for_each(|gpu| self.quarantine(gpu, ailment.clone()));
            return self.released.push(done);
        }
        // The passes of a job that also failed may be the cases that never touch the GPU.
        let has_failed = done.report.cases.iter().any(is_failure);
        for gpu in gpus.iter().filter(|_| done.has(Outcome::Passed) && !has_failed) {
            if !self.is_examined(gpu) {
                self.chart(gpu).streak_limit = FIRST_STREAK;
                self.let_stand(gpu);
            }
        }
        if gpus.is_empty() || !done.is_in_doubt() {
            return self.released.push(done);
        }

        for (gpu, xid) in done.signs.xids.clone() {
            match xid.blame() {
                XidBlame::Hardware => {
                    self.quarantine(&self.charts[&gpu].gpu.clone(), Ailment::new(xid))
                }
                XidBlame::Contained => done.excuse(&gpu, &xid.to_string(), None),
                _ => done.note_event(&gpu, &xid),
            }
        }
        for Intrusion { gpu, span_ms, reason } in std::mem::take(&mut done.signs.intrusions) {
            let reason = format!("another process took the GPU: {reason}");
            done.excuse_during(&span_ms, &gpu, &reason, None);
        }
        let has_died = done.has(Outcome::Crashed) || done.has(Outcome::TimedOut);
        // Beside a pytest file's imports, a probe costs little.
        let is_file = done.job.is_one_process();
        let calls_for_probe = has_died || (has_failed && is_file);
        // A shared GPU is not drained for one crash, which will be repeated alone anyway.
        let is_urgent =
            (calls_for_probe && !done.needs_confirming()) || !done.signs.xids.is_empty();
        let is_final =
            gpus.len() > 1 || done.job.assignment.is_suspect || done.report.devices.is_empty();
        let chart = self.hold(&gpus[0], done);
        let is_streak = chart.provisional.len() >= chart.streak_limit;
        for gpu in &gpus {
            self.set_status(gpu, self.status(gpu).clone());
        }
        if is_urgent || is_final || is_streak {
            self.examine(&gpus[0], is_final);
        }
    }

    fn hold(&mut self, gpu: &DeviceId, done: Done) -> &Chart {
        let chart = self.chart(gpu);
        chart.has_latecomer |= chart.is_examined && done.report.devices.is_empty();
        chart.provisional.push(done);
        chart.is_probed_clean = false;
        chart
    }

    /// Clears the GPUs that have nothing else to run.
    pub fn settle_idle(&mut self, is_in_use: impl Fn(&DeviceId) -> bool) {
        let waiting = self
            .charts
            .iter()
            .filter(|(_, chart)| !chart.provisional.is_empty() && !chart.is_examined);
        let idle: Vec<DeviceId> =
            waiting.map(|(gpu, _)| gpu.clone()).filter(|gpu| !is_in_use(gpu)).collect();
        for gpu in idle {
            match self.charts[&gpu].is_probed_clean && self.cross_check(&gpu).is_none() {
                true => self.let_stand(&gpu),
                false => self.examine(&gpu, true),
            }
        }
    }

    /// The worker is stopping, so there is no time to find out more.
    pub fn let_all_stand(&mut self) {
        self.visits.abort_all();
        self.released
            .extend(self.charts.values_mut().flat_map(|chart| chart.provisional.drain(..)));
    }

    /// Looks for hardware events, and at the GPUs that are out of service. A worker in a fleet also
    /// looks at idle ones, so that the server knows of trouble before a test meets it.
    pub fn make_rounds(&mut self, is_in_use: impl Fn(&DeviceId) -> bool, looks_at_idle: bool) {
        for gpu in self.charts.values().map(|chart| chart.gpu.clone()).collect::<Vec<_>>() {
            let since =
                std::mem::replace(&mut self.chart(&gpu.id).xids_seen_until, SystemTime::now());
            let xids = self.clinic.sensors.xids_since(&gpu, since);
            if let Some(xid) = xids.iter().find(|xid| xid.blame() == XidBlame::Hardware) {
                self.quarantine(&gpu, Ailment::new(xid));
            }
            let (clinic, chart) = (self.clinic.clone(), self.chart(&gpu.id));
            let is_due =
                chart.status != Status::InService || (looks_at_idle && !is_in_use(&gpu.id));
            if is_due && !chart.is_examined && !std::mem::replace(&mut chart.is_watched, true) {
                let needed_mib =
                    if let Status::Busy { from_mib, .. } = chart.status { from_mib } else { 0 };
                let must_probe =
                    chart.status == Status::InService && std::mem::take(&mut chart.must_probe);
                self.visits.spawn(async move {
                    Visit::Watched {
                        status: clinic.look_at(&gpu, needed_mib, must_probe).await,
                        gpu: gpu.id,
                    }
                });
            }
        }
    }

    /// Ends a quarantine at an administrator's word.
    pub fn resume(&mut self, gpu: &DeviceId) {
        if self.charts.contains_key(gpu) && Quarantine::clear(&self.clinic.locks, gpu).is_ok() {
            self.set_status(gpu, Status::InService);
        }
    }

    /// The GPUs that can take no test at all.
    pub fn conditions(&self) -> Vec<GpuCondition> {
        let condition = |(id, chart): (&DeviceId, &Chart)| {
            let (state, reason) = match &chart.status {
                Status::Busy { reason, from_mib: 0 } => (DeviceState::Busy, reason),
                Status::Quarantined { reason, is_manual: true } => (DeviceState::Drained, reason),
                Status::Quarantined { reason, .. } => (DeviceState::Quarantined, reason),
                _ => return None,
            };
            Some(GpuCondition { id: id.clone(), state, reason: reason.clone() })
        };
        self.charts.iter().filter_map(condition).collect()
    }

    /// Resolves when a look at a GPU has ended.
    pub async fn next_visit(&mut self) {
        let Some(joined) = self.visits.join_next().await else {
            return std::future::pending().await;
        };
        match joined {
            Ok(Visit::Watched { gpu, status }) => {
                self.chart(&gpu).is_watched = false;
                self.set_status(&gpu, status);
            }
            Ok(Visit::Examined { gpu, is_final, diagnosis }) => {
                self.chart(&gpu).is_examined = false;
                self.act_on(&gpu, is_final, diagnosis);
            }
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_) => {}
        }
    }

    fn examine(&mut self, id: &DeviceId, is_final: bool) {
        let chart = &self.charts[id];
        let Some(last) = chart.provisional.last().filter(|_| !chart.is_examined) else { return };
        let has_died =
            (last.has(Outcome::Crashed) || last.has(Outcome::TimedOut)) && !last.needs_confirming();
        let mut gpus: Vec<(Gpu, Option<u32>)> = Vec::new();
        for gpu in
            [&chart.gpu].into_iter().chain(chart.provisional.iter().flat_map(|done| &done.gpus))
        {
            if gpus.iter().all(|(listed, _)| listed.id != gpu.id) {
                gpus.push((gpu.clone(), self.charts[&gpu.id].unowned_mib.filter(|_| has_died)));
            }
        }
        let gpu = id.clone();
        let patience =
            Duration::from_millis(last.job.context.wait_ms).max(self.clinic.settings.probe.timeout);
        let examination = Examination {
            clinic: self.clinic.clone(),
            gpus,
            patience,
            cross_check: self.cross_check(id),
        };
        self.chart(id).is_examined = true;
        self.visits.spawn(async move {
            Visit::Examined { gpu, is_final, diagnosis: examination.run().await }
        });
    }

    /// `None` unless there is a streak, or a witness, and a sibling to try the tests on.
    fn cross_check(&self, id: &DeviceId) -> Option<CrossCheck> {
        let chart = &self.charts[id];
        // A fault under sharing explains its neighbours.
        let is_explained = chart
            .provisional
            .iter()
            .any(|done| done.needs_confirming() && done.signs.has_gpu_fault());
        let failures: Vec<_> =
            chart.provisional.iter().flat_map(|done| samples_of(done, id)).collect();
        let unheard: Vec<_> = (failures.iter())
            .filter(|(job, _)| !chart.witnesses.contains(&job.assignment.attempt))
            .collect();
        // Each pytest file that fails is examined, which would get round the doubling.
        let has_a_file = failures.iter().any(|(job, _)| job.is_one_process());
        let streak = if has_a_file { chart.streak_limit } else { FIRST_STREAK };
        let is_called_for = failures.len() >= streak || !chart.witnesses.is_empty();

        let is_twin = |other: &&Chart| {
            let [a, b] = [&other.gpu, &chart.gpu].map(|gpu| (gpu.arch, &gpu.name, gpu.memory_mib));
            a == b && other.gpu.id != *id && other.status == Status::InService
        };
        let mut siblings: Vec<&Chart> = self.charts.values().filter(is_twin).collect();
        if siblings.iter().any(|other| other.provisional.is_empty()) {
            siblings.retain(|other| other.provisional.is_empty());
        }
        let samples = unheard.iter().step_by(unheard.len().div_ceil(MOST_SAMPLES).max(1));
        (is_called_for && !is_explained && !unheard.is_empty() && !siblings.is_empty()).then(|| {
            CrossCheck {
                suspect: chart.gpu.clone(),
                siblings: siblings.iter().map(|other| other.gpu.clone()).collect(),
                samples: samples.map(|&sample| sample.clone()).collect(),
                earlier_witnesses: chart.witnesses.len(),
                scratch: self.scratch.clone(),
            }
        })
    }

    fn act_on(&mut self, id: &DeviceId, is_final: bool, diagnosis: Diagnosis) {
        let has_latecomer = std::mem::take(&mut self.chart(id).has_latecomer);
        let testimony = match diagnosis {
            Diagnosis::Sick(gpu, ailment) => return self.quarantine(&gpu, ailment),
            Diagnosis::Healthy(testimony) => testimony,
        };
        let chart = self.charts.get_mut(id).expect("every GPU has a chart");
        chart.is_probed_clean = true;
        let Testimony { witnesses, failed_elsewhere } = testimony.unwrap_or_default();
        let is_streak = chart.provisional.len() >= chart.streak_limit;
        for (attempt, sibling) in &failed_elsewhere {
            for mut done in chart.provisional.extract_if(.., |done| done.attempt() == *attempt) {
                // Of a job of several, only a sample was tried.
                if done.report.cases.len() == 1 {
                    done.note(&format!("it fails on {sibling} too"));
                }
                self.released.push(done);
            }
        }
        // One witness is not enough to convict the card, and too much to clear it.
        let has_new_witness = !witnesses.is_empty();
        chart.witnesses.extend(witnesses);
        if is_streak && !has_new_witness {
            chart.streak_limit = (chart.streak_limit * 2).min(LONGEST_STREAK);
        }
        let is_shared = chart.provisional.iter().any(Done::needs_confirming);
        if has_latecomer {
            self.examine(id, true);
        } else if !has_new_witness && (is_final || is_streak || is_shared) {
            self.let_stand(id);
        }
    }

    fn let_stand(&mut self, gpu: &DeviceId) {
        let chart = self.chart(gpu);
        chart.witnesses.clear();
        let standing = std::mem::take(&mut chart.provisional);
        self.released.extend(standing);
    }

    fn quarantine(&mut self, gpu: &Gpu, ailment: Ailment) {
        let remark = (!ailment.passes_probes).then_some(Remark::MayHaveBrokenGpu);
        self.excuse(&gpu.id, &ailment.reason, remark);
        let status = self.clinic.quarantine(gpu, ailment);
        self.set_status(&gpu.id, status);
    }

    /// A job that was already suspected, and has now left sick a card that was probed just before
    /// it, is the cause. It is blamed, so that it takes no third card down.
    fn excuse(&mut self, gpu: &DeviceId, reason: &str, remark: Option<Remark>) {
        self.chart(gpu).witnesses.clear();
        let charts = self.charts.values_mut();
        let on_gpu =
            charts.flat_map(|chart| chart.provisional.extract_if(.., |done| done.used(gpu)));
        for mut done in on_gpu.collect::<Vec<_>>() {
            if done.job.assignment.is_suspect && done.signs.was_probed && remark.is_some() {
                done.note(&format!(
                    "it has left two GPUs sick, and is blamed for that; {gpu}: {reason}"
                ));
                done.doubtful().for_each(|case| case.remark = Some(Remark::BrokeGpus));
            } else {
                done.excuse(gpu, &format!("{gpu} is quarantined: {reason}"), remark);
            }
            // A job that takes its own lanes may have failed on another sick card as well.
            done.gpus.retain(|used| used.id != *gpu);
            let has_more_doubt = done.report.devices.is_empty() && done.is_in_doubt();
            match done.gpus.first().filter(|_| has_more_doubt).map(|next| next.id.clone()) {
                Some(next) => {
                    self.hold(&next, done);
                    self.examine(&next, true);
                }
                None => self.released.push(done),
            }
        }
    }
}
