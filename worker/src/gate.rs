//! Decides when a job may have its GPUs: one waiter for each class of jobs, at the host's locks.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use gpulane_devices::Gpu;
use gpulane_devices::locks::{Lane, LockFolder, Share, Turn, Waiter, Want};
use gpulane_model::{DeviceId, Need, RunId};

use crate::backlog::Head;
use crate::worker::host_slots;

const SAY_WAITING_AFTER: Duration = Duration::from_secs(2);
/// A worker that gives its jobs back soon asks again, and keeps its place meanwhile.
const KEEP_PLACE_FOR: Duration = Duration::from_millis(3500);

pub(crate) struct Gate {
    pub gpus: Vec<Gpu>,
    pub locks: LockFolder,
    /// In a fleet the server keeps the deadline, since another worker may run the job.
    gives_up: bool,
    in_service: Vec<DeviceId>,
    /// Kept here as well as in the locks, which exclude nobody once their file is deleted.
    in_use: HashSet<DeviceId>,
    free_host_slots: u32,
    queues: BTreeMap<Need, Queue>,
}

struct Queue {
    waiter: Waiter,
    gpus: Vec<DeviceId>,
    last_wanted: Instant,
    /// Other processes have kept it waiting for a while.
    is_blocked: bool,
    /// Runs whose wait is over. Their later jobs do not each wait as long again.
    out_of_patience: BTreeSet<RunId>,
}

pub(crate) enum Admission {
    Granted(Vec<Lane>),
    Refused(String),
    /// With how soon to ask again, if no test of our own will end the wait.
    Later(Option<Duration>),
}

impl Gate {
    pub fn new(gpus: Vec<Gpu>, locks: LockFolder, gives_up: bool) -> Self {
        Self {
            in_service: gpus.iter().map(|gpu| gpu.id.clone()).collect(),
            gpus,
            locks,
            gives_up,
            in_use: HashSet::new(),
            free_host_slots: host_slots(),
            queues: BTreeMap::new(),
        }
    }

    pub fn set_in_service(&mut self, gpus: Vec<DeviceId>) {
        if self.in_service != gpus {
            self.in_service = gpus;
            self.queues.clear();
        }
    }

    /// `reserved` gathers the GPUs that an earlier job is waiting to have together. Later jobs may
    /// pass it only while another process is what holds it up.
    pub fn admit(&mut self, head: Head, reserved: &mut HashSet<DeviceId>) -> Admission {
        if head.class.gpus == 0 || head.takes_own_lanes {
            let has_room = self.free_host_slots > 0
                && self.usable_for(head.class).count() >= head.class.gpus as usize;
            return if has_room { Admission::Granted(Vec::new()) } else { Admission::Later(None) };
        }
        let usable = self.gpus.iter().filter(|gpu| self.in_service.contains(&gpu.id));
        let queue = self
            .queues
            .entry(head.class)
            .or_insert_with(|| Queue::new(head.class, usable, &self.locks));
        queue.last_wanted = Instant::now();
        let in_own_use = |gpu: &DeviceId| self.in_use.contains(gpu) || reserved.contains(gpu);
        match queue.waiter.try_take(in_own_use) {
            Err(error) => Admission::Refused(error.to_string()),
            Ok(Turn::Granted(lanes)) => {
                queue.is_blocked = false;
                queue.out_of_patience.clear();
                Admission::Granted(lanes)
            }
            Ok(Turn::AfterOwnTests) => {
                if head.class.gpus > 1 {
                    reserved.extend(queue.gpus.iter().cloned());
                }
                queue.is_blocked = false;
                Admission::Later(None)
            }
            Ok(Turn::AfterOthers(pause)) => {
                let has_a_way = head.class.gpus == 1 && queue.gpus.iter().any(in_own_use);
                let refusal =
                    if has_a_way { None } else { queue.shut_out(head, self.gives_up, &self.locks) };
                refusal.map_or(Admission::Later(Some(pause)), Admission::Refused)
            }
        }
    }

    /// The GPUs that a job which takes its own lanes may choose from.
    pub fn usable_for(&self, need: Need) -> impl Iterator<Item = &Gpu> {
        let fits = move |gpu: &&Gpu| need.gpus > 0 && need.accepts(gpu.card());
        self.gpus.iter().filter(fits).filter(|gpu| self.in_service.contains(&gpu.id))
    }

    /// Call it for each job that starts. No GPUs means a host-only step.
    pub fn enter(&mut self, gpus: &[DeviceId]) {
        self.in_use.extend(gpus.iter().cloned());
        self.free_host_slots -= u32::from(gpus.is_empty());
    }

    pub fn leave(&mut self, gpus: &[DeviceId]) {
        self.in_use.retain(|gpu| !gpus.contains(gpu));
        self.free_host_slots += u32::from(gpus.is_empty());
    }

    pub fn is_in_use(&self, gpu: &DeviceId) -> bool {
        self.in_use.contains(gpu)
    }

    /// Gives up the places of the classes that have no job.
    pub fn keep_places_for(&mut self, heads: &[Head]) {
        for (class, queue) in &mut self.queues {
            let will_be_back = queue.is_blocked && queue.last_wanted.elapsed() < KEEP_PLACE_FOR;
            if !will_be_back && heads.iter().all(|head| head.class != *class) {
                queue.waiter.leave();
                queue.is_blocked = false;
            }
        }
    }

    /// The GPUs that other processes are keeping from us.
    pub fn blocked(&self) -> Vec<DeviceId> {
        let wanted =
            self.queues.values().filter(|queue| queue.is_blocked).flat_map(|queue| &queue.gpus);
        let wanted: BTreeSet<&DeviceId> = wanted.filter(|gpu| !self.in_use.contains(gpu)).collect();
        wanted.into_iter().filter(|gpu| self.locks.is_held(gpu).unwrap_or(true)).cloned().collect()
    }
}

impl Queue {
    fn new<'a>(class: Need, gpus: impl Iterator<Item = &'a Gpu>, locks: &LockFolder) -> Self {
        let gpus = gpus.filter(|gpu| class.accepts(gpu.card()));
        let accepted: Vec<_> = gpus.map(|gpu| (gpu.id.clone(), gpu.memory_mib)).collect();
        Self {
            gpus: accepted.iter().map(|(id, _)| id.clone()).collect(),
            waiter: Waiter::new(
                locks,
                Want { accepted, count: class.gpus as usize, share: Share::Whole },
            ),
            last_wanted: Instant::now(),
            is_blocked: false,
            out_of_patience: BTreeSet::new(),
        }
    }

    /// Other processes have the GPUs: says so once, and gives a reason when the run's wait is over.
    fn shut_out(&mut self, head: Head, gives_up: bool, locks: &LockFolder) -> Option<String> {
        let waited = self.waiter.waited();
        let wanted = Need { memory_mib: 0, ..head.class };
        let is_over = waited >= Duration::from_millis(head.wait_ms)
            || self.out_of_patience.contains(&head.run);
        if gives_up && is_over {
            self.out_of_patience.insert(head.run);
            let seconds = head.wait_ms as f64 / 1000.0;
            return Some(format!(
                "waited {seconds}s for {wanted}, which other processes hold (see --wait)"
            ));
        }
        if waited > SAY_WAITING_AFTER && !std::mem::replace(&mut self.is_blocked, true) {
            let folder = locks.path().display();
            tracing::info!("waiting for {wanted}: other processes hold the locks in {folder}");
        }
        None
    }
}
