//! Sharing one real GPU: how much faster it is, and whether any verdict changes.

use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, value_parser};

use super::gpu::{SPIN, driver_version, idle_nvidia_gpu, nvcc_version};
use crate::comparison::Comparison;
use crate::runners::{Cold, Ctest, Gpulane, Runner, SpawnLoop};
use crate::scratch::Scratch;
use crate::share::{CAP, Kind, Rig, Suite, TIMEOUT_S};
use crate::target::{Bound, Target};
use crate::workload::Workload;
use crate::{machine, tool};

/// Long tests on which a baseline is timed. CTest needs more, to overlap their start-ups.
const FLOCK_SAMPLE: usize = 4;
const CTEST_SAMPLE: usize = 8;

#[derive(Args)]
pub struct Options {
    /// The suites to run
    #[arg(long, value_delimiter = ',', ignore_case = true, default_value = "long,short,faults")]
    only: Vec<Row>,
    /// What to time. The faults suite has only flock and auto
    #[arg(
        long,
        value_delimiter = ',',
        ignore_case = true,
        default_value = "flock,ctest,auto,lean,fixed"
    )]
    runners: Vec<Contender>,
    /// The fixed widths that auto is held against [default: long 16,32; short 4,8]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = value_parser!(u32).range(1..=i64::from(CAP)))]
    widths: Vec<u32>,
    /// The values of -j among which CTest's best is taken [default: long 2,4; short 4,8]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = value_parser!(u32).range(1..=i64::from(CAP)))]
    ctest_jobs: Vec<u32>,
    /// Tests in each suite. The targets are for 128
    #[arg(long, value_name = "N", default_value = "128", value_parser = value_parser!(u16).range(8..))]
    tests: u16,
    /// Keep each gpulane run's JSON report and output in this folder
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Row {
    Long,
    Short,
    Faults,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Contender {
    /// One by one under flock(1)
    Flock,
    Ctest,
    /// `--share auto`, without history and then with
    Auto,
    /// `--share auto --lean-contexts`, with the history of auto if that runs too
    Lean,
    /// `--share N` for each of --widths
    Fixed,
}

struct Session<'a> {
    options: &'a Options,
    rig: Rig<'a>,
    records: PathBuf,
    /// Seconds for one long test under flock, which two suites need.
    long_alone_s: Option<f64>,
    /// For each gpulane run so far.
    differing: Vec<usize>,
}

impl Row {
    fn name(self) -> &'static str {
        match self {
            Self::Long => "long",
            Self::Short => "short",
            Self::Faults => "faults",
        }
    }
}

pub fn run(options: &Options, gpulane: &Path, scratch: &Scratch) -> Result<Vec<Target>> {
    let gpu = idle_nvidia_gpu(gpulane)?;
    // The runs lock a private folder, so this is what keeps the host's other users off the GPU.
    let host_lock = File::open(&gpu.lock_file).context("cannot open the GPU's lock file")?;
    host_lock.try_lock().context("the GPU is no longer idle")?;
    let (ours, ctest) = (Gpulane::on(gpulane, &gpu, &[]), Ctest::new(1));
    let mut setting = machine::describe(&[&ours])?;
    if options.runners.contains(&Contender::Ctest) {
        setting.push(["CTest".to_owned(), ctest.version()?]);
    }
    setting.push(["GPU".to_owned(), format!("{} ({})", gpu.name, gpu.arch)]);
    setting.push(["Driver".to_owned(), driver_version()?]);
    setting.push(["nvcc".to_owned(), nvcc_version()?]);
    println!("## Sharing one GPU\n\n{setting}");
    println!("Each suite has {} tests, and the cap is {CAP}.\n", options.tests);

    let spin = scratch.compile_cuda("spin", SPIN, &gpu.arch)?;
    let rig = Rig { gpulane, scratch, gpu: &gpu, spin: &spin };
    rig.set_cap()?;
    let records = options.keep.clone().unwrap_or(scratch.path_of("records")?.into());
    fs::create_dir_all(&records).context("cannot make the folder of --keep")?;
    let mut session = Session { options, rig, records, long_alone_s: None, differing: Vec::new() };
    tool::output(&mut session.spin(Kind::Short))?;

    println!("| Suite | Runner | Seconds | Notes |\n|---|---|---|---|");
    let mut targets = Vec::new();
    for &row in &options.only {
        targets.extend(match row {
            Row::Long => session.passing_row(row, Kind::Long, [8.0, 8.0, 13.0])?,
            Row::Short => session.passing_row(row, Kind::Short, [2.2, 1.15, 3.5])?,
            Row::Faults => session.faults_row()?,
        });
        let differing = session.differing.drain(..).reduce(|a, b| a + b).map(|sum| sum as f64);
        let claim = format!("{}: verdicts that differ from those alone, in all runs", row.name());
        targets.push(Target::new(claim, Bound::AtMost(0.0), "", differing));
    }
    println!();
    Ok(targets)
}

impl Session<'_> {
    fn passing_row(&mut self, row: Row, kind: Kind, least: [f64; 3]) -> Result<Vec<Target>> {
        let tests = usize::from(self.options.tests);
        let suite = Suite(vec![kind; tests]);
        let (usual_jobs, usual_widths) =
            if kind == Kind::Long { ([2, 4], [16, 32]) } else { ([4, 8], [4, 8]) };
        let or_usual = |given: &[u32], usual: [u32; 2]| {
            if given.is_empty() { usual.to_vec() } else { given.to_vec() }
        };
        let scaled = |sample: usize| {
            if sample < tests { format!("scaled from {sample} tests") } else { String::new() }
        };

        let mut flock_s = None;
        if self.times(Contender::Flock) {
            let (each_s, sample) = match kind {
                Kind::Long => (self.long_alone_s()?, FLOCK_SAMPLE),
                _ => (
                    self.each_s(&Cold(SpawnLoop::under_flock(self.rig.scratch)?), kind, tests)?,
                    tests,
                ),
            };
            flock_s = Some(show(row, "flock, one by one", each_s * tests as f64, &scaled(sample)));
        }
        let mut ctest_s = Vec::new();
        if self.times(Contender::Ctest) {
            for jobs in or_usual(&self.options.ctest_jobs, usual_jobs) {
                let (ctest, jobs) = (Cold(Ctest::new(jobs as usize)), jobs as usize);
                let sample =
                    if kind == Kind::Long { CTEST_SAMPLE.max(2 * jobs).min(tests) } else { tests };
                let total_s = self.each_s(&ctest, kind, sample)? * tests as f64;
                ctest_s.push(show(row, &ctest.name(), total_s, &scaled(sample)));
            }
        }
        let history = self.rig.scratch.fresh_folder()?;
        let auto_s = self.auto_twice(row, &suite, history.path())?;
        let mut lean_s = None;
        if self.times(Contender::Lean) {
            let options = ["--share", "auto", "--lean-contexts"];
            let when = if auto_s.is_some() { "with history" } else { "first run" };
            lean_s = Some(self.gpulane(row, &suite, &options, when, history.path())?);
        }
        let mut fixed_s = Vec::new();
        if self.times(Contender::Fixed) {
            for width in or_usual(&self.options.widths, usual_widths) {
                let (width, folder) = (width.to_string(), self.rig.scratch.fresh_folder()?);
                fixed_s.push(self.gpulane(
                    row,
                    &suite,
                    &["--share", &width],
                    "first run",
                    folder.path(),
                )?);
            }
        }

        let best = |times: Vec<f64>| times.into_iter().reduce(f64::min);
        let ratio = |claim, bound, above, below| {
            Target::ratio(format!("{}: {claim}", row.name()), bound, above, below)
        };
        let [over_flock, over_ctest, lean_over_flock] = least.map(Bound::AtLeast);
        Ok(vec![
            ratio("speed of auto, second run, over flock", over_flock, flock_s, auto_s),
            ratio("speed of auto, second run, over CTest", over_ctest, best(ctest_s), auto_s),
            ratio("speed of auto with lean contexts over flock", lean_over_flock, flock_s, lean_s),
            ratio(
                "time of auto, second run, over the best width",
                Bound::AtMost(1.1),
                auto_s,
                best(fixed_s),
            ),
        ])
    }

    fn faults_row(&mut self) -> Result<Vec<Target>> {
        let suite = Suite::with_faults(self.options.tests.into());
        let mut flock_s = None;
        if self.times(Contender::Flock) {
            let long_s = self.long_alone_s()?;
            let started = Instant::now();
            let alone = self.spin(Kind::Fault).output()?;
            let fault_s = started.elapsed().as_secs_f64();
            ensure!(alone.stderr.starts_with(b"kernel: "), "the test did not fault: {alone:?}");
            let parts =
                [(Kind::Long, long_s), (Kind::Fault, fault_s), (Kind::Overrun, TIMEOUT_S.into())];
            let total_s =
                parts.iter().map(|&(kind, each_s)| suite.count(kind) as f64 * each_s).sum();
            let how = format!("scaled from {FLOCK_SAMPLE} tests and one fault, plus the timeout");
            flock_s = Some(show(Row::Faults, "flock, one by one", total_s, &how));
        }
        let auto_s =
            self.auto_twice(Row::Faults, &suite, self.rig.scratch.fresh_folder()?.path())?;
        let claim = "faults: speed of auto, second run, over flock".to_owned();
        Ok(vec![Target::ratio(claim, Bound::AtLeast(5.0), flock_s, auto_s)])
    }

    fn times(&self, contender: Contender) -> bool {
        self.options.runners.contains(&contender)
    }

    /// Returns the time of the second run.
    fn auto_twice(&mut self, row: Row, suite: &Suite, history: &Path) -> Result<Option<f64>> {
        if !self.times(Contender::Auto) {
            return Ok(None);
        }
        self.gpulane(row, suite, &["--share", "auto"], "first run", history)?;
        self.gpulane(row, suite, &["--share", "auto"], "second run", history).map(Some)
    }

    fn gpulane(
        &mut self,
        row: Row,
        suite: &Suite,
        options: &[&str],
        when: &str,
        history: &Path,
    ) -> Result<f64> {
        let words = options.join(" ");
        let record = format!("{} {words} {when}", row.name()).replace("--", "").replace(' ', "-");
        let trial = self.rig.run(suite, options, history, &self.records.join(record))?;
        self.differing.push(trial.differing);
        Ok(show(row, &format!("gpulane {words}, {when}"), trial.elapsed_s, &trial.notes.join("; ")))
    }

    fn long_alone_s(&mut self) -> Result<f64> {
        if let Some(each_s) = self.long_alone_s {
            return Ok(each_s);
        }
        let flock = Cold(SpawnLoop::under_flock(self.rig.scratch)?);
        let each_s = self.each_s(&flock, Kind::Long, FLOCK_SAMPLE)?;
        Ok(*self.long_alone_s.insert(each_s))
    }

    /// A baseline's seconds per test.
    fn each_s(&self, runner: &dyn Runner, kind: Kind, tests: usize) -> Result<f64> {
        let command = [&[self.rig.spin], kind.arguments()].concat();
        let mask = [("CUDA_VISIBLE_DEVICES", self.rig.gpu.id.as_str())];
        let (workloads, runners) = ([Workload::new(tests, &command).with_env(&mask)], [runner]);
        let timings = Comparison::run(self.rig.scratch, &workloads, &runners, NonZeroUsize::MIN)?;
        Ok(timings.median_s(&workloads[0], runner).context("no time was taken")? / tests as f64)
    }

    fn spin(&self, kind: Kind) -> Command {
        let mut command = Command::new(self.rig.spin);
        command.args(kind.arguments()).env("CUDA_VISIBLE_DEVICES", &self.rig.gpu.id);
        command
    }
}

/// Prints a row of the table at once, so that a benchmark that is cut short loses nothing.
fn show(row: Row, runner: &str, elapsed_s: f64, notes: &str) -> f64 {
    println!("| {} | {runner} | {elapsed_s:.1} | {} |", row.name(), notes.replace('|', "\\|"));
    elapsed_s
}
