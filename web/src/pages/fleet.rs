use askama::Template;
use gpulane_model::{
    DeviceState, FleetDevice, GpuUse, HOUR_MS, QueueEntry, RunningTest, WorkerInfo,
};

use crate::parts::{Link, State};
use crate::{Frame, links, words};

#[derive(Template)]
#[template(path = "fleet.html")]
pub struct FleetPage<'a> {
    pub frame: &'a Frame,
    pub workers: &'a [WorkerInfo],
    pub queue: &'a [QueueEntry],
    pub uses: &'a [GpuUse],
}

impl FleetPage<'_> {
    const HOURS: u64 = 24;

    /// The earliest hour whose use is shown.
    pub fn first_hour(now_ms: u64) -> u64 {
        (now_ms / HOUR_MS + 1).saturating_sub(Self::HOURS)
    }

    fn summary(&self) -> String {
        let gpus = || self.workers.iter().flat_map(|worker| &worker.devices);
        let counts = DeviceState::ALL.iter().filter_map(|state| {
            let count = gpus().filter(|gpu| gpu.device.state == *state).count();
            (count > 0).then(|| format!("{count} {state}"))
        });
        let hosts = words::count(self.workers.len() as u32, "host");
        let all = words::count(gpus().count() as u32, "GPU");
        format!("{all} on {hosts}: {}", counts.collect::<Vec<_>>().join(", "))
    }

    fn state(&self, gpu: &FleetDevice) -> State {
        let (tone, symbol) = match gpu.device.state {
            DeviceState::Idle => ("good", "○"),
            DeviceState::Running => ("live", "●"),
            DeviceState::Busy => ("warn", "◐"),
            DeviceState::Quarantined => ("bad", "✕"),
            DeviceState::Drained => ("warn", "⊘"),
            DeviceState::Unavailable => ("odd", "?"),
        };
        State::new(tone, symbol, gpu.device.state.as_str())
    }

    fn can_resume(&self, gpu: &FleetDevice) -> bool {
        matches!(gpu.device.state, DeviceState::Drained | DeviceState::Quarantined)
    }

    fn running(&self, gpu: &FleetDevice) -> Vec<Link> {
        let link = |RunningTest { run, test }: &RunningTest| {
            Some(Link::new(test, links::test(*run, test, gpu.device.arch?), false))
        };
        gpu.running.iter().filter_map(link).collect()
    }

    /// An SVG path with a bar for each hour, 5 wide and up to 20 high, and the mean in percent.
    fn use_of(&self, gpu: &FleetDevice) -> (String, u64) {
        let first_hour = Self::first_hour(self.frame.now_ms);
        let (mut path, mut sum_ms) = (String::new(), 0);
        for used in self.uses.iter().filter(|u| u.device == gpu.device.id && u.host == gpu.host) {
            let Some(place) = used.hour.checked_sub(first_hour).filter(|n| *n < Self::HOURS) else {
                continue;
            };
            // Runs that shared the GPU each count the same time.
            let busy_ms = used.busy_ms.min(HOUR_MS);
            let height = (busy_ms * 20).div_ceil(HOUR_MS);
            path += &format!("M{} 20h4v-{height}h-4z", place * 5);
            sum_ms += busy_ms;
        }
        (path, sum_ms * 100 / (Self::HOURS * HOUR_MS))
    }
}
