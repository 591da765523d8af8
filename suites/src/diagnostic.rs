//! An error at a place in a file, shown as compilers show theirs.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::display_text::{one_line, shorten, visible};

/// Characters shown on each side of the place. A generated file may be one enormous line.
const CONTEXT_CHARS: usize = 80;
const MESSAGE_BYTES: usize = 2000;

/// What a format's reader found wrong, and at which byte of the text.
#[derive(Debug)]
pub(crate) struct Fault {
    pub offset: usize,
    pub message: String,
}

/// Reads `FILE:LINE:COLUMN: what; likely fix`, followed by the line itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostic {
    pub file: PathBuf,
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    pub message: String,
    excerpt: String,
    column_in_excerpt: usize,
}

impl Fault {
    pub fn new(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }

    pub fn in_file(self, file: &Path, text: &str) -> Diagnostic {
        let offset = text.floor_char_boundary(self.offset);
        let (before, after) = line_around(text, offset);
        let chars_before = before.chars().count();
        let hidden = chars_before.saturating_sub(CONTEXT_CHARS);
        let shown = before.chars().skip(hidden).chain(after.chars().take(CONTEXT_CHARS));
        Diagnostic {
            file: file.to_owned(),
            line: text[..offset].matches('\n').count() + 1,
            column: chars_before + 1,
            message: one_line(&shorten(&self.message, MESSAGE_BYTES)),
            excerpt: shown.map(|c| if c == '\t' { ' ' } else { visible(c) }).collect(),
            column_in_excerpt: chars_before - hidden + 1,
        }
    }
}

/// The line that holds `offset`, split there.
pub(crate) fn line_around(text: &str, offset: usize) -> (&str, &str) {
    let (before, after) = text.split_at(text.floor_char_boundary(offset));
    (before.rsplit('\n').next().unwrap_or_default(), after.split('\n').next().unwrap_or_default())
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { file, line, column, message, excerpt, column_in_excerpt } = self;
        writeln!(f, "{}:{line}:{column}: {message}", file.display())?;
        writeln!(f, "{line:>7} | {excerpt}")?;
        write!(f, "{:>7} | {:>column_in_excerpt$}", "", "^")
    }
}

impl std::error::Error for Diagnostic {}
