//! Whether a GPU computes, found out by child processes that can be killed.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use gpulane_model::Pin;
use serde::{Deserialize, Serialize};

use super::probe_keeper::PROBE_KEEPER;
use super::record::{Record, epoch_ms};
use crate::helper::within;
use crate::locks::{Access, LockFolder, open_existing};
use crate::{Gpu, pin_environment};

/// How long a killed probe may take to go.
const EXIT_PATIENCE: Duration = Duration::from_secs(3);
/// Time for a probe that has just begun to write down its deadline.
const LEAST_WAIT: Duration = Duration::from_millis(200);
const MPS_PIPES: &str = "CUDA_MPS_PIPE_DIRECTORY";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProbeSettings {
    /// The site's own check, for `sh -c`.
    pub command: Option<String>,
    /// For the kernel and the command together.
    pub timeout: Duration,
}

impl Default for ProbeSettings {
    fn default() -> Self {
        Self { command: None, timeout: Duration::from_secs(30) }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Probe {
    Healthy,
    /// Another process has the GPU, or its memory.
    Busy(String),
    Sick(String),
    /// There is nothing to probe with, and so no evidence either way.
    Impossible(String),
}

/// What the keeper is told.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Order {
    pub gpu: Gpu,
    pub locks: PathBuf,
    pub settings: ProbeSettings,
}

/// Runs a kernel and checks its answer, then runs the site's command. The caller holds the GPU's
/// lock. It blocks for at most the timeout and three seconds, after any probe that is under way.
pub fn probe(gpu: &Gpu, locks: &LockFolder, settings: &ProbeSettings) -> Probe {
    let order = Order { gpu: gpu.clone(), locks: locks.path().into(), settings: settings.clone() };
    let patience = settings.timeout + EXIT_PATIENCE;
    let probed = take_turn(gpu, locks, patience).and_then(|turn| match turn {
        Some(turn) => run_keeper(&order, turn, patience),
        None => Ok(Probe::Sick("an earlier probe hung and cannot be killed".to_owned())),
    });
    probed.unwrap_or_else(|error| Probe::Impossible(format!("the probe could not be run: {error}")))
}

/// A file that is locked for as long as any process of a probe exists, and that holds the time by
/// which they should be gone. `None` if an earlier probe has outlived its time.
fn take_turn(gpu: &Gpu, locks: &LockFolder, patience: Duration) -> io::Result<Option<File>> {
    let record = Record::new(locks, &gpu.id, "probe");
    record.folder()?;
    let asked = Instant::now();
    loop {
        let turn = locks.try_lock(&record.path, Access::Write, File::try_lock);
        if let Some(mut turn) = turn.map_err(io::Error::other)? {
            writeln!(turn, "{:020}", epoch_ms(SystemTime::now() + patience))?;
            return Ok(Some(turn));
        }
        let mut line = String::new();
        open_existing(&record.path, Access::Read)?.take(20).read_to_string(&mut line)?;
        if asked.elapsed() > LEAST_WAIT && line.parse().unwrap_or(0) < epoch_ms(SystemTime::now()) {
            return Ok(None);
        }
        thread::sleep(Duration::from_millis(10));
    }
}

fn run_keeper(order: &Order, turn: File, patience: Duration) -> io::Result<Probe> {
    let (mut reader, writer) = io::pipe()?;
    let mut keeper = {
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("gpulane")
            .arg(PROBE_KEEPER.name)
            .arg(serde_json::to_string(order)?)
            .process_group(0);
        // A standard stream is the one descriptor that can be handed on without a slow `pre_exec`.
        command.stdin(Stdio::piped()).stdout(writer).stderr(turn);
        for (name, value) in pin_environment(&[&order.gpu], Pin::Uuid) {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        // A site's own MPS is the way that its tests reach the GPU, so that one stays.
        if std::env::var(MPS_PIPES).is_ok_and(|folder| folder.contains("/gpulane-mps-")) {
            command.env_remove(MPS_PIPES);
        }
        command.spawn()?
    };
    // The keeper ends the probe when this closes.
    let _lifeline = keeper.stdin.take();
    let output = within(patience, move || {
        let mut output = Vec::new();
        let read = reader.read_to_end(&mut output);
        keeper.wait().and(read).map(|_| output)
    });
    match output {
        Err(error) if error.kind() == io::ErrorKind::TimedOut => {
            Ok(Probe::Sick("the probe hung and cannot be killed".to_owned()))
        }
        output => find_answer(&String::from_utf8_lossy(&output?))
            .ok_or_else(|| io::Error::other("its process ended without an answer")),
    }
}

/// Prints a helper's answer for [`find_answer`].
pub(crate) fn answer(probe: &Probe) -> ExitCode {
    let printed = serde_json::to_string(probe).map(|line| writeln!(io::stdout(), "\n{line}"));
    if matches!(printed, Ok(Ok(()))) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// A preloaded profiler or interposer may print lines of its own.
pub(super) fn find_answer(output: &str) -> Option<Probe> {
    output.lines().find_map(|line| serde_json::from_str(line).ok())
}

/// What each vendor's kernel does: thread `i` writes `i * MULTIPLIER + seed` to word `i`.
pub(crate) struct Workload {
    /// Differs from probe to probe, so that what an earlier one left in memory does not pass.
    pub seed: u32,
}

impl Workload {
    /// Enough to reach every multiprocessor of the largest GPU.
    pub const BLOCKS: u32 = 1024;
    pub const THREADS: u32 = 256;
    pub const WORDS: usize = (Self::BLOCKS * Self::THREADS) as usize;
    pub const BYTES: usize = Self::WORDS * size_of::<u32>();
    pub const MULTIPLIER: u32 = 2_654_435_761;

    pub fn new() -> Self {
        Self { seed: epoch_ms(SystemTime::now()) as u32 | 1 }
    }

    pub fn check_kernel(&self, words: &[u32]) -> Probe {
        Self::check("a kernel", words, |i| i.wrapping_mul(Self::MULTIPLIER).wrapping_add(self.seed))
    }

    pub fn check_fill(&self, words: &[u32]) -> Probe {
        Self::check("filling memory", words, |_| self.seed)
    }

    fn check(what: &str, words: &[u32], expected: impl Fn(u32) -> u32) -> Probe {
        match words.iter().zip(0..).filter(|&(&word, index)| word != expected(index)).count() {
            0 => Probe::Healthy,
            wrong => Probe::Sick(format!(
                "{what} gave a wrong answer in {wrong} of {} places",
                words.len()
            )),
        }
    }
}
