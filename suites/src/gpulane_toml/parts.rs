//! Splits a suite into small TOML documents that are parsed in turn. A parse tree is some thirty
//! times the size of its text, too much to hold for a large generated suite.

use std::ops::Range;

use gpulane_model::limits;
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use crate::diagnostic::Fault;

pub(super) const TESTS_PER_PART: usize = 256;

/// Stretches of the file that together are a document. The first part has the first tests and
/// everything that is not a test, so the parser still sees every key that could clash.
#[derive(Default)]
pub(super) struct Part(Vec<Range<usize>>);

impl Part {
    pub fn text(&self, whole: &str) -> String {
        self.0.iter().map(|range| &whole[range.clone()]).collect()
    }

    /// Turns an offset in this part's text into one in the whole file.
    pub fn offset_in_file(&self, mut offset: usize) -> usize {
        for range in &self.0 {
            if offset < range.len() {
                return range.start + offset;
            }
            offset -= range.len();
        }
        self.0.last().map_or(0, |range| range.end)
    }

    fn push(&mut self, range: Range<usize>) {
        match self.0.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.0.push(range),
        }
    }
}

enum Header {
    /// `[[test]]`
    Test,
    /// Such as `[test.env]`, which belongs to the latest test wherever it stands.
    WithinTest,
    Other,
}

/// Always gives at least one part.
pub(super) fn split(text: &str) -> Result<Vec<Part>, Fault> {
    let mut parts = vec![Part::default()];
    let (mut tests, mut current, mut start) = (0, 0, 0);
    for offset in header_offsets(text) {
        parts[current].push(start..offset);
        start = offset;
        current = match header(&text[offset..]) {
            Header::Test if tests == limits::TESTS => {
                let message = format!("this is over the limit of {tests} tests; split the suite");
                return Err(Fault::new(offset, message));
            }
            Header::Test => {
                parts.resize_with(tests / TESTS_PER_PART + 1, Part::default);
                tests += 1;
                parts.len() - 1
            }
            Header::WithinTest => parts.len() - 1,
            Header::Other => 0,
        };
    }
    parts[current].push(start..text.len());
    Ok(parts)
}

/// A header is a `[` that begins a line outside every string, list and inline table.
fn header_offsets(text: &str) -> impl Iterator<Item = usize> {
    let (mut depth, mut begins_line) = (0usize, true);
    Source::new(text).lex().filter_map(move |token| {
        let kind = token.kind();
        let is_header = kind == TokenKind::LeftSquareBracket && begins_line && depth == 0;
        match kind {
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => depth += 1,
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                depth = depth.saturating_sub(1);
            }
            _ => {}
        }
        begins_line = kind == TokenKind::Newline || (begins_line && kind == TokenKind::Whitespace);
        is_header.then(|| token.span().start())
    })
}

fn header(text: &str) -> Header {
    if text.starts_with("[[test]]") {
        return Header::Test;
    }
    let source = Source::new(text);
    let is_key = |kind| !matches!(kind, TokenKind::LeftSquareBracket | TokenKind::Whitespace);
    let mut tokens = source.lex().skip_while(|token| !is_key(token.kind()));
    let mut key = String::new();
    if let Some(raw) = tokens.next().and_then(|token| source.get(token)) {
        raw.decode_key(&mut key, &mut ());
    }
    let is_dotted = tokens.map(|token| token.kind()).find(|k| is_key(*k)) == Some(TokenKind::Dot);
    match key.as_str() {
        "test" if text.starts_with("[[") && !is_dotted => Header::Test,
        "test" => Header::WithinTest,
        _ => Header::Other,
    }
}
