use anyhow::{Context, Result};
use gpulane_devices::health::{Condition, Probe};
use gpulane_devices::locks::LockFolder;
use gpulane_devices::{Gpu, Inventory, Masks};
use gpulane_model::Span;
use gpulane_worker::exec::Enclosure;

use super::drain::by_id_prefix;
use crate::exit::{BadInput, Exit};
use crate::settings::Settings;

/// Make a simulated GPU sick, hung, busy or well again, even from inside a test
#[derive(Debug, clap::Args)]
#[command(subcommand_value_name = "CONDITION", subcommand_help_heading = "Conditions")]
pub struct Args {
    /// The GPU's id, or the start of it
    id: String,

    #[command(subcommand)]
    action: Action,

    /// After this long, the GPU is again as it was
    #[arg(long = "for", global = true, value_name = "TIME")]
    length: Option<Span>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Nothing is wrong with it
    Healthy,
    /// It gives wrong answers
    Sick,
    /// Its kernels never end
    Hung,
    /// It is in exclusive mode, and a foreign process has it
    Busy,
    /// It is in the default mode, and a foreign process uses some of its memory
    Shared {
        #[arg(long, value_name = "N", default_value_t = Condition::FOREIGN_MIB)]
        mib: u32,
    },
    /// Some of its memory is used, but by no process
    Leaking {
        #[arg(long, value_name = "N")]
        mib: u32,
    },
    /// Its driver reports this event now
    Xid { code: u32 },
    /// Behave as a test on it would: fail while it is sick or busy, hang while it is hung
    Check,
}

pub fn execute(args: &Args, settings: &Settings) -> Result<Exit> {
    let (gpus, locks) = simulated_host(settings)?;
    let id = by_id_prefix(&args.id, gpus.iter().map(|gpu| gpu.id.as_str()))?;
    let gpu = gpus.iter().find(|gpu| gpu.id.as_str() == id).context("the GPU has gone")?;
    let condition = match args.action {
        Action::Healthy => Condition::Healthy,
        Action::Sick => Condition::Sick,
        Action::Hung => Condition::Hung,
        Action::Busy => Condition::Busy,
        Action::Shared { mib } => Condition::Shared { mib },
        Action::Leaking { mib } => Condition::Leaking { mib },
        Action::Xid { code } => Condition::Xid(code),
        Action::Check => return Ok(check(gpu, &locks)),
    };
    let set = condition.set(gpu, &locks, args.length.map(Span::duration));
    set.with_context(|| format!("cannot write in {}", locks.path().display()))?;
    Ok(Exit::Success)
}

fn check(gpu: &Gpu, locks: &LockFolder) -> Exit {
    match Condition::run_kernel(gpu, locks) {
        Probe::Healthy => return Exit::Success,
        Probe::Busy(why) | Probe::Impossible(why) => eprintln!("{why}"),
        Probe::Sick(_) => eprintln!("CUDA error 719: unspecified launch failure"),
    }
    Exit::TestFailed
}

/// Inside a test, its lane says what the command line of its run did.
fn simulated_host(settings: &Settings) -> Result<(Vec<Gpu>, LockFolder)> {
    let lane = Enclosure::of_this_process().filter(|lane| lane.gpus.iter().any(|g| g.simulated));
    let locks = match &lane {
        Some(lane) => LockFolder::open(lane.host_locks())?,
        None => settings.locks()?,
    };
    let mut gpus = lane.map(|lane| lane.gpus).unwrap_or_default();
    if let Some(simulation) = settings.simulation()? {
        gpus.extend(Inventory::discover(Some(&simulation)).visible(&Masks::default()).gpus);
    }
    if gpus.is_empty() {
        let advice =
            "only a simulated GPU can be given a condition; add --simulate, as for the run";
        return Err(BadInput(advice.into()).into());
    }
    Ok((gpus, locks))
}
