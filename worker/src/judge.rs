//! From what a supervisor saw to an outcome, with its cause in words.

use gpulane_model::protocol::CaseReport;
use gpulane_model::{Outcome, Runner};

use crate::supervisor::{Difference, Ending, Execution, Findings, Launch};

pub(crate) fn judge(
    test: String,
    launch: &Launch,
    execution: Execution,
    started_at_ms: u64,
) -> CaseReport {
    let (outcome, cause) = match &execution.ending {
        Ending::NotStarted(reason) => (Outcome::NotStarted, Some(reason.clone())),
        Ending::Cancelled => (Outcome::Cancelled, Some("cancelled".to_owned())),
        Ending::TimedOut => {
            let seconds = execution.timeout_ms as f64 / 1000.0;
            (Outcome::TimedOut, Some(format!("timed out after {seconds}s")))
        }
        Ending::Signalled(signal) => {
            let name = signal_hook::low_level::signal_name(*signal);
            let name = name.map_or_else(|| format!("signal {signal}"), str::to_owned);
            (Outcome::Crashed, Some(format!("killed by {name}")))
        }
        Ending::Exited(code) => judge_by_runner(*code, launch, &execution),
    };
    let mut notes = Vec::from_iter(cause);
    notes.extend(launch.runner.ctest_rules().iter().flat_map(|rules| rules.notes.clone()));
    add_leak_notes(&mut notes, &execution);
    let (exit_code, signal) = match execution.ending {
        Ending::Exited(code) => (Some(code), None),
        Ending::Signalled(signal) => (None, Some(signal)),
        _ => (None, None),
    };
    let Execution { duration_ms, output_bytes, log, .. } = execution;
    CaseReport {
        test,
        outcome,
        remark: None,
        code: None,
        devices: Vec::new(),
        exit_code,
        signal,
        started_at_ms,
        duration_ms,
        notes,
        output_bytes,
        log,
        attachments: Vec::new(),
        company: None,
    }
}

pub(crate) fn add_leak_notes(notes: &mut Vec<String>, execution: &Execution) {
    if !execution.leaked.is_empty() {
        let names = &execution.leaked[..execution.leaked.len().min(8)];
        notes.push(format!("leaked processes, which were killed: {}", names.join(", ")));
    }
    if let Some(pid) = execution.survivors.first() {
        notes.push(format!("process {pid} survived SIGKILL; the GPU stays locked until it ends"));
    }
}

fn judge_by_runner(code: i32, launch: &Launch, execution: &Execution) -> (Outcome, Option<String>) {
    const NO_DEVICE: &str = "No compatible device was found";
    let (outcome, cause) = judge_exit(code, launch, &execution.findings);
    match (&launch.runner, outcome) {
        (Runner::Ctest(rules), Outcome::Passed) if rules.will_fail => {
            (Outcome::Failed, Some("it passed, but has WILL_FAIL".into()))
        }
        (Runner::Ctest(rules), Outcome::Failed) if rules.will_fail => {
            (Outcome::Passed, cause.map(|cause| format!("{cause}, as WILL_FAIL expects")))
        }
        // A loader's own errors have the exit code of a failed assertion.
        (Runner::LlvmLibc { .. }, Outcome::Failed)
            if String::from_utf8_lossy(&execution.log.0).contains(NO_DEVICE) =>
        {
            (Outcome::NotStarted, Some("the loader found no compatible device".into()))
        }
        _ => (outcome, cause),
    }
}

fn judge_exit(code: i32, launch: &Launch, found: &Findings) -> (Outcome, Option<String>) {
    let checks = &launch.checks;
    let by_shell = launch.shell_line.is_some() && code != found.expected_exit_code;
    let ignores_code = launch.runner.ctest_rules().is_some_and(|rules| rules.ignores_exit_code);
    let (outcome, cause) = if checks.skip_exit_code.is_some_and(|skip| i32::from(skip) == code) {
        (Outcome::Skipped, format!("exit code {code} means a skip"))
    } else if by_shell && code == 127 {
        (Outcome::NotStarted, "a command was not found (exit code 127)".to_owned())
    } else if by_shell && code == 126 {
        (Outcome::NotStarted, "a command could not be executed (exit code 126)".to_owned())
    } else if let Some(pattern) = checks.skip_pattern.as_ref().filter(|_| found.skip_matched) {
        (Outcome::Skipped, format!("output matches the skip pattern `{pattern}`"))
    } else if let Some(pattern) = checks.fail_pattern.as_ref().filter(|_| found.fail_matched) {
        (
            Outcome::Failed,
            format!("output matches the fail pattern `{pattern}`: {}", found.failing_line),
        )
    } else if code != found.expected_exit_code && !ignores_code {
        match found.expected_exit_code {
            0 => (Outcome::Failed, format!("exit code {code}")),
            expected => (Outcome::Failed, format!("exit code {code}, not {expected}")),
        }
    } else if let Some(pattern) = checks.pass_pattern.as_ref().filter(|_| !found.pass_matched) {
        (Outcome::Failed, format!("output lacks the pass pattern `{pattern}`"))
    } else if let Some((at, file)) = found.difference.as_ref().zip(checks.reference_output.as_ref())
    {
        let Difference { line, expected, found } = at;
        (
            Outcome::Failed,
            format!(
                "output differs from {file} at line {line}: expected `{expected}`, found `{found}`"
            ),
        )
    } else {
        return (Outcome::Passed, None);
    };
    (outcome, Some(cause))
}
