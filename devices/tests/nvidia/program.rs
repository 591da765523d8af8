//! What this executable does when it stands in for gpulane.

use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, io};

use gpulane_devices::mps::{Mps, terminate_descendants};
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
        "__mps-last-gpu" => obey(look().gpus.last().unwrap()),
        "__probe-last-gpu" => crate::probe::main(look().gpus.last().unwrap()),
        "__sense" => crate::sensors::main(&look().gpus),
        _ => return None,
    }
    Some(ExitCode::SUCCESS)
}

/// Answers each line of standard input with one line.
fn obey(gpu: &Gpu) {
    let (mut mps, mut clients) = (None, Vec::new());
    for order in io::stdin().lines().map(Result::unwrap) {
        let done = match order.as_str() {
            "obstacle" => Err(io::Error::other(Mps::obstacle(gpu).unwrap_or("none".into()))),
            "start" => Mps::start(gpu).map(|started| mps = Some(started)),
            "recover" => mps.as_mut().unwrap().recover(),
            "drop" => mps.take().map(drop).ok_or(io::ErrorKind::NotFound.into()),
            "terminate" => {
                terminate_descendants();
                Ok(())
            }
            // The client gives the answer. Its input closes when this process ends.
            _ => {
                let mut client = Command::new("sh");
                client.args(["-c", order.strip_prefix("spawn ").unwrap()]).stdin(Stdio::piped());
                clients.push(client.envs(mps.as_ref().unwrap().client_environment()).spawn());
                continue;
            }
        };
        println!("{}", done.map_or_else(|error| error.to_string(), |()| "ok".into()));
    }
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
