//! Xid events: the faults that NVIDIA's driver reports, and whose they are.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::SystemTime;

use XidBlame::{Contained, Hardware, Harmless, Test, Unclear};

/// How many events are remembered for each GPU.
pub(super) const HISTORY: usize = 256;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Xid {
    pub code: u32,
    /// When it reached us. The driver gives neither a time nor a process.
    pub at: SystemTime,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum XidBlame {
    Test,
    /// The hardware's fault, but the GPU is still usable.
    Contained,
    Hardware,
    /// Only a probe can tell.
    Unclear,
    Harmless,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "GPULANE_XID: `{0}` is not like `109=hardware`; after the `=` comes test, contained, \
     hardware, unclear or harmless"
)]
pub struct XidOverrideError(String);

type Overrides = HashMap<u32, XidBlame>;

static OVERRIDES: LazyLock<Result<Overrides, XidOverrideError>> = LazyLock::new(|| {
    parse_overrides(&std::env::var_os("GPULANE_XID").unwrap_or_default().to_string_lossy())
});

fn parse_overrides(text: &str) -> Result<Overrides, XidOverrideError> {
    let parse = |entry: &str| {
        let (code, word) = entry.split_once('=')?;
        let blame = match word.trim().to_lowercase().as_str() {
            "test" => Test,
            "contained" => Contained,
            "hardware" => Hardware,
            "unclear" => Unclear,
            "harmless" => Harmless,
            _ => return None,
        };
        Some((code.trim().parse().ok()?, blame))
    };
    let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    entries.map(|entry| parse(entry).ok_or_else(|| XidOverrideError(entry.to_owned()))).collect()
}

impl Xid {
    /// Call it at start-up: [`Xid::blame`] ignores a `GPULANE_XID` that cannot be read.
    pub fn check_overrides() -> Result<(), XidOverrideError> {
        OVERRIDES.as_ref().map(drop).map_err(Clone::clone)
    }

    pub fn blame(&self) -> XidBlame {
        let chosen = OVERRIDES.as_ref().ok().and_then(|overrides| overrides.get(&self.code));
        chosen.copied().unwrap_or(self.meaning().0)
    }

    fn meaning(&self) -> (XidBlame, &'static str) {
        match self.code {
            8 => (Unclear, "the GPU stopped making progress"),
            13 => (Test, "a kernel raised an exception, such as an illegal instruction or address"),
            31 => (Test, "the test touched memory that is not its own"),
            32 => (Unclear, "the GPU was sent a corrupted command stream"),
            43 => (Test, "the test was stopped by a fault of its own, such as a failed assert"),
            45 => (Harmless, "the driver cleared away the work of a process that was ended"),
            48 => (Hardware, "a double-bit error in the GPU's memory"),
            62 => (Hardware, "one of the GPU's microcontrollers halted"),
            63 => (Harmless, "the GPU took a faulty piece of its memory out of use"),
            64 => (Hardware, "the GPU failed to take a faulty piece of its memory out of use"),
            68 => (Test, "the video decoder raised an exception"),
            69 => (Test, "the GPU was given an illegal command"),
            74 => (Hardware, "an NVLink error"),
            79 => (Hardware, "the GPU has fallen off the bus"),
            92 => (Harmless, "the GPU's memory is correcting many single-bit errors"),
            93 => (Harmless, "the GPU's InfoROM has passed its wear limit"),
            94 => (Contained, "an error in the GPU's memory, contained to one process"),
            95 => (Hardware, "an error in the GPU's memory that could not be contained"),
            109 => (Unclear, "the GPU timed out switching between contexts"),
            110 => (Hardware, "the GPU's hardware raised a security fault"),
            119 => (Hardware, "the GPU's firmware did not answer the driver"),
            120 => (Hardware, "the GPU's firmware failed"),
            121 => (Harmless, "a corrected error on the link to the CPU"),
            136 => (Hardware, "a link failed to train"),
            140 => (Hardware, "an error in the GPU's memory that the driver could not recover"),
            143 => (Hardware, "the GPU failed to initialise"),
            154 => (Unclear, "the driver changed the recovery that it says the GPU needs"),
            _ => (Unclear, "see NVIDIA's Xid catalogue"),
        }
    }
}

impl fmt::Display for Xid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Xid {}: {}", self.code, self.meaning().1)
    }
}

/// One GPU's latest events. Its clones share them.
#[derive(Debug, Clone, Default)]
pub(crate) struct XidHistory(Arc<Mutex<VecDeque<Xid>>>);

impl XidHistory {
    pub fn add(&self, code: u32) {
        let mut events = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if events.len() == HISTORY {
            // One fault can raise the same event on every multiprocessor, which must not push out
            // the event that came before.
            let repeated = events.iter().position(|event| event.code == code);
            events.remove(repeated.unwrap_or(0));
        }
        events.push_back(Xid { code, at: SystemTime::now() });
    }

    pub(super) fn since(&self, since: SystemTime) -> Vec<Xid> {
        let events = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        events.iter().filter(|event| event.at >= since).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overrides_are_read_as_people_type_them() {
        let parsed = parse_overrides(" 109 = Hardware,, 48=harmless,").unwrap();
        assert_eq!(parsed, Overrides::from([(109, Hardware), (48, Harmless)]));
        for bad in ["109", "x=test", "109=broken"] {
            assert_eq!(parse_overrides(bad), Err(XidOverrideError(bad.to_owned())));
        }
    }

    #[test]
    fn a_storm_of_one_event_is_bounded_and_hides_no_other() {
        let history = XidHistory::default();
        history.add(48);
        (0..10 * HISTORY).for_each(|_| history.add(13));
        let events = history.since(SystemTime::UNIX_EPOCH);
        assert_eq!((events.len(), events[0].code), (HISTORY, 48));
    }
}
