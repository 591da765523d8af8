use std::io::{self, Write};

use anyhow::Result;
use gpulane_model::{Device, DeviceState};

use crate::exit::Exit;
use crate::host::Host;
use crate::report::{table, text};
use crate::settings::Settings;

/// List this host's GPUs
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub fn execute(args: &Args, settings: &Settings) -> Result<Exit> {
    let host = Host::discover(settings)?;
    let mut devices = host.devices();
    for device in devices.iter_mut().filter(|device| device.state == DeviceState::Idle) {
        if host.locks.is_held(&device.id)? {
            device.state = DeviceState::Running;
        }
    }
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&devices)?)?;
    } else if !devices.is_empty() {
        let rows: Vec<_> = devices.iter().map(row).collect();
        table::write(&mut out, &["id", "vendor", "arch", "name", "memory MiB", "state"], &rows)?;
        writeln!(out, "\nLock files: {}/<id>.lock", host.locks.path().display())?;
    }
    if host.visible.gpus.is_empty() {
        eprintln!("{}", host.why_no_gpu());
    }
    Ok(Exit::Success)
}

fn row(device: &Device) -> Vec<String> {
    let reason = device.reason.as_ref().map(|reason| format!(": {reason}"));
    let cells = [
        device.id.to_string(),
        device.vendor.to_string(),
        device.arch.map_or_else(|| "?".to_owned(), |arch| arch.to_string()),
        device.name.clone(),
        device.memory_mib.to_string(),
        format!("{}{}", device.state, reason.unwrap_or_default()),
    ];
    cells.iter().map(|cell| text::plain(cell)).collect()
}
