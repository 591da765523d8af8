//! Markdown tables, padded so that they read well in a terminal too.

use std::fmt;

pub struct Table {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(header: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self { header: cells(header), rows: Vec::new() }
    }

    pub fn push(&mut self, row: impl IntoIterator<Item: AsRef<str>>) {
        let row = cells(row);
        assert_eq!(row.len(), self.header.len(), "{row:?} does not fit {:?}", self.header);
        self.rows.push(row);
    }

    fn width_of(&self, column: usize) -> usize {
        let lines = self.rows.iter().chain([&self.header]);
        lines.map(|line| line[column].chars().count()).fold(3, usize::max)
    }
}

fn cells(texts: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    texts.into_iter().map(|text| text.as_ref().replace('|', "\\|")).collect()
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: Vec<_> = (0..self.header.len()).map(|column| self.width_of(column)).collect();
        let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
        for line in [&self.header, &rule].into_iter().chain(&self.rows) {
            for (cell, width) in line.iter().zip(&widths) {
                write!(f, "| {cell:width$} ")?;
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_a_bar_stays_in_its_cell() {
        let mut table = Table::new(["Runner", "s"]);
        table.push(["a|b", "12.50"]);
        table.push(["déjà vu", "1"]);
        let expected = "\
| Runner  | s     |
| ------- | ----- |
| a\\|b    | 12.50 |
| déjà vu | 1     |
";
        assert_eq!(table.to_string(), expected);
    }
}
