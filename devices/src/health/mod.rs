//! Evidence about a GPU: who uses it, what its driver has reported, and whether it computes.

mod probe;
mod probe_keeper;
pub(crate) mod process;
mod quarantine;
mod record;
mod sensors;
mod simulated;
pub(crate) mod usage;
mod xid;

pub use probe::{Probe, ProbeSettings, probe};
pub(crate) use probe::{Workload, answer};
pub(crate) use probe_keeper::PROBE_KEEPER;
pub use quarantine::Quarantine;
pub use sensors::{SensorError, Sensors};
pub use simulated::Condition;
pub use usage::{GpuProcess, Usage};
pub(crate) use xid::XidHistory;
pub use xid::{Xid, XidBlame, XidOverrideError};
