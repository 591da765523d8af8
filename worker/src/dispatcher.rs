//! Starts each job as soon as its GPUs can be had, and spools what comes of it.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::time::{Duration, Instant};

use gpulane_devices::Gpu;
use gpulane_devices::locks::Lane;
use gpulane_model::protocol::JobReport;
use gpulane_model::{AttemptId, DeviceId, Outcome};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::attachments::attach;
use crate::backlog::{Head, Job};
use crate::execution::{JobRun, unfinished};
use crate::gate::{Admission, Gate};
use crate::lane::{Cancel, Supervisor};
use crate::scratch::Scratch;
use crate::warmth::Warmth;
use crate::worker::{Control, Stop, WorkerError};
use crate::workspace::Workspaces;

/// Tickets must be kept fresh, and idle GPUs let go, even when nothing happens.
const TICK: Duration = Duration::from_millis(500);

pub(crate) struct Dispatcher {
    control: Control,
    gate: Gate,
    workspaces: Workspaces,
    warmth: Warmth,
    idle_supervisors: Vec<Supervisor>,
    empty_output_folders: Vec<Scratch>,
    running: JoinSet<Ended>,
    /// Jobs that have left their GPUs, and whose files are on their way to the server.
    attaching: JoinSet<JobReport>,
    /// Dropping one cancels its job.
    cancels: BTreeMap<AttemptId, watch::Sender<()>>,
    /// The GPUs of the running jobs that take their own lanes.
    lent: BTreeMap<AttemptId, Vec<DeviceId>>,
}

struct Ended {
    report: JobReport,
    supervisor: Option<Supervisor>,
    output_folder: Scratch,
    cancel: Cancel,
}

impl Dispatcher {
    pub fn new(control: Control, gate: Gate, workspaces: Workspaces) -> Self {
        Self {
            control,
            gate,
            workspaces,
            warmth: Warmth::default(),
            idle_supervisors: Vec::new(),
            empty_output_folders: Vec::new(),
            running: JoinSet::new(),
            attaching: JoinSet::new(),
            cancels: BTreeMap::new(),
            lent: BTreeMap::new(),
        }
    }

    pub async fn run(mut self) -> Result<(), WorkerError> {
        let mut first_error = Ok(());
        let (started, mut ticked) = (Instant::now(), Instant::now());
        while self.follow_backlog().is_none()
            || !self.running.is_empty()
            || !self.attaching.is_empty()
        {
            let stepped = self.step().await;
            if stepped.is_err() && first_error.is_ok() {
                first_error = stepped;
                self.control.stop(Stop::Abandon);
            }
            if ticked.elapsed() >= TICK {
                ticked = Instant::now();
                self.tick(started.elapsed());
            }
        }
        let dismissed: Vec<_> =
            self.idle_supervisors.into_iter().map(Supervisor::dismiss).collect();
        for mut process in dismissed {
            process.wait().await?;
        }
        first_error
    }

    /// Acts on what the last sync brought, and says whether to stop.
    fn follow_backlog(&mut self) -> Option<Stop> {
        let mut state = self.control.0.state();
        for attempt in state.backlog.take_revoked() {
            self.cancels.remove(&attempt);
        }
        if state.stop > Some(Stop::Drain) {
            self.cancels.clear();
        }
        self.gate.set_in_service(state.backlog.in_service().map(|(id, _)| id.clone()).collect());
        let runs: Vec<_> =
            state.backlog.runs().map(|(run, context)| (run, context.clone())).collect();
        self.workspaces.follow(&runs);
        state.stop
    }

    fn tick(&mut self, uptime: Duration) {
        let is_lent = |gpu: &DeviceId| self.lent.values().any(|lent| lent.contains(gpu));
        self.warmth.release_idle(|gpu| self.gate.is_in_use(gpu) || is_lent(gpu));
        let blocked = self.gate.blocked();
        let backlog = &mut self.control.0.state().backlog;
        if backlog.set_blocked(blocked) | backlog.tick(uptime.as_millis() as u64) {
            self.control.0.wake_link.notify_one();
        }
    }

    async fn step(&mut self) -> Result<(), WorkerError> {
        let pause = self.start_what_fits()?;
        tokio::select! {
            Some(ended) = self.running.join_next() => self.finish(ended.map_err(io::Error::other)?)?,
            Some(report) = self.attaching.join_next() => self.report(report.map_err(io::Error::other)?)?,
            () = self.workspaces.next_prepared() => {}
            () = self.control.0.wake_dispatcher.notified() => {}
            () = tokio::time::sleep(pause) => {}
        }
        Ok(())
    }

    /// Returns how soon to look again.
    fn start_what_fits(&mut self) -> Result<Duration, WorkerError> {
        'again: loop {
            let heads =
                self.control.0.state().backlog.heads(|run| self.workspaces.get(run).is_some());
            let mut pause = TICK;
            let mut reserved = HashSet::new();
            for &head in &heads {
                match self.gate.admit(head, &mut reserved) {
                    Admission::Granted(lanes) => self.start(head, lanes)?,
                    Admission::Refused(reason) => {
                        let job = self.control.0.state().backlog.start(head, Vec::new());
                        job.map_or(Ok(()), |job| self.give_up(&job, Outcome::NotStarted, &reason))?;
                    }
                    Admission::Later(soonest) => {
                        pause = pause.min(soonest.unwrap_or(TICK));
                        continue;
                    }
                }
                continue 'again;
            }
            self.gate.keep_places_for(&heads);
            return Ok(pause);
        }
    }

    fn start(&mut self, head: Head, lanes: Vec<Lane>) -> Result<(), WorkerError> {
        let devices: Vec<DeviceId> = lanes.iter().map(|lane| lane.gpu().clone()).collect();
        let Some(job) = self.control.0.state().backlog.start(head, devices.clone()) else {
            lanes.into_iter().for_each(Lane::release);
            return Ok(());
        };
        let mut set_up = || -> Result<_, Box<dyn std::error::Error>> {
            let workspace = self.workspaces.get(head.run).cloned().ok_or("the run has ended")??;
            let new_folder = || Scratch::create(&self.workspaces.scratch, "output-");
            let output_folder = self.empty_output_folders.pop().map_or_else(new_folder, Ok)?;
            Ok((workspace.settle_in(job.clone())?, workspace, output_folder))
        };
        let (job, workspace, output_folder) = match set_up().map_err(|error| error.to_string()) {
            Ok(set_up) => set_up,
            Err(reason) => {
                lanes.into_iter().for_each(Lane::release);
                return self.give_up(&job, Outcome::Lost, &reason);
            }
        };

        let gpus: Vec<Gpu> = if job.assignment.process.runner.takes_own_lanes() {
            let usable: Vec<Gpu> = self.gate.usable_for(job.assignment.need).cloned().collect();
            self.lent
                .insert(job.assignment.attempt, usable.iter().map(|gpu| gpu.id.clone()).collect());
            usable
        } else {
            self.gate.gpus.iter().filter(|gpu| devices.contains(&gpu.id)).cloned().collect()
        };
        gpus.iter().for_each(|gpu| self.warmth.note_use(gpu));
        self.gate.enter(&devices);
        let (attempt, driver) =
            (job.assignment.attempt, gpus.first().and_then(|gpu| gpu.driver.clone()));
        let (cancel, cancelled) = watch::channel(());
        self.cancels.insert(attempt, cancel);
        let mut run = JobRun {
            job,
            gpus,
            lanes,
            locks: self.gate.locks.clone(),
            workspace,
            output_folder: output_folder.path().to_owned(),
            supervisor: self.idle_supervisors.pop(),
            cancel: Cancel(cancelled),
            shared: self.control.0.clone(),
        };
        self.running.spawn(async move {
            let report = JobReport { attempt, devices, driver, cases: run.execute().await };
            Ended { report, supervisor: run.supervisor, output_folder, cancel: run.cancel }
        });
        self.control.0.has_news.notify_one();
        Ok(())
    }

    fn finish(&mut self, ended: Ended) -> Result<(), WorkerError> {
        let Ended { report, supervisor, output_folder, cancel } = ended;
        self.idle_supervisors.extend(supervisor);
        self.gate.leave(&report.devices);
        self.lent.remove(&report.attempt);
        if output_folder.is_untouched() {
            self.empty_output_folders.push(output_folder);
            return self.report(report);
        }
        let artifacts = self.workspaces.artifacts.clone();
        self.attaching
            .spawn(async move { attach(report, output_folder, &*artifacts, cancel).await });
        Ok(())
    }

    fn give_up(&mut self, job: &Job, outcome: Outcome, reason: &str) -> Result<(), WorkerError> {
        let (attempt, cases) = (job.assignment.attempt, unfinished(job, outcome, reason));
        self.report(JobReport { attempt, devices: Vec::new(), driver: None, cases })
    }

    fn report(&mut self, mut report: JobReport) -> Result<(), WorkerError> {
        let shared = &self.control.0;
        self.cancels.remove(&report.attempt);
        if shared.state().stop == Some(Stop::Abandon) {
            for case in report.cases.iter_mut().filter(|case| case.outcome == Outcome::Cancelled) {
                (case.outcome, case.notes) = (Outcome::Lost, vec!["its worker was stopped".into()]);
            }
        }
        let spooled = shared.spool().append(&report);
        let is_running_dry = shared.state().backlog.finish(report.attempt);
        if is_running_dry { &shared.wake_link } else { &shared.has_news }.notify_one();
        Ok(spooled?)
    }
}
