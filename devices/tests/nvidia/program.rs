//! What this executable does when it stands in for gpulane.

use std::process::ExitCode;
use std::time::Duration;
use std::{env, io};

use gpulane_devices::{Gpu, Inventory, Masks, Unavailable, Visible, WarmHolder};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Seen {
    pub gpus: Vec<Gpu>,
    pub unavailable: Vec<Unavailable>,
    pub notes: Vec<String>,
}

pub fn main(command: &str) -> Option<ExitCode> {
    match command {
        "__list" => {
            let Visible { gpus, unavailable, notes } = look();
            println!("{}", serde_json::to_string(&Seen { gpus, unavailable, notes }).unwrap());
        }
        "__warm-last-gpu" => {
            let holder = WarmHolder::start(look().gpus.last().unwrap()).unwrap().unwrap();
            println!("{}", holder.pid());
            let mut orders = io::stdin().lines();
            orders.next();
            drop(holder);
            println!("dropped");
            orders.next();
        }
        _ => return None,
    }
    Some(ExitCode::SUCCESS)
}

/// Leaves out any real AMD GPUs of the machine that runs the tests.
fn look() -> Visible {
    let simulation = env::var("SIMULATE").ok().map(|text| text.parse().unwrap());
    let inventory = match env::var("PATIENCE_MS") {
        Ok(ms) => Inventory::discover_within(Duration::from_millis(ms.parse().unwrap())),
        Err(_) => Inventory::discover(simulation.as_ref()),
    };
    let mut visible = inventory.visible(&Masks::from_env());
    visible.gpus.retain(|gpu| gpu.arch.vendor() == gpulane_model::Vendor::Nvidia);
    visible.unavailable.retain(|gpu| gpu.vendor == gpulane_model::Vendor::Nvidia);
    visible.notes.retain(|note| !note.starts_with("AMD"));
    visible
}
