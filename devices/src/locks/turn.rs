//! Waiting one's turn. Nothing here blocks: blocking on one GPU would idle its siblings.

use std::time::{Duration, Instant};

use gpulane_model::DeviceId;

use super::ticket::{Ticket, leave_to_older_waiters};
use super::{Lane, LockError, LockFolder, Share};

/// `count` of the GPUs in `accepted`, all at once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Want {
    /// Each with its memory in MiB, or 0 if that is not known.
    pub accepted: Vec<(DeviceId, u32)>,
    pub count: usize,
    pub share: Share,
}

#[derive(Debug)]
pub enum Turn {
    Granted(Vec<Lane>),
    /// The caller's own tests are all that stands in the way.
    AfterOwnTests,
    /// Other processes hold too many of the GPUs, or came first. Ask again after this long.
    AfterOthers(Duration),
}

/// Keeps a place in the host's queue from one [`Waiter::try_take`] to the next.
#[derive(Debug)]
pub struct Waiter {
    folder: LockFolder,
    want: Want,
    waiting: Option<(Ticket, Instant)>,
    /// Since when no older waiter has stood before it.
    first_in_line: Option<Instant>,
}

impl Waiter {
    pub fn new(folder: &LockFolder, mut want: Want) -> Self {
        // Two processes that take several in the same order cannot each get half.
        want.accepted.sort();
        Self { folder: folder.clone(), want, waiting: None, first_in_line: None }
    }

    /// Changes how much of each GPU is wanted. The place in the queue is kept.
    pub fn set_share(&mut self, share: Share) {
        self.want.share = share;
    }

    /// From now on, the GPUs with the lowest key are tried first. A want of several GPUs keeps the
    /// order of their ids.
    pub fn prefer(&mut self, key: impl Fn(&DeviceId) -> u32) {
        if self.want.count == 1 {
            self.want.accepted.sort_by(|(a, _), (b, _)| (key(a), a).cmp(&(key(b), b)));
        }
    }

    /// Takes the GPUs, or takes none. `in_own_use` are GPUs that the caller cannot use just now
    /// because of its own tests.
    pub fn try_take(&mut self, in_own_use: impl Fn(&DeviceId) -> bool) -> Result<Turn, LockError> {
        let Want { accepted, count, share } = &self.want;
        let (own, mut candidates): (Vec<_>, Vec<_>) =
            accepted.iter().partition(|(gpu, _)| in_own_use(gpu));
        if let Some((ticket, _)) = &mut self.waiting {
            ticket.keep_fresh();
        }
        if candidates.is_empty() {
            return Ok(Turn::AfterOwnTests);
        }
        let ticket = self.waiting.as_ref().map(|(ticket, _)| ticket);
        let not_own = candidates.len();
        leave_to_older_waiters(&self.folder, ticket, &mut candidates, |(gpu, _)| gpu)?;
        let since = self.first_in_line.filter(|_| self.waiting.is_some());
        self.first_in_line = (!candidates.is_empty()).then(|| since.unwrap_or_else(Instant::now));

        let mut lanes = Vec::new();
        for (gpu, memory_mib) in candidates {
            lanes.extend(Lane::try_take(&self.folder, gpu, *memory_mib, *share)?);
            if lanes.len() == *count {
                self.waiting = None;
                return Ok(Turn::Granted(lanes));
            }
        }
        let free = lanes.len();
        lanes.into_iter().for_each(Lane::release);
        // A ticket also keeps the GPUs that are already free from going to later arrivals.
        if self.waiting.is_none() {
            let ticket = Ticket::file(&self.folder, accepted.iter().map(|(gpu, _)| gpu))?;
            self.waiting = Some((ticket, Instant::now()));
        }
        if free == not_own || (*count > 1 && free + own.len() >= *count) {
            return Ok(Turn::AfterOwnTests);
        }
        // Prompt after a short wait, and cheap in a long one. The GPU idles only while the first in
        // line sleeps, so its time in the queue does not count.
        let waited = self.first_in_line.map_or(self.waited(), |since| since.elapsed());
        let pause = (waited / 100).clamp(Duration::from_millis(1), Duration::from_millis(20));
        Ok(Turn::AfterOthers(pause))
    }

    /// How long this waiter has held its place.
    pub fn waited(&self) -> Duration {
        self.waiting.as_ref().map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }

    /// Gives up the place. Call it whenever the GPUs are no longer wanted.
    pub fn leave(&mut self) {
        self.waiting = None;
    }
}
