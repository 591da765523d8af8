//! `sbatch`, `squeue` and `scancel`.

use std::collections::HashMap;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::config::{Pool, SlurmConfig};
use super::script::script;

/// For one command, which waits for a busy controller.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);

/// A job inherits `sbatch`'s environment, and the server's may hold secrets.
const PASSED_ON: [&str; 7] =
    ["PATH", "HOME", "USER", "LOGNAME", "LANG", "SLURM_CONF", "SLURM_CONF_SERVER"];

const END_STATES: [&str; 9] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
];

#[derive(Debug, thiserror::Error)]
#[error("{program} failed: {cause}")]
pub(super) struct CommandError {
    program: &'static str,
    cause: String,
}

/// A job as `squeue` shows it.
#[derive(Debug)]
pub(super) struct Listed {
    pub id: String,
    pub state: String,
    pub reason: String,
}

impl Listed {
    pub fn has_ended(&self) -> bool {
        END_STATES.contains(&self.state.as_str())
    }

    pub fn is_pending(&self) -> bool {
        self.state == "PENDING"
    }
}

impl SlurmConfig {
    pub(super) fn log_file(&self, job_id: &str) -> String {
        format!("{}/gpulane-{job_id}.log", self.log_dir.trim_end_matches('/'))
    }

    /// Returns the job's number.
    pub(super) async fn submit(
        &self,
        pool: &Pool,
        name: &str,
        secret: &str,
    ) -> Result<String, CommandError> {
        let script = script(self, pool, secret)
            .map_err(|error| CommandError { program: "sbatch", cause: error.to_string() })?;
        // The last of an option wins. A site may change the first two, but none of the rest.
        let mut options = vec!["--chdir=/tmp".into(), format!("--cpus-per-task={}", pool.gpus())];
        options.extend_from_slice(&pool.sbatch_options);
        options.extend(["--parsable", "--nodes=1", "--ntasks=1", "--no-requeue"].map(String::from));
        options.extend([
            format!("--job-name={name}"),
            format!("--gres={}", pool.gres),
            format!("--time={}", pool.time_limit.as_ms().div_ceil(60_000)),
            format!("--output={}", self.log_file("%j")),
        ]);
        Ok(self.run("sbatch", &options, &script).await?.trim().to_owned())
    }

    /// This user's jobs by name, with those that ended in the last few minutes.
    pub(super) async fn list(&self) -> Result<HashMap<String, Listed>, CommandError> {
        let options = ["--me", "--all", "--noheader", "--states=all", "--format=%j|%i|%T|%r"];
        let lines = self.run("squeue", &options.map(String::from), "").await?;
        let job = |line: &str| {
            let mut fields = line.splitn(4, '|').map(|field| field.trim().to_owned());
            let name = fields.next()?;
            Some((
                name,
                Listed { id: fields.next()?, state: fields.next()?, reason: fields.next()? },
            ))
        };
        Ok(lines.lines().filter_map(job).collect())
    }

    /// Leaves the job alone if it has started.
    pub(super) async fn withdraw(&self, job: &Listed) -> Result<(), CommandError> {
        self.run("scancel", &["--state=PENDING".into(), job.id.clone()], "").await.map(drop)
    }

    async fn run(
        &self,
        program: &'static str,
        options: &[String],
        input: &str,
    ) -> Result<String, CommandError> {
        let mut words = self.command_prefix.iter().map(String::as_str).chain([program]);
        let mut command = Command::new(words.next().unwrap_or(program));
        command.args(words).args(options).env_clear().kill_on_drop(true);
        command.envs(PASSED_ON.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let exchange = async {
            let mut child = command.spawn()?;
            if let Some(mut stdin) = child.stdin.take() {
                // If it refuses without reading, its own words say more than a broken pipe.
                let _ = stdin.write_all(input.as_bytes()).await;
            }
            child.wait_with_output().await
        };
        let ended = tokio::time::timeout(PATIENCE, exchange).await.map_err(io::Error::from);
        let cause = match ended.flatten() {
            Ok(output) if output.status.success() => {
                return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
            }
            Ok(output) if output.stderr.is_empty() => output.status.to_string(),
            Ok(output) => one_line(&output.stderr, program),
            Err(error) => error.to_string(),
        };
        Err(CommandError { program, cause })
    }
}

fn one_line(message: &[u8], program: &str) -> String {
    let text = String::from_utf8_lossy(message).replace(&format!("{program}: error: "), "");
    let text = text.trim().replace('\n', "; ");
    text.chars().filter(|c| !c.is_control()).take(500).collect()
}
