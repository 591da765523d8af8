//! The jobs that a worker holds, and its side of the sync protocol. It does no I/O and reads no
//! clock, so it can be driven by a simulation as well as by the dispatcher.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpulane_model::protocol::{
    Assignment, Demand, Holding, JobReport, RunningJob, SyncReply, SyncRequest,
};
use gpulane_model::{Arch, AttemptId, Card, DeviceId, Need, RunContext, RunId};

#[derive(Debug, Clone)]
pub struct Capacity {
    pub gpus: Vec<Card>,
    /// How many host-only steps may run at once.
    pub host_slots: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    pub assignment: Assignment,
    pub context: Arc<RunContext>,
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
}

#[derive(Debug)]
struct HeldRun {
    context: Arc<RunContext>,
    /// By class of need, then in the run's order. No queue is empty.
    queues: BTreeMap<Need, BTreeMap<u32, Assignment>>,
    running: u32,
    last_start: u64,
}

#[derive(Debug)]
struct Running {
    need: Need,
    devices: Vec<DeviceId>,
}

/// The next job of one class.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Head {
    pub run: RunId,
    pub class: Need,
    pub wait_ms: u64,
}

/// Jobs that compete for the same slots.
fn same_pool(a: Need, b: Need) -> bool {
    a.arch == b.arch && (a.gpus == 0) == (b.gpus == 0)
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
        }
    }

    /// The next job of each class, the most deserving first. Runs take turns.
    pub fn heads(&self) -> Vec<Head> {
        let mut ranked = Vec::new();
        for (&run, held) in &self.runs {
            for (&class, queue) in &held.queues {
                let priority = std::cmp::Reverse(held.context.priority);
                let rank = (priority, held.running, held.last_start, run, queue.keys().next());
                ranked.push((rank, Head { run, class, wait_ms: held.context.wait_ms }));
            }
        }
        ranked.sort_unstable_by_key(|(rank, _)| *rank);
        let mut heads: Vec<Head> = Vec::new();
        for (_, head) in ranked {
            if heads.iter().all(|better| better.class != head.class) {
                heads.push(head);
            }
        }
        heads
    }

    /// Takes a head's job, unless its run has ended since.
    pub fn start(&mut self, head: Head, devices: Vec<DeviceId>) -> Option<Job> {
        let held = self.runs.get_mut(&head.run)?;
        let queue = held.queues.get_mut(&head.class)?;
        let (_, assignment) = queue.pop_first()?;
        if queue.is_empty() {
            held.queues.remove(&head.class);
        }
        self.starts += 1;
        held.last_start = self.starts;
        held.running += 1;
        self.running.insert(assignment.attempt, Running { need: assignment.need, devices });
        Some(Job { assignment, context: held.context.clone() })
    }

    /// Says whether the job's pool is about to run dry, in which case a sync is urgent.
    pub fn finish(&mut self, attempt: AttemptId) -> bool {
        let Some(Running { need, .. }) = self.running.remove(&attempt) else { return false };
        if let Some(held) = self.runs.get_mut(&attempt.run) {
            held.running = held.running.saturating_sub(1);
        }
        let queued: usize = self.queues_in(need).map(|(_, queue)| queue.len()).sum();
        queued < self.slots(need) as usize
    }

    pub fn take_revoked(&mut self) -> Vec<AttemptId> {
        std::mem::take(&mut self.revoked)
    }

    /// Gives back every job that has not started, and asks for no more.
    pub fn stop_accepting(&mut self) {
        self.accepting = false;
        for held in self.runs.values_mut() {
            let queues = std::mem::take(&mut held.queues).into_values();
            self.returned.extend(queues.flat_map(BTreeMap::into_values).map(|job| job.attempt));
        }
    }

    /// Whether nothing is left that the server should hear of.
    pub fn is_settled(&self) -> bool {
        self.running.is_empty() && self.returned.is_empty() && self.sequence == self.last_reply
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
            blocked: Vec::new(),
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
        for job in reply.assignments {
            let class = self.class_of(job.need);
            match self.runs.get_mut(&job.attempt.run).filter(|_| self.accepting) {
                Some(held) => {
                    drop(held.queues.entry(class).or_default().insert(job.attempt.job, job))
                }
                None => self.returned.push(job.attempt),
            }
        }
    }

    /// Needs that the same GPUs satisfy are one class, so a host has few however many sizes a suite
    /// declares.
    fn class_of(&self, need: Need) -> Need {
        let accepted = self.capacity.gpus.iter().filter(|card| need.accepts(**card));
        let smallest = accepted.map(|card| card.memory_mib).filter(|mib| *mib > 0).min();
        Need { memory_mib: smallest.filter(|_| need.gpus > 0).unwrap_or(need.memory_mib), ..need }
    }

    fn slots(&self, pool: Need) -> u32 {
        let gpus = self.capacity.gpus.iter().filter(|card| card.arch == pool.arch);
        if pool.gpus == 0 { self.capacity.host_slots } else { gpus.count() as u32 }
    }

    fn queues_in(&self, pool: Need) -> impl Iterator<Item = (RunId, &BTreeMap<u32, Assignment>)> {
        self.runs.iter().flat_map(move |(&run, held)| {
            let queues = held.queues.iter().filter(move |(class, _)| same_pool(**class, pool));
            queues.map(move |(_, queue)| (run, queue))
        })
    }

    fn demand(&self) -> Vec<Demand> {
        let mut archs: Vec<Arch> = self.capacity.gpus.iter().map(|card| card.arch).collect();
        archs.sort_unstable();
        archs.dedup();
        let pools = archs
            .into_iter()
            .flat_map(|arch| [1, 0].map(|gpus| Need { arch, gpus, memory_mib: 0 }));
        pools.map(|pool| self.demand_of(pool)).collect()
    }

    fn demand_of(&self, pool: Need) -> Demand {
        let holding = |(&run, held): (&RunId, &HeldRun)| {
            let queues = self.queues_in(pool).filter(|(owner, _)| *owner == run);
            let (queued, queued_ms) = (queues.flat_map(|(_, queue)| queue.values()))
                .fold((0, 0), |(jobs, ms), job| (jobs + 1, ms + job.predicted_ms));
            let running =
                self.running.iter().filter(|(a, j)| a.run == run && same_pool(j.need, pool));
            let (priority, running) = (held.context.priority, running.count() as u32);
            (queued + running > 0).then_some(Holding { run, priority, running, queued, queued_ms })
        };
        let held = self.runs.iter().filter_map(holding).collect();
        Demand { arch: pool.arch, host_only: pool.gpus == 0, slots: self.slots(pool), held }
    }
}
