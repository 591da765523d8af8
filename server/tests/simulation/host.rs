//! A worker's host: the real backlog, with stand-ins for the dispatcher, the link and the spool.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use gpulane_model::protocol::{Assignment, CaseReport, Hello, JobReport, SyncReply, SyncRequest};
use gpulane_model::{AttemptId, DeviceId, Outcome, WorkerId};
use gpulane_store::Actor;
use gpulane_worker::{Backlog, Capacity};

use crate::ledger::{Ledger, signature};

pub struct Host {
    pub hello: Hello,
    pub by: Actor,
    pub spool: Vec<JobReport>,
    /// The leases of its processes that died, if their spool survived.
    pub former_leases: Vec<WorkerId>,
    pub process: Option<Process>,
    pub frozen_until_ms: u64,
}

pub struct Process {
    pub backlog: Backlog,
    pub lease: Option<WorkerId>,
    /// The request whose reply it is waiting for.
    pub pending: Option<Rc<SyncRequest>>,
    pub next_sync_ms: u64,
    pub is_stopping: bool,
    running: BTreeMap<AttemptId, (Assignment, Vec<DeviceId>)>,
    drained: Vec<DeviceId>,
}

impl Host {
    pub fn boot(&mut self) {
        let gpus = self.hello.devices.iter().map(|gpu| (gpu.id.clone(), gpu.card().unwrap()));
        let capacity = Capacity { gpus: gpus.collect(), host_slots: 1, is_in_fleet: true };
        self.process = Some(Process {
            backlog: Backlog::new(capacity),
            lease: None,
            pending: None,
            next_sync_ms: 0,
            is_stopping: false,
            running: BTreeMap::new(),
            drained: Vec::new(),
        });
    }

    /// Starts what fits, and returns it.
    pub fn dispatch(&mut self, ledger: &mut Ledger) -> Vec<AttemptId> {
        let Some(process) = &mut self.process else { return Vec::new() };
        let mut started = Vec::new();
        while let Some((job, devices)) = process.start_one() {
            let is_fit = |id: &DeviceId| {
                let gpu = self.hello.devices.iter().find(|gpu| gpu.id == *id).unwrap();
                job.need.accepts(gpu.card().unwrap()) && !process.drained.contains(id)
            };
            let is_right = devices.len() == job.need.gpus as usize && devices.iter().all(is_fit);
            assert!(is_right, "{job:?} started on {devices:?}");
            ledger.start(job.attempt, process.lease.expect("only a lease brings jobs"));
            started.push(job.attempt);
            process.running.insert(job.attempt, (job, devices));
        }
        started
    }

    /// Says whether the job was still running.
    pub fn finish(
        &mut self,
        attempt: AttemptId,
        ledger: &mut Ledger,
        mut outcome: impl FnMut(&str) -> Outcome,
    ) -> bool {
        let Some(process) = &mut self.process else { return false };
        let Some((job, devices)) = process.running.remove(&attempt) else { return false };
        let case = |test: &String| CaseReport {
            duration_ms: 700,
            ..CaseReport::unfinished(test.clone(), outcome(test), signature(attempt), 0)
        };
        let cases: Vec<CaseReport> = job.tests.iter().map(case).collect();
        let report = serde_json::json!({"attempt": attempt, "devices": devices, "cases": cases});
        let report: JobReport = serde_json::from_value(report).unwrap();
        ledger.execution(attempt).report = Some(report.clone());
        self.spool.push(report);
        process.backlog.finish(attempt);
        true
    }

    pub fn request(&mut self) -> Rc<SyncRequest> {
        let process = self.process.as_mut().unwrap();
        let request = process.backlog.request(self.spool.clone());
        let mut used = BTreeSet::new();
        let mut gpus = request.running.iter().flat_map(|job| &job.devices);
        assert!(gpus.all(|gpu| used.insert(gpu)), "a GPU has two jobs: {:?}", request.running);
        assert!(request.running.iter().map(|job| &job.attempt).eq(process.running.keys()));
        process.pending.insert(Rc::new(request)).clone()
    }

    /// Says whether it was the reply that the worker was waiting for.
    pub fn receive(
        &mut self,
        request: &Rc<SyncRequest>,
        reply: SyncReply,
        ledger: &mut Ledger,
    ) -> bool {
        let Some(process) = &mut self.process else { return false };
        if process.pending.take_if(|pending| Rc::ptr_eq(pending, request)).is_none() {
            return false;
        }
        match reply.lease_lost {
            true => process.lease = None,
            false => process.drained = reply.drained.clone(),
        }
        process.backlog.apply(request, reply);
        for report in self.spool.drain(..request.reports.len()) {
            ledger.execution(report.attempt).is_acknowledged = true;
        }
        for attempt in process.backlog.take_revoked() {
            self.finish(attempt, ledger, |_| Outcome::Cancelled);
        }
        true
    }

    pub fn has_nothing_to_say(&self) -> bool {
        self.spool.is_empty() && self.process.as_ref().is_some_and(|p| p.backlog.is_settled())
    }
}

impl Process {
    fn start_one(&mut self) -> Option<(Assignment, Vec<DeviceId>)> {
        let mut taken: Vec<DeviceId> =
            self.running.values().flat_map(|(_, devices)| devices.clone()).collect();
        let has_host_slot = self.running.values().all(|(_, devices)| !devices.is_empty());
        for head in self.backlog.heads(|_| true) {
            let wanted = head.class.gpus as usize;
            let fit = self.backlog.in_service().filter(|(_, card)| head.class.accepts(*card));
            let free = fit.map(|(id, _)| id.clone()).filter(|id| !taken.contains(id));
            let devices: Vec<DeviceId> = free.take(wanted).collect();
            if devices.len() == wanted && (wanted > 0 || has_host_slot) {
                return Some((self.backlog.start(head, devices.clone())?.assignment, devices));
            }
            // A job that needs several GPUs gathers them.
            taken.extend(devices);
        }
        None
    }
}
