use anyhow::Result;
use gpulane_devices::health::Sensors;
use gpulane_model::{Device, FleetDevice};

use crate::exit::Exit;
use crate::gpu_state::observe;
use crate::host::Host;
use crate::report::{table, text};
use crate::settings::Settings;

/// List this host's GPUs, or a server's
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

const TITLES: [&str; 6] = ["id", "vendor", "arch", "name", "memory MiB", "state"];

pub async fn execute(args: &Args, settings: &Settings) -> Result<Exit> {
    if let Some(client) = settings.client()? {
        let devices: Vec<FleetDevice> = client.get("/devices", &()).await?;
        table::print(
            args.json,
            &devices,
            &[&["host"][..], &TITLES, &["test"]].concat(),
            fleet_row,
        )?;
        return Ok(Exit::Success);
    }
    let host = Host::discover(settings)?;
    let mut devices = host.devices();
    let sensors = Sensors::open(&host.visible.gpus, &host.locks);
    for (device, gpu) in devices.iter_mut().zip(&host.visible.gpus) {
        (device.state, device.reason) = observe(gpu, &host.locks, &sensors)?;
    }
    table::print(args.json, &devices, &TITLES, row)?;
    if host.visible.gpus.is_empty() {
        eprintln!("{}", host.why_no_gpu());
    } else if !args.json {
        eprintln!("\nLock files: {}/<id>.lock", host.locks.path().display());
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

fn fleet_row(gpu: &FleetDevice) -> Vec<String> {
    let tests: Vec<String> =
        gpu.running.iter().map(|job| format!("{} (run {})", job.test, job.run)).collect();
    [vec![text::plain(&gpu.host)], row(&gpu.device), vec![text::plain(&tests.join(", "))]].concat()
}
