//! A pytest file's cases, in as many processes as it takes to get an answer for each.
//!
//! A GPU fault spoils its process, and the cases after it fail for no fault of their own. So a
//! failure counts only if the process was sound when the case began. Any other is tried again.

use std::collections::BTreeMap;
use std::io;

use gpulane_model::protocol::CaseReport;
use gpulane_model::{Log, Outcome, Remark, limits};
use gpulane_suites::pytest::{CaseEnd, Context, Event, Plugin, Request, Status, WHOLE_FILE};
use tempfile::TempDir;

use crate::execution::{JobRun, lost_supervisor, now_ms};
use crate::judge::{add_leak_notes, judge};
use crate::launch::value_in;
use crate::supervisor::{Ending, Execution, Launch, Section};

impl JobRun {
    pub async fn run_pytest(&mut self, launch: &Launch, listed: u32) -> Vec<CaseReport> {
        let process = self.job.assignment.process.clone();
        let mut cases = Cases::new(self.job.assignment.tests.clone(), listed);
        let mut printed_bytes = 0;
        while !cases.open.is_empty() {
            let ids = cases.open.iter().map(|name| process.case_id(name)).collect();
            let started_at_ms = now_ms();
            let ended = match prepare(launch, ids, !cases.doubted.is_empty()) {
                Ok((launch, _folder)) => self.supervise(launch, printed_bytes).await,
                Err(error) => {
                    Ok(Execution::not_started(format!("cannot write pytest's plugin: {error}")))
                }
            };
            let execution = match ended {
                Ok(execution) => execution,
                Err(error) => return cases.end_all(Outcome::Lost, &lost_supervisor(&error)),
            };
            let is_whole =
                cases.open.first().is_some_and(|name| process.case_id(name) == WHOLE_FILE);
            let (ending, has_survivors) =
                (execution.ending.clone(), !execution.survivors.is_empty());
            printed_bytes += execution.output_bytes;
            cases.take_in(execution, launch, started_at_ms, is_whole);
            if has_survivors {
                return cases
                    .end_all(Outcome::Lost, "an earlier case's process could not be killed");
            } else if ending == Ending::Cancelled {
                break;
            }
        }
        cases.end_all(Outcome::Cancelled, "cancelled")
    }
}

fn prepare(launch: &Launch, ids: Vec<&str>, stop_in_doubt: bool) -> io::Result<(Launch, TempDir)> {
    let folder = tempfile::Builder::new().prefix("gpulane-").rand_bytes(16).tempdir()?;
    let marker = format!("\0{}", folder.path().file_name().unwrap_or_default().display());
    let request = Request::Run { ids, marker: &marker, stop_in_doubt };
    let plugin =
        Plugin::install(folder.path(), &request, value_in(&launch.env, "PYTHONPATH").as_deref())?;
    let mut launch = launch.clone();
    // Captured output would be lost in a crash, and pytest's own would belong to no case.
    let quiet = ["--capture=no", "-qq", "--no-summary", "--tb=short", "--maxfail=0"];
    launch.args.extend(plugin.args.into_iter().chain(quiet.map(str::to_owned)));
    launch.env.extend(plugin.env.map(|(name, value)| (name.to_owned(), Some(value))));
    (launch.marker, launch.keeps_locks) = (Some(marker), true);
    launch.checks = Default::default();
    Ok((launch, folder))
}

struct Cases {
    /// Those without an answer, in the order that the next process is asked for them.
    open: Vec<String>,
    /// Each has failed in a process that was in doubt, after the case that is named.
    doubted: BTreeMap<String, String>,
    answered: Vec<CaseReport>,
    listed: u32,
}

impl Cases {
    fn new(open: Vec<String>, listed: u32) -> Self {
        Self { open, doubted: BTreeMap::new(), answered: Vec::new(), listed }
    }

    fn end_all(mut self, outcome: Outcome, note: &str) -> Vec<CaseReport> {
        let end = |name| CaseReport::unfinished(name, outcome, note.to_owned(), now_ms());
        self.answered.extend(self.open.into_iter().map(end));
        self.answered
    }

    /// Answers at least one open case, unless the process was cancelled.
    fn take_in(
        &mut self,
        mut execution: Execution,
        launch: &Launch,
        started_at_ms: u64,
        is_whole: bool,
    ) {
        let sections = std::mem::take(&mut execution.sections);
        let mut process = Reading {
            asked: std::mem::take(&mut self.open).into_iter().map(Some).collect(),
            first_answer: self.answered.len(),
            running: None,
            doubt: None,
            has_failed: false,
            has_run_a_case: false,
            is_spoiled: false,
            at_ms: started_at_ms,
            cases: self,
        };
        for section in sections {
            process.read(section, &execution, is_whole);
        }
        process.finish(execution, launch, started_at_ms);
    }
}

/// One process's events, in order.
struct Reading<'a> {
    cases: &'a mut Cases,
    /// A name is taken out when it has its answer.
    asked: Vec<Option<String>>,
    first_answer: usize,
    running: Option<(usize, CaseReport)>,
    /// The case since which failures cannot be believed.
    doubt: Option<String>,
    has_failed: bool,
    has_run_a_case: bool,
    is_spoiled: bool,
    at_ms: u64,
}

impl Reading<'_> {
    fn read(&mut self, section: Section, whole: &Execution, is_whole: bool) {
        self.at_ms += section.duration_ms;
        if let Some((_, case)) = &mut self.running {
            case.duration_ms += section.duration_ms;
            case.output_bytes += section.output_bytes;
            // Only a case that stands for a whole file has several sections.
            case.log.0.truncate(limits::LOG_BYTES.saturating_sub(section.log.0.len()));
            case.log.0.extend(section.log.0);
        }
        match serde_json::from_str(&section.event) {
            Ok(Event::Collected { count, missing, skipped, error }) => {
                let listed = self.cases.listed;
                let (outcome, note) = match (error, skipped) {
                    (Some(error), _) => {
                        let note = format!("pytest could not collect its file: {error}");
                        return self.answer_all(Outcome::NotStarted, &note, &whole.log);
                    }
                    _ if count > listed && !is_whole => {
                        let note = format!(
                            "its file has {count} cases here but had {listed} where it was listed, \
                             so some would never run; submit from a machine like the worker"
                        );
                        return self.answer_all(Outcome::NotStarted, &note, &Log::default());
                    }
                    (None, Some(why)) if count == 0 => (Outcome::Skipped, why),
                    _ => (Outcome::NotStarted, "pytest finds no such case here".to_owned()),
                };
                for name in
                    missing.into_iter().filter_map(|index| self.asked.get_mut(index)?.take())
                {
                    self.cases.answered.push(CaseReport::unfinished(
                        name,
                        outcome,
                        note.clone(),
                        self.at_ms,
                    ));
                }
            }
            Ok(Event::Start(index)) if self.running.is_none() => {
                self.running = self.asked.get(index).cloned().flatten().map(|name| {
                    let case =
                        CaseReport::unfinished(name, Outcome::Passed, String::new(), self.at_ms);
                    (index, CaseReport { notes: Vec::new(), ..case })
                });
            }
            Ok(Event::End(end)) => self.end_case(end),
            Ok(Event::Start(_)) | Err(_) => {}
        }
    }

    fn end_case(&mut self, end: CaseEnd) {
        let Some((index, mut case)) = self.running.take() else { return };
        (case.outcome, case.remark) = match end.status {
            Status::Passed => (Outcome::Passed, end.was_rerun.then_some(Remark::FailedFirst)),
            Status::Failed => (Outcome::Failed, None),
            Status::Skipped => (Outcome::Skipped, None),
            Status::Xfailed => (Outcome::Failed, Some(Remark::FailureExpected)),
            Status::Xpassed => (Outcome::Passed, Some(Remark::FailureExpected)),
        };
        case.notes.extend(Some(end.note).filter(|note| !note.is_empty()));
        if end.context == Context::Spoiled {
            case.notes
                .push("a GPU fault spoiled the process, so the rest went on in another".into());
        }
        self.has_failed |= matches!(end.status, Status::Failed | Status::Xpassed);
        (self.has_run_a_case, self.is_spoiled) = (true, end.context == Context::Spoiled);
        let name = case.test.clone();
        // Repeating every expected failure would cost more than it could find.
        let is_suspect = end.status == Status::Failed
            || (end.context == Context::Spoiled && end.status != Status::Passed);
        self.answer(index, case, is_suspect);
        match end.context {
            Context::Sound => self.doubt = None,
            _ => _ = self.doubt.get_or_insert(name),
        }
    }

    fn answer(&mut self, index: usize, mut case: CaseReport, is_suspect: bool) {
        if let Some(after) = self.doubt.clone().filter(|_| is_suspect) {
            self.cases.doubted.insert(case.test, after);
            return;
        }
        if let Some(after) = self.cases.doubted.remove(&case.test).filter(|_| !is_suspect) {
            case.notes.push(format!("it failed after `{after}`, but not in a fresh process"));
        }
        self.asked[index] = None;
        self.cases.answered.push(case);
    }

    /// Only the first gets the log, which is the same for all.
    fn answer_all(&mut self, outcome: Outcome, note: &str, log: &Log) {
        let mut log = Some(log.clone());
        for name in self.asked.iter_mut().filter_map(Option::take) {
            let case = CaseReport::unfinished(name, outcome, note.to_owned(), self.at_ms);
            let log = log.take().unwrap_or_default();
            self.cases.answered.push(CaseReport { output_bytes: log.0.len() as u64, log, ..case });
        }
    }

    fn finish(mut self, execution: Execution, launch: &Launch, started_at_ms: u64) {
        let ending = execution.ending.clone();
        let mut leaks = Vec::new();
        add_leak_notes(&mut leaks, &execution);
        let mut whole = judge(String::new(), launch, execution, started_at_ms);
        let cause = match ending {
            Ending::Exited(code) => format!("exit code {code}"),
            _ => whole.notes.swap_remove(0),
        };
        let outcome = match whole.outcome {
            Outcome::Passed | Outcome::Skipped => Outcome::Failed,
            other => other,
        };
        let is_explained = match ending {
            Ending::Exited(0) | Ending::Cancelled => true,
            Ending::Exited(2) if self.doubt.is_some() => true,
            _ => self.has_failed || self.is_spoiled || !self.has_run_a_case,
        };
        let (exit_code, signal) = (whole.exit_code, whole.signal);

        if let Some((index, case)) = self.running.take() {
            let cause = match ending {
                Ending::Exited(_) => format!("the process ended in the middle of it ({cause})"),
                _ => cause,
            };
            let case = CaseReport { outcome, exit_code, signal, notes: vec![cause], ..case };
            self.answer(index, case, true);
        } else if self.cases.answered.len() == self.first_answer && ending != Ending::Cancelled {
            // A crash in an import is the code's own failure; a refusal by pytest is not.
            let outcome = if outcome == Outcome::Failed { Outcome::NotStarted } else { outcome };
            self.answer_all(outcome, &format!("pytest ran no case: {cause}"), &whole.log);
        } else if let Some(last) = self.cases.answered[self.first_answer..].last_mut()
            && !is_explained
        {
            // pytest would be red, so something must be.
            (last.outcome, last.remark, last.exit_code, last.signal) =
                (outcome, None, exit_code, signal);
            last.notes.insert(0, format!("pytest ended badly after this, its last case: {cause}"));
            (last.log, last.output_bytes) = (whole.log, whole.output_bytes);
        }
        if let Some(last) = self.cases.answered[self.first_answer..].last_mut() {
            last.notes.append(&mut leaks);
        }
        self.cases.open = self.asked.into_iter().flatten().collect();
    }
}
