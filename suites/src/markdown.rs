//! A run as Markdown, for a pull request or a chat.

use std::fmt::Write;

use gpulane_model::{Run, TestResult, Verdict};

use crate::display_text::{one_line, shorten};

/// Few enough for a comment on a pull request.
const MOST_ROWS: usize = 100;

/// The counts by architecture, and those of `results` that block or are flaky.
pub fn markdown_report(run: &Run, results: &[TestResult]) -> String {
    let simulated = if run.simulated { " on simulated GPUs" } else { "" };
    let mut text = format!(
        "## Run {} of {}: {}{simulated}\n\n",
        run.id,
        markdown_text(&run.suite),
        run.status
    );
    if let Some(reason) = &run.reason {
        let _ = writeln!(text, "Because {}.\n", markdown_text(reason));
    }
    let is_shown =
        |v: &&Verdict| run.counts().of(**v) > 0 || matches!(v, Verdict::Passed | Verdict::Failed);
    let verdicts: Vec<&Verdict> = Verdict::ALL.iter().filter(is_shown).collect();
    let words = |verdict: &Verdict| verdict.as_str().replace('_', " ");
    let titles: String = verdicts.iter().map(|verdict| format!(" {} |", words(verdict))).collect();
    let _ = writeln!(text, "| arch | tests |{titles}\n|---|--:|{}", "--:|".repeat(verdicts.len()));
    for arch in &run.archs {
        let counts: String =
            verdicts.iter().map(|v| format!(" {} |", arch.counts.of(**v))).collect();
        let _ = writeln!(text, "| {} | {} |{counts}", arch.arch, arch.total);
    }

    let mut notable: Vec<&TestResult> = results
        .iter()
        .filter(|result| result.verdict.blocks() || result.verdict == Verdict::Flaky)
        .collect();
    notable.sort_by_key(|result| (!result.verdict.is_failure(), &result.test, result.arch));
    if !notable.is_empty() {
        text.push_str("\n| verdict | arch | test | cause |\n|---|---|---|---|\n");
    }
    for result in notable.iter().take(MOST_ROWS) {
        let [test, cause] =
            [&result.test, &result.cause()].map(|cell| markdown_text(&shorten(cell, 200)));
        let _ =
            writeln!(text, "| {} | {} | {test} | {cause} |", words(&result.verdict), result.arch);
    }
    if notable.len() > MOST_ROWS {
        let _ = writeln!(text, "\nAnd {} more.", notable.len() - MOST_ROWS);
    }
    text
}

/// Users' text as a code span, in which nothing is a link, a mention, HTML or a table's border.
pub fn markdown_text(text: &str) -> String {
    let text = one_line(text).replace('|', "\\|");
    let longest_run = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let (fence, space) = ("`".repeat(longest_run + 1), if longest_run > 0 { " " } else { "" });
    if text.is_empty() { text } else { format!("{fence}{space}{text}{space}{fence}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_leave_its_cell() {
        assert_eq!(markdown_text("<b>@all [x](y)"), "`<b>@all [x](y)`");
        assert_eq!(markdown_text("`a``|\n"), "``` `a``\\|␊ ```");
    }
}
