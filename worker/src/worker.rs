//! A worker is two loops over one backlog: the dispatcher, on a thread of its own so that no GPU
//! waits for the store, and the link, which syncs.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gpulane_devices::Gpu;
use gpulane_devices::locks::LockFolder;
use gpulane_model::protocol::Hello;
use tokio::sync::{Notify, oneshot};

use crate::artifacts::Artifacts;
use crate::backlog::{Backlog, Capacity};
use crate::cache::Cache;
use crate::dispatcher::Dispatcher;
use crate::gate::Gate;
use crate::health::{Clinic, HealthSettings, Ward};
use crate::link::{Link, Transport};
use crate::spool::{Spool, SpoolError};
use crate::tenure::{Tenure, Term};
use crate::workspace::Workspaces;

pub struct WorkerOptions {
    pub gpus: Vec<Gpu>,
    pub locks: LockFolder,
    pub spool: Spool,
    pub hello: Hello,
    pub health: HealthSettings,
    pub artifacts: Arc<dyn Artifacts>,
    /// Set for a worker that serves a server, and so may be one of many.
    pub fleet: Option<Cache>,
}

#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    #[error(transparent)]
    Spool(#[from] SpoolError),
    #[error("{0}")]
    Refused(String),
    #[error("{0}; unsent results stay on disk for the next start")]
    Unreachable(String),
    #[error("the dispatcher stopped: {0}")]
    Dispatcher(#[from] io::Error),
}

/// How to end, from the gentlest. Jobs that have not started are always given back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stop {
    /// Running tests finish.
    Drain,
    /// Running tests are killed, for another worker to run.
    Abandon,
    /// Running tests are killed and given back as if they had not started. So are those that have
    /// just ended, which the signal that stops this worker may have reached first.
    Yield,
    /// Running tests are killed and reported as cancelled.
    Cancel,
}

pub struct Worker {
    control: Control,
    dispatcher: Dispatcher,
    hello: Hello,
}

/// What the two loops share, and a handle for whoever runs the worker.
#[derive(Clone)]
pub struct Control(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    state: Mutex<State>,
    spool: Mutex<Spool>,
    pub wake_dispatcher: Notify,
    /// Sync now.
    pub wake_link: Notify,
    /// Sync soon.
    pub has_news: Notify,
}

pub(crate) struct State {
    pub backlog: Backlog,
    pub stop: Option<Stop>,
    pub term: Term,
}

impl Shared {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn spool(&self) -> MutexGuard<'_, Spool> {
        self.spool.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Control {
    pub fn stop(&self, how: Stop) {
        let mut state = self.0.state();
        state.stop = state.stop.max(Some(how));
        state.backlog.stop_accepting();
        self.0.wake_dispatcher.notify_one();
        self.0.wake_link.notify_one();
    }

    /// Deletes the spool, unless results still wait in it.
    pub fn remove_empty_spool(&self) -> Result<(), SpoolError> {
        let spool = self.0.spool();
        if spool.is_empty() { spool.remove() } else { Ok(()) }
    }
}

impl Worker {
    pub fn new(options: WorkerOptions) -> Self {
        let WorkerOptions { gpus, locks, spool, hello, health, artifacts, fleet } = options;
        let scratch = spool.scratch();
        let backlog = Backlog::new(Capacity {
            gpus: gpus.iter().map(|gpu| (gpu.id.clone(), gpu.card())).collect(),
            is_in_fleet: fleet.is_some(),
            host_slots: host_slots(),
        });
        let control = Control(Arc::new(Shared {
            state: Mutex::new(State { backlog, stop: None, term: Term::new(Tenure::default()) }),
            spool: Mutex::new(spool),
            wake_dispatcher: Notify::new(),
            wake_link: Notify::new(),
            has_news: Notify::new(),
        }));
        let ward = Ward::new(&gpus, Clinic::new(&gpus, &locks, health), scratch.clone());
        let gate = Gate::new(gpus, locks, fleet.is_none());
        let workspaces = Workspaces::new(scratch, artifacts, fleet);
        Self {
            dispatcher: Dispatcher::new(control.clone(), gate, ward, workspaces),
            control,
            hello,
        }
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Works until it is stopped and every result is stored. No test outlives it.
    pub async fn run(self, transport: impl Transport) -> Result<(), WorkerError> {
        let Self { control, dispatcher, hello } = self;
        let (send_end, dispatcher_end) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("dispatcher".into()).spawn(move || {
            let _ = send_end.send(runtime.block_on(dispatcher.run()));
        })?;

        let dispatcher = async {
            let ended = dispatcher_end.await.map_err(io::Error::other);
            control.stop(Stop::Abandon);
            ended?
        };
        let link = async {
            let ended = Link::new(&control.0, transport, hello).run().await;
            control.stop(Stop::Abandon);
            ended
        };
        let (dispatched, linked) = tokio::join!(dispatcher, link);
        linked.and(dispatched)
    }
}

pub(crate) fn host_slots() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}
