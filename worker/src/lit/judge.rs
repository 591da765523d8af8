//! From lit's code and the hook's journal to an outcome.

use gpulane_model::protocol::CaseReport;
use gpulane_model::{Outcome, Remark};
use gpulane_suites::lit::Record;

use crate::exec::journal::Entry;
use crate::supervisor::Ending;

pub(super) fn judge(test: String, record: Record<Entry>) -> CaseReport {
    let Record { code, is_failure, started_at_ms, elapsed_ms, journal } = record;
    let (outcome, remark) = meaning(&code, is_failure);
    let mut case = CaseReport::unfinished(test, outcome, format!("lit says {code}"), started_at_ms);
    if code == "PASS" {
        case.notes.clear();
    }
    case.duration_ms = elapsed_ms;

    let (mut unended, mut endings, mut step_notes) = (0, Vec::new(), Vec::new());
    let mut after_fault = Outcome::NotStarted;
    for entry in journal {
        match entry {
            Entry::Began { .. } => unended += 1,
            Entry::Granted { devices, waited_ms, .. } => {
                // It still ends when it did, so that the GPU's events can be matched to it.
                case.started_at_ms += waited_ms.min(case.duration_ms);
                case.duration_ms = case.duration_ms.saturating_sub(waited_ms);
                case.devices.extend(devices);
            }
            Entry::TurnedAway { .. } => after_fault = Outcome::DeviceError,
            Entry::Ended { ending, mut notes, .. } => {
                unended -= 1;
                endings.push(ending);
                step_notes.append(&mut notes);
            }
        }
    }
    case.devices.sort();
    case.devices.dedup();

    // Under `not` or XFAIL lit takes any of these for a pass.
    let fault = endings.iter().find_map(|ending| match ending {
        Ending::NotStarted(reason) => Some(reason.clone()),
        _ => None,
    });
    if let Some(reason) = fault {
        (case.outcome, case.notes) = (after_fault, vec![reason]);
    } else if endings.contains(&Ending::TimedOut) {
        (case.outcome, case.code, case.notes) = (Outcome::TimedOut, Some("TIMEOUT".into()), vec![]);
    } else if unended > 0 && outcome != Outcome::TimedOut {
        let note = "the hook was killed, or was still running when the test ended";
        (case.outcome, case.notes) = (Outcome::Lost, vec![note.to_owned()]);
    } else {
        (case.remark, case.code) = (remark, Some(code));
        match endings.last().filter(|_| outcome == Outcome::Failed) {
            Some(&Ending::Signalled(signal)) => {
                (case.outcome, case.signal) = (Outcome::Crashed, Some(signal));
            }
            Some(&Ending::Exited(status @ 1..)) => case.exit_code = Some(status),
            _ => {}
        }
    }
    case.notes.append(&mut step_notes);
    case
}

/// By name, since some releases of lit do not count XPASS as a failure.
fn meaning(code: &str, is_failure: bool) -> (Outcome, Option<Remark>) {
    match code {
        "PASS" | "FIXED" => (Outcome::Passed, None),
        "FLAKYPASS" => (Outcome::Passed, Some(Remark::FailedFirst)),
        "XFAIL" => (Outcome::Failed, Some(Remark::FailureExpected)),
        "XPASS" => (Outcome::Passed, Some(Remark::FailureExpected)),
        "TIMEOUT" => (Outcome::TimedOut, None),
        "UNSUPPORTED" | "EXCLUDED" => (Outcome::Skipped, None),
        "UNRESOLVED" | "SKIPPED" => (Outcome::NotStarted, None),
        _ if is_failure => (Outcome::Failed, None),
        // A code of the suite's own, which does not say that the test ran.
        _ => (Outcome::Skipped, None),
    }
}

/// For a test that has no record when lit has ended.
pub(super) fn unreported(test: String, lit: &Ending, at_ms: u64) -> CaseReport {
    let (outcome, note) = match lit {
        Ending::NotStarted(reason) => (Outcome::NotStarted, reason.clone()),
        Ending::Cancelled => (Outcome::Cancelled, "cancelled".to_owned()),
        Ending::Exited(code) => {
            (Outcome::NotStarted, format!("lit ended with exit code {code} and never reported it"))
        }
        Ending::Signalled(_) | Ending::TimedOut => {
            (Outcome::Lost, "lit was killed before it reported this test".to_owned())
        }
    };
    CaseReport::unfinished(test, outcome, note, at_ms)
}
