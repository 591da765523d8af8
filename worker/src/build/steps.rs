//! A build's processes, one after another under a supervisor, and their log.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, Mutex};

use gpulane_model::{Checks, Log, Runner, Span};
use tokio::sync::watch;

use crate::lane::{Cancel, Supervisor};
use crate::launch::Environment;
use crate::supervisor::{Ending, Launch};

/// Each step keeps its head and tail. Past this, the earliest steps go.
const LOG_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, Default)]
pub struct BuildLog(Arc<Mutex<Pieces>>);

#[derive(Debug, Default)]
struct Pieces {
    ended: Vec<u8>,
    live: Vec<u8>,
}

impl BuildLog {
    pub fn note(&self, line: &str) {
        self.add(format!("{line}\n").as_bytes());
    }

    /// At most the last `bytes`.
    pub fn tail(&self, bytes: usize) -> Log {
        let pieces = self.pieces();
        let live = last(&pieces.live, bytes);
        Log([last(&pieces.ended, bytes - live.len()), live].concat())
    }

    fn add(&self, bytes: &[u8]) {
        let mut pieces = self.pieces();
        pieces.live.clear();
        append(&mut pieces.ended, bytes, LOG_BYTES);
    }

    fn pieces(&self) -> std::sync::MutexGuard<'_, Pieces> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

fn last(bytes: &[u8], most: usize) -> &[u8] {
    &bytes[bytes.len().saturating_sub(most)..]
}

fn append(to: &mut Vec<u8>, bytes: &[u8], most: usize) {
    to.extend_from_slice(bytes);
    to.drain(..to.len().saturating_sub(most));
}

#[derive(Debug, thiserror::Error)]
pub(super) enum StepError {
    /// The command's own doing.
    #[error("{ending}")]
    Failed { ending: String, output: String },
    #[error("{0}")]
    NotRun(String),
}

/// Dropping it kills whatever runs.
pub(super) struct Steps {
    pub supervisor: Supervisor,
    /// It travels with each step, so that it outlasts us until their processes are gone.
    pub lock: File,
    pub timeout: Span,
    pub log: BuildLog,
}

impl Steps {
    /// Returns what it printed.
    pub async fn run(
        &mut self,
        words: &[&str],
        cwd: &Path,
        env: Environment,
    ) -> Result<String, StepError> {
        self.log.note(&format!("$ {}", shlex::try_join(words.iter().copied()).unwrap_or_default()));
        let launch = Launch {
            program: words[0].into(),
            args: words[1..].iter().map(|word| (*word).to_owned()).collect(),
            cwd: cwd.to_owned(),
            env,
            timeout_ms: self.timeout.as_ms(),
            checks: Checks::default(),
            shell_line: None,
            image: None,
            enclosure: None,
            runner: Runner::Command,
            marker: None,
            keeps_locks: true,
        };
        let (_wanted, cancel) = watch::channel(());
        let show = |_, output: Log| append(&mut self.log.pieces().live, &output.0, 1 << 20);
        let ran =
            self.supervisor.run(launch, &[self.lock.as_fd()], &mut Cancel(cancel), show).await;
        let ran =
            ran.map_err(|error| StepError::NotRun(format!("its supervisor died: {error}")))?;
        self.log.add(&ran.log.0);
        let output = String::from_utf8_lossy(&ran.log.0).into_owned();
        let ending = match ran.ending {
            Ending::Exited(0) => return Ok(output),
            Ending::Exited(code) => format!("exit status {code}"),
            Ending::Signalled(signal) => format!("killed by signal {signal}"),
            Ending::TimedOut => format!("timed out after {}", self.timeout),
            Ending::NotStarted(why) => return Err(StepError::NotRun(why)),
            Ending::Cancelled => return Err(StepError::NotRun("it was cancelled".to_owned())),
        };
        self.log.note(&format!("[{ending}]"));
        Err(StepError::Failed { ending, output })
    }
}
