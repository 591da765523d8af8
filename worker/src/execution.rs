//! One job, from the moment that it has its GPUs to its cases' reports.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use gpulane_devices::Gpu;
use gpulane_devices::locks::Lane;
use gpulane_model::protocol::{CaseReport, LiveOutput};
use gpulane_model::{Log, Outcome};

use crate::backlog::Job;
use crate::exec::Enclosure;
use crate::judge::judge;
use crate::lane::{Cancel, Supervisor};
use crate::launch::launch_for;
use crate::supervisor::{Execution, Launch};
use crate::worker::Shared;
use crate::workspace::Workspace;

pub(crate) struct JobRun {
    pub job: Job,
    pub gpus: Vec<Gpu>,
    /// The supervisor unlocks them when its process has ended.
    pub lanes: Vec<Lane>,
    pub workspace: Arc<Workspace>,
    pub output_folder: PathBuf,
    /// An idle one, going in and coming out.
    pub supervisor: Option<Supervisor>,
    pub cancel: Cancel,
    pub shared: Arc<Shared>,
}

impl JobRun {
    pub async fn execute(&mut self) -> Vec<CaseReport> {
        let gpus: Vec<&Gpu> = self.gpus.iter().collect();
        let mut launch = launch_for(&self.job, &gpus, &self.workspace.root);
        launch.enclosure =
            Enclosure::of_lanes(self.gpus.clone(), &self.lanes, self.job.context.pin);
        let output_folder = self.output_folder.to_string_lossy().into_owned();
        launch.env.push(("GPULANE_OUTPUT_DIR".into(), Some(output_folder)));

        let started_at_ms = now_ms();
        let mut cases = match self.supervise(launch.clone()).await {
            Ok(execution) => {
                let test = self.job.assignment.tests.first().cloned().unwrap_or_default();
                vec![judge(test, &launch, execution, started_at_ms)]
            }
            Err(error) => {
                let note = format!("the test's supervisor process died or did not start: {error}");
                unfinished(&self.job, Outcome::Lost, &note)
            }
        };
        for file in self.lanes.iter().filter_map(Lane::deleted_file) {
            let note = format!(
                "the lock file {} was deleted while held, so another process may have used the GPU too",
                file.display()
            );
            tracing::warn!("{note}");
            cases.iter_mut().for_each(|case| case.notes.push(note.clone()));
        }
        cases
    }

    /// Runs one process to its end.
    async fn supervise(&mut self, launch: Launch) -> io::Result<Execution> {
        let locks: Vec<BorrowedFd> = self.lanes.iter().flat_map(Lane::descriptors).collect();
        let attempt = self.job.assignment.attempt;
        let on_output = |offset, log: Log| {
            if !log.0.is_empty() {
                self.shared.state().backlog.add_output(LiveOutput { attempt, offset, log });
                self.shared.has_news.notify_one();
            }
        };
        let mut supervisor = self.supervisor.take().map_or_else(Supervisor::start, Ok)?;
        let execution = supervisor.run(launch, &locks, &mut self.cancel, on_output).await?;
        self.supervisor = execution.survivors.is_empty().then_some(supervisor);
        Ok(execution)
    }
}

pub(crate) fn unfinished(job: &Job, outcome: Outcome, note: &str) -> Vec<CaseReport> {
    let case =
        |test: &String| CaseReport::unfinished(test.clone(), outcome, note.to_owned(), now_ms());
    job.assignment.tests.iter().map(case).collect()
}

pub(crate) fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
