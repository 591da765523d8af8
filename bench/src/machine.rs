//! What a reader needs to know of the machine and its tools to repeat a measurement.

use anyhow::{Context, Result};

use crate::runners::Runner;
use crate::table::Table;

/// Fails if a runner is not installed, so call it before timing any.
pub fn describe(runners: &[&dyn Runner]) -> Result<Table> {
    let system = rustix::system::uname();
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").context("cannot read /proc/cpuinfo")?;
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    // Arm kernels name no model.
    let cpu = model.map_or(system.machine().to_string_lossy(), |(_, name)| name.trim().into());

    let mut table = Table::new(["Measured with", ""]);
    table.push(["CPU", &cpu]);
    table.push(["Cores", &std::thread::available_parallelism()?.to_string()]);
    table.push(["Linux", &system.release().to_string_lossy()]);
    for runner in runners {
        let missing = || format!("the runner \"{}\" is not usable", runner.name());
        table.push([runner.name(), runner.version().with_context(missing)?]);
    }
    Ok(table)
}
