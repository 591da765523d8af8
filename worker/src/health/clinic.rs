//! The instruments: sensors, the probe and the host's quarantine records.

use std::time::{Duration, Instant};

use gpulane_devices::Gpu;
use gpulane_devices::health::{
    Probe, ProbeSettings, Quarantine, SensorError, Sensors, Usage, probe,
};
use gpulane_devices::locks::{Lane, LockError, LockFolder, Share, Turn, Waiter, Want};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::execution::now_ms;

const CLEAN_PROBES_TO_RETURN: u32 = 2;
const LONGEST_BACK_OFF: Duration = Duration::from_secs(3600);
/// The driver's own use of memory moves by about this much.
pub(super) const MEMORY_NOISE_MIB: u32 = 512;

#[derive(Debug, Clone)]
pub struct HealthSettings {
    pub probe: ProbeSettings,
    /// Between probes of a quarantined GPU. It doubles with each that fails.
    pub probe_interval: Duration,
}

#[derive(Clone)]
pub(crate) struct Clinic {
    pub sensors: Sensors,
    /// A user of the locks apart from the dispatcher, which therefore yields to its tickets.
    pub locks: LockFolder,
    pub settings: HealthSettings,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Status {
    InService,
    /// A foreign process keeps off the tests that declare `from_mib` or more.
    Busy {
        reason: String,
        from_mib: u32,
    },
    Quarantined {
        reason: String,
        is_manual: bool,
    },
}

/// Why a GPU goes into quarantine.
#[derive(Debug, Clone)]
pub(crate) struct Ailment {
    pub reason: String,
    /// Probes did not notice it, so they are slow to end it.
    pub passes_probes: bool,
    /// It stays until no more memory than this is unaccounted for.
    pub most_unowned_mib: Option<u32>,
}

impl Ailment {
    pub fn new(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), passes_probes: false, most_unowned_mib: None }
    }
}

impl From<Quarantine> for Status {
    fn from(record: Quarantine) -> Self {
        Self::Quarantined { reason: record.reason, is_manual: record.is_manual }
    }
}

impl Clinic {
    pub fn new(gpus: &[Gpu], locks: &LockFolder, settings: HealthSettings) -> Self {
        Self { sensors: Sensors::open(gpus, locks), locks: locks.as_another_user(), settings }
    }

    /// A driver that cannot tell reads as an idle card. One that hangs or has lost it does not.
    pub async fn usage(&self, gpu: &Gpu) -> Result<Usage, Ailment> {
        let usage = if gpu.simulated {
            self.sensors.usage(gpu)
        } else {
            let (sensors, gpu) = (self.sensors.clone(), gpu.clone());
            spawn_blocking(move || sensors.usage(&gpu)).await.unwrap_or(Ok(Usage::default()))
        };
        match usage {
            Err(SensorError::Unsupported(_)) => Ok(Usage::default()),
            usage => usage.map_err(Ailment::new),
        }
    }

    /// Waits for the driver to free a dead process's memory, and returns the last reading.
    pub async fn usage_once_freed(
        &self,
        gpu: &Gpu,
        most_mib: u32,
        patience: Duration,
    ) -> Result<Usage, Ailment> {
        let started = Instant::now();
        loop {
            let usage = self.usage(gpu).await?;
            if usage.unowned_mib <= most_mib || started.elapsed() > patience {
                return Ok(usage);
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// The caller holds the GPU's lock.
    pub async fn probe(&self, gpu: &Gpu) -> Probe {
        let (gpu, locks, settings) = (gpu.clone(), self.locks.clone(), self.settings.probe.clone());
        let probed = spawn_blocking(move || probe(&gpu, &locks, &settings)).await;
        probed.unwrap_or_else(|error| Probe::Impossible(error.to_string()))
    }

    /// Takes `count` of `gpus` whole. `None` if that takes longer than `patience`.
    pub async fn take(
        &self,
        gpus: &[Gpu],
        count: usize,
        patience: Duration,
    ) -> Result<Option<Vec<Lane>>, LockError> {
        let accepted = gpus.iter().map(|gpu| (gpu.id.clone(), gpu.memory_mib)).collect();
        let mut waiter = Waiter::new(&self.locks, Want { accepted, count, share: Share::Whole });
        loop {
            match waiter.try_take(|_| false)? {
                Turn::Granted(lanes) => return Ok(Some(lanes)),
                Turn::AfterOthers(pause) if waiter.waited() < patience => sleep(pause).await,
                _ => return Ok(None),
            }
        }
    }

    pub fn record_of(&self, gpu: &Gpu) -> Option<Quarantine> {
        Quarantine::read(&self.locks, &gpu.id)
    }

    /// An earlier quarantine keeps its reason.
    pub fn quarantine(&self, gpu: &Gpu, ailment: Ailment) -> Status {
        if let Some(record) = self.record_of(gpu) {
            return record.into();
        }
        tracing::warn!("{} is quarantined: {}", gpu.id, ailment.reason);
        let failed_probes = if ailment.passes_probes { 6 } else { 0 };
        let record = Quarantine {
            reason: ailment.reason,
            since_ms: now_ms(),
            is_manual: false,
            next_probe_ms: self.next_probe_ms(failed_probes),
            failed_probes,
            clean_probes: 0,
            most_unowned_mib: ailment.most_unowned_mib,
        };
        self.save(gpu, &record);
        record.into()
    }

    /// What keeps a test off the GPU just now, for one that runs none of ours. A quarantined GPU
    /// is probed if that is due, and with `must_probe` any other is.
    pub async fn look_at(&self, gpu: &Gpu, needed_mib: u32, must_probe: bool) -> Status {
        match self.record_of(gpu) {
            Some(record) if record.is_manual || record.next_probe_ms > now_ms() => {
                return record.into();
            }
            Some(_) => return self.try_to_discharge(gpu).await,
            None => {}
        }
        match self.usage(gpu).await.map(|usage| Status::of(&usage, needed_mib)) {
            Ok(Status::InService) if must_probe => match self.probe_if_free(gpu).await {
                Some(Probe::Sick(reason)) => self.quarantine(gpu, Ailment::new(reason)),
                _ => Status::InService,
            },
            Ok(status) => status,
            Err(ailment) => self.quarantine(gpu, ailment),
        }
    }

    async fn probe_if_free(&self, gpu: &Gpu) -> Option<Probe> {
        let lanes = self.take(std::slice::from_ref(gpu), 1, Duration::ZERO).await.ok()??;
        let probed = self.probe(gpu).await;
        lanes.into_iter().for_each(Lane::release);
        Some(probed)
    }

    async fn try_to_discharge(&self, gpu: &Gpu) -> Status {
        let probed = self.probe_if_free(gpu).await;
        let unowned_mib = self.usage(gpu).await.map(|usage| usage.unowned_mib);
        // Read again: someone may have resumed, drained or probed it meanwhile.
        let Some(mut record) = self.record_of(gpu) else { return Status::InService };
        if record.is_manual || record.next_probe_ms > now_ms() {
            return record.into();
        }
        let has_freed =
            unowned_mib.is_ok_and(|mib| record.most_unowned_mib.is_none_or(|most| mib <= most));
        match probed {
            Some(Probe::Healthy | Probe::Impossible(_)) if has_freed => record.clean_probes += 1,
            None | Some(Probe::Busy(_)) => {}
            Some(_) => (record.clean_probes, record.failed_probes) = (0, record.failed_probes + 1),
        }
        if record.clean_probes >= CLEAN_PROBES_TO_RETURN
            && Quarantine::clear(&self.locks, &gpu.id).is_ok()
        {
            tracing::info!("{} has passed its probes, and is back in service", gpu.id);
            return Status::InService;
        }
        record.next_probe_ms =
            self.next_probe_ms(if record.clean_probes > 0 { 0 } else { record.failed_probes });
        self.save(gpu, &record);
        record.into()
    }

    fn next_probe_ms(&self, failed_probes: u32) -> u64 {
        let back_off = self.settings.probe_interval.saturating_mul(1 << failed_probes.min(16));
        now_ms()
            + back_off.min(LONGEST_BACK_OFF.max(self.settings.probe_interval)).as_millis() as u64
    }

    fn save(&self, gpu: &Gpu, record: &Quarantine) {
        // The GPU is then probed again before its next test.
        if let Err(error) = record.write(&self.locks, &gpu.id) {
            tracing::warn!("cannot record the quarantine of {}: {error}", gpu.id);
        }
    }
}

impl Status {
    pub fn of(usage: &Usage, needed_mib: u32) -> Self {
        let busy =
            |from_mib| usage.obstacle(from_mib).map(|reason| Self::Busy { reason, from_mib });
        busy(0).or_else(|| busy(needed_mib)).unwrap_or(Self::InService)
    }

    /// Why a test that declares this much memory cannot have the GPU, if it cannot.
    pub fn keeps_off(&self, memory_mib: u32) -> Option<String> {
        match self {
            Self::Busy { reason, from_mib } if memory_mib >= *from_mib => {
                Some(format!("is busy: {reason}"))
            }
            Self::Quarantined { reason, is_manual: true } => Some(format!("is drained: {reason}")),
            Self::Quarantined { reason, .. } => Some(format!("is quarantined: {reason}")),
            _ => None,
        }
    }
}
