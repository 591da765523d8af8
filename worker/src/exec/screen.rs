//! Keeps a call off GPUs that are out of service, or that a foreign process has taken.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gpulane_devices::Gpu;
use gpulane_devices::health::{Quarantine, obstacle_at_a_glance};
use gpulane_devices::locks::{Lane, LockFolder};
use gpulane_model::DeviceId;

use super::error::ExecError;

/// Each review of a busy GPU starts a process, and a hundred calls may be waiting.
const SHORTEST_REVIEW_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_REVIEW_PAUSE: Duration = Duration::from_secs(4);

pub(super) struct Screen<'a> {
    locks: &'a LockFolder,
    gpus: &'a [Gpu],
    count: usize,
    barred: BTreeMap<DeviceId, Bar>,
    started: Instant,
    next_review: Instant,
}

enum Bar {
    OutOfService(Quarantine),
    Busy(String),
}

impl<'a> Screen<'a> {
    /// For a call that needs `count` of `gpus`.
    pub fn new(locks: &'a LockFolder, gpus: &'a [Gpu], count: usize) -> Self {
        let now = Instant::now();
        Self { locks, gpus, count, barred: BTreeMap::new(), started: now, next_review: now }
    }

    pub fn bars(&self, gpu: &DeviceId) -> bool {
        self.barred.contains_key(gpu)
    }

    pub fn leaves_enough(&self) -> bool {
        self.gpus.len() - self.barred.len() >= self.count
    }

    /// Only with a GPU's lock in hand is it certain that whoever uses the GPU has no right to.
    pub fn admits(&mut self, lanes: &[Lane]) -> bool {
        for gpu in self.gpus.iter().filter(|gpu| lanes.iter().any(|lane| *lane.gpu() == gpu.id)) {
            self.look_at(gpu, true);
        }
        !lanes.iter().any(|lane| self.bars(lane.gpu()))
    }

    /// Call it while waiting. It takes no lock, so the call keeps its place in the queue.
    pub fn review(&mut self) -> Result<(), ExecError> {
        if Instant::now() < self.next_review {
            return Ok(());
        }
        for gpu in self.gpus {
            self.look_at(gpu, self.bars(&gpu.id));
        }
        let pause = (self.started.elapsed() / 8).clamp(SHORTEST_REVIEW_PAUSE, LONGEST_REVIEW_PAUSE);
        self.next_review = Instant::now() + pause;
        let out = self.barred.values().filter(|bar| matches!(bar, Bar::OutOfService(_)));
        if self.gpus.len() - out.count() < self.count {
            return Err(ExecError::OutOfService(self.reasons()));
        }
        Ok(())
    }

    /// Empty if no GPU is barred.
    pub fn reasons(&self) -> String {
        let reason = |(gpu, bar): (&DeviceId, &Bar)| match bar {
            Bar::OutOfService(record) => format!("; {gpu} is {}: {record}", record.state()),
            Bar::Busy(why) => format!("; {gpu} is busy: {why}"),
        };
        self.barred.iter().map(reason).collect::<String>().replace(char::is_control, " ")
    }

    fn look_at(&mut self, gpu: &Gpu, may_be_busy: bool) {
        let busy = || may_be_busy.then(|| obstacle_at_a_glance(gpu, self.locks))?.map(Bar::Busy);
        match Quarantine::read(self.locks, &gpu.id).map(Bar::OutOfService).or_else(busy) {
            Some(bar) => self.barred.insert(gpu.id.clone(), bar),
            None => self.barred.remove(&gpu.id),
        };
    }
}
