//! This host's GPUs, as this process may use them.

use anyhow::{Result, bail};
use gpulane_devices::locks::LockFolder;
use gpulane_devices::{Gpu, Inventory, Masks, Visible};
use gpulane_model::protocol::{self, Hello};
use gpulane_model::{Arch, Card, Device, DeviceState};

use crate::settings::Settings;

pub struct Host {
    pub visible: Visible,
    pub locks: LockFolder,
    pub simulated: bool,
}

impl Host {
    pub fn discover(settings: &Settings) -> Result<Self> {
        Self::under(&Masks::from_env(), settings)
    }

    /// For what is set on behalf of the whole host, whatever the mask in this shell.
    pub fn unmasked(settings: &Settings) -> Result<Self> {
        Self::under(&Masks::default(), settings)
    }

    fn under(masks: &Masks, settings: &Settings) -> Result<Self> {
        let simulation = settings.simulation()?;
        let visible = Inventory::discover(simulation.as_ref()).visible(masks);
        Ok(Self { visible, locks: settings.locks()?, simulated: simulation.is_some() })
    }

    pub fn require_a_gpu(&self) -> Result<()> {
        if self.visible.gpus.is_empty() { bail!("{}", self.why_no_gpu()) } else { Ok(()) }
    }

    pub fn why_no_gpu(&self) -> String {
        let unavailable =
            self.visible.unavailable.iter().map(|gpu| format!("{}: {}", gpu.id, gpu.reason));
        let reasons = self.visible.notes.iter().cloned().chain(unavailable);
        // Without the dash, `AMD: … (…)` would be quoted for looking like a result of lit's.
        let reasons: String = reasons.map(|reason| format!("\n  - {reason}")).collect();
        let advice = if self.simulated {
            ""
        } else {
            "\nTo try gpulane without one, add --simulate sm_90:2"
        };
        format!("no GPU can be used on this host{reasons}{advice}")
    }

    pub fn warn_of_unavailable(&self) {
        for gpu in &self.visible.unavailable {
            tracing::warn!("{} is unavailable: {}", gpu.id, gpu.reason);
        }
    }

    pub fn archs(&self) -> Vec<Arch> {
        let mut archs: Vec<Arch> = self.visible.gpus.iter().map(|gpu| gpu.arch).collect();
        archs.sort_unstable();
        archs.dedup();
        archs
    }

    pub fn cards(&self) -> Vec<Card> {
        self.visible.gpus.iter().map(Gpu::card).collect()
    }

    /// Usable GPUs come first and are shown as idle: their locks are not looked at.
    pub fn devices(&self) -> Vec<Device> {
        let lock_file = |id| self.locks.lock_file(id).to_string_lossy().into_owned();
        let usable = self.visible.gpus.iter().map(|gpu| Device {
            id: gpu.id.clone(),
            vendor: gpu.arch.vendor(),
            arch: Some(gpu.arch),
            name: gpu.name.clone(),
            memory_mib: gpu.memory_mib,
            state: DeviceState::Idle,
            reason: None,
            driver: gpu.driver.clone(),
            lock_file: lock_file(&gpu.id),
            simulated: gpu.simulated,
        });
        let unavailable = self.visible.unavailable.iter().map(|gpu| Device {
            id: gpu.id.clone(),
            vendor: gpu.vendor,
            arch: gpu.arch,
            name: gpu.name.clone(),
            memory_mib: 0,
            state: DeviceState::Unavailable,
            reason: Some(gpu.reason.clone()),
            driver: None,
            lock_file: lock_file(&gpu.id),
            simulated: self.simulated,
        });
        usable.chain(unavailable).collect()
    }

    pub fn hello(&self, labels: Vec<String>) -> Hello {
        Hello {
            protocol: protocol::VERSION,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            host: name(),
            labels,
            simulated: self.simulated,
            devices: self.devices(),
        }
    }
}

pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
