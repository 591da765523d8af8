//! A test's output in bounded memory: the log keeps its head and tail, and the checks see it all.

use std::collections::VecDeque;
use std::path::Path;

use gpulane_model::{Checks, Log, Pattern, Runner, limits};

use super::ctest_lines::CtestLines;
use super::message::Findings;
use super::pattern::{Matcher, MatcherError};
use super::reference::{Reference, ReferenceError};

const HALF: usize = limits::LOG_BYTES / 2;
/// Small enough to fit a socket's buffer.
const PEEK_BYTES: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub(super) enum CheckError {
    #[error(transparent)]
    Pattern(#[from] MatcherError),
    #[error(transparent)]
    Reference(#[from] ReferenceError),
}

#[derive(Default)]
pub(super) struct Output {
    total_bytes: u64,
    peeked_bytes: u64,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    /// Pass, fail, skip, and CTest's `TIMEOUT_AFTER_MATCH`.
    matchers: [Option<Matcher>; 4],
    ctest_lines: Option<CtestLines>,
    reference: Option<Reference>,
}

impl Output {
    pub fn new(checks: &Checks, runner: &Runner) -> Result<Self, CheckError> {
        let Checks { pass_pattern, fail_pattern, skip_pattern, reference_output, .. } = checks;
        let rules = runner.ctest_rules();
        let after_match = rules.and_then(|rules| rules.timeout_after_match.as_ref());
        let matcher = |pattern: Option<&Pattern>| pattern.map(Matcher::new).transpose();
        Ok(Self {
            matchers: [
                matcher(pass_pattern.as_ref())?,
                matcher(fail_pattern.as_ref())?,
                matcher(skip_pattern.as_ref())?,
                matcher(after_match.map(|after| &after.pattern))?,
            ],
            ctest_lines: rules.map(|_| CtestLines::default()),
            reference: reference_output.as_ref().map(Path::new).map(Reference::read).transpose()?,
            ..Self::default()
        })
    }

    /// True once, when the pattern that changes the timeout has matched.
    pub fn take_timeout_match(&mut self) -> bool {
        self.matchers[3].take_if(|matcher| matcher.has_matched()).is_some()
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.total_bytes += bytes.len() as u64;
        let mut search =
            |text: &[u8]| self.matchers.iter_mut().flatten().for_each(|m| m.push(text));
        match &mut self.ctest_lines {
            Some(lines) => lines.push(bytes, search),
            None => search(bytes),
        }
        if let Some(reference) = &mut self.reference {
            reference.push(bytes);
        }
        let (for_head, for_tail) = bytes.split_at(bytes.len().min(HALF - self.head.len()));
        self.head.extend_from_slice(for_head);
        self.tail.extend(for_tail);
        self.tail.drain(..self.tail.len().saturating_sub(HALF));
    }

    /// The end of what has come since the last peek, and its offset.
    pub fn peek(&mut self) -> (u64, Log) {
        let offset = self.peeked_bytes.max(self.total_bytes.saturating_sub(PEEK_BYTES));
        self.peeked_bytes = self.total_bytes;
        let kept = self.head.iter().chain(&self.tail);
        let skipped = self.head.len() + self.tail.len() - (self.total_bytes - offset) as usize;
        (offset, Log(kept.skip(skipped).copied().collect()))
    }

    pub fn finish(mut self) -> (u64, Log, Findings) {
        let cut_bytes = self.total_bytes - (self.head.len() + self.tail.len()) as u64;
        let mut log = self.head;
        if cut_bytes > 0 {
            log.extend(format!("\n[gpulane: {cut_bytes} bytes left out]\n").as_bytes());
        }
        log.extend_from_slice(self.tail.make_contiguous());
        let line_end = self.ctest_lines.map(CtestLines::finish).unwrap_or_default();
        self.matchers.iter_mut().flatten().for_each(|matcher| matcher.push(line_end));
        let [pass, fail, skip, _] = self.matchers.map(|matcher| matcher.and_then(Matcher::finish));
        let findings = Findings {
            pass_matched: pass.is_some(),
            fail_matched: fail.is_some(),
            failing_line: fail.unwrap_or_default(),
            skip_matched: skip.is_some(),
            expected_exit_code: self.reference.as_ref().map_or(0, Reference::exit_code),
            difference: self.reference.and_then(Reference::finish),
        };
        (self.total_bytes, Log(log), findings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log_of(chunks: &[&[u8]]) -> Vec<u8> {
        let mut output = Output::default();
        chunks.iter().for_each(|chunk| output.push(chunk));
        output.finish().1.0
    }

    #[test]
    fn a_log_is_whole_up_to_the_limit_and_then_loses_its_middle() {
        let (head, tail) = (vec![b'h'; HALF], vec![b't'; HALF]);
        assert_eq!(log_of(&[&head[1..], b"h", &tail]), [&head[..], &tail].concat());
        let cut = [&head[..], b"\n[gpulane: 3 bytes left out]\n", &tail].concat();
        assert_eq!(log_of(&[&head, b"mid", &tail]), cut);
    }
}
