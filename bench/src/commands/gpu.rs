//! CUDA tests on one real GPU.

use std::num::NonZeroUsize;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use clap::Args;

use crate::comparison::Comparison;
use crate::runners::{Cold, Device, Gpulane, Runner, SpawnLoop};
use crate::scratch::Scratch;
use crate::target::Target;
use crate::workload::Workload;
use crate::{machine, tool};

pub(super) const SPIN: &str = include_str!("../../programs/spin.cu");
const SHORT_KERNEL_MS: &str = "1";

#[derive(Args)]
pub struct Options {
    /// Tests in the suite. The target is for 100 or more
    #[arg(long, value_name = "N", default_value = "100")]
    tests: NonZeroUsize,
    /// Take the median of this many runs
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroUsize,
}

pub fn run(options: &Options, gpulane: &Path, scratch: &Scratch) -> Result<Vec<Target>> {
    let gpu = idle_nvidia_gpu(gpulane)?;
    eprintln!("compiling the test for {}", gpu.arch);
    let spin = scratch.compile_cuda("spin", SPIN, &gpu.arch)?;
    // Every runner gets the same single GPU, however many the host has.
    let mask = [("CUDA_VISIBLE_DEVICES", gpu.id.as_str())];

    let short = Workload::new(options.tests.get(), &[&spin, SHORT_KERNEL_MS]).with_env(&mask);
    let workloads = [short.clone()];
    let flock = Cold(SpawnLoop::under_flock(scratch)?);
    let by_default = Gpulane::on(gpulane, &gpu, &[]);
    let runners: [&dyn Runner; _] = [&flock, &by_default];

    let mut setting = machine::describe(&runners)?;
    setting.push(["GPU".to_owned(), format!("{} ({})", gpu.name, gpu.arch)]);
    setting.push(["Driver".to_owned(), driver_version()?]);
    setting.push(["nvcc".to_owned(), nvcc_version()?]);
    println!("## CUDA tests on one GPU\n");
    println!("`spin N` creates a context and runs a one-thread kernel for N ms.\n\n{setting}");

    eprintln!("warming up with one untimed launch");
    tool::output(Command::new(&spin).arg(SHORT_KERNEL_MS).envs(mask))?;
    let timings = Comparison::run(scratch, &workloads, &runners, options.repeat)?;
    println!("{}", timings.time_table());
    Ok(vec![timings.speedup(&short, &by_default, &flock, 1.5)])
}

pub(super) fn idle_nvidia_gpu(gpulane: &Path) -> Result<Device> {
    let devices = Gpulane::devices(gpulane)?;
    let usable = |device: &&Device| device.vendor == "nvidia" && device.state == "idle";
    let found = devices.iter().find(usable).cloned();
    found.with_context(|| format!("no idle NVIDIA GPU among {devices:?}"))
}

pub(super) fn driver_version() -> Result<String> {
    let query = ["--query-gpu=driver_version", "--format=csv,noheader"];
    tool::first_line(Command::new("nvidia-smi").args(query))
}

pub(super) fn nvcc_version() -> Result<String> {
    let banner = tool::output(Command::new("nvcc").arg("--version"))?;
    let release = banner.lines().find(|line| line.contains("release"));
    Ok(release.context("`nvcc --version` names no release")?.to_owned())
}
