//! From a job to the lit process that runs its tests, and from that process to their reports.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use gpulane_devices::pin_environment;
use gpulane_model::protocol::CaseReport;
use gpulane_model::{Checks, Log, Outcome, Span, limits};
use gpulane_suites::lit::{Order, Overlay, Shard};

use super::judge::{judge, unreported};
use crate::exec::{Enclosure, Tenure};
use crate::execution::{JobRun, lost_supervisor, now_ms, unfinished};
use crate::launch::{OFFLOAD_POLICY, launch_for, value_in};
use crate::scratch::Scratch;
use crate::supervisor::{Execution, Launch};
use crate::worker::host_slots;

/// A job's logs travel in one report.
const ALL_LOGS_BYTES: usize = 64 << 20;
/// For a test's steps together, so that a compiler that hangs cannot hold up the shard for ever.
const LEAST_TEST_LIMIT_S: f64 = 3600.0;

struct LitJob {
    launch: Launch,
    overlay: Overlay,
    _folder: Scratch,
}

impl JobRun {
    /// Runs just the tests that the assignment names, with at most `width` steps on a GPU at once.
    pub async fn run_lit(&mut self, suite: &str, width: u32) -> Vec<CaseReport> {
        let lit = match LitJob::prepare(self, suite, width) {
            Ok(lit) => lit,
            Err(error) => {
                let note = format!("cannot write lit's overlay: {error}");
                return unfinished(&self.job, Outcome::Lost, &note);
            }
        };
        let started_at_ms = now_ms();
        match self.supervise(lit.launch.clone(), 0).await {
            Ok(execution) => lit.reports(&self.job.assignment.tests, &execution, started_at_ms),
            Err(error) => unfinished(&self.job, Outcome::Lost, &lost_supervisor(&error)),
        }
    }
}

impl LitJob {
    fn prepare(run: &JobRun, suite: &str, width: u32) -> io::Result<Self> {
        let (job, root) = (&run.job, &run.workspace.root);
        let folder = Scratch::create(run.output_folder.parent().unwrap_or(root), "lit-")?;
        let (assignment, context) = (&job.assignment, &*job.context);
        let (process, gpus_per_step) = (&assignment.process, assignment.need.gpus);
        let width = if process.alone { 1 } else { width };

        // Compilers see the GPUs too, for `-march=native`.
        let pin = pin_environment(&run.gpus.iter().collect::<Vec<_>>(), context.pin);
        let mut launch = launch_for(job, &[], root);
        if gpus_per_step > 0 && value_in(&launch.env, OFFLOAD_POLICY).is_none() {
            launch.env.push((OFFLOAD_POLICY.into(), Some("MANDATORY".into())));
        }
        launch.env.extend(pin.iter().map(|(name, value)| ((*name).to_owned(), value.clone())));

        let gpulane = own_path();
        let shard = Shard {
            tests: assignment.tests.iter().map(|test| process.case_id(test)).collect(),
            gpulane: &gpulane,
            gpus: gpus_per_step,
            forced_variables: (pin.iter().map(|(name, _)| *name))
                .chain(context.env.keys().chain(process.env.keys()).map(String::as_str))
                .chain(["GPULANE_ARCH"])
                .collect(),
            longest_test_s: LEAST_TEST_LIMIT_S.max(process.timeout_ms as f64 / 100.0),
        };
        let suite: PathBuf = root.join(suite).components().collect();
        let hook = hook_words(&gpulane, gpus_per_step)?;
        let order = Order { suite: &suite, hook: &hook, job: Some(shard) };
        let overlay = Overlay::install(folder.path(), &order)?;

        if !launch.args.iter().any(|word| sets_workers(word)) {
            // A worker that is on a GPU leaves its core free.
            launch.args.push(format!("-j{}", host_slots() + run.gpus.len() as u32 * width));
        }
        launch.args.push(folder.path().to_string_lossy().into_owned());
        launch.checks = Checks::default();
        launch.timeout_ms = Span::LONGEST.as_ms();
        launch.enclosure = Some(Enclosure {
            gpus: run.gpus.clone(),
            locks: run.locks.path().to_owned(),
            tenure: Tenure::Nothing { width },
            pin: context.pin,
            wait_ms: Some(context.wait_ms),
            timeout_ms: Some(process.timeout_ms),
            journals: Some(overlay.journals()),
            sharing: run.sharing_environments(),
            company: Some(folder.path().join("company")),
        });
        Ok(Self { launch, overlay, _folder: folder })
    }

    /// One report for each of `tests`, whatever became of lit.
    fn reports(&self, tests: &[String], lit: &Execution, at_ms: u64) -> Vec<CaseReport> {
        let room_bytes = (ALL_LOGS_BYTES / tests.len().max(1)).min(limits::LOG_BYTES);
        let report = |(index, test): (usize, &String)| {
            let (mut case, log) = match self.overlay.record(index) {
                Ok(record) => {
                    let log = File::open(self.overlay.log(index));
                    (
                        judge(test.clone(), record),
                        log.and_then(|log| head_and_tail(log, room_bytes)),
                    )
                }
                Err(_) => {
                    let log = head_and_tail(io::Cursor::new(&lit.log.0), room_bytes);
                    (unreported(test.clone(), &lit.ending, at_ms), log)
                }
            };
            (case.output_bytes, case.log) = log.unwrap_or_default();
            case
        };
        tests.iter().enumerate().map(report).collect()
    }
}

/// The same from run to run, since libc++ keys its cache of features on the executor's text.
fn own_path() -> PathBuf {
    let installed = std::env::current_exe().ok().filter(|path| path.exists());
    installed.unwrap_or_else(|| format!("/proc/{}/exe", std::process::id()).into())
}

fn hook_words(gpulane: &Path, gpus: u32) -> io::Result<String> {
    let gpulane = gpulane.to_string_lossy();
    let gpulane = shlex::try_quote(&gpulane).map_err(io::Error::other)?;
    Ok(match gpus {
        0 => String::new(),
        1 => format!("{gpulane} exec --"),
        _ => format!("{gpulane} exec --gpus {gpus} --"),
    })
}

fn sets_workers(word: &str) -> bool {
    ["-j", "--threads", "--workers"].iter().any(|option| word.starts_with(option))
}

/// The output's length, and at most about `room_bytes` of it.
fn head_and_tail(mut output: impl Read + Seek, room_bytes: usize) -> io::Result<(u64, Log)> {
    let (length, half) = (output.seek(SeekFrom::End(0))?, room_bytes as u64 / 2);
    let mut log = Vec::new();
    output.rewind()?;
    output.by_ref().take(half).read_to_end(&mut log)?;
    if length > 2 * half {
        log.extend(format!("\n[gpulane: {} bytes left out]\n", length - 2 * half).as_bytes());
        output.seek(SeekFrom::Start(length - half))?;
    }
    output.take(half).read_to_end(&mut log)?;
    Ok((length, Log(log)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_loses_only_its_middle_and_only_past_its_room() {
        let cut = |text: &str| head_and_tail(io::Cursor::new(text), 4).unwrap();
        assert_eq!(cut("abcd"), (4, Log(b"abcd".into())));
        assert_eq!(cut("abcde"), (5, Log(b"ab\n[gpulane: 1 bytes left out]\nde".into())));
    }
}
