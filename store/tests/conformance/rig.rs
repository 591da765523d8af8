//! A store with a clock that is set by hand, and workers that say what a story tells them to.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gpulane_model::protocol::{
    self, Assignment, CaseReport, Demand, Hello, JobReport, RunningJob, SyncReply, SyncRequest,
};
use gpulane_model::{
    Arch, Device, DeviceId, Outcome, Plan, ResultFilter, Role, Run, RunId, TestResult, WorkerId,
    limits,
};
use gpulane_store::{Actor, Clock, Store, Submission};
use gpulane_test_database::TestDatabase;
use serde_json::{Value, json};

pub const LEASE_MS: u64 = 30_000;

pub struct Rig {
    pub store: Store,
    pub submitter: Actor,
    pub database: TestDatabase,
    now_ms: Arc<AtomicU64>,
}

impl Rig {
    pub async fn open(database: TestDatabase) -> Self {
        let now_ms = Arc::new(AtomicU64::new(1_700_000_000_000));
        let store = Store::open(&database.url().parse().unwrap()).await.unwrap();
        let store = store.with_clock(Clock::Manual(now_ms.clone()));
        let mut rig = Self { store, submitter: Actor::Server, database, now_ms };
        rig.submitter = rig.token("ci", Role::Submit).await;
        rig
    }

    /// The same database, as another server would have it.
    pub async fn second_store(&self) -> Store {
        let store = Store::open(&self.database.url().parse().unwrap()).await.unwrap();
        store.with_clock(Clock::Manual(self.now_ms.clone()))
    }

    pub fn now_ms(&self) -> u64 {
        self.now_ms.load(Ordering::Relaxed)
    }

    pub fn advance(&self, ms: u64) {
        self.now_ms.fetch_add(ms, Ordering::Relaxed);
    }

    /// Lets time pass under a server's watch while only `alive` sync. Returns the hosts expired.
    pub async fn watch(&self, ms: u64, alive: &mut [&mut Worker]) -> Vec<String> {
        let mut expired = self.store.expire_leases(LEASE_MS).await.unwrap();
        for _ in 0..ms.div_ceil(LEASE_MS / 3) {
            self.advance(LEASE_MS / 3);
            for worker in &mut *alive {
                worker.tell(SyncRequest::default()).await;
            }
            expired.extend(self.store.expire_leases(LEASE_MS).await.unwrap());
        }
        expired
    }

    /// Its secret is its name.
    pub async fn token(&self, name: &str, role: Role) -> Actor {
        let token = match self.store.token_for(name).await.unwrap() {
            Some(token) => token,
            None => self.store.add_token(name, role, name).await.unwrap(),
        };
        Actor::Token(token.id)
    }

    pub fn submission(&self, plan: Plan) -> Submission {
        Submission { plan, by: self.submitter.clone(), request: None, idempotency_key: None }
    }

    pub async fn submit(&self, plan: Plan) -> RunId {
        self.store.submit(self.submission(plan)).await.unwrap().run
    }

    /// A worker with one real sm_90 GPU, and a token of its host's own.
    pub async fn worker(&self, host: &str) -> Worker {
        self.connect(hello(host, &[("sm_90", 80_000)])).await
    }

    pub async fn connect(&self, hello: Hello) -> Worker {
        let by = self.token(&hello.host, Role::Worker).await;
        Worker::connect(&self.store, by, hello).await
    }

    pub async fn run(&self, run: RunId) -> Run {
        self.store.run(run).await.unwrap()
    }

    /// Also checks that the run's summary agrees with them.
    pub async fn results(&self, run: RunId) -> Vec<TestResult> {
        let all = ResultFilter { limit: Some(limits::PAGE), ..Default::default() };
        let results = self.store.results(run, &all).await.unwrap().items;
        for summary in self.run(run).await.archs {
            let mut counts = gpulane_model::Counts::default();
            let on_arch = results.iter().filter(|result| result.arch == summary.arch);
            on_arch.for_each(|result| *counts.of_mut(result.verdict) += 1);
            assert_eq!(summary.counts, counts);
        }
        results
    }

    /// `name verdict: outcome, outcome, late outcome` for each result, by name.
    pub async fn story_of(&self, run: RunId) -> Vec<String> {
        let mut results = self.results(run).await;
        results.sort_by(TestResult::by_name);
        let line = |result: &TestResult| {
            let attempts = result.attempts.iter();
            let attempts: Vec<String> = attempts
                .map(|a| format!("{}{}", if a.late { "late " } else { "" }, a.outcome))
                .collect();
            let line = format!("{} {}: {}", result.test, result.verdict, attempts.join(", "));
            line.trim_end_matches([':', ' ']).to_owned()
        };
        results.iter().map(line).collect()
    }
}

pub fn sm_90() -> Arch {
    Arch::nvidia(9, 0)
}

/// Plain tests on sm_90.
pub fn plan(names: &[&str]) -> Plan {
    plan_of(json!(names), json!({}))
}

/// Each test is a name, or a suite's test without its command. `request` has the run's options.
pub fn plan_of(tests: Value, mut request: Value) -> Plan {
    let test = |test: &Value| {
        let mut test = if test.is_string() { json!({"name": test}) } else { test.clone() };
        test["command"] = json!("true");
        test
    };
    request["suite"]["test"] = tests.as_array().unwrap().iter().map(test).collect();
    if request["suite"]["name"].is_null() {
        request["suite"]["name"] = json!("suite");
    }
    Plan::new(serde_json::from_value(request).unwrap(), &[sm_90()]).unwrap()
}

/// The names `t0000`, `t0001`, ….
pub fn numbered(count: usize) -> Value {
    (0..count).map(|number| format!("t{number:04}")).collect()
}

/// GPUs are given by architecture and memory, and are named `GPU-host-0`, `GPU-host-1`, ….
pub fn hello(host: &str, gpus: &[(&str, u32)]) -> Hello {
    let device = |(index, (arch, memory_mib)): (usize, &(&str, u32))| {
        json!({
            "id": format!("GPU-{host}-{index}"), "arch": arch, "name": "a GPU", "state": "idle",
            "vendor": arch.parse::<Arch>().unwrap().vendor(), "memory_mib": memory_mib,
            "lock_file": "", "simulated": false,
        })
    };
    let devices: Value = gpus.iter().enumerate().map(device).collect();
    let hello = json!({
        "protocol": protocol::VERSION, "version": "1.2.3", "host": host, "labels": [],
        "simulated": false, "devices": devices,
    });
    serde_json::from_value(hello).unwrap()
}

/// Every test of the job has this outcome, after 10 ms.
pub fn report(job: &Assignment, outcome: Outcome) -> JobReport {
    let case = |test: &String| CaseReport {
        duration_ms: 10,
        ..CaseReport::unfinished(test.clone(), outcome, "a note".into(), 5)
    };
    let cases: Vec<CaseReport> = job.tests.iter().map(case).collect();
    let report = json!({"attempt": job.attempt, "devices": ["GPU-x"], "cases": cases});
    serde_json::from_value(report).unwrap()
}

pub fn names(jobs: &[Assignment]) -> Vec<&str> {
    jobs.iter().flat_map(|job| &job.tests).map(String::as_str).collect()
}

pub struct Worker {
    pub store: Store,
    pub by: Actor,
    pub id: WorkerId,
    pub devices: Vec<Device>,
    sequence: u32,
    last_reply: u32,
}

impl Worker {
    pub async fn connect(store: &Store, by: Actor, hello: Hello) -> Self {
        let id = store.hello(&by, &hello).await.unwrap();
        Self { store: store.clone(), by, id, devices: hello.devices, sequence: 0, last_reply: 0 }
    }

    pub fn gpu(&self, index: usize) -> DeviceId {
        self.devices[index].id.clone()
    }

    /// Asks for work for every GPU and for the host, as if it held none.
    pub fn hungry(&self) -> SyncRequest {
        let mut demand = Vec::new();
        for same in self.devices.chunk_by(|a, b| a.arch == b.arch) {
            for host_only in [false, true] {
                let (arch, slots) = (same[0].arch.unwrap(), same.len() as u32);
                demand.push(Demand { arch, host_only, slots, held: Vec::new() });
            }
        }
        SyncRequest { demand, ..SyncRequest::default() }
    }

    /// Numbers a request, for a story that decides its fate.
    pub fn next(&mut self, request: SyncRequest) -> SyncRequest {
        self.sequence += 1;
        SyncRequest { sequence: self.sequence, last_reply: self.last_reply, ..request }
    }

    /// The reply is taken to be lost, unless [`Worker::received`] follows.
    pub async fn deliver(&self, request: &SyncRequest) -> SyncReply {
        self.store.sync(&self.by, self.id, request).await.unwrap().reply
    }

    pub fn received(&mut self, request: &SyncRequest) {
        self.last_reply = request.sequence;
    }

    /// One sync in which nothing goes wrong.
    pub async fn tell(&mut self, request: SyncRequest) -> SyncReply {
        let request = self.next(request);
        self.received(&request);
        self.deliver(&request).await
    }

    pub async fn take(&mut self) -> Vec<Assignment> {
        self.tell(self.hungry()).await.assignments
    }

    pub async fn take_one(&mut self) -> Assignment {
        let [job] = self.take().await.try_into().unwrap();
        job
    }

    /// Says that the job is running on the first GPU.
    pub async fn start(&mut self, job: &Assignment) {
        let running = vec![RunningJob { attempt: job.attempt, devices: vec![self.gpu(0)] }];
        self.tell(SyncRequest { running, ..SyncRequest::default() }).await;
    }

    pub async fn report(&mut self, job: &Assignment, outcome: Outcome) -> SyncReply {
        self.send(vec![report(job, outcome)]).await
    }

    pub async fn send(&mut self, reports: Vec<JobReport>) -> SyncReply {
        self.tell(SyncRequest { reports, ..SyncRequest::default() }).await
    }

    /// Takes and reports jobs until it is given none. Returns them in the order given.
    pub async fn work(&mut self, mut run: impl FnMut(&Assignment) -> JobReport) -> Vec<Assignment> {
        let mut all = Vec::new();
        loop {
            let jobs = self.take().await;
            if jobs.is_empty() {
                return all;
            }
            self.send(jobs.iter().map(&mut run).collect()).await;
            all.extend(jobs);
        }
    }

    pub async fn pass_all(&mut self) -> Vec<Assignment> {
        self.work(|job| report(job, Outcome::Passed)).await
    }
}
