//! How each run shares each architecture's GPUs, who is beside whom, and the MPS daemons.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpulane_devices::Gpu;
use gpulane_devices::locks::LockFolder;
use gpulane_devices::mps::{self, Mps};
use gpulane_model::protocol::{Assignment, Company};
use gpulane_model::{Arch, AttemptId, DeviceId, Outcome, Pin, RunContext, RunId, Share, Vendor};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::width::{Mode, Width};
use crate::backlog::Job;
use crate::done::Done;

/// Where the host's owner has set no cap. AMD's driver has only a few address spaces to give out.
const AUTO_CAP_NVIDIA: u32 = 32;
const AUTO_CAP_AMD: u32 = 4;
const MPS_LINGER: Duration = Duration::from_secs(10);
const NAMED_NEIGHBOURS: usize = 64;

pub(crate) struct Sharing {
    gpus: Vec<Gpu>,
    locks: LockFolder,
    widths: HashMap<(RunId, Arch), Width>,
    /// Only one process at a time can use these.
    exclusive: HashSet<DeviceId>,
    /// As they were when a run last began to share. The locks enforce the present ones.
    caps: HashMap<DeviceId, u32>,
    daemons: HashMap<DeviceId, (Arc<Mutex<Daemon>>, Instant)>,
    present: BTreeMap<AttemptId, Presence>,
}

#[derive(Default)]
enum Daemon {
    #[default]
    NotStarted,
    Running {
        mps: Mps,
        has_faulted: bool,
    },
    Unusable,
}

struct Presence {
    gpu: DeviceId,
    name: String,
    since: Instant,
    neighbours_at_start: u32,
    neighbours: Vec<(AttemptId, String)>,
}

/// How one job is to run. The default is alone, as it would without sharing.
#[derive(Clone, Default)]
pub(crate) struct Seat {
    pub is_shared: bool,
    pub is_lean: bool,
    pub width: u32,
    daemons: Vec<(Gpu, Arc<Mutex<Daemon>>)>,
}

pub(crate) type MpsEnvironments = Vec<(DeviceId, Vec<(String, String)>)>;

impl Sharing {
    pub fn new(gpus: Vec<Gpu>, locks: LockFolder) -> Self {
        let (widths, exclusive, caps, daemons, present) = Default::default();
        Self { gpus, locks, widths, exclusive, caps, daemons, present }
    }

    /// The width for a job of a run that shares. The first one decides the mode, and says so.
    pub fn width(&mut self, job: &Assignment, context: &RunContext) -> u32 {
        let key = (job.attempt.run, job.need.arch);
        if !self.widths.contains_key(&key) {
            let cap = |gpu: &Gpu| Some((gpu.id.clone(), self.locks.share_cap(&gpu.id)?));
            self.caps = self.gpus.iter().filter_map(cap).collect();
            self.widths.insert(key, self.choose(job, context));
        }
        self.widths[&key].lanes()
    }

    fn choose(&self, job: &Assignment, context: &RunContext) -> Width {
        let arch = job.need.arch;
        let gpus: Vec<&Gpu> = self.gpus.iter().filter(|gpu| gpu.arch == arch).collect();
        let past_ms = job.usual_ms;
        let fixed = if let Share::Lanes(lanes) = context.share { Some(lanes) } else { None };
        let is_short = past_ms.is_some_and(|ms| ms < 500);
        let no_mps = match gpus.iter().find_map(|gpu| Mps::obstacle(gpu)) {
            None if context.pin == Pin::Index => Some("MPS would renumber the GPUs".to_owned()),
            None if fixed.is_none() && context.lean_contexts && is_short => {
                Some("short tests with lean contexts gain nothing from MPS".to_owned())
            }
            obstacle => obstacle,
        };
        let mode = if no_mps.is_some() { Mode::TimeSliced } else { Mode::Mps };
        let own_cap = match (fixed, arch.vendor()) {
            (Some(_), _) => u32::MAX,
            (None, Vendor::Nvidia) => AUTO_CAP_NVIDIA,
            (None, Vendor::Amd) => AUTO_CAP_AMD,
        };
        let cap =
            gpus.iter().map(|gpu| *self.caps.get(&gpu.id).unwrap_or(&own_cap)).max().unwrap_or(1);
        let cap = if mode == Mode::Mps { cap.min(mps::MOST_CLIENTS) } else { cap };
        let width = Width::new(mode, fixed, cap, context.lean_contexts, past_ms);

        let how =
            no_mps.map_or_else(|| "under MPS".to_owned(), |why| format!("by time-slicing ({why})"));
        let why = match (fixed, past_ms.filter(|_| mode == Mode::Mps)) {
            (Some(lanes), _) if lanes > cap => ", which is the cap".to_owned(),
            (Some(_), _) => String::new(),
            (None, Some(ms)) => {
                format!(", since tests took about {ms} ms; up to {cap} as their length changes")
            }
            (None, None) => format!(", widening up to {cap} while that is faster"),
        };
        tracing::info!(
            "run {}: sharing each {arch} GPU {how}, {} tests at once{why}",
            job.attempt.run,
            width.lanes()
        );
        width
    }

    /// The most that any run puts on one GPU of each architecture.
    pub fn lanes(&self) -> BTreeMap<Arch, u32> {
        let mut lanes = BTreeMap::new();
        for ((_, arch), width) in &self.widths {
            lanes
                .entry(*arch)
                .and_modify(|most: &mut u32| *most = width.lanes().max(*most))
                .or_insert(width.lanes());
        }
        lanes
    }

    /// How many jobs of a run of this width one GPU may have.
    pub fn lanes_on(&self, gpu: &DeviceId, width: u32) -> u32 {
        let cap = if self.exclusive.contains(gpu) { Some(&1) } else { self.caps.get(gpu) };
        cap.map_or(width, |cap| width.min(*cap))
    }

    /// `gpus` are the job's own or, for one whose steps take their own lanes, all that they may.
    pub fn seat(&mut self, job: &Job, gpus: &[Gpu]) -> Seat {
        let attempt = job.assignment.attempt;
        let width =
            self.widths.get(&(attempt.run, job.assignment.need.arch)).filter(|_| job.is_shared());
        let mut seat = Seat { is_lean: job.is_lean(), width: 1, ..Seat::default() };
        let Some(width) = width else { return seat };
        (seat.is_shared, seat.width) = (true, width.lanes());
        for gpu in
            gpus.iter().filter(|gpu| width.mode == Mode::Mps && !self.exclusive.contains(&gpu.id))
        {
            let (daemon, _) = self
                .daemons
                .entry(gpu.id.clone())
                .or_insert_with(|| (Arc::default(), Instant::now()));
            seat.daemons.push((gpu.clone(), daemon.clone()));
        }
        if let ([gpu], false) = (gpus, job.assignment.process.runner.takes_own_lanes()) {
            let name = job.assignment.tests.first().cloned().unwrap_or_default();
            let mut neighbours = Vec::new();
            for (other, presence) in
                self.present.iter_mut().filter(|(_, other)| other.gpu == gpu.id)
            {
                if presence.neighbours.len() < 1024 {
                    presence.neighbours.push((attempt, name.clone()));
                }
                neighbours.push((*other, presence.name.clone()));
            }
            let (gpu, since, neighbours_at_start) =
                (gpu.id.clone(), Instant::now(), neighbours.len() as u32);
            self.present
                .insert(attempt, Presence { gpu, name, since, neighbours_at_start, neighbours });
        }
        seat
    }

    /// The job did not start after all.
    pub fn unseat(&mut self, attempt: AttemptId) {
        self.present.remove(&attempt);
    }

    /// Marks the job's cases as having had company, and returns who that was.
    pub fn leave(&mut self, done: &mut Done, seat: &Seat) -> Vec<AttemptId> {
        if done.signs.is_exclusive {
            self.exclusive.extend(done.gpus.iter().map(|gpu| gpu.id.clone()));
        }
        if !seat.is_shared && !seat.is_lean {
            return Vec::new();
        }
        let presence = self.present.remove(&done.attempt());
        let (at_start, neighbours) =
            presence.map_or((0, Vec::new()), |p| (p.neighbours_at_start, p.neighbours));
        let key = (done.attempt().run, done.job.assignment.need.arch);
        let mut width = self.widths.get_mut(&key).filter(|_| seat.is_shared);
        let timeout_ms = done.job.assignment.process.timeout_ms;
        let mut is_crowded = false;
        for case in &mut done.report.cases {
            let is_pass = case.outcome == Outcome::Passed;
            let solo_ms =
                width.as_ref().map_or(case.duration_ms, |w| w.solo_ms(case.duration_ms, at_start));
            let named = neighbours.iter().take(if is_pass { 8 } else { NAMED_NEIGHBOURS });
            let neighbours = named.map(|(_, name)| name.clone()).collect();
            case.company = Some(Company { is_shared: seat.is_shared, neighbours, solo_ms });
            if let Some(width) = width.as_mut().filter(|_| is_pass) {
                width.note_pass(case.duration_ms, at_start);
                is_crowded |= at_start > 0 && case.duration_ms > timeout_ms / 10 * 9;
            }
        }
        if is_crowded {
            self.narrow(key, "tests come close to their timeouts");
        }
        if done.signs.has_gpu_fault() && done.is_in_doubt() {
            for (_, daemon) in &seat.daemons {
                if let Ok(Daemon::Running { has_faulted, .. }) = daemon.try_lock().as_deref_mut() {
                    *has_faulted = true;
                }
            }
        }
        neighbours.into_iter().map(|(attempt, _)| attempt).collect()
    }

    pub fn narrow(&mut self, key: (RunId, Arch), why: &str) {
        if let Some(width) = self.widths.get_mut(&key)
            && width.narrow()
        {
            tracing::info!(
                "run {}: sharing at most {} at once from now on: {why}",
                key.0,
                width.lanes()
            );
        }
    }

    /// Call it about twice a second, with the runs that the worker still has.
    pub fn tick(&mut self, runs: &[RunId]) {
        self.widths.retain(|(run, _), _| runs.contains(run));
        for (&(run, arch), width) in &mut self.widths {
            for gpu in self.gpus.iter().filter(|gpu| gpu.arch == arch) {
                let here =
                    self.present.iter().filter(|(id, test)| id.run == run && test.gpu == gpu.id);
                let ages_ms: Vec<u64> =
                    here.map(|(_, test)| test.since.elapsed().as_millis() as u64).collect();
                if let Some(youngest_ms) =
                    ages_ms.iter().min().filter(|_| ages_ms.len() as u32 >= width.lanes())
                {
                    width.note_all_still_running(*youngest_ms, ages_ms.len() as u32 - 1);
                }
            }
        }
        let idle = self.daemons.extract_if(|_, (daemon, used)| {
            if Arc::strong_count(daemon) > 1 {
                *used = Instant::now();
            }
            used.elapsed() > MPS_LINGER
        });
        idle.for_each(|(_, daemon)| drop(spawn_blocking(|| drop(daemon))));
    }
}

impl Seat {
    /// The variables that send a process on each GPU to its MPS daemon, which is started or mended
    /// if need be. There is none on a card in exclusive mode, where its server would lock out
    /// the tests that run alone.
    pub async fn mps_environments(&self, is_exclusive: bool) -> MpsEnvironments {
        let mut environments = Vec::new();
        for (gpu, daemon) in self.daemons.iter().filter(|_| !is_exclusive) {
            let mut daemon = daemon.lock().await;
            if matches!(*daemon, Daemon::NotStarted | Daemon::Running { has_faulted: true, .. }) {
                let (before, gpu) = (std::mem::take(&mut *daemon), gpu.clone());
                *daemon = spawn_blocking(move || before.made_ready(&gpu))
                    .await
                    .unwrap_or(Daemon::Unusable);
            }
            if let Daemon::Running { mps, .. } = &*daemon {
                let variables = mps.client_environment().into_iter();
                environments.push((
                    gpu.id.clone(),
                    variables.map(|(name, value)| (name.to_owned(), value)).collect(),
                ));
            }
        }
        environments
    }
}

impl Daemon {
    fn made_ready(self, gpu: &Gpu) -> Self {
        let ready = match self {
            Self::Running { mut mps, .. } => mps.recover().map(|()| mps),
            _ => Mps::start(gpu),
        };
        let ready = ready.inspect_err(|error| {
            tracing::warn!("sharing {} by time-slicing: MPS failed: {error}", gpu.id)
        });
        ready.map_or(Self::Unusable, |mps| Self::Running { mps, has_faulted: false })
    }
}
