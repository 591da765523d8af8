use std::collections::BTreeSet;

use askama::Template;
use gpulane_model::{Arch, Cell, Change, Comparison, Difference, QueueEntry, Sheet, Verdict};

use super::RunHead;
use crate::links::{self, MatrixQuery, Show};
use crate::matrix::{Entry, Line, Matrix, PAGE_ROWS, folders};
use crate::parts::{self, ArchResult, Link, State, Tally};
use crate::{Frame, words};

const ATTENTION_ROWS: usize = 20;

/// A run's matrix.
#[derive(Template)]
#[template(path = "results.html")]
pub struct ResultsPage<'a> {
    frame: &'a Frame,
    head: RunHead<'a>,
    query: &'a MatrixQuery,
    comparison: &'a Comparison,
    /// Jobs that wait for more than their turn.
    held_up: Vec<&'a QueueEntry>,
    filters: Vec<Link>,
    sections: Vec<Section>,
    pager: Vec<Link>,
}

struct Section {
    title: String,
    rows: Vec<Row>,
}

struct Row {
    name: String,
    href: String,
    is_folder: bool,
    /// The reason for which its failure is known.
    known: Option<String>,
    spots: Vec<Spot>,
}

enum Spot {
    Empty,
    Test { href: String, state: State, note: String, class: &'static str },
    Folder(Tally),
}

impl<'a> ResultsPage<'a> {
    pub fn new(
        frame: &'a Frame,
        head: RunHead<'a>,
        query: &'a MatrixQuery,
        (sheet, comparison): (&Sheet, &'a Comparison),
        queue: &'a [QueueEntry],
    ) -> Self {
        let is_held_up =
            |jobs: &&QueueEntry| jobs.waiting > 0 && (jobs.assigned == 0 || jobs.cause.is_stuck());
        let held_up = queue.iter().filter(is_held_up).collect();
        let (filters, sections, pager) = (Vec::new(), Vec::new(), Vec::new());
        let mut page = Self { frame, head, query, comparison, held_up, filters, sections, pager };
        let matrix = Matrix::new(sheet, comparison, query);
        page.filters = page.filters_of(&matrix);
        if query.show.is_none() && query.search.trim().is_empty() {
            page.browse(&matrix);
        } else {
            let is_shown =
                |line: &&Line| query.show.is_none_or(|s| matrix.shows(line, s, query.arch));
            let lines: Vec<Entry> = matrix.lines.iter().filter(is_shown).map(Entry::Test).collect();
            let on = query.arch.map(|arch| format!(" on {arch}")).unwrap_or_default();
            page.add_paged(&matrix, words::count(lines.len() as u32, "test") + &on, "", &lines);
        }
        page
    }

    fn browse(&mut self, matrix: &Matrix) {
        let (here, entries) = matrix.entries();
        let urgent = matrix.needing_attention();
        // A short list of tests needs no second copy of its failures.
        let is_short = entries.len() == matrix.lines.len() && entries.len() <= ATTENTION_ROWS;
        if !urgent.is_empty() && !is_short && self.query.page.unwrap_or(1) == 1 {
            let title = match urgent.len() {
                count @ ..=ATTENTION_ROWS => format!("Failing or changed: {count}"),
                count => format!("Failing or changed: the first {ATTENTION_ROWS} of {count}"),
            };
            let rows =
                urgent.iter().take(ATTENTION_ROWS).map(|line| self.test_row(matrix, line, 0));
            self.sections.push(Section { title, rows: rows.collect() });
        }
        let count = words::count(matrix.lines.len() as u32, "test");
        let title = if here.is_empty() { count } else { format!("{count} in {here}") };
        self.add_paged(matrix, title, here, &entries);
    }

    fn add_paged(&mut self, matrix: &Matrix, title: String, here: &str, entries: &[Entry]) {
        let pages = entries.len().div_ceil(PAGE_ROWS).max(1);
        let number = self.query.page.unwrap_or(1).clamp(1, pages);
        let shown = entries.iter().skip((number - 1) * PAGE_ROWS).take(PAGE_ROWS);
        let rows = shown.map(|entry| match *entry {
            Entry::Test(line) => self.test_row(matrix, line, here.len()),
            Entry::Folder(name, lines) => Row {
                name: name[here.len()..].to_owned(),
                href: self.link(|query| query.folder = name.to_owned()),
                is_folder: true,
                known: None,
                spots: (matrix.counts(lines).into_iter())
                    .map(|n| if n.total() == 0 { Spot::Empty } else { Spot::Folder(Tally::new(n)) })
                    .collect(),
            },
        });
        self.sections.push(Section { title, rows: rows.collect() });
        self.pager = parts::pager(number, pages, |page| self.link(|query| query.page = Some(page)));
    }

    /// The first `hidden_bytes` of its name are the folder that is being shown.
    fn test_row(&self, matrix: &Matrix, line: &Line, hidden_bytes: usize) -> Row {
        let change_on = |arch| line.changes.iter().find(|on| on.0 == arch).map(|on| on.1);
        let spots: Vec<Spot> = matrix
            .cells(line)
            .map(|(arch, cell)| self.spot(line, arch, cell, change_on(arch)))
            .collect();
        let links = spots.iter().filter_map(|spot| match spot {
            Spot::Test { href, state, class, .. } => {
                Some((*class != "new", state.tone != "bad", class.is_empty(), href))
            }
            _ => None,
        });
        let known = line.changes.iter().find_map(|(_, test)| test.known.as_ref());
        Row {
            name: line.name[hidden_bytes..].to_owned(),
            href: links.min_by_key(|l| (l.0, l.1, l.2)).map(|l| l.3.clone()).unwrap_or_default(),
            is_folder: false,
            known: known.map(|known| known.reason.clone()),
            spots,
        }
    }

    fn spot(&self, line: &Line, arch: Arch, cell: Option<Cell>, test: Option<&Difference>) -> Spot {
        let (run, state) = match (cell, test) {
            (Some(cell), _) => (Some(self.head.run.id), parts::verdict(cell.verdict)),
            (None, Some(_)) => {
                let on = self.comparison.archs.iter().find(|on| on.after.arch == arch);
                (on.and_then(|on| on.changes.baseline), State::new("warn", "∅", "missing"))
            }
            (None, None) => return Spot::Empty,
        };
        let took = |cell: Option<Cell>| words::duration(cell.map_or(0, |cell| cell.duration_ms));
        let (note, class) = match test.map(|test| (test, test.change)) {
            Some((test, _)) if test.known.is_some() => ("known".to_owned(), "known"),
            Some((_, Change::NewFailure)) => ("new".to_owned(), "new"),
            Some((_, Change::Fixed)) => ("fixed".to_owned(), "fixed"),
            Some((test, Change::Slower)) => {
                (format!("{} → {}", took(test.before), took(cell)), "slower")
            }
            _ if cell.is_some_and(|cell| cell.verdict == Verdict::Passed) => (took(cell), ""),
            _ => (state.word.to_owned(), ""),
        };
        let href = links::test(run.unwrap_or(self.head.run.id), line.name, arch);
        Spot::Test { href, state, note, class }
    }

    fn filters_of(&self, matrix: &Matrix) -> Vec<Link> {
        let all = self.link(|query| (query.show, query.arch) = (None, None));
        let mut filters = vec![Link::new("All", all, self.query.show.is_none())];
        // Nearly all lines are plain passes, which no filter shows.
        let is_notable = |line: &&Line| {
            let is_odd = |cell: Cell| cell.verdict.blocks() || cell.verdict == Verdict::Flaky;
            !line.changes.is_empty() || matrix.cells(line).any(|(_, cell)| cell.is_some_and(is_odd))
        };
        let notable: Vec<&Line> = matrix.lines.iter().filter(is_notable).collect();
        for (text, show) in [
            ("New failures", Show::Changed(Change::NewFailure)),
            ("Failed or not run", Show::Blocking),
            ("Fails on one architecture only", Show::OneArch),
            ("Still failing", Show::Changed(Change::StillFailing)),
            ("Known", Show::Known),
            ("Flaky", Show::Flaky),
            ("Fixed", Show::Changed(Change::Fixed)),
            ("Slower", Show::Changed(Change::Slower)),
            ("Missing", Show::Changed(Change::Missing)),
            ("New tests", Show::Changed(Change::NewTest)),
        ] {
            let count = notable.iter().filter(|line| matrix.shows(line, show, None)).count();
            let is_current = self.query.show == Some(show);
            if count > 0 || is_current {
                let href = self.link(|query| (query.show, query.arch) = (Some(show), None));
                filters.push(Link::new(format!("{text} · {count}"), href, is_current));
            }
        }
        filters
    }

    /// This view with a change, from its first page.
    fn link(&self, change: impl FnOnce(&mut MatrixQuery)) -> String {
        let mut query = MatrixQuery { page: None, ..self.query.clone() };
        change(&mut query);
        query.link(self.head.run.id)
    }

    fn crumbs(&self) -> Vec<Link> {
        let folder = self.query.folder.as_str();
        let mut crumbs =
            vec![Link::new("all tests", self.link(|query| query.folder.clear()), false)];
        let mut shown_bytes = 0;
        for start in folders(folder).chain([folder]) {
            let href = self.link(|query| query.folder = start.to_owned());
            crumbs.push(Link::new(&start[shown_bytes..], href, start == folder));
            shown_bytes = start.len();
        }
        crumbs
    }

    /// What the search form passes on unchanged.
    fn kept_fields(&self) -> Vec<(String, String)> {
        let query = MatrixQuery { search: String::new(), page: None, ..self.query.clone() };
        let encoded = serde_urlencoded::to_string(query).unwrap_or_default();
        serde_urlencoded::from_str(&encoded).unwrap_or_default()
    }

    fn arch_results(&self) -> Vec<ArchResult> {
        let (run, against) = (self.head.run, self.query.against);
        let archs = run.archs.iter().zip(&self.comparison.archs);
        let results = archs.map(|(on, diff)| {
            let new = diff.tests.iter().filter(|test| test.change == Change::NewFailure);
            let known = new.filter(|test| test.known.is_some()).count() as u32;
            ArchResult::new(run.id, on, Some(&diff.changes), known, against)
        });
        results.collect()
    }

    fn baselines(&self) -> Vec<Link> {
        let sides = self.comparison.archs.iter().filter_map(|on| on.before.as_ref());
        let sides: BTreeSet<_> =
            sides.map(|side| (side.run, &side.revision, &side.variant)).collect();
        let link = |(run, revision, variant): (_, &Option<String>, &String)| {
            let at = revision.as_deref().map(|at| format!(" at {}", words::revision(at)));
            let text = format!("run {run}{} {variant}", at.unwrap_or_default());
            Link::new(text.trim_end(), format!("/runs/{run}"), false)
        };
        sides.into_iter().map(link).collect()
    }
}
