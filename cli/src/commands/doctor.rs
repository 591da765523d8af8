use std::io::{self, Write};

use anyhow::Result;
use gpulane_devices::health::Sensors;
use gpulane_devices::{Inventory, Masks};

use crate::checkup::{Finding, Level, gpus, storage};
use crate::exit::Exit;
use crate::report::text;
use crate::settings::Settings;

/// Check this host's drivers, GPUs, locks and storage, and say what to do about each problem
#[derive(Debug, clap::Args)]
pub struct Args {}

pub async fn execute(settings: &Settings) -> Result<Exit> {
    let (probe_settings, client) = (settings.probe_settings()?, settings.client()?);
    let (inventory, masks) =
        (Inventory::discover(settings.simulation()?.as_ref()), Masks::from_env());
    let (all, visible) = (inventory.visible(&Masks::default()), inventory.visible(&masks));

    let mut problems = 0;
    // One at a time, so that it shows where a driver hangs.
    let mut show = |finding: Finding| {
        problems += u32::from(finding.level == Level::Problem);
        writeln!(io::stdout(), "{finding}")
    };
    gpus::drivers(&all, client.is_none()).into_iter().try_for_each(&mut show)?;
    show(gpus::masks(&masks, &all, &visible))?;
    let locks = settings.locks();
    show(storage::lock_folder(&locks))?;
    visible.unavailable.iter().map(gpus::unavailable).try_for_each(&mut show)?;
    if let Ok(locks) = &locks {
        let sensors = Sensors::open(&visible.gpus, locks);
        let cannot_lock = |error: anyhow::Error| {
            Finding::problem("locks", format!("{error:#}"), "Let every user of the GPU open it.")
        };
        for gpu in &visible.gpus {
            show(gpus::state(gpu, locks, &sensors).unwrap_or_else(cannot_lock))?;
            show(gpus::computes(gpu, locks, &probe_settings).unwrap_or_else(cannot_lock))?;
        }
    }
    gpus::mps(&visible.gpus).map_or(Ok(()), &mut show)?;
    show(match &client {
        Some(client) => storage::server(client).await,
        None => storage::database(settings).await,
    })?;

    writeln!(io::stdout(), "\n{}.", text::count(problems, "problem"))?;
    Ok(if problems == 0 { Exit::Success } else { Exit::Incomplete })
}
