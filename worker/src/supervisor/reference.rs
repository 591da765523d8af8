//! Comparing output with a reference file as it arrives. CRLF equals LF, and a byte-order mark and
//! line ends at the very end do not count.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use gpulane_model::limits;

use super::message::{Difference, QUOTED_BYTES};

#[derive(Debug, thiserror::Error)]
pub(super) enum ReferenceError {
    #[error("cannot read the reference output {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("the reference output {} is over {} MiB", .0.display(), limits::REFERENCE_BYTES >> 20)]
    TooLarge(PathBuf),
}

pub(super) struct Reference {
    expected: Vec<u8>,
    exit_code: i32,
    matched_bytes: usize,
    /// A carriage return, kept back until the next byte shows whether it ends a line.
    held_return: bool,
    /// What the output has in place of the reference, up to the end of that line.
    instead: Option<Vec<u8>>,
}

impl Reference {
    pub fn read(path: &Path) -> Result<Self, ReferenceError> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(limits::REFERENCE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| ReferenceError::Unreadable(path.to_owned(), error))?;
        if bytes.len() as u64 > limits::REFERENCE_BYTES {
            return Err(ReferenceError::TooLarge(path.to_owned()));
        }
        Ok(Self::new(&bytes, path.extension().is_some_and(|end| end == "reference_output")))
    }

    /// llvm-test-suite ends its `*.reference_output` files with `exit N`.
    fn new(file: &[u8], has_exit_line: bool) -> Self {
        let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
        let ends_line = |index: usize| file[index] == b'\r' && file.get(index + 1) == Some(&b'\n');
        let mut expected: Vec<u8> =
            (0..file.len()).filter(|index| !ends_line(*index)).map(|index| file[index]).collect();
        trim_line_ends(&mut expected);
        let mut exit_code = 0;
        if let Some((start, code)) = exit_line(&expected).filter(|_| has_exit_line) {
            expected.truncate(start);
            trim_line_ends(&mut expected);
            exit_code = code;
        }
        Self { expected, exit_code, matched_bytes: 0, held_return: false, instead: None }
    }

    pub fn exit_code(&self) -> i32 {
        self.exit_code
    }

    pub fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self
                .instead
                .as_ref()
                .is_some_and(|rest| rest.ends_with(b"\n") || rest.len() > QUOTED_BYTES)
            {
                return;
            }
            if std::mem::replace(&mut self.held_return, byte == b'\r') && byte != b'\n' {
                self.compare(b'\r');
            }
            if byte != b'\r' {
                self.compare(byte);
            }
        }
    }

    fn compare(&mut self, byte: u8) {
        match (self.expected.get(self.matched_bytes), &mut self.instead) {
            (Some(expected), None) if *expected == byte => self.matched_bytes += 1,
            (None, None) if byte == b'\n' => {}
            (_, instead) => instead.get_or_insert_default().push(byte),
        }
    }

    /// Where the output stops agreeing with the reference, if it does.
    pub fn finish(self) -> Option<Difference> {
        let (agreed, rest) = self.expected.split_at(self.matched_bytes);
        let instead = self.instead.or_else(|| (!rest.is_empty()).then(Vec::new))?;
        let line_start = agreed.rsplit(|byte| *byte == b'\n').next().filter(|_| !rest.is_empty());
        let line_start = line_start.unwrap_or_default();
        let quote = |end: &[u8]| {
            let start = &line_start[line_start.len().saturating_sub(QUOTED_BYTES)..];
            let end = end.iter().take_while(|byte| **byte != b'\n').take(QUOTED_BYTES);
            String::from_utf8_lossy(&start.iter().chain(end).copied().collect::<Vec<u8>>())
                .into_owned()
        };
        let line = agreed.iter().filter(|byte| **byte == b'\n').count() as u64 + 1;
        Some(Difference { line, expected: quote(rest), found: quote(&instead) })
    }
}

fn trim_line_ends(text: &mut Vec<u8>) {
    while text.pop_if(|byte| matches!(byte, b'\n' | b'\r')).is_some() {}
}

/// Where `exit N` starts. It follows the output directly, even if that ended in mid-line.
fn exit_line(text: &[u8]) -> Option<(usize, i32)> {
    let start = text.windows(5).rposition(|window| window == b"exit ")?;
    Some((start, str::from_utf8(&text[start + 5..]).ok()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_line_ends_are_forgiven() {
        for (file, output, differs_at) in [
            ("\u{feff}a\r\nb\r\n\r\n", "a\nb", None),
            ("a\nb", "a\r\nb\r\n", None),
            ("a\rb\n", "a\rb\n", None),
            ("", "\n", None),
            ("ab\n", "a\rb\n", Some(1)),
            ("a\nb\nc\n", "a\nB\nc\n", Some(2)),
            ("a\nb\n", "a\n", Some(2)),
            ("a\n", "a\nb\n", Some(1)),
            ("a\nexit 0\n", "a\n", Some(2)),
        ] {
            let mut reference = Reference::new(file.as_bytes(), false);
            output.bytes().for_each(|byte| reference.push(&[byte]));
            assert_eq!(
                reference.finish().map(|at| at.line),
                differs_at,
                "{file:?} against {output:?}"
            );
        }
    }

    #[test]
    fn llvms_last_line_is_the_exit_code() {
        let mut reference = Reference::new(b"y = 2\nexit 3\n", true);
        reference.push(b"y = 2\n");
        assert_eq!((reference.exit_code(), reference.finish()), (3, None));
    }
}
