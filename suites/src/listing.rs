//! Running a tool to have it list its tests.

use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use gpulane_model::{Arch, RunRequest, Span, Test};
use tempfile::TempDir;

use crate::discovery::{ARCH, Search};

/// How much of a failed listing's output explains it.
const TAIL_BYTES: u64 = 2000;
const TAIL_LINES: usize = 4;

/// One run of a test program or framework, as its tests will be run.
pub(crate) struct Listing {
    pub command: Command,
    /// For the files that go in and come out.
    pub scratch: TempDir,
    limit: Option<Span>,
}

impl Search<'_> {
    /// A listing may use the GPU, and what it finds may depend on it, so it holds one if it can.
    pub fn listing(&self, test: &Test, words: &[String], arch: Arch) -> io::Result<Listing> {
        let fill = |text: &String| text.replace(ARCH, &arch.to_string());
        let own_limit = test.timeout.or(self.suite.timeout);
        let limit = own_limit.max(Some(RunRequest::DEFAULT_TIMEOUT));
        let gpus = test.gpus.unwrap_or(1);
        let mut all = (self.options.on_gpus)(arch, gpus).filter(|_| gpus > 0).unwrap_or_default();
        let takes_gpus = !all.is_empty();
        if let Some(limit) = limit.filter(|_| takes_gpus) {
            let pin = self.suite.pin;
            all.extend([format!("--timeout={limit}"), format!("--pin={pin}"), "--".to_owned()]);
        }
        all.push(self.program(&fill(&words[0])).to_string_lossy().into_owned());
        all.extend(words[1..].iter().map(fill));

        let cwd = test.cwd.as_ref().or(self.suite.cwd.as_ref()).map(fill).unwrap_or_default();
        let mut command = Command::new(&all[0]);
        command.args(&all[1..]).current_dir(self.root.join(cwd));
        command
            .envs(self.suite.env.iter().chain(&test.env).map(|(name, value)| (name, fill(value))));
        command.env("GPULANE_ARCH", arch.to_string());
        Ok(Listing { command, scratch: TempDir::new()?, limit: limit.filter(|_| !takes_gpus) })
    }

    /// A bare name is left for `PATH`.
    pub fn program(&self, word: &str) -> PathBuf {
        if word.contains('/') { self.root.join(word).components().collect() } else { word.into() }
    }
}

impl Listing {
    /// Runs it, and reads the file that it was told to write.
    pub fn read(mut self, answer: &Path) -> io::Result<Vec<u8>> {
        let mut log = tempfile::tempfile()?;
        self.command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
        let mut child = self.command.spawn().map_err(|error| {
            let program = self.command.get_program().display();
            io::Error::other(format!("cannot start {program}: {error}"))
        })?;
        let status = wait(&mut child, self.limit)?;
        fs::read(answer).or_else(|_| {
            let length = log.metadata()?.len();
            log.seek(SeekFrom::Start(length.saturating_sub(TAIL_BYTES)))?;
            let mut tail = Vec::new();
            log.take(TAIL_BYTES).read_to_end(&mut tail)?;
            let tail = String::from_utf8_lossy(&tail).replace('\0', "");
            let lines: Vec<&str> = tail.lines().map(str::trim).filter(|l| !l.is_empty()).collect();
            let last = lines[lines.len().saturating_sub(TAIL_LINES)..].join(" / ");
            let message = format!("it wrote no list ({status}) {last}");
            Err(io::Error::other(message.trim()))
        })
    }
}

fn wait(child: &mut Child, limit: Option<Span>) -> io::Result<ExitStatus> {
    let Some(limit) = limit else { return child.wait() };
    let started = Instant::now();
    while started.elapsed() < limit.duration() {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        std::thread::sleep((started.elapsed() / 8).min(Duration::from_millis(50)));
    }
    child.kill()?;
    child.wait()?;
    Err(io::Error::other(format!("it had not finished after {limit}")))
}
