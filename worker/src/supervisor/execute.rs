//! One test, from its spawn until the last of its processes is reaped.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal};

use super::message::{Ending, Execution, FromSupervisor, Launch, ToSupervisor, frame, receive};
use super::output::Output;
use super::sections::Sections;
use super::signals::ChildSignals;
use super::tree;
use crate::exec::Enclosure;

/// Between SIGTERM and SIGKILL, for a test to print where it was.
pub(crate) const TERMINATION_GRACE: Duration = Duration::from_millis(500);
/// For helpers such as `tee`, which end a moment after the test.
pub(crate) const LEAK_GRACE: Duration = Duration::from_millis(100);
/// A process stuck in the driver may never die, and its test still needs a verdict.
pub(crate) const KILL_PATIENCE: Duration = Duration::from_secs(10);
/// For a process that runs many cases to start and to end, however short their timeout.
const BETWEEN_CASES_MS: u64 = 120_000;

/// An error means that the lane is broken; the guard then clears up.
pub(super) fn execute(
    launch: &Launch,
    worker: &UnixStream,
    signals: &ChildSignals,
) -> io::Result<Execution> {
    let output = match Output::new(&launch.checks, &launch.runner) {
        Ok(output) => output,
        Err(error) => return Ok(Execution::not_started(error.to_string())),
    };
    let _published = launch.enclosure.as_ref().map(Enclosure::publish).transpose()?;
    // We keep the write end, so the end of the test is told by its process and never by the pipe.
    let (pipe, writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&pipe, true)?;
    let started = Instant::now();
    let pid = match spawn(launch, &writer) {
        Ok(pid) => pid,
        Err(reason) => return Ok(Execution::not_started(reason)),
    };

    let sections = launch.marker.as_deref().map(Sections::new);
    let clock = (started, timeout_ms(launch, sections.is_none()));
    let mut test =
        RunningTest { launch, pid, pipe, output, sections, clock, signals, has_processes: true };
    let mut ending = test.watch(worker);
    let timeout_ms = test.clock.1;
    let duration_ms = started.elapsed().as_millis() as u64;
    let mut leaked = Vec::new();
    if matches!(ending, Ending::TimedOut | Ending::Cancelled) {
        let own_way = own_timeout_signal(launch).filter(|_| ending == Ending::TimedOut);
        let (signal, grace) = own_way.unwrap_or((Signal::TERM, TERMINATION_GRACE));
        test.cut_off_events();
        tree::signal_children(signal);
        test.allow_to_end(grace);
    } else if !test.allow_to_end(LEAK_GRACE) {
        leaked = tree::children().into_iter().map(|child| child.name).collect();
    }
    let survivors =
        if test.has_processes { tree::kill_all(signals, KILL_PATIENCE) } else { Vec::new() };
    test.read_rest();
    if ending == Ending::Exited(2) && launch.shell_line.as_deref().is_some_and(has_syntax_error) {
        ending = Ending::NotStarted("the command is not valid shell syntax".into());
    }

    let sections = test.sections.map(|all| all.finish(&mut test.output)).unwrap_or_default();
    let (output_bytes, log, findings) = test.output.finish();
    Ok(Execution {
        ending,
        duration_ms,
        leaked,
        survivors,
        output_bytes,
        log,
        findings,
        timeout_ms,
        sections,
    })
}

fn timeout_ms(launch: &Launch, is_in_case: bool) -> u64 {
    if is_in_case { launch.timeout_ms } else { launch.timeout_ms.max(BETWEEN_CASES_MS) }
}

/// CTest allows only these.
fn own_timeout_signal(launch: &Launch) -> Option<(Signal, Duration)> {
    let wanted = launch.runner.ctest_rules()?.timeout_signal.as_ref()?;
    let mut allowed =
        [Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2].into_iter();
    let name_of = |signal: &Signal| signal_hook::low_level::signal_name(signal.as_raw());
    let signal = allowed.find(|signal| name_of(signal) == Some(&wanted.name))?;
    Some((signal, Duration::from_millis(wanted.grace_ms.into())))
}

struct RunningTest<'a> {
    launch: &'a Launch,
    pid: Pid,
    pipe: PipeReader,
    output: Output,
    sections: Option<Sections>,
    /// Since when the timeout has been running, and its milliseconds.
    clock: (Instant, u64),
    signals: &'a ChildSignals,
    has_processes: bool,
}

impl RunningTest<'_> {
    fn watch(&mut self, mut worker: &UnixStream) -> Ending {
        loop {
            let left = self.time_left();
            let [has_output, from_worker] =
                self.signals.wait([self.pipe.as_fd(), worker.as_fd()], left);
            if has_output {
                self.read_some();
            }
            let mut ending = None;
            self.has_processes = tree::reap(|pid, status| {
                if pid == self.pid {
                    let signalled = status.terminating_signal().map(Ending::Signalled);
                    ending = status.exit_status().map(Ending::Exited).or(signalled);
                }
            });
            if let Some(ending) = ending {
                return ending;
            }
            if from_worker {
                // Anything else is a cancellation, or the end of the file: the worker has died.
                let Ok((ToSupervisor::Peek, _)) = receive(worker) else { return Ending::Cancelled };
                let (offset, log) = self.output.peek();
                let reply = frame(&FromSupervisor::Output { offset, log });
                let _ = reply.and_then(|reply| worker.write_all(&reply));
            }
            if left.is_zero() && self.time_left().is_zero() {
                return Ending::TimedOut;
            }
        }
    }

    fn time_left(&self) -> Duration {
        Duration::from_millis(self.clock.1).saturating_sub(self.clock.0.elapsed())
    }

    /// A case that catches the signal must not report a result of its own.
    fn cut_off_events(&mut self) {
        self.sections.iter_mut().for_each(Sections::ignore_later_events);
    }

    /// Says whether every process ended within `grace`.
    fn allow_to_end(&mut self, grace: Duration) -> bool {
        let started = Instant::now();
        while let Some(left) = grace.checked_sub(started.elapsed()).filter(|_| self.has_processes) {
            self.signals.wait([self.pipe.as_fd()], left);
            self.read_some();
            self.has_processes = tree::reap(|_, _| {});
        }
        !self.has_processes
    }

    fn read_some(&mut self) -> usize {
        let mut buffer = [0; 64 << 10];
        let count = self.pipe.read(&mut buffer).unwrap_or(0);
        let new_timeout_ms = match &mut self.sections {
            Some(sections) => (sections.push(&buffer[..count], &mut self.output))
                .map(|is_in_case| timeout_ms(self.launch, is_in_case)),
            None => {
                self.output.push(&buffer[..count]);
                let rules = self.launch.runner.ctest_rules();
                let after = rules.and_then(|rules| rules.timeout_after_match.as_ref());
                after.filter(|_| self.output.take_timeout_match()).map(|after| after.timeout_ms)
            }
        };
        self.clock = new_timeout_ms.map_or(self.clock, |ms| (Instant::now(), ms));
        count
    }

    /// Only what is there now: a process that we cannot kill may write for ever.
    fn read_rest(&mut self) {
        let mut waiting = rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0) as usize;
        while waiting > 0 {
            waiting = waiting.saturating_sub(self.read_some().max(1));
        }
    }
}

fn spawn(launch: &Launch, output: &PipeWriter) -> Result<Pid, String> {
    if let Some(image) =
        launch.image.as_ref().filter(|image| launch.cwd.join(".").is_dir() && !image.exists())
    {
        return Err(format!("{} does not exist", image.display()));
    }
    let mut required =
        launch.runner.ctest_rules().into_iter().flat_map(|rules| &rules.required_files);
    if let Some(file) = required.find(|file| !launch.cwd.join(file).exists()) {
        return Err(format!("its required file {file} does not exist"));
    }
    let mut spawned = spawn_program(launch, &launch.program, &launch.args, output);
    for _ in 0..20 {
        match (&spawned, &launch.shell_line) {
            // The linker that wrote it a moment ago may have children that still hold it open.
            (Err(error), _) if error.kind() == ErrorKind::ExecutableFileBusy => {
                std::thread::sleep(Duration::from_millis(25));
                spawned = spawn_program(launch, &launch.program, &launch.args, output);
            }
            // A script with no `#!`, which only the shell that we left out can run.
            (Err(error), Some(line)) if Errno::from_io_error(error) == Some(Errno::NOEXEC) => {
                let args = ["-c".to_owned(), line.clone()];
                spawned = spawn_program(launch, Path::new(crate::launch::SHELL), &args, output);
            }
            // CTest's `execvp` hands such a script to the shell too.
            (Err(error), None)
                if Errno::from_io_error(error) == Some(Errno::NOEXEC)
                    && launch.runner.ctest_rules().is_some()
                    && is_text(&launch.program) =>
            {
                let script = launch.program.to_string_lossy().into_owned();
                let args = [&[script], &launch.args[..]].concat();
                spawned = spawn_program(launch, Path::new(crate::launch::SHELL), &args, output);
            }
            _ => break,
        }
    }
    spawned.map_err(|error| explain(launch, &error))
}

/// A shell would fail on an image for a GPU or another host, and WILL_FAIL would call that a pass.
fn is_text(program: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(program).and_then(|file| file.take(256).read_to_end(&mut start));
    read.is_ok() && !start.contains(&0)
}

/// No `pre_exec`, so this is a `posix_spawn`.
fn spawn_program(
    launch: &Launch,
    program: &Path,
    args: &[String],
    output: &PipeWriter,
) -> io::Result<Pid> {
    let mut command = Command::new(program);
    command.args(args).current_dir(&launch.cwd).process_group(0);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
    for (name, value) in &launch.env {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    Ok(Pid::from_child(&command.spawn()?))
}

/// A shell exits 2 for this, which `xfail` would take for the test's own failure.
fn has_syntax_error(line: &str) -> bool {
    let check =
        Command::new(crate::launch::SHELL).args(["-n", "-c", line]).stdin(Stdio::null()).status();
    check.is_ok_and(|status| !status.success())
}

fn explain(launch: &Launch, error: &io::Error) -> String {
    let program = launch.program.display();
    match error.kind() {
        _ if !launch.cwd.join(".").is_dir() => {
            format!(
                "the working folder {} does not exist or cannot be entered here",
                launch.cwd.display()
            )
        }
        ErrorKind::NotFound if launch.program.is_relative() => {
            let advice = match program.to_string().contains(' ') {
                true => "; in an array, each word is an item of its own",
                false if launch.cwd.join(&launch.program).is_file() => "; put ./ before it",
                false => "",
            };
            format!("{program} is not on PATH{advice}")
        }
        ErrorKind::NotFound if launch.program.exists() => format!(
            "the interpreter of {program} does not exist; check its #! line, and that it was \
             not saved with Windows line ends"
        ),
        ErrorKind::NotFound => format!("{program} does not exist"),
        ErrorKind::PermissionDenied => format!("{program} is not an executable file"),
        _ if Errno::from_io_error(error) == Some(Errno::NOEXEC) => {
            format!("{program} is not a program for this host; it needs a #! line, or a [loader]")
        }
        _ => format!("cannot start {program}: {error}"),
    }
}
