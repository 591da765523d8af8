//! Every workload under every runner, side by side.

use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};

use crate::processes;
use crate::runners::Runner;
use crate::scratch::Scratch;
use crate::table::Table;
use crate::target::{Bound, Target};
use crate::workload::Workload;

const STOPWATCH: &str = include_str!("../programs/stopwatch.c");
const SHOWN_OUTPUT_LINES: usize = 30;

pub struct Comparison<'a> {
    workloads: &'a [Workload],
    runners: &'a [&'a dyn Runner],
    samples: Vec<Sample<'a>>,
}

struct Sample<'a> {
    workload: &'a Workload,
    runner: String,
    elapsed_s: f64,
    /// The resident size of the largest single process.
    peak_mib: f64,
}

impl<'a> Comparison<'a> {
    /// Each round times every pair once, so that drift in the machine's speed touches all alike.
    pub fn run(
        scratch: &Scratch,
        workloads: &'a [Workload],
        runners: &'a [&'a dyn Runner],
        rounds: NonZeroUsize,
    ) -> Result<Self> {
        let stopwatch = scratch.compile_c("stopwatch", STOPWATCH)?;
        let mut samples = Vec::new();
        for round in 1..=rounds.get() {
            for workload in workloads {
                for &runner in runners {
                    eprintln!("round {round} of {rounds}: {workload}, {}", runner.name());
                    let sample = time(scratch, &stopwatch, workload, runner)?;
                    eprintln!("  {:.3} s", sample.elapsed_s);
                    samples.push(sample);
                }
            }
        }
        Ok(Self { workloads, runners, samples })
    }

    /// None if the pair was not run.
    pub fn median_s(&self, workload: &Workload, runner: &dyn Runner) -> Option<f64> {
        median(self.samples_of(workload, runner).map(|sample| sample.elapsed_s).collect())
    }

    pub fn peak_mib(&self, workload: &Workload, runner: &dyn Runner) -> Option<f64> {
        self.samples_of(workload, runner).map(|sample| sample.peak_mib).reduce(f64::max)
    }

    /// The target that `ours` is at least `least` times as fast as `peer`.
    pub fn speedup(
        &self,
        on: &Workload,
        ours: &dyn Runner,
        peer: &dyn Runner,
        least: f64,
    ) -> Target {
        let claim = format!("{on}: speed of {} over {}", ours.name(), peer.name());
        Target::ratio(
            claim,
            Bound::AtLeast(least),
            self.median_s(on, peer),
            self.median_s(on, ours),
        )
    }

    /// The target that `ours` takes at most `most` times as long as `floor`.
    pub fn slowdown(
        &self,
        on: &Workload,
        ours: &dyn Runner,
        floor: &dyn Runner,
        most: f64,
    ) -> Target {
        let claim = format!("{on}: time of {} over {}", ours.name(), floor.name());
        Target::ratio(claim, Bound::AtMost(most), self.median_s(on, ours), self.median_s(on, floor))
    }

    pub fn time_table(&self) -> Table {
        let rounds = self.samples.len() / (self.workloads.len() * self.runners.len());
        let title = match rounds {
            1 => "Seconds, one run".to_owned(),
            _ => format!("Seconds, median of {rounds} (range)"),
        };
        self.table(title, |workload, runner| {
            let median = self.median_s(workload, runner)?;
            let times = || self.samples_of(workload, runner).map(|sample| sample.elapsed_s);
            let (least, most) = (times().reduce(f64::min)?, times().reduce(f64::max)?);
            Some(match rounds {
                1 => format!("{median:.2}"),
                _ => format!("{median:.2} ({least:.2} to {most:.2})"),
            })
        })
    }

    pub fn memory_table(&self) -> Table {
        self.table("Peak MiB, largest process (RSS)".to_owned(), |workload, runner| {
            self.peak_mib(workload, runner).map(|mib| format!("{mib:.1}"))
        })
    }

    fn table(
        &self,
        title: String,
        cell: impl Fn(&Workload, &dyn Runner) -> Option<String>,
    ) -> Table {
        let columns = self.workloads.iter().map(Workload::to_string);
        let mut table = Table::new([title].into_iter().chain(columns));
        for &runner in self.runners {
            let cells = self.workloads.iter().map(|w| cell(w, runner).unwrap_or_default());
            table.push([runner.name()].into_iter().chain(cells));
        }
        table
    }

    fn samples_of(
        &self,
        workload: &Workload,
        runner: &dyn Runner,
    ) -> impl Iterator<Item = &Sample<'a>> {
        let name = runner.name();
        self.samples.iter().filter(move |s| s.workload == workload && s.runner == name)
    }
}

/// The peak memory of all the runner's processes together. Sampling slows the runner, so this
/// takes a run of its own.
pub fn tree_peak_mib(scratch: &Scratch, workload: &Workload, runner: &dyn Runner) -> Result<f64> {
    eprintln!("sampling memory, untimed: {workload}, {}", runner.name());
    let folder = scratch.fresh_folder()?;
    let mut command = runner.prepare(workload, folder.path())?;
    let mut child = confine(&mut command, workload, folder.path())?.spawn()?;
    let (status, peak_kib) = processes::watch_tree_memory(&mut child)?;
    check_all_passed(workload, runner, folder.path(), status)?;
    Ok(peak_kib as f64 / 1024.0)
}

/// The folder is fresh, so no runner has history or a cache to draw on.
fn time<'a>(
    scratch: &Scratch,
    stopwatch: &str,
    workload: &'a Workload,
    runner: &dyn Runner,
) -> Result<Sample<'a>> {
    let folder = scratch.fresh_folder()?;
    let reading = folder.path().join("stopwatch.txt");
    let inner = runner.prepare(workload, folder.path())?;
    let mut command = Command::new(stopwatch);
    command.arg(&reading).arg(inner.get_program()).args(inner.get_args());
    for (name, value) in inner.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    scratch.flush()?;
    let status = confine(&mut command, workload, folder.path())?.status()?;
    check_all_passed(workload, runner, folder.path(), status)?;

    let reading = fs::read_to_string(reading)?;
    let (elapsed_s, peak_kib) = reading.trim().split_once(' ').context("no stopwatch reading")?;
    let (elapsed_s, peak_mib) = (elapsed_s.parse()?, peak_kib.parse::<f64>()? / 1024.0);
    Ok(Sample { workload, runner: runner.name(), elapsed_s, peak_mib })
}

/// Output goes to a file, as in CI: no runner draws on a terminal or waits on a pipe.
fn confine<'c>(
    command: &'c mut Command,
    workload: &Workload,
    folder: &Path,
) -> Result<&'c mut Command> {
    let output = File::create(folder.join("output.txt"))?;
    command.current_dir(folder).envs(workload.env.clone());
    Ok(command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output))
}

fn check_all_passed(
    workload: &Workload,
    runner: &dyn Runner,
    folder: &Path,
    status: ExitStatus,
) -> Result<()> {
    let output = fs::read(folder.join("output.txt"))?;
    let output = String::from_utf8_lossy(&output);
    let complain = |what: String| {
        let lines: Vec<_> = output.lines().collect();
        let end = lines[lines.len().saturating_sub(SHOWN_OUTPUT_LINES)..].join("\n");
        format!("{} {what} on {workload}. Its output ends:\n{end}", runner.name())
    };
    ensure!(status.success(), complain(format!("ended with {status}")));
    let passed = runner.count_passed(folder, &output)?;
    ensure!(passed == workload.tests, complain(format!("passed {passed} tests")));
    Ok(())
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(values[last / 2].midpoint(values[last.div_ceil(2)]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runners::{Ctest, SpawnLoop};
    use crate::target::Judgement;

    #[test]
    fn the_median_ignores_order_and_outliers() {
        assert_eq!(median(vec![]), None);
        assert_eq!(median(vec![7.0]), Some(7.0));
        assert_eq!(median(vec![90.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median(vec![4.0, 90.0, 1.0, 2.0]), Some(3.0));
    }

    #[test]
    fn ratios_point_the_right_way() {
        let workloads = [Workload::new(1, &["true"])];
        let [on] = &workloads;
        let (fast, slow, absent) = (Ctest::new(8), Ctest::new(1), Ctest::new(2));
        let sample = |runner: &Ctest, elapsed_s| Sample {
            workload: on,
            runner: runner.name(),
            elapsed_s,
            peak_mib: 1.0,
        };
        let samples = vec![sample(&fast, 1.0), sample(&slow, 3.0)];
        let timings = Comparison { workloads: &workloads, runners: &[&fast, &slow], samples };
        assert_eq!(timings.speedup(on, &fast, &slow, 1.5).judge(), Judgement::Met);
        assert_eq!(timings.speedup(on, &slow, &fast, 1.5).judge(), Judgement::Missed);
        assert_eq!(timings.slowdown(on, &fast, &slow, 2.0).judge(), Judgement::Met);
        assert_eq!(timings.slowdown(on, &slow, &fast, 2.0).judge(), Judgement::Missed);
        assert_eq!(timings.speedup(on, &fast, &absent, 1.5).judge(), Judgement::NotMeasured);
    }

    #[test]
    fn only_a_run_that_passes_every_test_is_timed() {
        let scratch = Scratch::new(&std::env::temp_dir()).unwrap();
        let bare = SpawnLoop::bare(&scratch, 2).unwrap();
        let folder = scratch.fresh_folder().unwrap();
        let check = |ran: &Workload, expected: &Workload| {
            let mut command = bare.prepare(ran, folder.path()).unwrap();
            let status = confine(&mut command, ran, folder.path()).unwrap().status().unwrap();
            check_all_passed(expected, &bare, folder.path(), status).map_err(|e| e.to_string())
        };
        let (passing, failing) = (Workload::new(5, &["true"]), Workload::new(5, &["false"]));
        assert_eq!(check(&passing, &passing), Ok(()));
        assert!(check(&failing, &failing).unwrap_err().contains("exit status: 1"));
        let too_few = Workload::new(4, &["true"]);
        assert!(check(&too_few, &passing).unwrap_err().contains("passed 4 tests"));
    }
}
