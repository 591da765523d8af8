//! What both formats' results are made of, held to the limits.

use gpulane_model::protocol::CaseReport;
use gpulane_model::{ImportedResults, ImportedTest, Log, Outcome, Verdict, limits};

use crate::display_text::{one_line, shorten};

const NOTE_BYTES: usize = 300;

#[derive(Debug, thiserror::Error)]
#[error(
    "the reports hold over {} results, counting reruns; import them as several runs",
    limits::TESTS
)]
pub struct TooMany;

#[derive(Default)]
pub struct Gathered {
    pub results: ImportedResults,
    attempts: usize,
}

impl Gathered {
    /// Call it for each attempt before keeping it.
    pub fn count_attempt(&mut self) -> Result<(), TooMany> {
        self.attempts += 1;
        if self.attempts > limits::TESTS { Err(TooMany) } else { Ok(()) }
    }

    pub fn add(&mut self, name: &str, verdict: Verdict, attempts: Vec<CaseReport>) {
        let name = shorten(&one_line(name), limits::TEST_NAME_BYTES).into();
        self.results.tests.push(ImportedTest { name, verdict, attempts });
    }
}

/// The first lines of `message` become its note.
pub fn attempt(outcome: Outcome, message: &str, seconds: f64, output: &str) -> CaseReport {
    let message = shorten(message.trim(), NOTE_BYTES);
    let note = one_line(&message.split_whitespace().collect::<Vec<_>>().join(" "));
    let mut case = CaseReport::unfinished(String::new(), outcome, note, 0);
    case.notes.retain(|note| !note.is_empty());
    case.duration_ms = (seconds * 1000.0).round() as u64;
    set_output(&mut case, output);
    case
}

pub fn set_output(case: &mut CaseReport, output: &str) {
    let (bytes, half) = (output.as_bytes(), limits::LOG_BYTES / 2);
    case.output_bytes = bytes.len() as u64;
    case.log = Log(match bytes.len().saturating_sub(limits::LOG_BYTES) {
        0 => bytes.to_vec(),
        cut => {
            let gap = format!("\n[gpulane: {cut} bytes left out]\n");
            [&bytes[..half], gap.as_bytes(), &bytes[half + cut..]].concat()
        }
    });
}

/// Java's runners write `1,234.5` or `0,5`, by their locale. What is not a number is no time.
pub fn seconds(text: &str) -> f64 {
    let comma = if text.contains('.') { "" } else { "." };
    text.trim().replace(',', comma).parse().unwrap_or(0.0)
}
