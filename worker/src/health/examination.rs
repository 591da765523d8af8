//! Finding out whether failures are the GPU's: free memory, then a probe, then a cross-check.

use std::time::Duration;

use gpulane_devices::Gpu;
use gpulane_devices::health::Probe;
use gpulane_devices::locks::Lane;

use super::Clinic;
use super::clinic::{Ailment, MEMORY_NOISE_MIB};
use super::cross_check::{CrossCheck, Testimony};

pub(super) struct Examination {
    pub clinic: Clinic,
    /// Each with how much memory was unaccounted for, if a test has since died on it.
    pub gpus: Vec<(Gpu, Option<u32>)>,
    /// How long to wait for other processes' tests on them.
    pub patience: Duration,
    pub cross_check: Option<CrossCheck>,
}

pub(super) enum Diagnosis {
    /// Or at least there is no evidence to the contrary.
    Healthy(Option<Testimony>),
    Sick(Gpu, Ailment),
}

impl Examination {
    pub async fn run(self) -> Diagnosis {
        let gpus: Vec<Gpu> = self.gpus.iter().map(|(gpu, _)| gpu.clone()).collect();
        // The lock of a GPU that another process has just quarantined may never come free.
        let lanes = tokio::select! {
            biased;
            sick = self.quarantined_by_another() => return sick,
            lanes = self.clinic.take(&gpus, gpus.len(), self.patience) => lanes,
        };
        let Ok(Some(lanes)) = lanes else { return Diagnosis::Healthy(None) };
        let mut diagnosis = Diagnosis::Healthy(None);
        for (gpu, unowned_mib) in &self.gpus {
            if let Err(ailment) = self.examine(gpu, *unowned_mib).await {
                // Before the lock goes, so that no other process's test gets in between.
                self.clinic.quarantine(gpu, ailment.clone());
                diagnosis = Diagnosis::Sick(gpu.clone(), ailment);
            }
        }
        lanes.into_iter().for_each(Lane::release);
        match (diagnosis, self.cross_check) {
            (Diagnosis::Healthy(_), Some(cross_check)) => {
                cross_check.run(&self.clinic, self.patience).await
            }
            (diagnosis, _) => diagnosis,
        }
    }

    async fn quarantined_by_another(&self) -> Diagnosis {
        loop {
            for (gpu, _) in &self.gpus {
                if let Some(record) = self.clinic.record_of(gpu).filter(|record| !record.is_manual)
                {
                    return Diagnosis::Sick(gpu.clone(), Ailment::new(record.reason));
                }
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    async fn examine(&self, gpu: &Gpu, unowned_mib: Option<u32>) -> Result<(), Ailment> {
        let most_mib = unowned_mib.map_or(u32::MAX, |mib| mib.saturating_add(MEMORY_NOISE_MIB));
        let patience = self.clinic.settings.probe.timeout;
        let usage = self.clinic.usage_once_freed(gpu, most_mib, patience).await?;
        if usage.unowned_mib > most_mib {
            let kept_mib = usage.unowned_mib - unowned_mib.unwrap_or(0);
            let reason =
                format!("{kept_mib} MiB of a dead test's memory was not freed within {patience:?}");
            return Err(Ailment { most_unowned_mib: Some(most_mib), ..Ailment::new(reason) });
        }
        match self.clinic.probe(gpu).await {
            Probe::Sick(reason) => Err(Ailment::new(reason)),
            Probe::Healthy | Probe::Busy(_) | Probe::Impossible(_) => Ok(()),
        }
    }
}
