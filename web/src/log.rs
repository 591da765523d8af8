//! A test's output, a page at a time, with its colours and without its other escapes.

use std::ops::Range;

const PAGE_LINES: usize = 500;
const PAGE_BYTES: usize = 64 << 10;
/// A longer line goes on in the next row.
const ROW_BYTES: usize = 4096;

#[derive(Debug, Default)]
pub struct LogPage {
    /// From 1.
    pub number: usize,
    pub pages: usize,
    pub lines: Vec<Line>,
}

#[derive(Debug)]
pub struct Line {
    pub number: usize,
    /// Text, with the classes that style it.
    pub spans: Vec<(String, String)>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Style {
    /// One of a terminal's eight.
    colour: Option<u16>,
    is_bold: bool,
}

#[derive(Default)]
struct Screen {
    style: Style,
    spans: Vec<(Style, String)>,
    /// A carriage return was seen, so the next character starts the line afresh.
    is_at_start: bool,
}

impl LogPage {
    /// By default the last page, where a failure usually is. Only the first page is not full.
    pub fn new(log: &[u8], wanted: Option<usize>) -> Self {
        let text = String::from_utf8_lossy(log);
        let rows = rows(&text);
        let pages = pages(&rows);
        let number = wanted.unwrap_or(usize::MAX).clamp(1, pages.len());
        let shown = pages[number - 1].clone();
        let mut screen = Screen::default();
        for (_, earlier) in rows[..shown.start].iter().filter(|row| row.1.contains('\x1b')) {
            screen.draw(earlier);
        }
        let line = |&(number, row): &(usize, &str)| Line { number, spans: screen.draw(row) };
        Self { number, pages: pages.len(), lines: rows[shown].iter().map(line).collect() }
    }
}

/// Each with the number of its line.
fn rows(text: &str) -> Vec<(usize, &str)> {
    let mut rows = Vec::new();
    for (mut line, number) in text.split_inclusive('\n').zip(1..) {
        while !line.is_empty() {
            let (row, rest) = line.split_at(line.floor_char_boundary(ROW_BYTES));
            rows.push((number, row));
            line = rest;
        }
    }
    rows
}

fn pages(rows: &[(usize, &str)]) -> Vec<Range<usize>> {
    let (mut pages, mut end, mut bytes) = (Vec::new(), rows.len(), 0);
    for (index, (_, row)) in rows.iter().enumerate().skip(1).rev() {
        bytes += row.len();
        if end - index == PAGE_LINES || bytes >= PAGE_BYTES {
            pages.push(index..end);
            (end, bytes) = (index, 0);
        }
    }
    pages.push(0..end);
    pages.reverse();
    pages
}

impl Screen {
    /// Each row gets a new parser, so that an escape that is never closed hides one row at most.
    fn draw(&mut self, row: &str) -> Vec<(String, String)> {
        vte::Parser::new().advance(self, row.as_bytes());
        self.spans.drain(..).map(|(style, text)| (text, style.classes())).collect()
    }
}

impl vte::Perform for Screen {
    fn print(&mut self, character: char) {
        if std::mem::take(&mut self.is_at_start) {
            self.spans.clear();
        }
        match self.spans.last_mut() {
            Some((style, text)) if *style == self.style => text.push(character),
            _ => self.spans.push((self.style, character.into())),
        }
    }

    fn execute(&mut self, control: u8) {
        match control {
            b'\r' => self.is_at_start = true,
            b'\t' => self.print('\t'),
            b'\n' => {}
            // Unicode has a picture of each.
            _ => self.print(char::from_u32(0x2400 + u32::from(control.min(0x21))).unwrap_or('?')),
        }
    }

    fn csi_dispatch(&mut self, params: &vte::Params, _: &[u8], _: bool, action: char) {
        let mut codes = params.iter().filter(|_| action == 'm');
        while let Some(code) = codes.next() {
            match *code {
                [0] => self.style = Style::default(),
                [1] => self.style.is_bold = true,
                [22] => self.style.is_bold = false,
                [code @ (30..=37 | 90..=97)] => self.style.colour = Some(code % 10),
                [39] => self.style.colour = None,
                // An extended colour, whose numbers must not be read as codes.
                [ground @ (38 | 48)] => {
                    let is_indexed = matches!(codes.next(), Some([5]));
                    let last = codes.nth(if is_indexed { 0 } else { 2 }).and_then(|n| n.first());
                    if ground == 38 {
                        self.style.colour = last.filter(|n| is_indexed && **n < 16).map(|n| n % 8);
                    }
                }
                _ => {}
            }
        }
    }
}

impl Style {
    fn classes(self) -> String {
        let colour = self.colour.map(|colour| format!("ansi-{colour} ")).unwrap_or_default();
        format!("{colour}{}", if self.is_bold { "bold" } else { "" }).trim_end().to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(log: &[u8], page: Option<usize>) -> Vec<String> {
        let span = |(text, classes): &(String, String)| format!("{classes}<{text}>");
        let lines = LogPage::new(log, page).lines;
        lines.iter().map(|line| line.spans.iter().map(span).collect()).collect()
    }

    #[test]
    fn colours_stay_and_other_escapes_go() {
        let log =
            b"\x1b[1;31mno\x1b[0m \x1b[2Jok\r\n1%\r99%\n\x1b]0;title\n\0\xff\x1b[38;2;1;31;1mx";
        assert_eq!(shown(log, None), ["ansi-1 bold<no>< ok>", "<99%>", "", "<␀\u{fffd}x>"]);
        assert!(shown(b"", None).is_empty());
    }

    #[test]
    fn pages_hold_every_line_once_and_a_colour_carries_over() {
        let log: String = (0..1200).map(|number| format!("{number}\n")).collect();
        let log = format!("\x1b[32m{log}").into_bytes();
        let all: Vec<String> = (1..=3).flat_map(|page| shown(&log, Some(page))).collect();
        assert_eq!(all, (0..1200).map(|n| format!("ansi-2<{n}>")).collect::<Vec<_>>());
        assert_eq!(shown(&log, None).len(), PAGE_LINES);
        assert_eq!(LogPage::new("é".repeat(1 << 19).as_bytes(), None).pages, 16);
    }
}
