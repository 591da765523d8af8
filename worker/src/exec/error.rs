use std::io;
use std::path::PathBuf;

use gpulane_devices::SimulationError;
use gpulane_devices::locks::LockError;
use gpulane_model::Span;

/// Why a command has no status of its own. None of these is the command's fault.
#[derive(Debug, thiserror::Error)]
pub(super) enum ExecError {
    #[error("no command was given")]
    NoCommand,
    #[error("{0} does not exist")]
    NoImage(PathBuf),
    #[error("--simulate: {0}")]
    Simulation(#[from] SimulationError),
    #[error("no GPU can be used on this host{}", .0.iter().map(|why| format!("; {why}")).collect::<String>())]
    NoGpu(Vec<String>),
    #[error("{wanted}, but {place} has {present}")]
    NoFit { wanted: String, place: &'static str, present: String },
    #[error(
        "the command wants a GPU to itself, but the test that started it shares one; \
         mark that test `alone`"
    )]
    WantsWholeGpu,
    #[error("cannot tell which GPUs the enclosing gpulane process {pid} holds: {cause}")]
    Enclosure { pid: u32, cause: io::Error },
    #[error("waited {wait} for a GPU, but other processes hold the locks in {folder} (see --wait)")]
    WaitOver { wait: Span, folder: PathBuf },
    #[error("waited {wait} for a GPU (see --wait){reasons}")]
    StillBusy { wait: Span, reasons: String },
    #[error("too few of the GPUs that fit are in service{0}; see `gpulane doctor`")]
    OutOfService(String),
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error("the process that supervised the command was killed")]
    KeeperKilled,
    #[error("cannot supervise the command: {0}")]
    Supervision(#[from] io::Error),
}
