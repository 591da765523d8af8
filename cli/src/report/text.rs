//! Text for a terminal or a CI log. What a test or its author wrote must not move the cursor, start
//! a line, or be obeyed.

use std::time::Duration;

use console::Style;
use gpulane_model::{RunStatus, Verdict};

/// One line, with control characters shown as escapes.
pub fn plain(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            c if c.is_control() && c != '\t' => shown.extend(c.escape_default()),
            c => shown.push(c),
        }
    }
    without_commands(&shown)
}

/// GitHub obeys `##[error]` anywhere in a line.
fn without_commands(text: &str) -> String {
    text.replace("##[", r"##\[")
}

/// One line of others' text, marked as quoted if a CI system would obey how it starts.
pub fn inert(line: &str) -> String {
    let start = line.trim_start();
    let after_word = start.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
    let is_result = after_word.starts_with(": ") && after_word.contains(" (");
    let is_obeyed = is_result || ["::", "@@@", "****"].iter().any(|mark| start.starts_with(mark));
    format!("{}{}", if is_obeyed { "| " } else { "" }, without_commands(line))
}

/// A message of gpulane's own, which may quote several lines of a tool's or a test's.
pub fn message(text: &str) -> String {
    let mut lines = text.split_inclusive(['\n', '\r']);
    let first = without_commands(lines.next().unwrap_or_default());
    std::iter::once(first).chain(lines.map(inert)).collect()
}

/// `850ms`, `12.3s`, `4m 07s`, `1h 02m`
pub fn duration(ms: u64) -> String {
    let seconds = ms / 1000;
    match seconds {
        0 => format!("{ms}ms"),
        1..60 => format!("{seconds}.{}s", ms % 1000 / 100),
        60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h {:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

pub fn time(ms_since_1970: u64) -> String {
    let time = std::time::UNIX_EPOCH + Duration::from_millis(ms_since_1970);
    humantime::format_rfc3339_seconds(time).to_string()
}

/// `1 test`, `2 tests`
pub fn count(number: u32, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn verdict_words(verdict: Verdict) -> String {
    verdict.as_str().replace('_', " ")
}

pub fn verdict_style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Passed | Verdict::ExpectedFailure => Style::new().green(),
        Verdict::Skipped => Style::new().dim(),
        Verdict::Flaky | Verdict::Cancelled => Style::new().yellow(),
        Verdict::Failed | Verdict::UnexpectedPass => Style::new().red().bold(),
        Verdict::Errored => Style::new().magenta().bold(),
    }
}

pub fn status_style(status: RunStatus) -> Style {
    match status {
        RunStatus::Queued | RunStatus::Running => Style::new().cyan(),
        RunStatus::Passed => Style::new().green().bold(),
        RunStatus::Failed => Style::new().red().bold(),
        RunStatus::Incomplete | RunStatus::Cancelled => Style::new().yellow().bold(),
    }
}
