//! One job, from the moment that it has its GPUs to its cases' reports.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use gpulane_devices::Gpu;
use gpulane_devices::locks::{Lane, LockFolder};
use gpulane_model::protocol::{CaseReport, LiveOutput};
use gpulane_model::{Log, Outcome, Runner};

use crate::backlog::Job;
use crate::exec::Enclosure;
use crate::gtest::Witness;
use crate::judge::judge;
use crate::lane::{Cancel, Supervisor};
use crate::launch::launch_for;
use crate::scratch::Scratch;
use crate::sharing::{MpsEnvironments, Seat};
use crate::supervisor::{Execution, Launch};
use crate::worker::Shared;
use crate::workspace::Workspace;

/// With one work queue, a context takes half as long to create.
const LEAN_CONTEXTS: &str = "CUDA_DEVICE_MAX_CONNECTIONS";

pub(crate) struct JobRun {
    pub job: Job,
    /// Those of `lanes`, or all that it may use if it takes its own.
    pub gpus: Vec<Gpu>,
    /// The supervisor unlocks them when its process has ended.
    pub lanes: Vec<Lane>,
    pub locks: LockFolder,
    pub workspace: Arc<Workspace>,
    pub output_folder: PathBuf,
    /// An idle one, going in and coming out.
    pub supervisor: Option<Supervisor>,
    pub cancel: Cancel,
    /// Where live output goes.
    pub shared: Option<Arc<Shared>>,
    pub seat: Seat,
    pub mps: MpsEnvironments,
    /// Coming out: a process that outlived SIGKILL.
    pub survivor: Option<i32>,
}

impl JobRun {
    /// A run that is alone on its GPUs, and that nobody watches.
    pub fn new(
        job: Job,
        gpus: Vec<Gpu>,
        (lanes, locks): (Vec<Lane>, LockFolder),
        workspace: Arc<Workspace>,
        output_folder: &Scratch,
        cancel: Cancel,
    ) -> Self {
        let output_folder = output_folder.path().to_owned();
        let (supervisor, shared, seat, mps, survivor) = Default::default();
        Self {
            job,
            gpus,
            lanes,
            locks,
            workspace,
            output_folder,
            cancel,
            supervisor,
            shared,
            seat,
            mps,
            survivor,
        }
    }

    /// What sharing adds to the environment of a process on each GPU.
    pub fn sharing_environments(&self) -> MpsEnvironments {
        let lean = self.seat.is_lean.then(|| (LEAN_CONTEXTS.to_owned(), "1".to_owned()));
        let environment = |gpu: &Gpu| {
            let mps =
                self.mps.iter().filter(|(id, _)| *id == gpu.id).flat_map(|(_, all)| all.clone());
            (gpu.id.clone(), mps.chain(lean.clone()).collect())
        };
        self.gpus
            .iter()
            .filter(|_| lean.is_some() || !self.mps.is_empty())
            .map(environment)
            .collect()
    }

    pub async fn execute(&mut self) -> Vec<CaseReport> {
        if let Runner::Lit { suite } = &self.job.assignment.process.runner {
            return self.run_lit(&suite.clone(), self.seat.width.max(1)).await;
        }
        let gpus: Vec<&Gpu> = self.gpus.iter().collect();
        let mut launch = launch_for(&self.job, &gpus, &self.workspace.root);
        launch.enclosure =
            Enclosure::of_lanes(self.gpus.clone(), &self.lanes, self.job.context.pin);
        // First, so that a suite's own setting wins.
        let sharing = self.sharing_environments().into_iter().flat_map(|(_, variables)| variables);
        launch.env.splice(..0, sharing.map(|(name, value)| (name, Some(value))));
        let output_folder = self.output_folder.to_string_lossy().into_owned();
        launch.env.push(("GPULANE_OUTPUT_DIR".into(), Some(output_folder)));

        let pytest =
            if let Runner::Pytest { listed } = launch.runner { Some(listed) } else { None };
        let ended = match pytest {
            Some(listed) => Ok(self.run_pytest(&launch, listed).await),
            None => self.run_one(launch).await.map(|case| vec![case]),
        };
        let mut cases = ended
            .unwrap_or_else(|error| unfinished(&self.job, Outcome::Lost, &lost_supervisor(&error)));
        for file in self.lanes.iter().filter_map(Lane::deleted_file) {
            let note = format!(
                "the lock file {} was deleted while held, so another process may have used the GPU too",
                file.display()
            );
            tracing::warn!("{note}");
            cases.iter_mut().for_each(|case| case.notes.push(note.clone()));
        }
        // Without a supervisor, a process may be left, and then its copy of the lock must hold.
        if pytest.is_some() && self.supervisor.is_some() {
            self.lanes.drain(..).for_each(Lane::release);
        }
        cases
    }

    async fn run_one(&mut self, mut launch: Launch) -> io::Result<CaseReport> {
        let test = self.job.assignment.tests.first().cloned().unwrap_or_default();
        let started_at_ms = now_ms();
        let (witness, execution) = match Witness::attach(&mut launch) {
            Ok(witness) => (witness, self.supervise(launch.clone(), 0).await?),
            Err(error) => {
                (None, Execution::not_started(format!("no folder for its report: {error}")))
            }
        };
        let mut case = judge(test, &launch, execution, started_at_ms);
        witness.inspect(|witness| witness.review(&mut case, &launch));
        Ok(case)
    }

    /// Runs one process to its end. The job's earlier ones printed `earlier_bytes`.
    pub async fn supervise(&mut self, launch: Launch, earlier_bytes: u64) -> io::Result<Execution> {
        let locks: Vec<BorrowedFd> = self.lanes.iter().flat_map(Lane::descriptors).collect();
        let attempt = self.job.assignment.attempt;
        let on_output = |offset: u64, log: Log| {
            let offset = earlier_bytes + offset;
            if let Some(shared) = self.shared.as_ref().filter(|_| !log.0.is_empty()) {
                shared.state().backlog.add_output(LiveOutput { attempt, offset, log });
                shared.has_news.notify_one();
            }
        };
        let mut supervisor = self.supervisor.take().map_or_else(Supervisor::start, Ok)?;
        let execution = supervisor.run(launch, &locks, &mut self.cancel, on_output).await?;
        self.survivor = execution.survivors.first().copied();
        self.supervisor = execution.survivors.is_empty().then_some(supervisor);
        Ok(execution)
    }
}

pub(crate) fn lost_supervisor(error: &io::Error) -> String {
    format!("the test's supervisor process died or did not start: {error}")
}

pub(crate) fn unfinished(job: &Job, outcome: Outcome, note: &str) -> Vec<CaseReport> {
    let case =
        |test: &String| CaseReport::unfinished(test.clone(), outcome, note.to_owned(), now_ms());
    job.assignment.tests.iter().map(case).collect()
}

pub(crate) fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
