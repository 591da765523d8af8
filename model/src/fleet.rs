//! A server's workers and queue, and why work waits.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::text_form::word_enum;
use crate::{Device, DeviceState, Need, RunId, WorkerId};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WorkerInfo {
    pub id: WorkerId,
    pub host: String,
    pub version: String,
    pub labels: Vec<String>,
    pub simulated: bool,
    pub connected_at_ms: u64,
    pub seen_at_ms: u64,
    pub devices: Vec<FleetDevice>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FleetDevice {
    #[serde(flatten)]
    pub device: Device,
    pub host: String,
    pub worker: WorkerId,
    pub running: Vec<RunningTest>,
    /// Its worker is waiting for it, because another process on the host holds its lock.
    pub held_by_others: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RunningTest {
    pub run: RunId,
    pub test: String,
}

/// Jobs of one run that need the same thing, and so wait for the same reason.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct QueueEntry {
    pub run: RunId,
    pub suite: String,
    pub priority: i32,
    pub need: Need,
    /// Jobs that no worker has yet.
    pub waiting: u32,
    /// Jobs that a worker is running, or has ready behind a GPU.
    pub assigned: u32,
    pub cause: WaitCause,
    /// The cause in words.
    pub reason: String,
    /// When the waiting jobs end `errored` if nothing changes.
    pub gives_up_at_ms: Option<u64>,
}

word_enum! {
    /// From the furthest from running to the nearest.
    WaitCause, "cause" {
        NoWorker = "no_worker",
        WrongKindOfGpu = "wrong_kind_of_gpu",
        MissingLabels = "missing_labels",
        OutOfService = "out_of_service",
        HeldByOthers = "held_by_others",
        HigherPriority = "higher_priority",
        ItsTurn = "its_turn",
    }
}

impl WaitCause {
    /// Says what keeps the nearest of `workers` from a job. `simulated` is the run's choice.
    pub fn of(
        need: Need,
        labels: &[String],
        simulated: Option<bool>,
        workers: &[WorkerInfo],
    ) -> Self {
        let cause = |worker: &WorkerInfo| {
            let fits = |usable: fn(&FleetDevice) -> bool| {
                let gpus = worker.devices.iter().filter(|gpu| usable(gpu));
                need.fits(gpus.filter_map(|gpu| gpu.device.card()))
            };
            if !fits(|_| true) {
                Self::NoWorker
            } else if simulated.is_some_and(|simulated| simulated != worker.simulated) {
                Self::WrongKindOfGpu
            } else if !labels.iter().all(|label| worker.labels.contains(label)) {
                Self::MissingLabels
            } else if !fits(FleetDevice::is_in_service) {
                Self::OutOfService
            } else if need.gpus > 0 && !fits(|gpu| gpu.is_in_service() && !gpu.held_by_others) {
                Self::HeldByOthers
            } else {
                Self::ItsTurn
            }
        };
        workers.iter().map(cause).max().unwrap_or(Self::NoWorker)
    }

    /// Whether waiting alone will never get the job run, so that its deadline applies.
    pub fn is_stuck(self) -> bool {
        self < Self::HigherPriority
    }

    pub fn explain(self, need: Need, labels: &[String]) -> String {
        match self {
            Self::NoWorker => format!("needs {need}, which no connected worker has"),
            Self::WrongKindOfGpu => {
                format!(
                    "needs {need}, but real runs use only real GPUs, and simulated only simulated"
                )
            }
            Self::MissingLabels => {
                format!(
                    "needs {need} on a worker labelled {}, and none is connected",
                    labels.join(", ")
                )
            }
            Self::OutOfService => format!("needs {need}, but those that fit are out of service"),
            Self::HeldByOthers => format!("needs {need}, but other processes hold those that fit"),
            Self::HigherPriority => "a run of a higher priority is using the GPUs".to_owned(),
            Self::ItsTurn => "waits for its turn on a GPU".to_owned(),
        }
    }
}

impl FleetDevice {
    pub fn is_in_service(&self) -> bool {
        matches!(self.device.state, DeviceState::Idle | DeviceState::Running | DeviceState::Busy)
    }
}
