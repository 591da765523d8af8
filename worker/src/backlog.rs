//! The jobs that a worker holds, and its side of the sync protocol. It does no I/O and reads no
//! clock, so it can be driven by a simulation as well as by the dispatcher.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gpulane_model::protocol::{
    Assignment, Demand, GpuCondition, Holding, JobReport, LiveOutput, RunningJob, SyncReply,
    SyncRequest,
};
use gpulane_model::{Arch, AttemptId, Card, DeviceId, Need, RunContext, RunId, Runner, Vendor};

/// A job that has waited this long is behind something slow, and another worker may be idle.
const STALE_AFTER_MS: u64 = 10_000;
/// After giving jobs back, a worker lets the others ask first.
const PAUSE_MS: u64 = 2000;

#[derive(Debug, Clone)]
pub struct Capacity {
    pub gpus: Vec<(DeviceId, Card)>,
    /// How many host-only steps may run at once.
    pub host_slots: u32,
    /// Other workers can take what this one cannot get to.
    pub is_in_fleet: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    pub assignment: Assignment,
    pub context: Arc<RunContext>,
}

impl Job {
    /// Nothing that it finds will need confirming: all of its tests are for a GPU of their own.
    fn is_decisive(&self) -> bool {
        let Assignment { alone, tests, is_suspect, .. } = &self.assignment;
        alone.len() == tests.len() || *is_suspect || (self.is_one_process() && !alone.is_empty())
    }

    /// Its tests see what the earlier ones left behind, so dividing them could change a verdict.
    pub(crate) fn is_one_process(&self) -> bool {
        matches!(self.assignment.process.runner, Runner::Pytest { .. })
    }

    pub(crate) fn is_shared(&self) -> bool {
        let may_share = self.assignment.need.gpus == 1 && !self.assignment.process.alone;
        may_share && !self.context.share.is_serial() && !self.is_decisive()
    }

    pub(crate) fn is_lean(&self) -> bool {
        let need = self.assignment.need;
        self.context.lean_contexts
            && need.gpus > 0
            && need.arch.vendor() == Vendor::Nvidia
            && !self.is_decisive()
    }
}

#[derive(Debug)]
pub struct Backlog {
    capacity: Capacity,
    runs: BTreeMap<RunId, HeldRun>,
    running: BTreeMap<AttemptId, Running>,
    /// Running jobs that must stop, until the dispatcher collects them.
    revoked: Vec<AttemptId>,
    returned: Vec<AttemptId>,
    sequence: u32,
    last_reply: u32,
    starts: u64,
    accepting: bool,
    now_ms: u64,
    /// Pools that ask for nothing until then.
    paused_until_ms: BTreeMap<Need, u64>,
    drained: Vec<DeviceId>,
    resumed: Vec<DeviceId>,
    conditions: Vec<GpuCondition>,
    /// How many jobs each GPU of an architecture runs at once, where that is not one.
    lanes: BTreeMap<Arch, u32>,
    blocked: Vec<DeviceId>,
    output: Vec<LiveOutput>,
}

#[derive(Debug)]
struct HeldRun {
    context: Arc<RunContext>,
    /// By class of need and whether they share, then in the run's order. No queue is empty.
    queues: BTreeMap<(Need, bool), BTreeMap<u32, Queued>>,
    running: u32,
    last_start: u64,
}

#[derive(Debug)]
struct Queued {
    job: Job,
    since_ms: u64,
    /// It has run once in company, and waits to be confirmed alone.
    is_confirmation: bool,
}

#[derive(Debug)]
struct Running {
    need: Need,
    takes_own_lanes: bool,
    /// Its process has ended, but its outcome is not yet certain.
    is_resting: bool,
    devices: Vec<DeviceId>,
}

/// The next job of one class.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Head {
    pub run: RunId,
    pub class: Need,
    pub is_shared: bool,
    /// What the job itself declares.
    pub memory_mib: u32,
    pub wait_ms: u64,
    /// It is to be started without GPUs.
    pub takes_own_lanes: bool,
}

/// Stands for all the needs that compete for the same slots.
fn pool_of(need: Need) -> Need {
    Need { arch: need.arch, gpus: need.gpus.min(1), memory_mib: 0 }
}

impl Backlog {
    pub fn new(capacity: Capacity) -> Self {
        Self {
            capacity,
            runs: BTreeMap::new(),
            running: BTreeMap::new(),
            revoked: Vec::new(),
            returned: Vec::new(),
            sequence: 0,
            last_reply: 0,
            starts: 0,
            accepting: true,
            now_ms: 0,
            paused_until_ms: BTreeMap::new(),
            drained: Vec::new(),
            resumed: Vec::new(),
            conditions: Vec::new(),
            lanes: BTreeMap::new(),
            blocked: Vec::new(),
            output: Vec::new(),
        }
    }

    /// The next job of each class, the most deserving first. Runs take turns.
    pub fn heads(&self, is_ready: impl Fn(RunId) -> bool) -> Vec<Head> {
        let mut ranked = Vec::new();
        for (&run, held) in self.runs.iter().filter(|(run, _)| is_ready(**run)) {
            for (&(class, is_shared), queue) in &held.queues {
                let Some((position, Queued { job, .. })) = queue.first_key_value() else {
                    continue;
                };
                let takes_own_lanes = job.assignment.process.runner.takes_own_lanes();
                // One such job keeps every core and all of its architecture's GPUs busy.
                let is_rival = |job: &Running| {
                    job.takes_own_lanes && !job.is_resting && job.need.arch == class.arch
                };
                if takes_own_lanes && self.running.values().any(is_rival) {
                    continue;
                }
                let priority = std::cmp::Reverse(held.context.priority);
                let (memory_mib, wait_ms) = (job.assignment.need.memory_mib, held.context.wait_ms);
                let head = Head { run, class, is_shared, memory_mib, wait_ms, takes_own_lanes };
                ranked.push(((priority, held.running, held.last_start, run, position), head));
            }
        }
        ranked.sort_unstable_by_key(|(rank, _)| *rank);
        let mut heads: Vec<Head> = Vec::new();
        for (_, head) in ranked {
            if heads
                .iter()
                .all(|better| (better.class, better.is_shared) != (head.class, head.is_shared))
            {
                heads.push(head);
            }
        }
        heads
    }

    pub fn peek(&self, head: Head) -> Option<&Job> {
        let queue = self.runs.get(&head.run)?.queues.get(&(head.class, head.is_shared))?;
        queue.values().next().map(|queued| &queued.job)
    }

    /// Takes a head's job, unless its run has ended since.
    pub fn start(&mut self, head: Head, devices: Vec<DeviceId>) -> Option<Job> {
        let (held, key) = (self.runs.get_mut(&head.run)?, (head.class, head.is_shared));
        let queue = held.queues.get_mut(&key)?;
        let (_, Queued { job, .. }) = queue.pop_first()?;
        if queue.is_empty() {
            held.queues.remove(&key);
        }
        self.starts += 1;
        held.last_start = self.starts;
        held.running += 1;
        let Assignment { attempt, need, ref process, .. } = job.assignment;
        let takes_own_lanes = process.runner.takes_own_lanes();
        self.running.insert(attempt, Running { need, takes_own_lanes, is_resting: false, devices });
        Some(job)
    }

    /// The job has left its GPUs. Says whether its pool is about to run dry, in which case a sync
    /// is urgent.
    pub fn rest(&mut self, attempt: AttemptId) -> bool {
        let Some(job) = self.running.get_mut(&attempt) else { return false };
        let (need, was_resting) = (job.need, std::mem::replace(&mut job.is_resting, true));
        job.devices.clear();
        if let Some(held) = self.runs.get_mut(&attempt.run).filter(|_| !was_resting) {
            held.running = held.running.saturating_sub(1);
        }
        self.paused_until_ms.remove(&pool_of(need));
        let queued: usize = self.queues_in(need).map(|(_, queue)| queue.len()).sum();
        queued < self.slots(need) as usize
    }

    /// Like [`Backlog::rest`], for a job whose report is spooled.
    pub fn finish(&mut self, attempt: AttemptId) -> bool {
        let is_running_dry = self.rest(attempt);
        self.running.remove(&attempt);
        self.output.retain(|output| output.attempt != attempt);
        is_running_dry
    }

    /// Queues a job that was started, to be started again.
    pub fn put_back(&mut self, job: Job, is_confirmation: bool) {
        self.finish(job.assignment.attempt);
        self.enqueue(job.assignment, is_confirmation);
    }

    /// Returns a job that was started to the server, with no report.
    pub fn disown(&mut self, attempt: AttemptId) {
        self.finish(attempt);
        self.returned.push(attempt);
    }

    fn enqueue(&mut self, assignment: Assignment, is_confirmation: bool) {
        let (class, attempt) = (self.class_of(assignment.need), assignment.attempt);
        let fits = assignment.need.fits(self.in_service().map(|(_, card)| *card));
        match self.runs.get_mut(&attempt.run).filter(|_| self.accepting && fits) {
            Some(held) => {
                let job = Job { assignment, context: held.context.clone() };
                let queue = held.queues.entry((class, job.is_shared())).or_default();
                queue.insert(attempt.job, Queued { job, since_ms: self.now_ms, is_confirmation });
            }
            None => self.returned.push(attempt),
        }
    }

    /// Whether the job is running or queued here.
    pub fn holds(&self, attempt: AttemptId) -> bool {
        let is_queued =
            |held: &HeldRun| held.queues.values().any(|queue| queue.contains_key(&attempt.job));
        self.running.contains_key(&attempt) || self.runs.get(&attempt.run).is_some_and(is_queued)
    }

    /// GPUs whose quarantine an administrator has ended.
    pub fn take_resumed(&mut self) -> Vec<DeviceId> {
        std::mem::take(&mut self.resumed)
    }

    /// Says whether that is news.
    pub fn set_conditions(&mut self, conditions: Vec<GpuCondition>) -> bool {
        let is_news = self.capacity.is_in_fleet && self.conditions != conditions;
        if is_news {
            self.conditions = conditions;
            self.give_back_what_no_longer_fits();
        }
        is_news
    }

    /// Says whether there is now room for more work.
    pub fn set_lanes(&mut self, lanes: BTreeMap<Arch, u32>) -> bool {
        let has_grown = lanes.iter().any(|(arch, now)| self.lanes.get(arch).unwrap_or(&1) < now);
        self.lanes = lanes;
        has_grown
    }

    fn give_back_what_no_longer_fits(&mut self) {
        let cards: Vec<Card> = self.in_service().map(|(_, card)| *card).collect();
        self.give_back(|queued, _| !queued.job.assignment.need.fits(cards.iter().copied()));
    }

    pub fn take_revoked(&mut self) -> Vec<AttemptId> {
        std::mem::take(&mut self.revoked)
    }

    /// Gives back every job that has not started, and asks for no more.
    pub fn stop_accepting(&mut self) {
        self.accepting = false;
        self.give_back(|_, _| true);
    }

    /// Call it about once a second. Says whether there is a reason to sync.
    pub fn tick(&mut self, now_ms: u64) -> bool {
        self.now_ms = now_ms;
        let resumed =
            self.paused_until_ms.extract_if(.., |_, until_ms| *until_ms <= now_ms).count();
        if !self.capacity.is_in_fleet {
            return false;
        }
        // A job that needs several GPUs is gathering them, unless other processes have them.
        let is_blocked = !self.blocked.is_empty();
        let stale = self.give_back(|queued, is_first| {
            let is_gathering = is_first && queued.job.assignment.need.gpus > 1 && !is_blocked;
            now_ms - queued.since_ms > STALE_AFTER_MS
                && !is_gathering
                && (!queued.is_confirmation || is_blocked)
        });
        self.paused_until_ms.extend(stale.iter().map(|need| (pool_of(*need), now_ms + PAUSE_MS)));
        resumed + stale.len() > 0
    }

    /// Returns the needs of the jobs that `unwanted` picked. It is told which lead their class.
    fn give_back(&mut self, unwanted: impl Fn(&Queued, bool) -> bool) -> Vec<Need> {
        let mut needs = Vec::new();
        for held in self.runs.values_mut() {
            for queue in held.queues.values_mut() {
                let first = queue.keys().next().copied();
                for (_, queued) in queue.extract_if(.., |at, job| unwanted(job, Some(*at) == first))
                {
                    self.returned.push(queued.job.assignment.attempt);
                    needs.push(queued.job.assignment.need);
                }
            }
            held.queues.retain(|_, queue| !queue.is_empty());
        }
        needs
    }

    /// The runs that may still bring this worker jobs.
    pub fn runs(&self) -> impl Iterator<Item = (RunId, &Arc<RunContext>)> {
        self.runs.iter().map(|(run, held)| (*run, &held.context))
    }

    /// The GPUs that may start jobs.
    pub fn in_service(&self) -> impl Iterator<Item = &(DeviceId, Card)> {
        let is_out =
            |id| self.drained.contains(id) || self.conditions.iter().any(|gpu| gpu.id == *id);
        self.capacity.gpus.iter().filter(move |(id, _)| !is_out(id))
    }

    /// Says whether that is news.
    pub fn set_blocked(&mut self, gpus: Vec<DeviceId>) -> bool {
        std::mem::replace(&mut self.blocked, gpus) != self.blocked
    }

    /// Live output is a courtesy: what a slow or failed sync cannot take is dropped.
    pub fn add_output(&mut self, output: LiveOutput) {
        if self.output.iter().filter(|earlier| earlier.attempt == output.attempt).count() < 4 {
            self.output.push(output);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    /// Whether nothing is left that the server should hear of.
    pub fn is_settled(&self) -> bool {
        self.is_idle() && self.returned.is_empty() && self.sequence == self.last_reply
    }

    pub fn request(&mut self, reports: Vec<JobReport>) -> SyncRequest {
        self.sequence += 1;
        let running = self.running.iter();
        SyncRequest {
            sequence: self.sequence,
            last_reply: self.last_reply,
            reports,
            returned: self.returned.clone(),
            running: running
                .map(|(&attempt, job)| RunningJob { attempt, devices: job.devices.clone() })
                .collect(),
            output: std::mem::take(&mut self.output),
            conditions: self.conditions.clone(),
            blocked: self.blocked.clone(),
            demand: if self.accepting { self.demand() } else { Vec::new() },
            runs: self.runs.keys().copied().collect(),
        }
    }

    /// Takes the reply to `request`. Only the latest request's counts, because the server takes
    /// back whatever it gave in answer to an earlier one.
    pub fn apply(&mut self, request: &SyncRequest, reply: SyncReply) {
        if request.sequence != self.sequence || self.last_reply == self.sequence {
            return;
        }
        self.last_reply = request.sequence;
        self.returned.drain(..request.returned.len());
        let ended =
            if reply.lease_lost { self.runs.keys().copied().collect() } else { reply.ended };
        for run in ended {
            self.runs.remove(&run);
            self.revoked.extend(self.running.keys().filter(|attempt| attempt.run == run));
        }
        for new in reply.contexts {
            let queues = BTreeMap::new();
            let held = HeldRun { context: new.context, queues, running: 0, last_start: 0 };
            self.runs.entry(new.run).or_insert(held);
        }
        if !reply.lease_lost && self.drained != reply.drained {
            self.drained = reply.drained;
            self.give_back_what_no_longer_fits();
        }
        self.resumed.extend(reply.resumed);
        reply.assignments.into_iter().for_each(|assignment| self.enqueue(assignment, false));
    }

    /// Needs that the same GPUs satisfy are one class, so a host has few however many sizes a suite
    /// declares.
    fn class_of(&self, need: Need) -> Need {
        let accepted = self.capacity.gpus.iter().filter(|(_, card)| need.accepts(*card));
        let smallest = accepted.map(|(_, card)| card.memory_mib).filter(|mib| *mib > 0).min();
        Need { memory_mib: smallest.filter(|_| need.gpus > 0).unwrap_or(need.memory_mib), ..need }
    }

    fn slots(&self, pool: Need) -> u32 {
        let gpus = self.in_service().filter(|(_, card)| card.arch == pool.arch);
        if pool.gpus == 0 {
            self.capacity.host_slots
        } else {
            gpus.count() as u32 * self.lanes.get(&pool.arch).unwrap_or(&1)
        }
    }

    fn queues_in(&self, pool: Need) -> impl Iterator<Item = (RunId, &BTreeMap<u32, Queued>)> {
        self.runs.iter().flat_map(move |(&run, held)| {
            let queues =
                held.queues.iter().filter(move |(class, _)| pool_of(class.0) == pool_of(pool));
            queues.map(move |(_, queue)| (run, queue))
        })
    }

    fn demand(&self) -> Vec<Demand> {
        let archs: BTreeSet<Arch> = self.in_service().map(|(_, card)| card.arch).collect();
        let pools = archs
            .into_iter()
            .flat_map(|arch| [1, 0].map(|gpus| Need { arch, gpus, memory_mib: 0 }));
        let asking = pools.filter(|pool| !self.paused_until_ms.contains_key(pool));
        asking.map(|pool| self.demand_of(pool)).collect()
    }

    fn demand_of(&self, pool: Need) -> Demand {
        let holding = |(&run, held): (&RunId, &HeldRun)| {
            let queues = self.queues_in(pool).filter(|(owner, _)| *owner == run);
            let (queued, queued_ms) = (queues.flat_map(|(_, queue)| queue.values()))
                .fold((0, 0), |(jobs, ms), queued| {
                    (jobs + 1, ms + queued.job.assignment.predicted_ms)
                });
            let running = self
                .running
                .iter()
                .filter(|(a, job)| a.run == run && pool_of(job.need) == pool && !job.is_resting);
            let (priority, running) = (held.context.priority, running.count() as u32);
            (queued + running > 0).then_some(Holding { run, priority, running, queued, queued_ms })
        };
        let held = self.runs.iter().filter_map(holding).collect();
        Demand { arch: pool.arch, host_only: pool.gpus == 0, slots: self.slots(pool), held }
    }
}
