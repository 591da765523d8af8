//! Looking at a GPU just before a test, off the test's clock, and just after one that did not pass.
//! A job of many tests is watched while it runs, too.

use std::convert::Infallible;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use gpulane_devices::Gpu;
use gpulane_devices::health::{Probe, Usage, Xid, XidBlame};
use gpulane_model::DeviceId;

use super::clinic::{Ailment, MEMORY_NOISE_MIB};
use super::{Clinic, Status};
use crate::execution::now_ms;

/// A process that ended by itself leaves memory only briefly. More is somebody else's.
const FREEING_PATIENCE: Duration = Duration::from_secs(5);
/// An Xid event can trail the end of its process.
const XID_DELAY: Duration = Duration::from_millis(30);
const WATCH_PAUSE_MS: u64 = 200;

/// What the ward knows of one of the job's GPUs.
#[derive(Debug, Clone)]
pub(crate) struct CheckIn {
    pub gpu: Gpu,
    pub must_probe: bool,
    /// How much memory was unaccounted for before its last test.
    pub unowned_mib: Option<u32>,
}

pub(crate) struct TurnedAway {
    pub gpu: DeviceId,
    pub status: Status,
}

/// What the devices showed around one job.
#[derive(Debug, Clone, Default)]
pub(crate) struct Signs {
    /// For each GPU, before the job.
    pub unowned_mib: Vec<u32>,
    pub was_probed: bool,
    pub is_exclusive: bool,
    /// For every attempt on that GPU, such as a foreign process beside it.
    pub notes: Vec<(DeviceId, String)>,
    pub xids: Vec<(DeviceId, Xid)>,
    pub intrusions: Vec<Intrusion>,
    /// A process that outlived SIGKILL.
    pub survivor: Option<i32>,
}

/// A foreign process had taken the card.
#[derive(Debug, Clone)]
pub(crate) struct Intrusion {
    pub gpu: DeviceId,
    pub span_ms: Range<u64>,
    pub reason: String,
}

impl Signs {
    fn note_company(&mut self, gpu: &Gpu, usage: &Usage) {
        let note = |others| (gpu.id.clone(), format!("also on the GPU: {others}"));
        self.notes.extend(usage.others().map(note));
    }

    /// A kernel faulted, by the device's own word.
    pub fn has_gpu_fault(&self) -> bool {
        self.xids.iter().any(|(_, xid)| matches!(xid.blame(), XidBlame::Test | XidBlame::Unclear))
    }
}

impl Clinic {
    /// The caller holds the locks.
    pub async fn check_in(&self, gpus: &[CheckIn], needed_mib: u32) -> Result<Signs, TurnedAway> {
        let mut signs = Signs::default();
        for check in gpus {
            let status = self.check_one(check, needed_mib, &mut signs).await;
            match status.unwrap_or_else(|ailment| self.quarantine(&check.gpu, ailment)) {
                Status::InService => {}
                status => return Err(TurnedAway { gpu: check.gpu.id.clone(), status }),
            }
        }
        Ok(signs)
    }

    /// For a job that takes its own lanes. Its steps wait out a busy card by themselves.
    pub async fn look_over(&self, gpus: &[CheckIn]) -> Result<Signs, TurnedAway> {
        let looks = gpus.iter().map(|check| self.look_at(&check.gpu, 0, check.must_probe));
        let statuses = futures_util::future::join_all(looks).await;
        let mut signs = Signs::default();
        for (CheckIn { gpu, .. }, status) in gpus.iter().zip(statuses) {
            if matches!(status, Status::Quarantined { .. }) {
                return Err(TurnedAway { gpu: gpu.id.clone(), status });
            }
            let usage = self.usage(gpu).await.unwrap_or_default();
            signs.is_exclusive |= usage.is_exclusive;
            signs.note_company(gpu, &usage);
        }
        Ok(signs)
    }

    async fn check_one(
        &self,
        check: &CheckIn,
        needed_mib: u32,
        signs: &mut Signs,
    ) -> Result<Status, Ailment> {
        if let Some(record) = self.record_of(&check.gpu) {
            return Ok(record.into());
        }
        let most_mib =
            check.unowned_mib.map_or(u32::MAX, |mib| mib.saturating_add(MEMORY_NOISE_MIB));
        let usage = self.usage_once_freed(&check.gpu, most_mib, FREEING_PATIENCE).await?;
        let status = Status::of(&usage, needed_mib);
        if status != Status::InService {
            return Ok(status);
        }
        signs.unowned_mib.push(usage.unowned_mib);
        signs.is_exclusive |= usage.is_exclusive;
        signs.note_company(&check.gpu, &usage);
        if check.must_probe {
            match self.probe(&check.gpu).await {
                Probe::Healthy => signs.was_probed = true,
                Probe::Impossible(reason) => {
                    tracing::debug!("cannot probe {}: {reason}", check.gpu.id)
                }
                Probe::Busy(reason) => return Ok(Status::Busy { reason, from_mib: 0 }),
                Probe::Sick(reason) => return Err(Ailment::new(reason)),
            }
        }
        Ok(Status::InService)
    }

    /// For a job of many tests, since the process that one lost its card to may be gone by the end.
    pub async fn watch(&self, gpus: &[Gpu], found: &mut Vec<Intrusion>) -> Infallible {
        let mut last_look_ms = now_ms();
        loop {
            tokio::time::sleep(Duration::from_millis(WATCH_PAUSE_MS)).await;
            let since_ms = std::mem::replace(&mut last_look_ms, now_ms());
            for gpu in gpus {
                let Ok(usage) = self.usage(gpu).await else { continue };
                // In a container, a process that cannot be looked up may be the test itself.
                let is_taken = usage.is_exclusive
                    && usage.foreign.iter().any(|one| !one.is_graphics && one.user.is_some());
                let Some(reason) = usage.obstacle(0).filter(|_| is_taken) else { continue };
                let span_ms = since_ms..now_ms() + WATCH_PAUSE_MS;
                match found.iter_mut().rfind(|seen| seen.gpu == gpu.id) {
                    Some(seen) if seen.span_ms.end >= since_ms => seen.span_ms.end = span_ms.end,
                    _ => found.push(Intrusion { gpu: gpu.id.clone(), span_ms, reason }),
                }
            }
        }
    }

    /// Gathers the evidence about a job that did not pass.
    pub async fn check_out(
        &self,
        gpus: &[Gpu],
        needed_mib: u32,
        since: SystemTime,
        signs: &mut Signs,
    ) {
        if gpus.iter().any(|gpu| !gpu.simulated) {
            tokio::time::sleep(XID_DELAY).await;
        }
        for gpu in gpus {
            let mut xids = self.sensors.xids_since(gpu, since);
            xids.retain(|xid| xid.blame() != XidBlame::Harmless);
            signs.xids.extend(xids.into_iter().map(|xid| (gpu.id.clone(), xid)));
            let obstacle = self.usage(gpu).await.ok().and_then(|usage| usage.obstacle(needed_mib));
            let intrusion =
                |reason| Intrusion { gpu: gpu.id.clone(), span_ms: 0..u64::MAX, reason };
            signs.intrusions.extend(obstacle.map(intrusion));
        }
    }
}
