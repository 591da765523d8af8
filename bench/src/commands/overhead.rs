//! What a runner itself costs for each test, with no GPU.

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use crate::comparison::{self, Comparison};
use crate::machine;
use crate::runners::{Ctest, Gpulane, Lit, Runner, SpawnLoop};
use crate::scratch::Scratch;
use crate::target::{Bound, Target};
use crate::workload::Workload;

const DEVICES: usize = 8;

#[derive(Args)]
pub struct Options {
    /// Take the median of this many runs
    #[arg(long, value_name = "N", default_value = "3")]
    repeat: NonZeroUsize,
    /// The runners to time. The bare loop and gpulane always run
    #[arg(long, value_delimiter = ',', default_value = "bare,gpulane,ctest,lit")]
    runners: Vec<RunnerChoice>,
    /// The workloads to run
    #[arg(long, value_name = "WORKLOAD", value_delimiter = ',')]
    #[arg(default_value = "true-2k,true-20k,sleep")]
    only: Vec<WorkloadChoice>,
    /// Shrink every workload by this factor, for a quick trial. The targets are for full size
    #[arg(long, value_name = "FRACTION", default_value = "1")]
    scale: f64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum RunnerChoice {
    Bare,
    Gpulane,
    Ctest,
    Lit,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum WorkloadChoice {
    /// 2,000 x /bin/true
    #[value(name = "true-2k")]
    Small,
    /// 20,000 x /bin/true
    #[value(name = "true-20k")]
    Large,
    /// 400 x /bin/sleep 0.05
    Sleep,
}

impl WorkloadChoice {
    fn at(self, scale: f64) -> Workload {
        let scaled = |tests: f64| (tests * scale).ceil() as usize;
        match self {
            Self::Small => Workload::new(scaled(2000.0), &["/bin/true"]),
            Self::Large => Workload::new(10 * scaled(2000.0), &["/bin/true"]),
            Self::Sleep => Workload::new(scaled(400.0), &["/bin/sleep", "0.05"]),
        }
    }
}

pub fn run(options: &Options, gpulane: &Path, scratch: &Scratch) -> Result<Vec<Target>> {
    ensure!(options.scale > 0.0 && options.scale <= 1.0, "--scale must be above 0 and at most 1");
    scratch.require_disk()?;

    let bare = SpawnLoop::bare(scratch, DEVICES)?;
    let gpulane = Gpulane::simulating(gpulane, DEVICES);
    let ctest = Ctest::new(DEVICES);
    let lit = Lit::new(scratch, DEVICES)?;
    let mut runners: Vec<&dyn Runner> = vec![&bare, &gpulane];
    if options.runners.contains(&RunnerChoice::Ctest) {
        runners.push(&ctest);
    }
    if options.runners.contains(&RunnerChoice::Lit) {
        runners.push(&lit);
    }
    let chosen = WorkloadChoice::value_variants().iter().filter(|w| options.only.contains(w));
    let workloads: Vec<_> = chosen.map(|choice| choice.at(options.scale)).collect();

    println!("## The runner's own overhead, on {DEVICES} simulated devices\n");
    println!("{}", machine::describe(&runners)?);
    let timings = Comparison::run(scratch, &workloads, &runners, options.repeat)?;
    println!("{}", timings.time_table());

    let mut memory = timings.memory_table();
    let mut tree_row = vec![format!("{}, whole process tree (PSS)", gpulane.name())];
    let mut peaks_mib = Vec::new();
    for workload in &workloads {
        let tree_mib = comparison::tree_peak_mib(scratch, workload, &gpulane)?;
        tree_row.push(format!("{tree_mib:.1}"));
        // Sampling can miss a brief peak that the kernel's high-water mark keeps.
        let largest_mib = timings.peak_mib(workload, &gpulane);
        peaks_mib.push((workload, largest_mib.map(|mib| mib.max(tree_mib))));
    }
    memory.push(tree_row);
    println!("{memory}");

    let [small, large, sleep] =
        [WorkloadChoice::Small, WorkloadChoice::Large, WorkloadChoice::Sleep]
            .map(|choice| choice.at(options.scale));
    let mut targets = Vec::new();
    for workload in [&small, &large] {
        targets.push(timings.slowdown(workload, &gpulane, &bare, 2.0));
        targets.push(timings.speedup(workload, &gpulane, &ctest, 1.5));
        targets.push(timings.speedup(workload, &gpulane, &lit, 1.5));
    }
    targets.push(Target::ratio(
        "Ten times the tests: gpulane's time grows".to_owned(),
        Bound::AtMost(11.0),
        timings.median_s(&large, &gpulane),
        timings.median_s(&small, &gpulane),
    ));
    for workload in [&small, &large] {
        let peak_mib = peaks_mib.iter().find(|(w, _)| *w == workload).and_then(|(_, mib)| *mib);
        let claim = format!("{workload}: gpulane's peak memory");
        targets.push(Target::mib(claim, Bound::Under(100.0), peak_mib));
    }
    targets.push(timings.slowdown(&sleep, &gpulane, &bare, 1.05));
    Ok(targets)
}
