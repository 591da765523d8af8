use std::io::{self, Write};

use console::{Alignment, measure_text_width, pad_str, style};

/// A list on standard output, as a JSON array or as a table.
pub fn print<T: serde::Serialize>(
    json: bool,
    items: &[T],
    heading: &[&str],
    row: fn(&T) -> Vec<String>,
) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if json {
        return writeln!(out, "{}", serde_json::to_string_pretty(items)?);
    }
    write(&mut out, heading, &items.iter().map(row).collect::<Vec<_>>())
}

/// Prints columns under a heading. Those that hold only numbers are aligned to the right.
pub fn write(out: &mut impl Write, heading: &[&str], rows: &[Vec<String>]) -> io::Result<()> {
    let heading: Vec<String> =
        heading.iter().map(|title| style(title).bold().to_string()).collect();
    let all = || [&heading].into_iter().chain(rows);
    let layout = |column: usize| {
        let width = all().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
        let is_number =
            |row: &Vec<String>| console::strip_ansi_codes(&row[column]).parse::<u64>().is_ok();
        (width, if rows.iter().all(is_number) { Alignment::Right } else { Alignment::Left })
    };
    let columns: Vec<_> = (0..heading.len()).map(layout).collect();
    for row in all() {
        let cells = row
            .iter()
            .zip(&columns)
            .map(|(cell, (width, side))| pad_str(cell, *width, *side, None));
        writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}
