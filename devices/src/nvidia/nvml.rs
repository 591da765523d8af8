//! Reads every card through NVML, without ever blocking on the driver.

use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use gpulane_model::Arch;
use nvml_wrapper::enum_wrappers::device::ComputeMode;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use crate::gpu::whole_mib;

const MIG_ENABLED: u32 = 1;

pub(super) struct Survey {
    pub driver: Option<String>,
    /// By NVML's index.
    pub cards: Vec<Result<Card, Fault>>,
}

pub(super) struct Card {
    pub whole: Unit,
    pub arch: Arch,
    /// Domain, bus and device.
    pub pci_address: Option<(u32, u32, u32)>,
    pub prohibited: bool,
    pub is_exclusive: bool,
    /// `Some` in MIG mode.
    pub instances: Option<Vec<Unit>>,
}

/// A card or a MIG instance.
pub(super) struct Unit {
    pub uuid: String,
    pub name: String,
    pub memory_mib: u32,
    pub free_mib: Option<u32>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{}", describe(.0))]
    Nvml(#[from] NvmlError),
    #[error("the driver did not answer within {0:?}")]
    Hung(Duration),
}

pub(super) fn describe(error: &NvmlError) -> String {
    match error {
        // The loader's own words name the library.
        NvmlError::LibloadingError(cause) => cause.to_string(),
        other => other.to_string(),
    }
}

impl Fault {
    pub fn means_no_driver(&self) -> bool {
        use NvmlError::{DriverNotLoaded, LibloadingError};
        matches!(self, Self::Nvml(LibloadingError(_) | DriverNotLoaded))
    }

    /// As under a device cgroup, which keeps the card from CUDA too.
    pub fn means_no_access(&self) -> bool {
        matches!(self, Self::Nvml(NvmlError::NoPermission | NvmlError::OperatingSystem))
    }
}

enum Progress {
    Started { driver: Option<String>, count: u32 },
    Failed(NvmlError),
    Read(u32, Result<Card, NvmlError>),
}

/// Gives up on whatever is left once the driver has been silent for `patience`.
pub(super) fn survey(patience: Duration) -> Result<Survey, Fault> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        if let Err(error) = read_all(&sender) {
            let _ = sender.send(Progress::Failed(error));
        }
    });
    let mut survey = Err(Fault::Hung(patience));
    // The channel closes after NVML has shut down, which must not race with the process's exit.
    while let Ok(progress) = receiver.recv_timeout(patience) {
        match progress {
            Progress::Started { driver, count } => {
                let cards = (0..count).map(|_| Err(Fault::Hung(patience))).collect();
                survey = Ok(Survey { driver, cards });
            }
            Progress::Failed(error) => survey = Err(error.into()),
            Progress::Read(index, card) => {
                if let Ok(survey) = &mut survey {
                    survey.cards[index as usize] = card.map_err(Fault::from);
                }
            }
        }
    }
    survey
}

fn read_all(progress: &Sender<Progress>) -> Result<(), NvmlError> {
    let nvml = &Nvml::init()?;
    let count = nvml.device_count()?;
    let _ = progress.send(Progress::Started { driver: nvml.sys_driver_version().ok(), count });
    // A thread for each card, so that one that hangs does not take the others with it.
    thread::scope(|scope| {
        for index in 0..count {
            scope.spawn(move || drop(progress.send(Progress::Read(index, read_card(nvml, index)))));
        }
    });
    Ok(())
}

fn read_card(nvml: &Nvml, index: u32) -> Result<Card, NvmlError> {
    let device = nvml.device_by_index(index)?;
    let capability = device.cuda_compute_capability()?;
    let in_mig_mode = optional(device.mig_mode())?.is_some_and(|mode| mode.current == MIG_ENABLED);
    let mode = optional(device.compute_mode())?;
    Ok(Card {
        whole: read_unit(&device)?,
        arch: Arch::nvidia(capability.major.unsigned_abs(), capability.minor.unsigned_abs()),
        pci_address: optional(device.pci_info())?.map(|pci| (pci.domain, pci.bus, pci.device)),
        prohibited: mode == Some(ComputeMode::Prohibited),
        is_exclusive: mode == Some(ComputeMode::ExclusiveProcess),
        instances: in_mig_mode.then(|| read_instances(&device)).transpose()?,
    })
}

fn read_instances(card: &Device) -> Result<Vec<Unit>, NvmlError> {
    let mut instances = Vec::new();
    // The count is of slots. Any of them may be empty, or belong to another container.
    for slot in 0..card.mig_device_count()? {
        match card.mig_device_by_index(slot) {
            Err(NvmlError::NotFound | NvmlError::NoPermission) => {}
            instance => instances.push(read_unit(&instance?)?),
        }
    }
    Ok(instances)
}

fn read_unit(device: &Device) -> Result<Unit, NvmlError> {
    let memory = optional(device.memory_info())?;
    Ok(Unit {
        uuid: device.uuid()?,
        name: optional(device.name())?.unwrap_or_else(|| "NVIDIA GPU".to_owned()),
        memory_mib: memory.as_ref().map_or(0, |memory| whole_mib(memory.total)),
        free_mib: memory.map(|memory| whole_mib(memory.free)),
    })
}

/// Old drivers, integrated GPUs and sandboxes each refuse some questions about a healthy card.
pub(super) fn optional<T>(answer: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match answer {
        Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => Err(error),
        answer => Ok(answer.ok()),
    }
}
