//! The file that `serve --slurm` reads.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use gpulane_model::{Arch, Card, Span};
use gpulane_store::Want;
use serde::Deserialize;

/// Options of `sbatch` that gpulane's own would silently override: long, short, and what to do.
const OWN_OPTIONS: [(&str, Option<&str>, &str); 7] = [
    ("--time", Some("-t"), "set `time_limit`"),
    ("--gres", None, "set `gres`"),
    ("--output", Some("-o"), "set `log_dir`"),
    ("--job-name", Some("-J"), "a job is named after its pool"),
    ("--nodes", Some("-N"), "a job has one node"),
    ("--ntasks", Some("-n"), "a job has one task"),
    ("--requeue", None, "the server submits a new job"),
];

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct SlurmConfigError {
    path: PathBuf,
    cause: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SlurmConfig {
    /// This server, as the nodes reach it.
    pub(super) server: String,
    pub(super) log_dir: String,
    /// gpulane on the nodes.
    #[serde(default = "own_path")]
    pub(super) program: String,
    /// Put before each Slurm command.
    #[serde(default)]
    pub(super) command_prefix: Vec<String>,
    #[serde(default = "seconds::<10>")]
    pub(super) poll: Span,
    #[serde(rename = "pool")]
    pub(super) pools: Vec<Pool>,
}

/// Jobs that are all alike, each of which runs one worker.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pool {
    pub name: String,
    pub arch: Arch,
    pub gres: String,
    pub max_workers: NonZeroU32,
    #[serde(default)]
    pub memory_mib: u32,
    #[serde(default)]
    pub labels: Vec<String>,
    #[serde(default = "seconds::<14_400>")]
    pub time_limit: Span,
    #[serde(default = "seconds::<120>")]
    pub idle_exit: Span,
    #[serde(default)]
    pub sbatch_options: Vec<String>,
    #[serde(default)]
    pub worker_options: Vec<String>,
    /// Shell lines to run first.
    #[serde(default)]
    pub setup: String,
    /// Stand-ins for all of a node's GPUs.
    pub simulate: Option<String>,
}

fn seconds<const SECONDS: u64>() -> Span {
    Span::from_secs(SECONDS)
}

fn own_path() -> String {
    std::env::current_exe().map_or("gpulane".into(), |path| path.to_string_lossy().into_owned())
}

impl SlurmConfig {
    pub fn load(path: &Path) -> Result<Self, SlurmConfigError> {
        let text = std::fs::read_to_string(path).map_err(|error| error.to_string());
        let config = text.and_then(|text| Self::parse(&text));
        config.map_err(|cause| SlurmConfigError { path: path.to_owned(), cause })
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let config: Self = toml::from_str(text).map_err(|error| error.to_string())?;
        ensure(
            ["https://", "http://"].iter().any(|scheme| config.server.starts_with(scheme)),
            "`server` must be a URL, such as https://gpus.example.com:7480",
        )?;
        ensure(config.log_dir.starts_with('/'), "`log_dir` must be an absolute path")?;
        ensure(config.poll.as_ms() >= 100, "`poll` must be at least 100ms")?;
        for (index, pool) in config.pools.iter().enumerate() {
            let is_first = config.pools[..index].iter().all(|earlier| earlier.name != pool.name);
            (ensure(is_first, "its `name` is used twice").and_then(|()| pool.check()))
                .map_err(|cause| format!("pool `{}`: {cause}", pool.name))?;
        }
        Ok(config)
    }
}

impl Pool {
    fn check(&self) -> Result<(), String> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        ensure(
            (1..=32).contains(&self.name.len()) && self.name.chars().all(is_plain),
            "`name` must be 1 to 32 letters, digits, `-`, `_` or `.`",
        )?;
        ensure(
            (1..=1024).contains(&self.gpus()),
            "`gres` must ask for a number of GPUs, as in gpu:2 or gpu:h100:2",
        )?;
        for option in &self.sbatch_options {
            let name = option.trim().split(['=', ' ']).next().unwrap_or_default();
            for (long, short, advice) in OWN_OPTIONS {
                let is_own = name == long || short.is_some_and(|short| name.starts_with(short));
                ensure(!is_own, &format!("take `{option}` out of `sbatch_options`; {advice}"))?;
            }
        }
        ensure(self.time_limit >= Span::from_secs(120), "`time_limit` must be at least 2m")?;
        ensure(self.idle_exit >= Span::from_secs(1), "`idle_exit` must be at least 1s")
    }

    /// In each job.
    pub fn gpus(&self) -> u32 {
        let gpus = self.gres.split(',').find(|resource| resource.starts_with("gpu:"));
        gpus.and_then(|gpus| gpus.rsplit(':').next()?.parse().ok()).unwrap_or(0)
    }

    pub fn suits(&self, want: &Want) -> bool {
        let card = Card { arch: self.arch, memory_mib: self.memory_mib, is_mig_instance: false };
        want.need.fits(std::iter::repeat_n(card, self.gpus() as usize))
            && want.labels.iter().all(|label| self.labels.contains(label))
            && want.simulated.is_none_or(|simulated| simulated == self.simulate.is_some())
    }
}

fn ensure(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.to_owned()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "server = 'https://gpus'\nlog_dir = '/logs'\n";
    const POOL: &str =
        "[[pool]]\nname = 'a'\narch = 'sm_90'\ngres = 'gpu:h100:4'\nmax_workers = 2\n";

    #[test]
    fn a_file_from_windows_reads_the_same() {
        let text = format!("\u{feff}{HEAD}{POOL}").replace('\n', "\r\n");
        assert_eq!(SlurmConfig::parse(&text).unwrap().pools[0].gpus(), 4);
    }

    #[test]
    fn an_option_that_would_be_overridden_is_refused() {
        let with = |options| SlurmConfig::parse(&format!("{HEAD}{POOL}sbatch_options = {options}"));
        for options in ["['--time=8:00:00']", "['--time', '480']", "['-t480']"] {
            assert!(with(options).unwrap_err().contains("set `time_limit`"), "{options}");
        }
        assert!(with("['--gres-flags=enforce-binding', '--nice', '-p', 'gpu']").is_ok());
    }

    #[test]
    fn mistakes_are_named() {
        let good = format!("{HEAD}{POOL}");
        for (text, cause) in [
            (good.replace("gpu:h100:4", "gpu:h100"), "pool `a`: `gres`"),
            (good.replace("'a'", "'a,b'"), "`name` must be"),
            (good.replace("https://", ""), "`server`"),
            (good.replace("/logs", "logs"), "`log_dir`"),
            (good.replace("= 2", "= 0"), "nonzero"),
            (format!("{good}{POOL}"), "used twice"),
            (format!("{good}time_limit = '1m'"), "at least 2m"),
            (format!("{good}partition = 'x'"), "unknown field `partition`"),
        ] {
            let error = SlurmConfig::parse(&text).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
