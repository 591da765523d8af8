//! Decides when a job may have its GPUs: one waiter for each class of jobs, at the host's locks.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use gpulane_devices::Gpu;
use gpulane_devices::locks::{Lane, LockFolder, Share, Turn, Waiter, Want};
use gpulane_model::{DeviceId, Need, RunId};

use crate::backlog::Head;
use crate::health::{Status, Ward};
use crate::worker::host_slots;

const SAY_WAITING_AFTER: Duration = Duration::from_secs(2);
/// A worker that gives its jobs back soon asks again, and keeps its place meanwhile.
const KEEP_PLACE_FOR: Duration = Duration::from_millis(3500);
/// How long one run's lanes may fill a GPU while another run waits to have it whole.
const SHARED_STINT: Duration = Duration::from_secs(2);

pub(crate) struct Gate {
    pub gpus: Vec<Gpu>,
    pub locks: LockFolder,
    /// In a fleet the server keeps the deadline, since another worker may run the job.
    pub gives_up: bool,
    in_service: Vec<DeviceId>,
    /// Kept here as well as in the locks, which exclude nobody once their file is deleted.
    loads: HashMap<DeviceId, Load>,
    free_host_slots: u32,
    queues: BTreeMap<(Need, bool), Queue>,
}

/// Our own jobs on one GPU.
#[derive(Debug, Clone, Copy, Default)]
struct Load {
    jobs: u32,
    is_whole: bool,
}

struct Queue {
    waiter: Waiter,
    gpus: Vec<DeviceId>,
    last_wanted: Instant,
    /// Since when its first job has waited, for whatever reason.
    waiting_since: Option<Instant>,
    /// Since when too few of its GPUs have been in service.
    withheld_since: Option<Instant>,
    /// Other processes have kept it waiting for a while.
    is_blocked: bool,
    /// Runs whose wait is over. Their later jobs do not each wait as long again.
    out_of_patience: BTreeSet<RunId>,
}

/// One pass over the heads, in their order.
pub(crate) struct Round<'a> {
    pub heads: &'a [Head],
    pub ward: &'a Ward,
    /// GPUs that an earlier job is waiting to have whole. Later jobs may pass it only while
    /// another process is what holds it up.
    pub reserved: HashSet<DeviceId>,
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
            loads: HashMap::new(),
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

    /// `lanes_on` says how many jobs like this one a GPU may have at once.
    pub fn admit(
        &mut self,
        head: Head,
        lanes_on: impl Fn(&DeviceId) -> u32,
        round: &mut Round,
    ) -> Admission {
        let without_gpus = match self.free_host_slots {
            0 => Admission::Later(None),
            _ => Admission::Granted(Vec::new()),
        };
        if head.class.gpus == 0 {
            return without_gpus;
        }
        let usable = self.gpus.iter().filter(|gpu| self.in_service.contains(&gpu.id));
        let queue = (self.queues.entry((head.class, head.is_shared)))
            .or_insert_with(|| Queue::new(head.class, usable, &self.locks));
        queue.last_wanted = Instant::now();
        if let Some(admission) = queue.withheld(head, round.ward, self.gives_up) {
            return admission;
        }
        if head.takes_own_lanes {
            return without_gpus;
        }

        let load = |gpu: &DeviceId| self.loads.get(gpu).copied().unwrap_or_default();
        if head.is_shared {
            let width = queue.gpus.iter().map(&lanes_on).max().unwrap_or(1);
            queue.waiter.set_share(Share::Slot { width, memory_mib: head.memory_mib });
            queue.waiter.prefer(|gpu| load(gpu).jobs);
        }
        let is_ours = |gpu: &DeviceId| {
            load(gpu).jobs > 0 || round.ward.is_examined(gpu) || round.reserved.contains(gpu)
        };
        let is_closed = |gpu: &DeviceId| {
            let has_no_room = load(gpu).is_whole || load(gpu).jobs >= lanes_on(gpu);
            let is_spoken_for = round.ward.is_examined(gpu) || round.reserved.contains(gpu);
            has_no_room
                || is_spoken_for
                || round.ward.status(gpu).keeps_off(head.memory_mib).is_some()
        };
        let turn = queue.waiter.try_take(is_closed);
        // Our ticket would keep the examination from the GPU that we are keeping for it.
        if queue.gpus.iter().any(|gpu| round.ward.is_examined(gpu)) {
            queue.waiter.leave();
        }
        let waited = queue.waiting_since.get_or_insert_with(Instant::now).elapsed();
        match turn {
            Err(error) => Admission::Refused(error.to_string()),
            Ok(Turn::Granted(lanes)) => {
                (queue.is_blocked, queue.waiting_since) = (false, None);
                queue.out_of_patience.clear();
                Admission::Granted(lanes)
            }
            Ok(Turn::AfterOwnTests) => {
                // A run's own lanes are not drained for it: its lone tests gather into a batch.
                let has_a_rival =
                    round.heads.iter().any(|other| other.is_shared && other.run != head.run);
                if head.class.gpus > 1 {
                    round.reserved.extend(queue.gpus.iter().cloned());
                } else if !head.is_shared && has_a_rival && waited > SHARED_STINT {
                    round
                        .reserved
                        .extend(queue.gpus.iter().min_by_key(|gpu| load(gpu).jobs).cloned());
                }
                queue.is_blocked = false;
                Admission::Later(None)
            }
            Ok(Turn::AfterOthers(pause)) => {
                let has_a_way = head.class.gpus == 1 && queue.gpus.iter().any(is_ours);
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
    pub fn enter(&mut self, gpus: &[DeviceId], is_shared: bool) {
        for gpu in gpus {
            let load = self.loads.entry(gpu.clone()).or_default();
            *load = Load { jobs: load.jobs + 1, is_whole: !is_shared };
        }
        self.free_host_slots -= u32::from(gpus.is_empty());
    }

    pub fn leave(&mut self, gpus: &[DeviceId]) {
        for gpu in gpus {
            self.loads.entry(gpu.clone()).and_modify(|load| load.jobs -= 1);
        }
        self.loads.retain(|_, load| load.jobs > 0);
        self.free_host_slots += u32::from(gpus.is_empty());
    }

    pub fn is_in_use(&self, gpu: &DeviceId) -> bool {
        self.loads.contains_key(gpu)
    }

    /// Gives up the places of the classes that have no job.
    pub fn keep_places_for(&mut self, heads: &[Head]) {
        for (class, queue) in &mut self.queues {
            let will_be_back = queue.is_blocked && queue.last_wanted.elapsed() < KEEP_PLACE_FOR;
            if !will_be_back && heads.iter().all(|head| (head.class, head.is_shared) != *class) {
                queue.waiter.leave();
                (queue.is_blocked, queue.waiting_since, queue.withheld_since) = (false, None, None);
            }
        }
    }

    /// The GPUs that other processes are keeping from us.
    pub fn blocked(&self, ward: &Ward) -> Vec<DeviceId> {
        let wanted =
            self.queues.values().filter(|queue| queue.is_blocked).flat_map(|queue| &queue.gpus);
        let wanted: BTreeSet<&DeviceId> = wanted.filter(|gpu| !self.is_in_use(gpu)).collect();
        let is_kept = |gpu: &&DeviceId| {
            *ward.status(gpu) != Status::InService || self.locks.is_held(gpu).unwrap_or(true)
        };
        wanted.into_iter().filter(is_kept).cloned().collect()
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
            waiting_since: None,
            withheld_since: None,
            is_blocked: false,
            out_of_patience: BTreeSet::new(),
        }
    }

    /// What becomes of a job for which too few GPUs are in service. `None` if enough are.
    fn withheld(&mut self, head: Head, ward: &Ward, gives_up: bool) -> Option<Admission> {
        let why = |gpu: &DeviceId| {
            Some(format!("{gpu} {}", ward.status(gpu).keeps_off(head.memory_mib)?))
        };
        let reasons: Vec<String> = self.gpus.iter().filter_map(why).collect();
        if self.gpus.len() - reasons.len() >= head.class.gpus as usize {
            self.withheld_since = None;
            return None;
        }
        self.waiter.leave();
        // A foreign process is waited for like a lock; a sick card only through its next probes.
        let worth_waiting = |gpu| match ward.status(gpu) {
            Status::Busy { .. } => Duration::MAX,
            Status::Quarantined { is_manual: false, .. } => ward.clinic.settings.probe_interval * 3,
            _ => Duration::ZERO,
        };
        let patience = self.gpus.iter().map(worth_waiting).max().unwrap_or_default();
        let waited = self.withheld_since.get_or_insert_with(Instant::now).elapsed();
        let what = format!("{}: {}", Need { memory_mib: 0, ..head.class }, reasons.join("; "));
        if gives_up && self.is_over(head, waited, patience) {
            return Some(Admission::Refused(format!("gave up waiting for {what}")));
        }
        if !std::mem::replace(&mut self.is_blocked, true) {
            tracing::info!("waiting for {what}");
        }
        Some(Admission::Later(None))
    }

    /// Other processes have the locks: says so once, and gives a reason when the run's wait is over.
    fn shut_out(&mut self, head: Head, gives_up: bool, locks: &LockFolder) -> Option<String> {
        let waited = self.waiter.waited();
        let wanted = Need { memory_mib: 0, ..head.class };
        if gives_up && self.is_over(head, waited, Duration::MAX) {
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

    fn is_over(&mut self, head: Head, waited: Duration, at_most: Duration) -> bool {
        if waited >= Duration::from_millis(head.wait_ms).min(at_most) {
            self.out_of_patience.insert(head.run);
        }
        self.out_of_patience.contains(&head.run)
    }
}
