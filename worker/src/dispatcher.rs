//! Starts each job as soon as its GPUs can be had, and sees it through to the spool.
//!
//! A job that has ended passes the ward, which may blame its GPU; then its files are sent; then it
//! is confirmed alone if it needs that; and then it is reported.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::time::{Duration, Instant};

use gpulane_devices::Gpu;
use gpulane_devices::locks::Lane;
use gpulane_model::protocol::JobReport;
use gpulane_model::{AttemptId, DeviceId, Outcome, RunId};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::attachments::attach;
use crate::backlog::{Head, Job};
use crate::done::Done;
use crate::execution::{JobRun, unfinished};
use crate::gate::{Admission, Gate, Round};
use crate::health::{Status, Ward};
use crate::lane::{Cancel, Supervisor};
use crate::scratch::Scratch;
use crate::sharing::{Confirmations, Sharing};
use crate::stay::{End, Ended, Stay};
use crate::warmth::Warmth;
use crate::worker::{Control, Stop, WorkerError};
use crate::workspace::Workspaces;

/// Tickets must be kept fresh, and GPUs looked at, even when nothing happens.
const TICK: Duration = Duration::from_millis(500);

pub(crate) struct Dispatcher {
    control: Control,
    gate: Gate,
    ward: Ward,
    sharing: Sharing,
    confirmations: Confirmations,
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

impl Dispatcher {
    pub fn new(control: Control, gate: Gate, ward: Ward, workspaces: Workspaces) -> Self {
        Self {
            control,
            sharing: Sharing::new(gate.gpus.clone(), gate.locks.clone()),
            gate,
            ward,
            confirmations: Confirmations::default(),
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
        self.tick(Duration::ZERO);
        loop {
            match self.step().await {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => {
                    first_error = first_error.and(Err(error));
                    self.control.stop(Stop::Abandon);
                }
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

    /// Does what can be done, and waits for the next event. False once the worker has stopped.
    async fn step(&mut self) -> Result<bool, WorkerError> {
        let stop = self.follow_backlog();
        self.pass_on()?;
        let pause = self.start_what_fits();
        self.ward.settle_idle(|gpu| self.gate.is_in_use(gpu));
        if self.pass_on()? {
            return Ok(true);
        }
        let has_jobs =
            !self.running.is_empty() || !self.attaching.is_empty() || self.ward.holds_a_job();
        if stop.is_some() && !has_jobs {
            return Ok(false);
        }
        tokio::select! {
            Some(ended) = self.running.join_next() => self.finish(ended.map_err(io::Error::other)?),
            Some(report) = self.attaching.join_next() => self.confirm(report.map_err(io::Error::other)?),
            () = self.ward.next_visit() => {}
            () = self.workspaces.next_prepared() => {}
            () = self.control.0.wake_dispatcher.notified() => {}
            () = tokio::time::sleep(pause) => {}
        }
        Ok(true)
    }

    /// Acts on what the last sync brought, and says whether to stop.
    fn follow_backlog(&mut self) -> Option<Stop> {
        let mut state = self.control.0.state();
        for attempt in state.backlog.take_revoked() {
            self.cancels.remove(&attempt);
        }
        state.backlog.take_resumed().iter().for_each(|gpu| self.ward.resume(gpu));
        if state.stop > Some(Stop::Drain) {
            self.cancels.clear();
            self.ward.let_all_stand();
        }
        if state.backlog.set_conditions(self.ward.conditions())
            | state.backlog.set_lanes(self.sharing.lanes())
        {
            self.control.0.wake_link.notify_one();
        }
        self.gate.set_in_service(state.backlog.in_service().map(|(id, _)| id.clone()).collect());
        let runs: Vec<_> =
            state.backlog.runs().map(|(run, context)| (run, context.clone())).collect();
        self.workspaces.follow(&runs);
        state.stop
    }

    fn tick(&mut self, uptime: Duration) {
        let is_in_use = |gpu: &DeviceId| {
            self.gate.is_in_use(gpu) || self.lent.values().flatten().any(|lent| lent == gpu)
        };
        self.ward.make_rounds(is_in_use, !self.gate.gives_up);
        // An open client would stop an administrator from resetting a sick card.
        self.warmth.release_idle(is_in_use, |gpu| {
            matches!(self.ward.status(gpu), Status::Quarantined { .. })
        });
        let blocked = self.gate.blocked(&self.ward);
        let backlog = &mut self.control.0.state().backlog;
        self.sharing.tick(&backlog.runs().map(|(run, _)| run).collect::<Vec<RunId>>());
        if backlog.set_blocked(blocked) | backlog.tick(uptime.as_millis() as u64) {
            self.control.0.wake_link.notify_one();
        }
    }

    /// Returns how soon to look again.
    fn start_what_fits(&mut self) -> Duration {
        'again: loop {
            let heads =
                self.control.0.state().backlog.heads(|run| self.workspaces.get(run).is_some());
            let (mut pause, mut reserved) = (TICK, HashSet::new());
            for &head in &heads {
                if !self.control.has_time_for(head) {
                    continue 'again;
                }
                let width = self.width_of(head);
                let mut round = Round { heads: &heads, ward: &self.ward, reserved };
                let admission =
                    self.gate.admit(head, |gpu| self.sharing.lanes_on(gpu, width), &mut round);
                reserved = round.reserved;
                match admission {
                    Admission::Granted(lanes) => self.start(head, lanes),
                    Admission::Refused(reason) => {
                        let job = self.control.0.state().backlog.start(head, Vec::new());
                        if let Some(job) = job {
                            self.give_up(&job, Outcome::NotStarted, &reason);
                        }
                    }
                    Admission::Later(soonest) => {
                        pause = pause.min(soonest.unwrap_or(TICK));
                        continue;
                    }
                }
                continue 'again;
            }
            self.gate.keep_places_for(&heads);
            return pause;
        }
    }

    fn width_of(&mut self, head: Head) -> u32 {
        if !head.is_shared {
            return 1;
        }
        let backlog = &mut self.control.0.state().backlog;
        let width =
            backlog.peek(head).map_or(1, |job| self.sharing.width(&job.assignment, &job.context));
        if backlog.set_lanes(self.sharing.lanes()) {
            self.control.0.wake_link.notify_one();
        }
        width
    }

    fn start(&mut self, head: Head, lanes: Vec<Lane>) {
        let devices: Vec<DeviceId> = lanes.iter().map(|lane| lane.gpu().clone()).collect();
        let Some(original) = self.control.0.state().backlog.start(head, devices.clone()) else {
            return lanes.into_iter().for_each(Lane::release);
        };
        let mut set_up = || -> Result<_, Box<dyn std::error::Error>> {
            let workspace = self.workspaces.get(head.run).cloned().ok_or("the run has ended")??;
            let new_folder = || Scratch::create(&self.workspaces.scratch, "output-");
            let output_folder = self.empty_output_folders.pop().map_or_else(new_folder, Ok)?;
            Ok((workspace.settle_in(original.clone())?, workspace, output_folder))
        };
        let (mut job, workspace, output_folder) = match set_up().map_err(|error| error.to_string())
        {
            Ok(set_up) => set_up,
            Err(reason) => {
                lanes.into_iter().for_each(Lane::release);
                return self.give_up(&original, Outcome::Lost, &reason);
            }
        };

        let (attempt, is_suspect) = (job.assignment.attempt, job.assignment.is_suspect);
        let gpus: Vec<Gpu> = if head.takes_own_lanes {
            let in_service =
                |gpu: &&Gpu| self.ward.status(&gpu.id).keeps_off(head.memory_mib).is_none();
            let usable: Vec<Gpu> =
                self.gate.usable_for(job.assignment.need).filter(in_service).cloned().collect();
            self.lent.insert(attempt, usable.iter().map(|gpu| gpu.id.clone()).collect());
            usable
        } else {
            self.gate.gpus.iter().filter(|gpu| devices.contains(&gpu.id)).cloned().collect()
        };
        gpus.iter().for_each(|gpu| self.warmth.note_use(gpu));
        self.gate.enter(&devices, head.is_shared);
        let seat = self.sharing.seat(&job, &gpus);
        if seat.is_shared || seat.is_lean {
            self.confirmations.started(&original);
            job.assignment.tests.retain(|test| !original.assignment.alone.contains(test));
        }
        let checked = self.lent.get(&attempt).unwrap_or(&devices).iter();
        let check_ins =
            checked.map(|gpu| self.ward.check_in(gpu, is_suspect, head.is_shared)).collect();
        let (cancel, cancelled) = watch::channel(());
        self.cancels.insert(attempt, cancel);
        let locks = self.gate.locks.clone();
        let mut run =
            JobRun::new(job, gpus, (lanes, locks), workspace, &output_folder, Cancel(cancelled));
        (run.seat, run.supervisor, run.shared) =
            (seat, self.idle_supervisors.pop(), Some(self.control.0.clone()));
        self.running.spawn(
            Stay { run, original, output_folder, clinic: self.ward.clinic.clone(), check_ins }
                .run(),
        );
        self.control.0.has_news.notify_one();
    }

    fn finish(&mut self, ended: Ended) {
        let Ended { devices, seat, supervisor, unused_folder, end } = ended;
        self.idle_supervisors.extend(supervisor);
        self.empty_output_folders.extend(unused_folder);
        self.gate.leave(&devices);
        match end {
            End::TurnedAway(job, refusal) => {
                self.sharing.unseat(job.assignment.attempt);
                self.lent.remove(&job.assignment.attempt);
                self.cancels.remove(&job.assignment.attempt);
                self.ward.set_status(&refusal.gpu, refusal.status);
                self.control.0.state().backlog.put_back(*job, false);
                self.control.0.has_news.notify_one();
            }
            End::Ran(mut done) => {
                let attempt = done.attempt();
                self.lent.remove(&attempt);
                let neighbours = self.sharing.leave(&mut done, &seat);
                self.confirmations.ended(attempt, neighbours, done.signs.has_gpu_fault());
                if self.control.0.state().backlog.rest(attempt) && done.is_in_doubt() {
                    self.control.0.wake_link.notify_one();
                }
                self.ward.receive(*done);
            }
        }
    }

    /// Moves each ended job as far on as it can go. Says whether any moved.
    fn pass_on(&mut self) -> Result<bool, WorkerError> {
        let released = self.ward.take_released();
        let mut has_moved = !released.is_empty();
        let doubt = self.control.0.state().term.doubt();
        for Done { report, output_folder, cancel, .. } in released {
            match output_folder {
                None if doubt.is_zero() => self.confirm(report),
                folder => {
                    let artifacts = self.workspaces.artifacts.clone();
                    self.attaching.spawn(async move {
                        tokio::time::sleep(doubt).await;
                        let Some(folder) = folder else { return report };
                        attach(report, folder, &*artifacts, cancel).await
                    });
                }
            }
        }
        let state = self.control.0.state();
        self.confirmations.retain(|attempt| state.backlog.holds(attempt));
        drop(state);
        let mut spooled = Ok(());
        for report in self.confirmations.take_reports() {
            has_moved = true;
            spooled = spooled.and(self.report(report));
        }
        for (run, why) in self.confirmations.take_interference() {
            self.sharing.narrow(run, why);
        }
        spooled.map(|()| has_moved)
    }

    fn confirm(&mut self, report: JobReport) {
        self.cancels.remove(&report.attempt);
        if let Some(alone) = self.confirmations.receive(report) {
            self.control.0.state().backlog.put_back(alone, true);
            self.control.0.has_news.notify_one();
        }
    }

    fn give_up(&mut self, job: &Job, outcome: Outcome, reason: &str) {
        let (attempt, cases) = (job.assignment.attempt, unfinished(job, outcome, reason));
        self.confirm(JobReport {
            attempt,
            devices: Vec::new(),
            driver: None,
            cases,
            unconfirmed: None,
        });
    }

    fn report(&mut self, mut report: JobReport) -> Result<(), WorkerError> {
        let shared = &self.control.0;
        if shared.state().stop == Some(Stop::Yield) {
            shared.state().backlog.disown(report.attempt);
            shared.wake_link.notify_one();
            return Ok(());
        }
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
