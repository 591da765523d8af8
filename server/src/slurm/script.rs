//! The batch script of one worker.

use gpulane_model::Vendor;
use shlex::QuoteError;

use super::config::{Pool, SlurmConfig};

/// The worker stops this long before Slurm would stop it, to hand in its results.
const MARGIN_S: u64 = 30;

/// It holds the token, which is so on no command line. Slurm shows a script only to its owner.
pub(super) fn script(
    config: &SlurmConfig,
    pool: &Pool,
    secret: &str,
) -> Result<String, QuoteError> {
    let gpus = format!("{}:{}", pool.arch, pool.gpus());
    let mut words = vec![
        config.program.clone(),
        "worker".into(),
        "--preemptible".into(),
        "--no-build".into(),
        format!("--server={}", config.server),
        format!("--allocation={gpus}"),
        format!("--idle-exit={}", pool.idle_exit),
    ];
    words.extend(pool.simulate.as_ref().map(|gpus| format!("--simulate={gpus}")));
    words.extend(pool.labels.iter().map(|label| format!("--label={label}")));
    words.extend_from_slice(&pool.worker_options);
    let worker = shlex::try_join(words.iter().map(String::as_str))?;
    let masks = match pool.arch.vendor() {
        // Slurm numbers GPUs by their place on the bus, and CUDA by default does not.
        Vendor::Nvidia => "export CUDA_DEVICE_ORDER=PCI_BUS_ID",
        // Slurm sets every vendor's mask to the same numbers, and HIP would apply two in turn.
        Vendor::Amd => r#"[ -z "${ROCR_VISIBLE_DEVICES-}" ] || unset CUDA_VISIBLE_DEVICES"#,
    };
    let (setup, limit_s) = (pool.setup.replace("\r\n", "\n"), pool.time_limit.as_ms() / 1000);
    let usable_s = limit_s - MARGIN_S;
    Ok(format!(
        r#"#!/bin/bash
set -e
{setup}
{masks}
data=$(mktemp -d "${{TMPDIR:-/tmp}}/gpulane-job.XXXXXX")
trap 'rm -rf "$data"' EXIT
# The job is over when this shell is, so it must outlast the worker.
trap : TERM
GPULANE_TOKEN={secret} GPULANE_DATA_DIR=$data {worker} --time-limit=$(({usable_s} - SECONDS))s
"#
    ))
}
