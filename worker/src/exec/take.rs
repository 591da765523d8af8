//! From what a command asks for to the GPUs that it holds.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use gpulane_devices::locks::{Lane, LockFolder, Share, Turn, Waiter, Want};
use gpulane_devices::{Gpu, Inventory, Simulation, cached_visible, pin_environment};
use gpulane_model::{DeviceId, RunRequest, Span};

use super::ancestry::{self, Ancestor};
use super::company::Company;
use super::error::ExecError;
use super::screen::Screen;
use super::{Enclosure, ExecOptions, Tenure, choice};

const SAY_WAITING_AFTER: Duration = Duration::from_secs(2);
const BUSY_PAUSE: Duration = Duration::from_millis(50);

/// A command's GPUs, locked.
pub(super) struct Grant {
    pub lanes: Vec<Lane>,
    /// For the command's own descendants.
    pub inner: Enclosure,
    pub timeout: Option<Duration>,
    _company: Option<Company>,
}

impl Grant {
    pub fn take(
        options: &ExecOptions,
        image: Option<&Path>,
        outer: Option<&Enclosure>,
        ancestors: &[Ancestor],
    ) -> Result<Self, ExecError> {
        let default_folder = options.lock_dir.as_deref().unwrap_or(Path::new(LockFolder::DEFAULT));
        let locks = LockFolder::open(outer.map_or(default_folder, |outer| &outer.locks))?;
        let (present, place) = match outer {
            None => (host_gpus(options, &locks, ancestors)?, "this host"),
            Some(Enclosure { gpus, tenure: Tenure::Nothing { .. }, .. }) => {
                (gpus.clone(), "the run that started it")
            }
            Some(Enclosure { gpus, .. }) => (gpus.clone(), "the lane that it was started in"),
        };
        if present.is_empty() {
            return Err(ExecError::NoGpu(vec![format!("{place} has none")]));
        }
        let mut gpus = choice::fitting(present, place, options, image)?;

        let width = match outer.map(|outer| outer.tenure) {
            None => options.share.unwrap_or(1),
            Some(Tenure::Nothing { width }) => options.share.map_or(width, |own| own.min(width)),
            Some(Tenure::Slot) if options.share == Some(1) => return Err(ExecError::WantsWholeGpu),
            Some(Tenure::Slot | Tenure::Whole) => 1,
        };
        let share = if width > 1 { Share::Slot { width, memory_mib: 0 } } else { Share::Whole };
        let imposed =
            |limit: fn(&Enclosure) -> Option<u64>| outer.and_then(limit).map(Span::from_ms);
        let wait = imposed(|outer| outer.wait_ms).or(options.wait);
        let wait = wait.unwrap_or(RunRequest::DEFAULT_WAIT);
        let company =
            outer.and_then(|outer| outer.company.as_deref()).map(Company::join).transpose()?;
        // Such a test already has its GPU, whatever has become of it since.
        let is_inside_a_lane =
            outer.is_some_and(|o| matches!(o.tenure, Tenure::Slot | Tenure::Whole));
        let lanes = wait_for_gpus(
            &locks,
            &gpus,
            options.gpu_count(),
            share,
            wait,
            company.as_ref(),
            is_inside_a_lane,
        )?;
        company.as_ref().map_or(Ok(()), Company::announce_gpu)?;

        gpus.retain(|gpu| lanes.iter().any(|lane| *lane.gpu() == gpu.id));
        let pin = options.pin.or(outer.map(|outer| outer.pin)).unwrap_or_default();
        let mut inner = Enclosure::of_lanes(gpus, &lanes, pin).ok_or(ExecError::NoGpu(vec![]))?;
        if let Some(outer) = outer {
            inner.journals.clone_from(&outer.journals);
            // A step that has asked for the whole GPU runs outside MPS.
            let shares = |gpu: &DeviceId| {
                lanes.iter().any(|lane| {
                    lane.gpu() == gpu
                        && (lane.is_shared() || outer.tenure == Tenure::Nothing { width: 1 })
                })
            };
            inner.sharing = outer.sharing.iter().filter(|(gpu, _)| shares(gpu)).cloned().collect();
            if outer.tenure == Tenure::Slot {
                inner.tenure = Tenure::Slot;
            }
        }
        let timeout = imposed(|outer| outer.timeout_ms).into_iter().chain(options.timeout).min();
        Ok(Self { lanes, inner, timeout: timeout.map(Span::duration), _company: company })
    }

    pub fn devices(&self) -> Vec<DeviceId> {
        self.inner.gpus.iter().map(|gpu| gpu.id.clone()).collect()
    }

    pub fn pin_environment(&self) -> Vec<(&'static str, Option<String>)> {
        pin_environment(&self.inner.gpus.iter().collect::<Vec<_>>(), self.inner.pin)
    }
}

fn host_gpus(
    options: &ExecOptions,
    locks: &LockFolder,
    ancestors: &[Ancestor],
) -> Result<Vec<Gpu>, ExecError> {
    let masks = ancestry::masks(ancestors);
    let visible = match options.simulate.as_deref().map(str::parse::<Simulation>).transpose()? {
        Some(simulation) => Inventory::discover(Some(&simulation)).visible(&masks),
        None => cached_visible(locks, &masks),
    };
    if visible.gpus.is_empty() {
        let unavailable =
            visible.unavailable.iter().map(|gpu| format!("{}: {}", gpu.id, gpu.reason));
        return Err(ExecError::NoGpu(visible.notes.into_iter().chain(unavailable).collect()));
    }
    Ok(visible.gpus)
}

/// Waits for `count` of `gpus`, and takes them.
fn wait_for_gpus(
    locks: &LockFolder,
    gpus: &[Gpu],
    count: usize,
    share: Share,
    wait: Span,
    company: Option<&Company>,
    is_inside_a_lane: bool,
) -> Result<Vec<Lane>, ExecError> {
    let accepted = gpus.iter().map(|gpu| (gpu.id.clone(), gpu.memory_mib)).collect();
    let mut waiter = Waiter::new(locks, Want { accepted, count, share });
    let mut screen = Screen::new(locks, gpus, count);
    let started = Instant::now();
    let (mut shut_out_since, mut has_spoken) = (started, false);
    loop {
        let turn = if screen.leaves_enough() {
            waiter.try_take(|gpu| screen.bars(gpu))?
        } else {
            // A place in the queue would keep the free GPUs from others.
            waiter.leave();
            Turn::AfterOthers(BUSY_PAUSE)
        };
        let pause = match turn {
            Turn::Granted(lanes) if is_inside_a_lane || screen.admits(&lanes) => return Ok(lanes),
            Turn::Granted(lanes) => {
                lanes.into_iter().for_each(Lane::release);
                continue;
            }
            Turn::AfterOthers(pause) => pause,
            Turn::AfterOwnTests => Duration::from_millis(10),
        };
        if !is_inside_a_lane {
            screen.review()?;
        }
        if company.is_some_and(Company::has_a_gpu) {
            shut_out_since = Instant::now();
        } else if shut_out_since.elapsed() >= wait.duration()
            || company.is_some_and(Company::has_given_up)
        {
            company.map_or(Ok(()), Company::give_up)?;
            return Err(if screen.leaves_enough() {
                ExecError::WaitOver { wait, folder: locks.path().to_owned() }
            } else {
                ExecError::StillBusy { wait, reasons: screen.reasons() }
            });
        }
        // Only to a person: a harness would take it for the command's output.
        if started.elapsed() > SAY_WAITING_AFTER && !has_spoken && io::stderr().is_terminal() {
            let reasons = screen.reasons();
            let _ = writeln!(io::stderr(), "gpulane: waiting for a GPU that others hold{reasons}");
            has_spoken = true;
        }
        std::thread::sleep(pause);
    }
}
