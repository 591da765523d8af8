//! Baselines that get no help from gpulane.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Runner;
use crate::processes;
use crate::workload::Workload;

/// The holder of the run before may still be on its way out.
const EXIT_GRACE: Duration = Duration::from_secs(3);

/// A runner that counts only if no warm holder or MPS daemon is alive as it starts or as it ends.
/// Either keeps the driver warm for every process on the host, not only for gpulane's tests.
pub struct Cold<R>(pub R);

impl<R: Runner> Runner for Cold<R> {
    fn name(&self) -> String {
        self.0.name()
    }

    fn version(&self) -> Result<String> {
        self.0.version()
    }

    fn prepare(&self, workload: &Workload, folder: &Path) -> Result<Command> {
        require_no_holder_within(EXIT_GRACE)?;
        self.0.prepare(workload, folder)
    }

    fn count_passed(&self, folder: &Path, output: &str) -> Result<usize> {
        require_no_holder_within(Duration::ZERO)?;
        self.0.count_passed(folder, output)
    }
}

fn require_no_holder_within(grace: Duration) -> Result<()> {
    let deadline = Instant::now() + grace;
    let holders = || {
        let [warm, mps] = ["__warm-holder", "__mps-keeper"].map(processes::with_first_argument);
        anyhow::Ok([warm?, mps?].concat())
    };
    while let Some(pid) = holders()?.first() {
        ensure!(
            Instant::now() < deadline,
            "a gpulane warm holder or MPS daemon (pid {pid}) is alive and would speed up the baseline; \
             stop the gpulane that owns it"
        );
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}
