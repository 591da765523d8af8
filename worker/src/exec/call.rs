//! One call of `gpulane exec` or of a hook, from its arguments to its exit.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use gpulane_devices::locks::Lane;
use gpulane_model::Span;
use rustix::process::Pid;

use super::ancestry::{self, Ancestor};
use super::command_line::CommandLine;
use super::error::ExecError;
use super::journal::{Entry, Journal};
use super::keeper::Kept;
use super::take::Grant;
use super::{Enclosure, ExecOptions, adopt, front, hook_file, posix};
use crate::supervisor::Ending;

/// The exit status for a failure of gpulane's, as `env` and `timeout` have it.
pub const OWN_FAILURE: u8 = 125;
const TIMED_OUT: u8 = 124;

/// Runs `words` on a GPU and ends as they did. Call it before any thread is started.
pub fn exec(options: ExecOptions, words: Vec<OsString>) -> ExitCode {
    Call::new(options, None).command(words)
}

/// Runs the helper that `name`, the first argument, stands for, if it is one of these.
pub(crate) fn exec_helper_main(name: &str) -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(2);
    match name {
        hook_file::HELPER => {
            let file = PathBuf::from(arguments.next().unwrap_or_default());
            let options = hook_file::read(&file);
            let call = Call::new(options.as_ref().cloned().unwrap_or_default(), Some(file));
            Some(match options {
                Ok(_) => call.command(arguments.collect()),
                Err(error) => call.end(Ending::NotStarted(error.to_string()), Vec::new()),
            })
        }
        "__adopt" => {
            let mut numbers = arguments.map_while(|word| word.to_str()?.parse::<u32>().ok());
            let child = Pid::from_raw(numbers.next()?.try_into().ok()?)?;
            let options = ExecOptions { gpus: numbers.next(), ..ExecOptions::default() };
            Some(Call::new(options, None).run(None, |grant| adopt::supervise(child, grant)))
        }
        _ => None,
    }
}

struct Call {
    options: ExecOptions,
    hook: Option<PathBuf>,
    /// For the record of a fault.
    subject: String,
    ancestors: Vec<Ancestor>,
    outer: Result<Option<Enclosure>, String>,
    journal: Option<Journal>,
}

impl Call {
    fn new(options: ExecOptions, hook: Option<PathBuf>) -> Self {
        let ancestors = ancestry::ancestors();
        let mut outer = Enclosure::nearest(&ancestors).map_err(|error| error.to_string());
        if let Ok(outer) = &mut outer {
            // Pretended GPUs are no part of a real lane.
            outer.take_if(|lane| {
                options.simulate.is_some() && lane.gpus.iter().any(|g| !g.simulated)
            });
        }
        let journals = outer.iter().flatten().find_map(|outer| outer.journals.as_deref());
        let journal = journals.and_then(|folder| Journal::find(folder, &ancestors));
        Self { options, hook, subject: String::new(), ancestors, outer, journal }
    }

    fn command(mut self, words: Vec<OsString>) -> ExitCode {
        self.subject = format!("{words:?}");
        match CommandLine::new(self.options.loader.as_deref(), words) {
            Ok(line) => {
                if line.wants_whole_gpu {
                    self.options.share = Some(1);
                }
                self.run(line.image.as_deref(), |grant| front::supervise(&line.words, grant))
            }
            Err(error) => self.end(Ending::NotStarted(error.to_string()), Vec::new()),
        }
    }

    fn run(
        &self,
        image: Option<&Path>,
        supervise: impl FnOnce(&Grant) -> Result<Kept, ExecError>,
    ) -> ExitCode {
        let attempted = match &self.outer {
            Ok(outer) => self.attempt(outer.as_ref(), image, supervise),
            Err(reason) => return self.end(Ending::NotStarted(reason.clone()), Vec::new()),
        };
        match attempted {
            Ok((ending, notes)) => self.end(ending, notes),
            // To a run this is a call that never ended, whose test is lost and runs again.
            Err(error @ ExecError::KeeperKilled) => {
                self.complain(&error.to_string());
                ExitCode::from(OWN_FAILURE)
            }
            Err(error) => {
                if matches!(error, ExecError::OutOfService(_)) {
                    // If this fails, the test is still not green.
                    let _ = self.record(&Entry::TurnedAway { pid: std::process::id() });
                }
                self.end(Ending::NotStarted(error.to_string()), Vec::new())
            }
        }
    }

    fn attempt(
        &self,
        outer: Option<&Enclosure>,
        image: Option<&Path>,
        supervise: impl FnOnce(&Grant) -> Result<Kept, ExecError>,
    ) -> Result<(Ending, Vec<String>), ExecError> {
        let (pid, asked) = (std::process::id(), Instant::now());
        self.record(&Entry::Began { pid })?;
        let grant = Grant::take(&self.options, image, outer, &self.ancestors)?;
        let waited_ms = asked.elapsed().as_millis() as u64;
        self.record(&Entry::Granted { pid, devices: grant.devices(), waited_ms })?;
        let kept = supervise(&grant)?;

        let mut notes = Vec::new();
        if let Some(timeout) = grant.timeout.filter(|_| kept.ending == Ending::TimedOut) {
            notes.push(format!("timed out after {}", Span::from_ms(timeout.as_millis() as u64)));
        }
        if let Some(pid) = kept.survivor {
            notes.push(format!(
                "process {pid} survived SIGKILL; the GPU stays locked until it ends"
            ));
        }
        notes.extend(grant.lanes.iter().filter_map(Lane::deleted_file).map(|file| {
            format!(
                "the lock file {} was deleted while held, so another process may have used the GPU too",
                file.display()
            )
        }));
        // A leak changes no verdict, so it is not worth a byte of output.
        if !kept.leaked.is_empty() && self.journal.is_some() {
            let names = &kept.leaked[..kept.leaked.len().min(8)];
            notes.push(format!("leaked processes, which were killed: {}", names.join(", ")));
        }
        if kept.survivor.is_none() {
            grant.lanes.into_iter().for_each(Lane::release);
        }
        Ok((kept.ending, notes))
    }

    fn record(&self, entry: &Entry) -> io::Result<()> {
        self.journal.as_ref().map_or(Ok(()), |journal| journal.add(entry))
    }

    fn end(&self, ending: Ending, notes: Vec<String>) -> ExitCode {
        if let Ending::NotStarted(reason) = &ending {
            self.complain(reason);
        }
        if self.journal.is_none() {
            notes.iter().for_each(|note| self.complain(note));
        }
        // If this fails, the run sees a call that never ended.
        let _ =
            self.record(&Entry::Ended { pid: std::process::id(), ending: ending.clone(), notes });
        match ending {
            Ending::Exited(code) => ExitCode::from(code as u8),
            Ending::Signalled(signal) => posix::die_of(signal),
            Ending::TimedOut => ExitCode::from(TIMED_OUT),
            Ending::NotStarted(_) | Ending::Cancelled => ExitCode::from(OWN_FAILURE),
        }
    }

    /// Also beside the hook, since a harness may discard the message and invert the status.
    fn complain(&self, message: &str) {
        let _ = writeln!(io::stderr(), "gpulane: {message}");
        if let Some(hook) = self.hook.as_deref().filter(|_| self.journal.is_none()) {
            let faults = File::options().create(true).append(true).open(hook_file::faults_of(hook));
            let line = format!("{}: {message}\n", self.subject);
            let _ = faults.and_then(|mut file| file.write_all(line.as_bytes()));
        }
    }
}
