//! gpulane's benchmarks. Each drives the `gpulane` binary as a user would, beside its peers.
//!
//! Tables go to standard output as Markdown, and progress to standard error.

mod commands;
mod comparison;
mod machine;
mod processes;
mod runners;
mod scratch;
mod service;
mod share;
mod table;
mod target;
mod tool;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

use crate::scratch::Scratch;
use crate::target::{Judgement, Target};

/// Times gpulane beside its peers, and holds it to its speed targets.
#[derive(Parser)]
#[command(
    after_help = "Exit status: 0 no target was missed; 1 one was; 2 nothing could be judged."
)]
struct Arguments {
    #[command(subcommand)]
    benchmark: Benchmark,
    /// The binary to measure [default: `gpulane` beside this program]
    #[arg(long, global = true, value_name = "PATH")]
    gpulane: Option<PathBuf>,
    /// Where to make the temporary folder for programs, suites and stored results
    #[arg(long, global = true, value_name = "DIR", default_value = "/var/tmp")]
    scratch_dir: PathBuf,
}

#[derive(Subcommand)]
enum Benchmark {
    /// What the runner itself costs, on simulated devices. Needs cc, ctest and lit
    Overhead(commands::overhead::Options),
    /// Short CUDA tests on one NVIDIA GPU. Needs cc, nvcc, nvidia-smi and flock
    Gpu(commands::gpu::Options),
    /// Sharing one NVIDIA GPU, in about 8 minutes. Needs what `gpu` needs, ctest and MPS
    Share(commands::share::Options),
    /// What `gpulane exec` and a hook add to a command, simulated and on a real GPU if there is one
    Hook(commands::hook::Options),
    /// The dashboard's pages over 10 million results, while a run is being recorded
    Dashboard(commands::dashboard::Options),
    /// 1,000 GPUs on two servers, one of which is killed. Needs PostgreSQL, and about 4 minutes
    Scale(commands::scale::Options),
    /// A server under load, and a worker far from it
    Service(commands::service::Options),
}

fn main() -> ExitCode {
    match measure(Arguments::parse()) {
        Ok(targets) => {
            print!("{}", target::table(&targets));
            let missed = targets.iter().any(|target| target.judge() == Judgement::Missed);
            ExitCode::from(u8::from(missed))
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn measure(arguments: Arguments) -> Result<Vec<Target>> {
    let gpulane = match arguments.gpulane {
        Some(path) => std::path::absolute(path)?,
        None => std::env::current_exe()?.with_file_name("gpulane"),
    };
    gpulane.metadata().with_context(|| {
        format!("cannot find {}; build it, or name it with --gpulane", gpulane.display())
    })?;
    let scratch = Scratch::new(&arguments.scratch_dir)?;
    match arguments.benchmark {
        Benchmark::Overhead(options) => commands::overhead::run(&options, &gpulane, &scratch),
        Benchmark::Hook(options) => commands::hook::run(&options, &gpulane, &scratch),
        Benchmark::Share(options) => commands::share::run(&options, &gpulane, &scratch),
        Benchmark::Dashboard(options) => commands::dashboard::run(&options, &gpulane, &scratch),
        Benchmark::Scale(options) => commands::scale::run(&options, &gpulane, &scratch),
        Benchmark::Gpu(options) => commands::gpu::run(&options, &gpulane, &scratch),
        Benchmark::Service(options) => commands::service::run(&options, &gpulane, &scratch),
    }
}
