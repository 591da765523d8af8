//! Starts each job as soon as its GPUs can be had, and spools what comes of it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use gpulane_devices::Gpu;
use gpulane_devices::locks::{Lane, LockFolder, Share, Turn, Waiter, Want};
use gpulane_model::protocol::{CaseReport, JobReport};
use gpulane_model::{AttemptId, DeviceId, Need, Outcome, RunId};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::backlog::{Head, Job};
use crate::judge::judge;
use crate::lane::Supervisor;
use crate::launch::launch_for;
use crate::supervisor::Launch;
use crate::warmth::Warmth;
use crate::worker::{Shared, Stop, WorkerError, host_slots};

/// Tickets must be kept fresh, and idle GPUs let go, even when nothing happens.
const TICK: Duration = Duration::from_secs(1);
const SAY_WAITING_AFTER: Duration = Duration::from_secs(2);

pub(crate) struct Dispatcher {
    shared: Arc<Shared>,
    gpus: Vec<Gpu>,
    locks: LockFolder,
    /// Kept here as well as in the locks, which exclude nobody once their file is deleted.
    in_use: HashSet<DeviceId>,
    free_host_slots: u32,
    queues: BTreeMap<Need, Queue>,
    idle_supervisors: Vec<Supervisor>,
    running: JoinSet<Ended>,
    /// Dropping one cancels its job.
    cancels: BTreeMap<AttemptId, oneshot::Sender<()>>,
    warmth: Warmth,
}

/// One class of jobs, waiting for the locks.
struct Queue {
    waiter: Waiter,
    gpus: Vec<DeviceId>,
    said_waiting: bool,
    /// Runs whose wait is over. Their later jobs do not each wait as long again.
    out_of_patience: BTreeSet<RunId>,
}

struct Ended {
    report: JobReport,
    supervisor: Option<Supervisor>,
}

enum Admission {
    Granted(Vec<Lane>),
    Refused(String),
    Later(Duration),
}

impl Dispatcher {
    pub fn new(shared: Arc<Shared>, gpus: Vec<Gpu>, locks: LockFolder) -> Self {
        Self {
            shared,
            gpus,
            locks,
            in_use: HashSet::new(),
            free_host_slots: host_slots(),
            queues: BTreeMap::new(),
            idle_supervisors: Vec::new(),
            running: JoinSet::new(),
            cancels: BTreeMap::new(),
            warmth: Warmth::default(),
        }
    }

    pub async fn run(mut self) -> Result<(), WorkerError> {
        let mut first_error = Ok(());
        let mut ticked = Instant::now();
        loop {
            let stop = self.obey_stops();
            if stop.is_some() && self.running.is_empty() {
                break;
            }
            let stepped = self.step().await;
            if stepped.is_err() && first_error.is_ok() {
                first_error = stepped;
                crate::Control(self.shared.clone()).stop(Stop::Cancel);
            }
            if ticked.elapsed() >= TICK {
                ticked = Instant::now();
                self.warmth.release_idle(|gpu| self.in_use.contains(gpu));
            }
        }
        let dismissed: Vec<_> =
            self.idle_supervisors.into_iter().map(Supervisor::dismiss).collect();
        for mut process in dismissed {
            process.wait().await?;
        }
        first_error
    }

    fn obey_stops(&mut self) -> Option<Stop> {
        let mut state = self.shared.state();
        for attempt in state.backlog.take_revoked() {
            self.cancels.remove(&attempt);
        }
        if state.stop == Some(Stop::Cancel) {
            self.cancels.clear();
        }
        state.stop
    }

    async fn step(&mut self) -> Result<(), WorkerError> {
        let pause = self.start_what_fits()?;
        tokio::select! {
            Some(ended) = self.running.join_next() => {
                let ended = ended.map_err(io::Error::other)?;
                self.idle_supervisors.extend(ended.supervisor);
                self.free_host_slots += u32::from(ended.report.devices.is_empty());
                ended.report.devices.iter().for_each(|gpu| _ = self.in_use.remove(gpu));
                self.cancels.remove(&ended.report.attempt);
                self.report(&ended.report)?;
            }
            () = self.shared.wake_dispatcher.notified() => {}
            () = tokio::time::sleep(pause) => {}
        }
        Ok(())
    }

    /// Returns how soon to look again.
    fn start_what_fits(&mut self) -> Result<Duration, WorkerError> {
        'again: loop {
            let heads = self.shared.state().backlog.heads();
            let mut pause = TICK;
            let mut reserved = HashSet::new();
            for &head in &heads {
                match self.admit(head, &mut reserved) {
                    Admission::Granted(lanes) => self.start(head, lanes),
                    Admission::Refused(reason) => self.refuse(head, &reason)?,
                    Admission::Later(soonest) => {
                        pause = pause.min(soonest);
                        continue;
                    }
                }
                continue 'again;
            }
            for (class, queue) in &mut self.queues {
                if heads.iter().all(|head| head.class != *class) {
                    queue.waiter.leave();
                }
            }
            return Ok(pause);
        }
    }

    /// `reserved` gathers the GPUs that an earlier job is waiting to have together. Later jobs may
    /// pass it only while another process is what holds it up.
    fn admit(&mut self, head: Head, reserved: &mut HashSet<DeviceId>) -> Admission {
        if head.class.gpus == 0 {
            let has_room = self.free_host_slots > 0;
            return if has_room { Admission::Granted(Vec::new()) } else { Admission::Later(TICK) };
        }
        let new_queue = || Queue::new(head.class, &self.gpus, &self.locks);
        let queue = self.queues.entry(head.class).or_insert_with(new_queue);
        let in_own_use = |gpu: &DeviceId| self.in_use.contains(gpu) || reserved.contains(gpu);
        match queue.waiter.try_take(in_own_use) {
            Err(error) => Admission::Refused(error.to_string()),
            Ok(Turn::Granted(lanes)) => {
                queue.said_waiting = false;
                queue.out_of_patience.clear();
                Admission::Granted(lanes)
            }
            Ok(Turn::AfterOwnTests) => {
                if head.class.gpus > 1 {
                    reserved.extend(queue.gpus.iter().cloned());
                }
                Admission::Later(TICK)
            }
            Ok(Turn::AfterOthers(pause)) => {
                let has_a_way = head.class.gpus == 1 && queue.gpus.iter().any(in_own_use);
                match has_a_way {
                    true => Admission::Later(pause),
                    false => queue.shut_out(head, pause, &self.locks),
                }
            }
        }
    }

    fn start(&mut self, head: Head, lanes: Vec<Lane>) {
        let devices: Vec<DeviceId> = lanes.iter().map(|lane| lane.gpu().clone()).collect();
        let Some(job) = self.shared.state().backlog.start(head, devices.clone()) else {
            return lanes.into_iter().for_each(Lane::release);
        };
        let gpus: Vec<&Gpu> = self.gpus.iter().filter(|gpu| devices.contains(&gpu.id)).collect();
        gpus.iter().for_each(|gpu| self.warmth.note_use(gpu));
        self.in_use.extend(devices.iter().cloned());
        self.free_host_slots -= u32::from(devices.is_empty());

        let mut launch =
            launch_for(&job, &gpus, Path::new(job.context.root.as_deref().unwrap_or("/")));
        launch.enclosure = crate::exec::Enclosure::of_lanes(
            gpus.iter().map(|&g| g.clone()).collect(),
            &lanes,
            job.context.pin,
        );
        let driver = gpus.first().and_then(|gpu| gpu.driver.clone());
        let attempt = job.assignment.attempt;
        let (cancel, cancelled) = oneshot::channel();
        self.cancels.insert(attempt, cancel);
        let supervisor = self.idle_supervisors.pop();
        self.running.spawn(async move {
            let (cases, supervisor) = execute(job, launch, lanes, supervisor, cancelled).await;
            Ended { report: JobReport { attempt, devices, driver, cases }, supervisor }
        });
        self.shared.has_news.notify_one();
    }

    fn refuse(&mut self, head: Head, reason: &str) -> Result<(), WorkerError> {
        let Some(job) = self.shared.state().backlog.start(head, Vec::new()) else { return Ok(()) };
        let attempt = job.assignment.attempt;
        let cases = unfinished(job, Outcome::NotStarted, reason);
        self.report(&JobReport { attempt, devices: Vec::new(), driver: None, cases })
    }

    fn report(&self, report: &JobReport) -> Result<(), WorkerError> {
        let spooled = self.shared.spool().append(report);
        let is_running_dry = self.shared.state().backlog.finish(report.attempt);
        if is_running_dry { &self.shared.wake_link } else { &self.shared.has_news }.notify_one();
        Ok(spooled?)
    }
}

impl Queue {
    fn new(class: Need, gpus: &[Gpu], locks: &LockFolder) -> Self {
        let fits = |gpu: &&Gpu| class.accepts(gpu.card());
        let accepted: Vec<_> =
            gpus.iter().filter(fits).map(|g| (g.id.clone(), g.memory_mib)).collect();
        Self {
            gpus: accepted.iter().map(|(id, _)| id.clone()).collect(),
            waiter: Waiter::new(
                locks,
                Want { accepted, count: class.gpus as usize, share: Share::Whole },
            ),
            said_waiting: false,
            out_of_patience: BTreeSet::new(),
        }
    }

    /// Other processes have the GPUs: says so once, and gives up when the run's wait is over.
    fn shut_out(&mut self, head: Head, pause: Duration, locks: &LockFolder) -> Admission {
        let waited = self.waiter.waited();
        let wanted = Need { memory_mib: 0, ..head.class };
        if waited >= Duration::from_millis(head.wait_ms) || self.out_of_patience.contains(&head.run)
        {
            self.out_of_patience.insert(head.run);
            let seconds = head.wait_ms as f64 / 1000.0;
            return Admission::Refused(format!(
                "waited {seconds}s for {wanted}, which other processes hold (see --wait)"
            ));
        }
        if waited > SAY_WAITING_AFTER && !std::mem::replace(&mut self.said_waiting, true) {
            let folder = locks.path().display();
            tracing::info!("waiting for {wanted}: other processes hold the locks in {folder}");
        }
        Admission::Later(pause)
    }
}

async fn execute(
    job: Job,
    launch: Launch,
    lanes: Vec<Lane>,
    supervisor: Option<Supervisor>,
    cancelled: oneshot::Receiver<()>,
) -> (Vec<CaseReport>, Option<Supervisor>) {
    let started_at_ms = now_ms();
    let locks: Vec<BorrowedFd> = lanes.iter().flat_map(Lane::descriptors).collect();
    let supervised = async {
        let mut supervisor = supervisor.map_or_else(Supervisor::start, Ok)?;
        io::Result::Ok((supervisor.run(launch.clone(), &locks, cancelled).await?, supervisor))
    };
    let (execution, supervisor) = match supervised.await {
        Ok(ended) => ended,
        Err(error) => {
            let note = format!("the test's supervisor process died or did not start: {error}");
            return (unfinished(job, Outcome::Lost, &note), None);
        }
    };
    let supervisor = execution.survivors.is_empty().then_some(supervisor);
    let test = job.assignment.tests.into_iter().next().unwrap_or_default();
    let mut case = judge(test, &launch, execution, started_at_ms);
    for file in lanes.iter().filter_map(Lane::deleted_file) {
        let note = format!(
            "the lock file {} was deleted while held, so another process may have used the GPU too",
            file.display()
        );
        tracing::warn!("{note}");
        case.notes.push(note);
    }
    (vec![case], supervisor)
}

fn unfinished(job: Job, outcome: Outcome, note: &str) -> Vec<CaseReport> {
    let case = |test| CaseReport::unfinished(test, outcome, note.to_owned(), now_ms());
    job.assignment.tests.into_iter().map(case).collect()
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
