//! Evidence about a GPU: who uses it, what its driver has reported, and whether it computes.

mod glance;
mod holders;
mod probe;
mod probe_keeper;
pub(crate) mod process;
mod quarantine;
mod record;
mod sensors;
mod simulated;
pub(crate) mod usage;
mod xid;

pub(crate) use glance::USAGE;
pub use glance::obstacle_at_a_glance;
pub use holders::lock_holders;
pub use probe::{Probe, ProbeSettings, probe};
pub(crate) use probe::{Workload, answer};
pub(crate) use probe_keeper::PROBE_KEEPER;
pub use quarantine::Quarantine;
pub use sensors::{SensorError, Sensors};
pub use simulated::Condition;
pub use usage::{GpuProcess, Usage};
pub(crate) use xid::XidHistory;
pub use xid::{Xid, XidBlame, XidOverrideError};
