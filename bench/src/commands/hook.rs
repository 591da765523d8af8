//! What `gpulane exec` and a hook file add to each command.

use std::num::NonZeroUsize;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Args;

use crate::runners::{Gpulane, with_defaults};
use crate::scratch::Scratch;
use crate::table::Table;
use crate::target::{Bound, Target};
use crate::{machine, tool};

/// It never touches the GPU, so the difference is the hook's alone.
const COMMAND: &str = "/bin/true";

#[derive(Args)]
pub struct Options {
    /// Time this many calls of each kind
    #[arg(long, value_name = "N", default_value = "1000")]
    calls: NonZeroUsize,
}

pub fn run(options: &Options, gpulane: &Path, scratch: &Scratch) -> Result<Vec<Target>> {
    let locks = scratch.path_of("locks")?;
    let simulated = ["--simulate", "sm_90:8", "--lock-dir", &locks];
    let has_gpu = Gpulane::devices(gpulane)?.iter().any(|device| device.state == "idle");
    println!("## What the hook adds to `{COMMAND}`, over {} calls\n", options.calls);
    println!("{}", machine::describe(&[&Gpulane::simulating(gpulane, 8)])?);

    let mut table = Table::new(["GPUs", "Call", "Median, ms", "95th percentile, ms", "Added, ms"]);
    let mut targets = Vec::new();
    for (gpus, settings, bound_ms) in [("simulated", &simulated[..], 3.0), ("real", &[], 5.0)] {
        let mut added_ms = [None; 3];
        if has_gpu || gpus == "simulated" {
            let hook = scratch.path_of("hook")?;
            tool::output(with_defaults(gpulane).args(["hook", "-o", &hook]).args(settings))?;
            let mut calls = [Command::new(COMMAND), with_defaults(gpulane), Command::new(hook)];
            calls[1].arg("exec").args(settings).args(["--", COMMAND]);
            calls[2].arg(COMMAND);
            let times_ms = time_in_turn(&mut calls, options.calls.get())?;
            let percentile = |kind: usize, percent: usize| {
                times_ms[kind][(times_ms[kind].len() - 1) * percent / 100]
            };
            for (kind, name) in KINDS.into_iter().enumerate() {
                let added = percentile(kind, 50) - percentile(0, 50);
                added_ms[kind] = Some(added);
                let figures = [percentile(kind, 50), percentile(kind, 95), added];
                let figures = figures.map(|ms| format!("{ms:.2}"));
                table.push([gpus.to_owned(), name.to_owned()].into_iter().chain(figures));
            }
        }
        targets.extend(KINDS.into_iter().zip(added_ms).skip(1).map(|(name, added)| {
            Target::ms(format!("On {gpus} GPUs, {name} adds"), Bound::AtMost(bound_ms), added)
        }));
    }
    println!("{table}");
    Ok(targets)
}

const KINDS: [&str; 3] = ["the bare command", "gpulane exec", "the hook file"];

/// Each command's times, sorted. They alternate, so that a busy spell slows them all alike. The
/// first round is not counted: it fills the inventory's cache.
fn time_in_turn(commands: &mut [Command], rounds: usize) -> Result<Vec<Vec<f64>>> {
    let mut times_ms = vec![Vec::new(); commands.len()];
    for round in 0..=rounds {
        for (command, times) in commands.iter_mut().zip(&mut times_ms) {
            let started = Instant::now();
            let status = command.stdin(Stdio::null()).status()?;
            times.extend((round > 0).then(|| started.elapsed().as_secs_f64() * 1000.0));
            ensure!(status.success(), "{command:?} ended with {status}");
        }
    }
    times_ms.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    Ok(times_ms)
}
