//! Every test of a run by architecture, for a project's own docs or a spreadsheet.

use gpulane_model::{Run, Sheet};

use crate::display_text::one_line;
use crate::markdown_text;

pub fn status_markdown(run: &Run, sheet: &Sheet) -> String {
    let facts = [
        Some(format!("{} {}", markdown_text(&run.suite), markdown_text(&run.variant))),
        Some(format!("run {} ({})", run.id, run.status)),
        run.revision.as_deref().map(|revision| format!("revision {}", markdown_text(revision))),
        run.simulated.then(|| "on simulated GPUs".to_owned()),
        run.partial.then(|| "some tests only".to_owned()),
    ];
    let facts: Vec<&str> = facts.iter().flatten().map(|fact| fact.trim_end()).collect();
    let mut lines: Vec<String> =
        rows(sheet, markdown_text).map(|row| format!("| {} |\n", row.join(" | "))).collect();
    lines.insert(1, format!("|{}\n", "---|".repeat(sheet.columns.len() + 1)));
    format!("Status of {}.\n\n{}", facts.join(", "), lines.concat())
}

pub fn status_csv(sheet: &Sheet) -> String {
    rows(sheet, csv_text).map(|row| row.join(",") + "\r\n").collect()
}

/// The heading first.
fn rows(sheet: &Sheet, quote: fn(&str) -> String) -> impl Iterator<Item = Vec<String>> {
    let archs = sheet.columns.iter().map(|column| column.arch.to_string());
    let heading = ["test".to_owned()].into_iter().chain(archs).collect();
    let tests = sheet.tests.iter().enumerate().map(move |(row, test)| {
        let verdicts = sheet.columns.iter().map(|column| column.cell(row).map(|cell| cell.verdict));
        let words = verdicts.map(|verdict| verdict.map_or("", |v| v.as_str()).to_owned());
        [quote(test)].into_iter().chain(words).collect()
    });
    [heading].into_iter().chain(tests)
}

/// An apostrophe keeps a spreadsheet from taking the text for a formula.
fn csv_text(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("\"{guard}{}\"", one_line(text).replace('"', "\"\""))
}
