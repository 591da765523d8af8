//! Asks drivers about their GPUs, on threads that can be abandoned when a driver hangs.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use gpulane_model::{DeviceId, Vendor};
use serde::{Deserialize, Serialize};

use super::{Usage, Xid, XidHistory, simulated};
use crate::locks::LockFolder;
use crate::{Gpu, amd, nvidia};

const PATIENCE: Duration = Duration::from_secs(5);
/// Without persistence mode, a driver takes up to three seconds to start each of eight cards.
const START_PATIENCE: Duration = Duration::from_secs(30);
/// How long the first answer is held back so that the first test's Xid events are not missed.
const LISTENER_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum SensorError {
    #[error("its driver does not answer")]
    Hung,
    #[error("its driver has lost it: {0}")]
    Lost(String),
    /// No evidence either way.
    #[error("its use cannot be read: {0}")]
    Unsupported(String),
}

/// A thread for each real GPU, and one for Xid events. They end after the last clone is dropped.
#[derive(Debug, Clone)]
pub struct Sensors {
    locks: LockFolder,
    real: Arc<HashMap<DeviceId, Sensor>>,
}

#[derive(Debug)]
struct Sensor {
    line: Mutex<Line>,
    xids: XidHistory,
}

/// To one GPU's thread. At most one question is ever outstanding.
#[derive(Debug)]
struct Line {
    questions: Sender<()>,
    answers: Receiver<Result<Usage, SensorError>>,
    is_overdue: bool,
    /// Until the first answer.
    starting_since: Option<Instant>,
}

impl Sensors {
    /// Does not wait for any driver.
    pub fn open(gpus: &[Gpu], locks: &LockFolder) -> Self {
        let (mut real, mut watches) = (HashMap::new(), Vec::new());
        for gpu in gpus.iter().filter(|gpu| !gpu.simulated) {
            let (until_listening, listening) = mpsc::channel();
            let xids = XidHistory::default();
            if gpu.arch.vendor() == Vendor::Nvidia {
                watches.push(nvidia::Watch::new(gpu.id.clone(), xids.clone(), until_listening));
            }
            let line = Line::open(gpu.clone(), locks.lock_file(&gpu.id), listening);
            real.insert(gpu.id.clone(), Sensor { line: Mutex::new(line), xids });
        }
        let real = Arc::new(real);
        if !watches.is_empty() {
            let owner = Arc::downgrade(&real);
            thread::spawn(move || nvidia::listen(watches, || owner.strong_count() > 0));
        }
        Self { locks: locks.clone(), real }
    }

    /// Blocks for at most five seconds, and not at all while an earlier call is still unanswered.
    pub fn usage(&self, gpu: &Gpu) -> Result<Usage, SensorError> {
        if gpu.simulated {
            return Ok(simulated::usage(gpu, &self.locks));
        }
        let unknown = || SensorError::Unsupported("it has no sensor".to_owned());
        let sensor = self.real.get(&gpu.id).ok_or_else(unknown)?;
        sensor.line.lock().unwrap_or_else(PoisonError::into_inner).ask()
    }

    /// Oldest first. A MIG instance has its own events and those of its card.
    pub fn xids_since(&self, gpu: &Gpu, since: SystemTime) -> Vec<Xid> {
        if gpu.simulated {
            return simulated::xids_since(gpu, &self.locks, since);
        }
        self.real.get(&gpu.id).map(|sensor| sensor.xids.since(since)).unwrap_or_default()
    }
}

/// It blocks for as long as the driver does.
pub(super) fn read_usage(
    gpu: &Gpu,
    nvml: &mut nvidia::Meter,
    lock_file: &Path,
) -> Result<Usage, SensorError> {
    let reading = match gpu.arch.vendor() {
        Vendor::Nvidia => nvml.read(&gpu.id),
        Vendor::Amd => amd::read_usage(Path::new("/"), &gpu.id),
    };
    Ok(reading?.into_usage(lock_file))
}

impl Line {
    fn open(gpu: Gpu, lock_file: PathBuf, listening: Receiver<()>) -> Self {
        let ((questions, asked), (answer, answers)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            let _ = listening.recv_timeout(LISTENER_PATIENCE);
            let mut nvml = nvidia::Meter::default();
            for () in asked {
                let _ = answer.send(read_usage(&gpu, &mut nvml, &lock_file));
            }
        });
        Self { questions, answers, is_overdue: false, starting_since: Some(Instant::now()) }
    }

    fn ask(&mut self) -> Result<Usage, SensorError> {
        if self.is_overdue {
            // That answer is stale, but shows that the driver is back.
            self.receive(Duration::ZERO).map(drop)?;
        }
        let _ = self.questions.send(());
        self.receive(PATIENCE)?
    }

    fn receive(&mut self, patience: Duration) -> Result<Result<Usage, SensorError>, SensorError> {
        let answer = self.answers.recv_timeout(patience);
        self.is_overdue = answer.is_err();
        self.starting_since.take_if(|since| answer.is_ok() || since.elapsed() > START_PATIENCE);
        answer.map_err(|error| match (error, self.starting_since) {
            (RecvTimeoutError::Timeout, None) => SensorError::Hung,
            (RecvTimeoutError::Timeout, Some(_)) => {
                SensorError::Unsupported("its driver is still starting".to_owned())
            }
            (RecvTimeoutError::Disconnected, _) => {
                SensorError::Unsupported("its sensor has failed".to_owned())
            }
        })
    }
}
