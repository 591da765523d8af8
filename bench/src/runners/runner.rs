//! What a comparison needs of a runner.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::workload::Workload;

pub trait Runner {
    /// Labels its row, and tells it from the comparison's other runners.
    fn name(&self) -> String;

    fn version(&self) -> Result<String>;

    /// Writes the suite into an empty folder, and returns the command to be timed there.
    fn prepare(&self, workload: &Workload, folder: &Path) -> Result<Command>;

    /// How many tests the finished command passed, by its own account. Not timed.
    fn count_passed(&self, folder: &Path, output: &str) -> Result<usize>;
}

/// The N of the last line that reads `Passed: N`, or 0 if there is none.
pub(super) fn passed_in_summary(output: &str) -> usize {
    let count = |line: &str| {
        let (label, figures) = line.split_once(':')?;
        figures.split_whitespace().next().filter(|_| label.trim() == "Passed")?.parse().ok()
    };
    output.lines().rev().find_map(count).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_counts_only_plain_passes() {
        let lit =
            "Total Discovered Tests: 5\n  Passed           : 3 (60.00%)\n  Passed With Retry: 2\n";
        assert_eq!(passed_in_summary(lit), 3);
        assert_eq!(passed_in_summary("Total Discovered Tests: 5\n  Unsupported: 5 (100.00%)\n"), 0);
    }
}
