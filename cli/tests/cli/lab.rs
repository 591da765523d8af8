//! A folder with its own data and locks, and ways to run gpulane in it.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::TempDir;

pub const GPULANE: &str = env!("CARGO_BIN_EXE_gpulane");

/// Fails if another test has one of its GPUs.
pub const CLAIM: &str = r#"gpus=$(echo "$CUDA_VISIBLE_DEVICES$ROCR_VISIBLE_DEVICES" | tr , ' '); mkdir $gpus || exit 1; sleep 0.05; rmdir $gpus"#;

/// Only ever reached when something is wrong.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Lab {
    folder: TempDir,
    gpus: String,
}

/// A process that is killed if the test ends first.
pub struct Running {
    child: Child,
    outputs: [fs::File; 2],
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub raw_stdout: Vec<u8>,
}

impl Lab {
    /// With no GPUs named, nothing is simulated.
    pub fn new(gpus: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("gpulane é ").tempdir().unwrap();
        Self { folder, gpus: gpus.to_owned() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn script(&self, name: &str, body: &str) -> &Self {
        self.write(name, format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    /// Writes `gpulane.toml` from each test's name, shell command and other lines.
    pub fn suite(&self, head: &str, tests: &[(&str, &str, &str)]) -> &Self {
        let table = |(name, command, more): &(&str, &str, &str)| {
            format!(
                "[[test]]\nname = {}\ncommand = {}\n{more}\n",
                Value::from(*name),
                Value::from(*command)
            )
        };
        self.write(
            "gpulane.toml",
            format!("{head}\n{}", tests.iter().map(table).collect::<String>()),
        )
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Any program, with the environment that points gpulane at this lab.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        let folder = Path::new(GPULANE).parent().unwrap().display();
        command.env_clear().env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
        command.env("HOME", self.path("home")).env("GPULANE_SIMULATE", &self.gpus);
        command
            .env("GPULANE_DATA_DIR", self.path("data"))
            .env("GPULANE_LOCK_DIR", self.path("locks"));
        command.current_dir(self.folder.path()).process_group(0).stdin(Stdio::null());
        command
    }

    /// `arguments` are split as a shell would.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(GPULANE);
        command.args(shlex::split(arguments).unwrap());
        command
    }

    pub fn start(&self, arguments: &str) -> Running {
        Running::start(&mut self.command(arguments))
    }

    pub fn gpulane(&self, arguments: &str) -> Ran {
        self.start(arguments).finish()
    }

    pub fn report(&self, run: &str) -> Value {
        self.gpulane(&format!("show {run} --json")).expect(0).json()
    }

    /// Runs the suite, and returns its report.
    pub fn run(&self, options: &str, exit_code: i32) -> Value {
        self.gpulane(&format!("run {options} --json -")).expect(exit_code).json()
    }

    pub fn devices(&self) -> Vec<Value> {
        self.gpulane("devices --json").expect(0).json().as_array().unwrap().clone()
    }

    /// Takes a GPU as `flock(1)` would.
    pub fn hold_gpu(&self, index: usize) -> fs::File {
        let file = fs::File::open(self.devices()[index]["lock_file"].as_str().unwrap()).unwrap();
        file.lock().unwrap();
        file
    }

    /// Waits for a test to write a line to this file.
    pub fn await_line(&self, name: &str) -> String {
        wait_until(name, || self.read(name).ends_with('\n'));
        self.read(name).trim().to_owned()
    }
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let files = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let outputs = [0, 1].map(|index| files[index].reopen().unwrap());
        let [stdout, stderr] = files.map(tempfile::NamedTempFile::into_file);
        Self { child: command.stdout(stdout).stderr(stderr).spawn().unwrap(), outputs }
    }

    /// To its whole group, as a terminal does.
    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for a line on standard error that holds `text`, and returns the rest of that line.
    #[track_caller]
    pub fn await_stderr(&self, text: &str) -> String {
        let mut rest = None;
        wait_until(text, || {
            let all = self.stderr_so_far();
            assert!(!all.contains("error: "), "{all}");
            rest = all
                .split_once(text)
                .and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
            rest.is_some()
        });
        rest.unwrap()
    }

    fn stderr_so_far(&self) -> String {
        let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&self.outputs[1]));
        String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
    }

    pub fn finish(mut self) -> Ran {
        wait_until("gpulane to exit", || self.child.try_wait().unwrap().is_some());
        let [raw_stdout, stderr] = self.outputs.each_ref().map(|mut file| {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).unwrap();
            bytes
        });
        Ran {
            code: self.child.wait().unwrap().code(),
            stdout: String::from_utf8_lossy(&raw_stdout).into_owned(),
            stderr: String::from_utf8_lossy(&stderr).into_owned(),
            raw_stdout,
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("process {} had said:\n{:.5000}", self.child.id(), self.stderr_so_far());
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{:.5000}\n{:.5000}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let Self { stdout, stderr, .. } = &self;
        assert!(
            stdout.contains(text) || stderr.contains(text),
            "no `{text}` in:\n{stdout:.5000}\n{stderr:.5000}"
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Zombies count: they have not been reaped.
pub fn exists(pid: &str) -> bool {
    Path::new("/proc").join(pid.parse::<u32>().unwrap().to_string()).exists()
}

pub fn kill(pid: &str, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), signal).unwrap();
}

pub fn results(report: &Value) -> &[Value] {
    report["results"].as_array().unwrap()
}

#[track_caller]
pub fn result<'a>(report: &'a Value, test: &str) -> &'a Value {
    results(report).iter().find(|result| result["test"] == test).unwrap()
}

/// `name verdict outcome,outcome` for each result.
pub fn verdicts(report: &Value) -> Vec<String> {
    let line = |result: &Value| {
        let attempts = result["attempts"].as_array().unwrap().iter();
        let outcomes: Vec<&str> =
            attempts.map(|attempt| attempt["outcome"].as_str().unwrap()).collect();
        let [test, verdict] = ["test", "verdict"].map(|key| result[key].as_str().unwrap());
        format!("{test} {verdict} {}", outcomes.join(",")).trim().to_owned()
    };
    results(report).iter().map(line).collect()
}
