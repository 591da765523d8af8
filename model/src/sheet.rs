//! A run's results as one compact table: tests down, architectures across.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Arch, Verdict};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sheet {
    /// Sorted by their bytes, each once.
    pub tests: Vec<String>,
    pub columns: Vec<Column>,
}

/// Its lists are as long as the sheet's `tests`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub arch: Arch,
    verdicts: Vec<Option<Verdict>>,
    durations_ms: Vec<u64>,
}

/// One test on one architecture.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Cell {
    pub verdict: Verdict,
    /// Of its last attempt.
    pub duration_ms: u64,
}

impl Sheet {
    /// `rows` are in the order of their names, and have a place for each of `archs`.
    pub fn new<'a>(
        archs: &[Arch],
        rows: impl Iterator<Item = (&'a str, &'a [Option<Cell>])>,
    ) -> Self {
        let column = |&arch| Column { arch, verdicts: Vec::new(), durations_ms: Vec::new() };
        let mut sheet = Self { tests: Vec::new(), columns: archs.iter().map(column).collect() };
        for (test, cells) in rows {
            sheet.tests.push(test.to_owned());
            for (column, cell) in sheet.columns.iter_mut().zip(cells) {
                column.verdicts.push(cell.map(|cell| cell.verdict));
                column.durations_ms.push(cell.map_or(0, |cell| cell.duration_ms));
            }
        }
        sheet
    }

    /// The tests that have a verdict on `arch`, by name.
    pub fn cells_on(&self, arch: Arch) -> impl Iterator<Item = (&str, Cell)> {
        let column = self.columns.iter().find(|column| column.arch == arch);
        let rows = self.tests.iter().enumerate();
        rows.filter_map(move |(row, test)| Some((test.as_str(), column?.cell(row)?)))
    }
}

impl Column {
    pub fn cell(&self, row: usize) -> Option<Cell> {
        Some(Cell { verdict: self.verdicts[row]?, duration_ms: self.durations_ms[row] })
    }
}
