//! Choosing what a run's page shows of its sheet: what needs attention, then the rest by folder.

use std::collections::BTreeMap;

use gpulane_model::{Arch, Cell, Change, Comparison, Counts, Difference, Sheet, Verdict};

use crate::links::{MatrixQuery, Show};

pub const PAGE_ROWS: usize = 80;

pub struct Matrix<'a> {
    sheet: &'a Sheet,
    /// By name. Only those in the query's folder that match its search.
    pub lines: Vec<Line<'a>>,
}

pub struct Line<'a> {
    pub name: &'a str,
    /// `None` for a test that only the baseline has.
    row: Option<usize>,
    pub changes: Vec<(Arch, &'a Difference)>,
}

pub enum Entry<'m, 'a> {
    Test(&'m Line<'a>),
    /// How its names start, and its tests.
    Folder(&'a str, &'m [Line<'a>]),
}

impl<'a> Matrix<'a> {
    pub fn new(sheet: &'a Sheet, comparison: &'a Comparison, query: &MatrixQuery) -> Self {
        let mut changed: BTreeMap<&str, Vec<(Arch, &Difference)>> = BTreeMap::new();
        for on in &comparison.archs {
            for test in &on.tests {
                changed.entry(&test.test).or_default().push((on.after.arch, test));
            }
        }
        let mut lines = Vec::with_capacity(sheet.tests.len());
        for (row, name) in sheet.tests.iter().enumerate() {
            let changes = changed.remove(name.as_str()).unwrap_or_default();
            lines.push(Line { name, row: Some(row), changes });
        }
        lines.extend(changed.into_iter().map(|(name, changes)| Line { name, row: None, changes }));
        lines.sort_by_key(|line| line.name);
        lines.retain(|line| line.name.starts_with(&query.folder));
        for word in query.search.to_lowercase().split_whitespace() {
            lines.retain(|line| line.name.to_lowercase().contains(word));
        }
        Self { sheet, lines }
    }

    /// One for each architecture.
    pub fn cells(&self, line: &Line) -> impl Iterator<Item = (Arch, Option<Cell>)> + use<'a> {
        let row = line.row;
        self.sheet.columns.iter().map(move |on| (on.arch, row.and_then(|row| on.cell(row))))
    }

    pub fn counts(&self, lines: &[Line]) -> Vec<Counts> {
        let mut counts = vec![Counts::default(); self.sheet.columns.len()];
        for line in lines {
            for (counts, (_, cell)) in counts.iter_mut().zip(self.cells(line)) {
                cell.inspect(|cell| *counts.of_mut(cell.verdict) += 1);
            }
        }
        counts
    }

    pub fn shows(&self, line: &Line, show: Show, only: Option<Arch>) -> bool {
        let is_meant = |arch: Arch| only.is_none_or(|only| only == arch);
        let verdicts = || self.cells(line).filter_map(|(arch, cell)| Some((arch, cell?.verdict)));
        let has = |wanted: fn(Verdict) -> bool| verdicts().any(|(a, v)| wanted(v) && is_meant(a));
        let mut changes = line.changes.iter().filter(|on| is_meant(on.0)).map(|on| on.1);
        match show {
            Show::Blocking => has(Verdict::blocks),
            Show::Flaky => has(|verdict| verdict == Verdict::Flaky),
            Show::OneArch => {
                has(Verdict::is_failure)
                    && verdicts().filter(|(_, verdict)| verdict.is_failure()).count() == 1
                    && verdicts().any(|(_, v)| matches!(v, Verdict::Passed | Verdict::Flaky))
            }
            Show::Known => changes.any(|test| test.known.is_some()),
            Show::Changed(change) => changes.any(|test| test.change == change),
        }
    }

    /// New failures first, then old ones, those that could not run, known ones, and other changes.
    pub fn needing_attention(&self) -> Vec<&Line<'a>> {
        let rank = |line: &Line| {
            let of_change = |(_, test): &(Arch, &Difference)| match test.change {
                Change::NewTest => None,
                _ if test.known.is_some() => Some((2, test.change)),
                Change::NewFailure | Change::StillFailing => Some((0, test.change)),
                change => Some((3, change)),
            };
            let errored = |(_, cell): (Arch, Option<Cell>)| {
                (cell?.verdict == Verdict::Errored).then_some((1, Change::Missing))
            };
            line.changes
                .iter()
                .filter_map(of_change)
                .chain(self.cells(line).filter_map(errored))
                .min()
        };
        let mut ranked: Vec<_> =
            self.lines.iter().filter_map(|line| Some((rank(line)?, line))).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, line)| line).collect()
    }

    /// The deepest folder that holds every line, and what is in it: folders, then tests.
    pub fn entries(&self) -> (&'a str, Vec<Entry<'_, 'a>>) {
        let here = common_folder(&self.lines);
        let (mut entries, mut rest) = (Vec::new(), &self.lines[..]);
        while let Some(first) = rest.first() {
            let folder = folders(first.name).find(|folder| folder.len() > here.len());
            let count = folder.map_or(1, |f| rest.partition_point(|line| line.name.starts_with(f)));
            let (inside, after) = rest.split_at(count);
            entries.push(match folder {
                Some(folder) if count > 1 => {
                    Entry::Folder(common_folder(inside).max(folder), inside)
                }
                _ => Entry::Test(first),
            });
            rest = after;
        }
        entries.sort_by_key(|entry| matches!(entry, Entry::Test(_)));
        (here, entries)
    }
}

/// The folders that a name is in, outermost first. Dots count only in a name with no other
/// separator, since elsewhere they start a file's extension.
pub fn folders(name: &str) -> impl Iterator<Item = &str> {
    let is_dotted = !name.contains('/') && !name.contains("::");
    let starts = name.char_indices().map(|(end, _)| &name[..end]);
    starts.filter(move |s| s.ends_with('/') || s.ends_with("::") || is_dotted && s.ends_with('.'))
}

fn common_folder<'a>(lines: &[Line<'a>]) -> &'a str {
    let (Some(first), Some(last)) = (lines.first(), lines.last()) else { return "" };
    folders(first.name).take_while(|folder| last.name.starts_with(folder)).last().unwrap_or("")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(names: &[&str], folder: &str) -> Vec<String> {
        let cells = [Some(Cell { verdict: Verdict::Passed, duration_ms: 1 })];
        let sheet = Sheet::new(&[Arch::nvidia(9, 0)], names.iter().map(|name| (*name, &cells[..])));
        let query = MatrixQuery { folder: folder.into(), ..MatrixQuery::default() };
        let comparison = Comparison::default();
        let matrix = Matrix::new(&sheet, &comparison, &query);
        let word = |entry: &Entry| match entry {
            Entry::Test(line) => line.name.to_owned(),
            Entry::Folder(name, lines) => format!("{name}*{}", lines.len()),
        };
        matrix.entries().1.iter().map(word).collect()
    }

    #[test]
    fn every_tools_names_roll_up_and_no_folder_holds_only_one_thing() {
        let names =
            ["Gemm.Big", "Gemm.Small", "a/b/c.cu", "a/b/d.cu", "one/x", "t.py::a", "t.py::b"];
        assert_eq!(listing(&names, ""), ["Gemm.*2", "a/b/*2", "t.py::*2", "one/x"]);
        assert_eq!(listing(&names, "a/"), ["a/b/c.cu", "a/b/d.cu"]);
    }
}
