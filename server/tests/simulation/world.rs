//! The event loop. Events happen one at a time, so a seed always gives the same history.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gpulane_model::protocol::{SyncReply, SyncRequest};
use gpulane_model::{AttemptId, DeviceId, Role, RunFilter, RunId, WorkerId};
use gpulane_store::{Actor, Clock, Store, Submission};
use gpulane_test_database::TestDatabase;

use crate::checks;
use crate::dice::Dice;
use crate::host::{Host, Process};
use crate::ledger::{Coverage, Ledger};
use crate::scenario::{self, CALM_FROM_MS, LEASE_MS, Trouble};

const EPOCH_MS: u64 = 1_700_000_000_000;
const HEARTBEAT_MS: u64 = LEASE_MS / 3;
const REPLY_PATIENCE_MS: u64 = 1500;
const BATCH_MS: u64 = 300;
/// Far more than the work needs, and far less than a run's deadline, which would hide a stuck job.
const END_BY_MS: u64 = 600_000;

#[derive(Debug)]
enum Event {
    Submit,
    Duties,
    Trouble(Trouble),
    Resume {
        host: usize,
        gpu: DeviceId,
    },
    Request {
        host: usize,
        lease: WorkerId,
        request: Rc<SyncRequest>,
    },
    /// These wait while their host is frozen.
    On(usize, HostEvent),
}

#[derive(Debug)]
enum HostEvent {
    Boot,
    Sync,
    Reply(Rc<SyncRequest>, SyncReply),
    JobEnds(AttemptId),
}

pub struct World {
    dice: Dice,
    now_ms: u64,
    /// By time, then in the order scheduled.
    events: BTreeMap<(u64, u64), Event>,
    scheduled: u64,
    store: Store,
    hosts: Vec<Host>,
    ledger: Ledger,
    runs_to_come: u64,
    faults_percent: u64,
    server_down_until_ms: u64,
    /// The highest sequence number that has reached the store through each lease.
    latest_request: BTreeMap<WorkerId, u32>,
}

impl World {
    pub async fn simulate(seed: u64, database: &TestDatabase, is_traced: bool) -> Coverage {
        let clock = Arc::new(AtomicU64::new(EPOCH_MS));
        let store = Store::open(&database.url().parse().unwrap()).await.unwrap();
        let mut world = Self::new(Dice(seed), store.with_clock(Clock::Manual(clock.clone()))).await;
        loop {
            let ((now_ms, _), event) = world.events.pop_first().expect("duties never end");
            world.now_ms = now_ms;
            clock.store(EPOCH_MS + now_ms, Ordering::Relaxed);
            if is_traced {
                println!("{now_ms:>6} {event:?}");
            }
            let is_time_to_look = matches!(event, Event::Duties);
            world.handle(event).await;
            if now_ms > END_BY_MS || (is_time_to_look && world.is_over().await) {
                break;
            }
        }
        checks::check_all(&world.store, &mut world.ledger).await;
        world.store.close().await;
        world.ledger.coverage
    }

    async fn new(mut dice: Dice, store: Store) -> Self {
        let mut hosts = Vec::new();
        for hello in scenario::hosts(&mut dice) {
            let token = store.add_token(&hello.host, Role::Worker, &hello.host).await.unwrap();
            hosts.push(Host {
                hello,
                by: Actor::Token(token.id),
                spool: Vec::new(),
                former_leases: Vec::new(),
                process: None,
                frozen_until_ms: 0,
            });
        }
        let mut world = Self {
            runs_to_come: dice.within(2..4),
            faults_percent: dice.pick(&[0, 10, 20, 35]),
            dice,
            now_ms: 0,
            events: BTreeMap::new(),
            scheduled: 0,
            store,
            hosts,
            ledger: Ledger::default(),
            server_down_until_ms: 0,
            latest_request: BTreeMap::new(),
        };
        world.after(0, Event::Duties);
        (0..world.hosts.len()).for_each(|host| world.after(0, Event::On(host, HostEvent::Boot)));
        // Troubles come soon after a run, while there is work for them to upset.
        for run in 0..world.runs_to_come {
            let at_ms = run * world.dice.within(0..CALM_FROM_MS / 4);
            world.after(at_ms, Event::Submit);
            for _ in 0..world.dice.within(1..3) {
                let (wait_ms, trouble) =
                    (world.dice.within(0..5000), scenario::trouble(&mut world.dice));
                world.after(at_ms + wait_ms, Event::Trouble(trouble));
            }
        }
        world
    }

    fn after(&mut self, delay_ms: u64, event: Event) {
        self.scheduled += 1;
        self.events.insert((self.now_ms + delay_ms, self.scheduled), event);
    }

    fn send(&mut self, message: impl Fn() -> Event) {
        let faults_percent = if self.now_ms < CALM_FROM_MS { self.faults_percent } else { 0 };
        for delay_ms in scenario::delays_ms(&mut self.dice, faults_percent) {
            self.after(delay_ms, message());
        }
    }

    fn server_is_down(&self) -> bool {
        self.now_ms < self.server_down_until_ms
    }

    async fn is_over(&self) -> bool {
        self.runs_to_come == 0 && self.hosts.iter().all(Host::has_nothing_to_say) && {
            let runs = self.store.runs(&RunFilter::default()).await.unwrap().items;
            runs.iter().all(|run| run.status.is_finished())
        }
    }

    async fn handle(&mut self, event: Event) {
        match event {
            Event::On(host, _) if self.hosts[host].frozen_until_ms > self.now_ms => {
                self.after(self.hosts[host].frozen_until_ms - self.now_ms, event);
            }
            Event::On(host, event) => self.on_host(host, event).await,
            Event::Trouble(trouble) => self.make(trouble).await,
            Event::Request { .. } if self.server_is_down() => {}
            _ if self.server_is_down() => {
                self.after(self.server_down_until_ms - self.now_ms, event)
            }
            Event::Request { host, lease, request } => self.serve(host, lease, request).await,
            Event::Submit => {
                let plan = scenario::plan(&mut self.dice);
                let (by, request, idempotency_key) = (Actor::Server, None, None);
                let submission = Submission { plan: plan.clone(), by, request, idempotency_key };
                self.ledger.runs.insert(self.store.submit(submission).await.unwrap().run, plan);
                self.runs_to_come -= 1;
                self.nudge_everyone();
            }
            Event::Duties => {
                if !self.store.expire_leases(LEASE_MS).await.unwrap().is_empty() {
                    let workers = self.store.workers().await.unwrap();
                    self.ledger.live_leases = workers.iter().map(|worker| worker.id).collect();
                    self.nudge_everyone();
                }
                self.store.give_up_on_stuck_jobs().await.unwrap();
                self.after(LEASE_MS / 3, Event::Duties);
            }
            Event::Resume { host, gpu } => {
                self.store.set_drain(&self.hosts[host].hello.host, &gpu, None).await.unwrap();
            }
        }
    }

    async fn make(&mut self, trouble: Trouble) {
        let index = self.dice.within(0..self.hosts.len() as u64) as usize;
        let host = &mut self.hosts[index];
        match trouble {
            Trouble::Crash { keeps_spool, down_ms } => {
                let Some(process) = host.process.take() else { return };
                host.former_leases.extend(process.lease);
                if !keeps_spool {
                    (host.spool, host.former_leases) = Default::default();
                }
                self.after(down_ms, Event::On(index, HostEvent::Boot));
            }
            Trouble::Stop => {
                let Some(process) = &mut host.process else { return };
                process.is_stopping = true;
                process.backlog.stop_accepting();
                self.sync_within(index, 0);
            }
            Trouble::Freeze { ms } => host.frozen_until_ms = self.now_ms + ms,
            Trouble::Outage { ms } => self.server_down_until_ms = self.now_ms + ms,
            Trouble::Cancel if self.ledger.runs.is_empty() => {}
            Trouble::Cancel => {
                let run = self.dice.pick(&self.ledger.runs.keys().copied().collect::<Vec<RunId>>());
                self.store.cancel(run, "the seed says so").await.unwrap();
                self.ledger.cancelled.insert(run);
            }
            Trouble::Drain { ms } => {
                let gpu = self.dice.pick(&host.hello.devices).id;
                self.store.set_drain(&host.hello.host, &gpu, Some("a fan")).await.unwrap();
                self.after(ms, Event::Resume { host: index, gpu });
            }
        }
    }

    async fn serve(&mut self, host: usize, lease: WorkerId, request: Rc<SyncRequest>) {
        let Ledger { coverage, executions, .. } = &mut self.ledger;
        let latest = self.latest_request.entry(lease).or_default();
        coverage.note_if(request.sequence == *latest, "repeated request");
        coverage.note_if(request.sequence < *latest, "overtaken request");
        coverage.note_if(request.sequence > *latest && request.last_reply < *latest, "lost reply");
        coverage.note_if(!request.returned.is_empty(), "returned job");
        let is_inherited = request.reports.iter().any(|r| executions[&r.attempt].lease != lease);
        coverage.note_if(is_inherited, "report through a newer lease");
        *latest = request.sequence.max(*latest);

        let synced = self.store.sync(&self.hosts[host].by, lease, &request).await.unwrap();
        assert_eq!(synced.reply.lease_lost, !self.ledger.live_leases.contains(&lease));
        self.ledger.coverage.note_if(synced.reply.lease_lost, "lease lost");
        request.reports.iter().for_each(|report| self.ledger.arrive(report.attempt));
        self.send(|| Event::On(host, HostEvent::Reply(request.clone(), synced.reply.clone())));
    }

    async fn on_host(&mut self, index: usize, event: HostEvent) {
        let host = &mut self.hosts[index];
        match event {
            HostEvent::Boot => {
                host.boot();
                self.sync_at(index, 0);
            }
            HostEvent::Sync => self.sync(index).await,
            HostEvent::Reply(request, reply) => {
                if host.receive(&request, reply, &mut self.ledger) {
                    self.after_reply(index).await;
                }
            }
            HostEvent::JobEnds(attempt) => {
                let outcome = |test: &str| scenario::outcome(&mut self.dice, test);
                if host.finish(attempt, &mut self.ledger, outcome) {
                    self.sync_within(index, BATCH_MS);
                }
            }
        }
        for attempt in self.hosts[index].dispatch(&mut self.ledger) {
            let duration_ms = scenario::duration_ms(&mut self.dice);
            self.after(duration_ms, Event::On(index, HostEvent::JobEnds(attempt)));
            self.sync_within(index, BATCH_MS);
        }
    }

    async fn sync(&mut self, index: usize) {
        let server_is_down = self.server_is_down();
        let host = &mut self.hosts[index];
        let is_due = |process: &&mut Process| process.next_sync_ms <= self.now_ms;
        let Some(process) = host.process.as_mut().filter(is_due) else { return };
        process.backlog.tick(self.now_ms);
        if process.lease.is_none() && !server_is_down {
            let lease = self.store.hello(&host.by, &host.hello).await.unwrap();
            self.ledger.live_leases.insert(lease);
            let is_lost = self.now_ms < CALM_FROM_MS && self.dice.chance(self.faults_percent);
            process.lease = Some(lease).filter(|_| !is_lost);
        }
        if let Some(lease) = process.lease {
            let request = host.request();
            self.send(|| Event::Request { host: index, lease, request: request.clone() });
        }
        self.sync_at(index, REPLY_PATIENCE_MS);
    }

    async fn after_reply(&mut self, index: usize) {
        let server_is_down = self.server_is_down();
        let host = &mut self.hosts[index];
        let process = host.process.as_ref().unwrap();
        let is_urgent = process.lease.is_none() || !host.spool.is_empty();
        if process.is_stopping && host.has_nothing_to_say() {
            host.former_leases.extend(process.lease);
            host.process = None;
        }
        for lease in std::mem::take(&mut host.former_leases).into_iter().filter(|_| !server_is_down)
        {
            self.store.goodbye(&host.by, lease).await.unwrap();
            self.ledger.live_leases.remove(&lease);
        }
        match host.process {
            Some(_) => self.sync_at(index, if is_urgent { BATCH_MS } else { HEARTBEAT_MS }),
            None => self.after(1000, Event::On(index, HostEvent::Boot)),
        }
    }

    fn sync_at(&mut self, host: usize, delay_ms: u64) {
        self.hosts[host].process.as_mut().unwrap().next_sync_ms = self.now_ms + delay_ms;
        self.after(delay_ms, Event::On(host, HostEvent::Sync));
    }

    /// Brings the next sync forward, unless one is under way.
    fn sync_within(&mut self, host: usize, delay_ms: u64) {
        let Some(process) = &self.hosts[host].process else { return };
        if process.pending.is_none() && process.next_sync_ms > self.now_ms + delay_ms {
            self.sync_at(host, delay_ms);
        }
    }

    fn nudge_everyone(&mut self) {
        (0..self.hosts.len()).for_each(|host| self.sync_within(host, 0));
    }
}
