//! What a seed decides: the fleet, the runs, the tests' natures and the troubles.

use gpulane_model::protocol::{self, Hello};
use gpulane_model::{Outcome, Plan, RunRequest};
use serde_json::{Value, json};

use crate::dice::Dice;

pub const LEASE_MS: u64 = 9000;
/// Troubles begin, and the network misbehaves, until then.
pub const CALM_FROM_MS: u64 = 25_000;
/// No host has this many.
const TOO_MANY_GPUS: u32 = 8;

#[derive(Debug, Clone, Copy)]
pub enum Trouble {
    Crash {
        keeps_spool: bool,
        down_ms: u64,
    },
    /// As on SIGTERM. It starts again once it has stopped.
    Stop,
    Freeze {
        ms: u64,
    },
    Outage {
        ms: u64,
    },
    Cancel,
    Drain {
        ms: u64,
    },
}

/// The first host fits every test that can run at all.
pub fn hosts(dice: &mut Dice) -> Vec<Hello> {
    let count = dice.within(2..4);
    let host = |index: u64| {
        let sizes: &[u32] =
            if index == 0 { &[10_000, 40_000] } else { dice.pick(&[&[10_000][..], &[40_000; 2]]) };
        let gpu = |(number, memory_mib): (usize, &u32)| {
            json!({
                "id": format!("GPU-{index}-{number}"), "vendor": "nvidia", "arch": "sm_90",
                "name": "a GPU", "memory_mib": memory_mib, "state": "idle", "lock_file": "",
                "simulated": false,
            })
        };
        let devices: Value = sizes.iter().enumerate().map(gpu).collect();
        let hello = json!({
            "protocol": protocol::VERSION, "version": "0", "host": format!("host{index}"),
            "labels": [], "simulated": false, "devices": devices,
        });
        serde_json::from_value(hello).unwrap()
    };
    (0..count).map(host).collect()
}

/// A test's name begins with its nature.
pub fn plan(dice: &mut Dice) -> Plan {
    let has_impossible_test = dice.chance(10);
    let count = dice.within(3..9);
    let test = |number: u64| {
        let nature = dice.pick(&["good", "good", "good", "bad", "flaky", "unlucky"]);
        let is_impossible = has_impossible_test && number == 0;
        let gpus = if is_impossible { TOO_MANY_GPUS } else { dice.pick(&[0, 1, 1, 1, 1, 2]) };
        json!({
            "name": format!("{nature} {number}"), "command": "true", "gpus": gpus,
            "memory_mib": if gpus == 1 && dice.chance(25) { 20_000 } else { 0 },
        })
    };
    let tests: Vec<Value> = (0..count).map(test).collect();
    let request = json!({
        "suite": {"name": "suite", "test": tests}, "archs": ["sm_90"],
        "retries": dice.within(0..3), "priority": dice.pick(&[0, 0, 1]),
        "wait": if has_impossible_test { "5s" } else { "1h" },
    });
    let mut plan = Plan::new(serde_json::from_value::<RunRequest>(request).unwrap(), &[]).unwrap();
    if dice.chance(40) {
        let last = plan.jobs.pop().unwrap();
        plan.jobs[1].tests.extend(last.tests);
    }
    plan
}

pub fn outcome(dice: &mut Dice, test: &str) -> Outcome {
    match test.split(' ').next().unwrap() {
        "good" => Outcome::Passed,
        "bad" => dice.pick(&[Outcome::Failed, Outcome::Crashed, Outcome::TimedOut]),
        "flaky" => dice.pick(&[Outcome::Failed, Outcome::Passed]),
        _ => dice.pick(&[Outcome::DeviceError, Outcome::Passed]),
    }
}

/// Some outlast a lease, and make the jobs behind them stale.
pub fn duration_ms(dice: &mut Dice) -> u64 {
    if dice.chance(6) { dice.within(10_000..14_000) } else { dice.within(20..2500) }
}

pub fn trouble(dice: &mut Dice) -> Trouble {
    let ms = dice.within(500..2 * LEASE_MS);
    match dice.within(0..9) {
        0 | 1 => Trouble::Crash { keeps_spool: dice.chance(50), down_ms: ms / 2 },
        2 => Trouble::Stop,
        3 | 4 => Trouble::Freeze { ms: ms + LEASE_MS / 2 },
        5 => Trouble::Outage { ms },
        6 => Trouble::Cancel,
        _ => Trouble::Drain { ms },
    }
}

/// When each copy of a message arrives: none if it is dropped, two if it is repeated.
pub fn delays_ms(dice: &mut Dice, faults_percent: u64) -> Vec<u64> {
    let copies =
        1 - u64::from(dice.chance(faults_percent)) + u64::from(dice.chance(faults_percent));
    let delay =
        |_| if dice.chance(faults_percent) { dice.within(50..6000) } else { dice.within(1..50) };
    (0..copies).map(delay).collect()
}
