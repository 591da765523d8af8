//! Keeps the driver warm on each GPU that has work, and lets go of a GPU that idles.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use gpulane_devices::{Gpu, WarmHolder};
use gpulane_model::DeviceId;

/// An open client stops an administrator from resetting the card, so it must not stay for ever.
const LINGER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Warmth {
    last_used: HashMap<DeviceId, (Option<WarmHolder>, Instant)>,
}

impl Warmth {
    pub fn note_use(&mut self, gpu: &Gpu) {
        let start = || {
            // Tests only start more slowly without it.
            let holder = WarmHolder::start(gpu)
                .inspect_err(|error| tracing::warn!("cannot keep {} warm: {error}", gpu.id));
            (holder.ok().flatten(), Instant::now())
        };
        self.last_used.entry(gpu.id.clone()).or_insert_with(start).1 = Instant::now();
    }

    pub fn release_idle(
        &mut self,
        in_use: impl Fn(&DeviceId) -> bool,
        is_sick: impl Fn(&DeviceId) -> bool,
    ) {
        let idle = self.last_used.extract_if(|gpu, (_, used)| {
            if in_use(gpu) {
                *used = Instant::now();
            }
            used.elapsed() > LINGER || is_sick(gpu)
        });
        // Ending a holder waits for it, which must not hold up the other GPUs.
        idle.for_each(|(_, holder)| drop(tokio::task::spawn_blocking(|| drop(holder))));
    }
}
