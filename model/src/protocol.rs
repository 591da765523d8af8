//! What a worker and a server say to each other. Both sides may repeat any message.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::request::check_labels;
use crate::suite_check::{check_text, ensure};
use crate::text_form::is_default;
use crate::{
    Arch, Attachment, AttemptId, Device, DeviceId, DeviceState, FieldError, Log, Need, Outcome,
    Process, Remark, RunContext, RunId, WorkerId, limits,
};

/// Goes up with every change that the other side would misread. Both must have the same.
pub const VERSION: u32 = 1;

/// Worker to server, once for each lease.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Hello {
    /// The worker's [`VERSION`].
    pub protocol: u32,
    /// The worker's release, for people.
    pub version: String,
    pub host: String,
    pub labels: Vec<String>,
    pub simulated: bool,
    pub devices: Vec<Device>,
}

/// Server to worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Welcome {
    pub worker: WorkerId,
    /// The worker loses its jobs if it does not sync for this long.
    pub lease_ms: u64,
}

/// Worker to server: results and the heartbeat, and a wish for more work.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct SyncRequest {
    /// Counts up with each request. One that is overtaken can report, but gets no work.
    pub sequence: u32,
    /// The `sequence` of the last reply that arrived. Work handed out since never did.
    pub last_reply: u32,
    pub reports: Vec<JobReport>,
    /// Jobs that the worker gives back unstarted.
    pub returned: Vec<AttemptId>,
    pub running: Vec<RunningJob>,
    /// What running jobs have printed since the last request.
    pub output: Vec<LiveOutput>,
    /// The GPUs that can take no test just now.
    pub conditions: Vec<GpuCondition>,
    /// GPUs that the worker is waiting for, because other processes hold their locks.
    pub blocked: Vec<DeviceId>,
    pub demand: Vec<Demand>,
    /// The runs whose context the worker holds.
    pub runs: Vec<RunId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RunningJob {
    pub attempt: AttemptId,
    pub devices: Vec<DeviceId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LiveOutput {
    pub attempt: AttemptId,
    /// How much the job had printed before these bytes. A flood leaves gaps.
    pub offset: u64,
    pub log: Log,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct GpuCondition {
    pub id: DeviceId,
    pub state: DeviceState,
    pub reason: String,
}

/// What a worker holds for one architecture's GPUs, or for its host-only steps.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Demand {
    pub arch: Arch,
    pub host_only: bool,
    /// How many jobs it can run at once.
    pub slots: u32,
    pub held: Vec<Holding>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Holding {
    pub run: RunId,
    pub priority: i32,
    pub running: u32,
    pub queued: u32,
    /// The predicted duration of the queued jobs.
    pub queued_ms: u64,
}

/// Server to worker. It acknowledges the request's reports, which are committed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct SyncReply {
    /// The worker's jobs have gone to others. It must stop them and say hello again.
    pub lease_lost: bool,
    pub contexts: Vec<ContextOfRun>,
    pub assignments: Vec<Assignment>,
    /// Those of the request's `runs` that are over. Their jobs must stop.
    pub ended: Vec<RunId>,
    /// All of the worker's GPUs that must start nothing.
    pub drained: Vec<DeviceId>,
    /// GPUs whose quarantine an administrator has just ended.
    pub resumed: Vec<DeviceId>,
    /// How long results should gather before they are sent. It grows with the fleet.
    pub batch_ms: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ContextOfRun {
    pub run: RunId,
    pub context: Arc<RunContext>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Assignment {
    pub attempt: AttemptId,
    pub need: Need,
    pub predicted_ms: u64,
    /// The job's tests that have no verdict yet.
    pub tests: Vec<String>,
    /// Those of them that are not to share a GPU, because they are expected or known not to pass.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alone: Vec<String>,
    /// How long the run's remaining tests took on average, if this one has run before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usual_ms: Option<u64>,
    /// A GPU was found sick after it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_suspect: bool,
    pub process: Process,
}

/// Everything that one execution of a job found.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobReport {
    pub attempt: AttemptId,
    pub devices: Vec<DeviceId>,
    pub driver: Option<String>,
    pub cases: Vec<CaseReport>,
    /// An earlier execution in company. Its passes count; `cases` confirms the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(no_recursion)]
    pub unconfirmed: Option<Box<JobReport>>,
}

/// How a test ran that shared its GPU or had lean contexts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Company {
    pub is_shared: bool,
    /// Some of this worker's tests that were on the GPU beside it.
    pub neighbours: Vec<String>,
    /// About how long it would have taken alone.
    pub solo_ms: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CaseReport {
    pub test: String,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remark: Option<Remark>,
    /// What the test's own tool called the result, such as lit's `XFAIL`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// The GPUs that it used, if its job was granted none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<DeviceId>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub started_at_ms: u64,
    pub duration_ms: u64,
    pub notes: Vec<String>,
    pub output_bytes: u64,
    pub log: Log,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub company: Option<Company>,
}

/// Server to worker, as the answer to a long poll.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct News {
    /// If it is later than the time asked about, sync now.
    pub at_us: u64,
}

impl Hello {
    pub fn check(&self) -> Result<(), FieldError> {
        check_text(&self.host, 255).map_err(|e| e.in_key("host"))?;
        check_text(&self.version, limits::LABEL_BYTES).map_err(|e| e.in_key("version"))?;
        check_labels(&self.labels)?;
        let most = limits::GPUS_PER_WORKER;
        ensure(self.devices.len() <= most, || format!("at most {most}"))
            .map_err(|e| e.in_key("devices"))?;
        self.devices.iter().enumerate().try_for_each(|(index, device)| {
            check_text(device.id.as_str(), limits::LABEL_BYTES)
                .map_err(|e| e.in_key("id").in_item("devices", index))
        })
    }
}

impl SyncRequest {
    pub fn check(&self) -> Result<(), FieldError> {
        let pools: HashSet<_> =
            self.demand.iter().map(|pool| (pool.arch, pool.host_only)).collect();
        let is_modest = self.demand.iter().all(|pool| pool.slots <= 1 << 16);
        ensure(
            pools.len() == self.demand.len() && is_modest,
            || "each pool once, with at most 65536 slots",
        )
        .map_err(|e| e.in_key("demand"))?;
        for (index, report) in self.reports.iter().enumerate() {
            for (number, case) in report.executions().flat_map(|one| &one.cases).enumerate() {
                case.check().map_err(|e| e.in_item("cases", number).in_item("reports", index))?;
            }
        }
        Ok(())
    }
}

impl JobReport {
    /// The one in company, if there was one, and then this one.
    pub fn executions(&self) -> impl Iterator<Item = &Self> {
        self.unconfirmed.as_deref().into_iter().chain([self])
    }
}

impl CaseReport {
    fn check(&self) -> Result<(), FieldError> {
        ensure(self.log.0.len() <= 2 * limits::LOG_BYTES, || "is not capped")
            .map_err(|e| e.in_key("log"))?;
        (self.attachments.iter().enumerate())
            .try_for_each(|(index, file)| file.check().map_err(|e| e.in_item("attachments", index)))
    }

    /// For a test whose process never started, or whose end nobody saw.
    pub fn unfinished(test: String, outcome: Outcome, note: String, at_ms: u64) -> Self {
        Self {
            test,
            outcome,
            remark: None,
            code: None,
            devices: Vec::new(),
            exit_code: None,
            signal: None,
            started_at_ms: at_ms,
            duration_ms: 0,
            notes: vec![note],
            output_bytes: 0,
            log: Log::default(),
            attachments: Vec::new(),
            company: None,
        }
    }
}
