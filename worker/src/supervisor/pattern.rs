//! Searching output of any length as it arrives, with a lazy DFA and no buffer.

use gpulane_model::Pattern;
use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::start;

use super::message::QUOTED_BYTES;

#[derive(Debug, thiserror::Error)]
#[error("the pattern `{0}` is too complex; use smaller repeat counts")]
pub(super) struct MatcherError(Pattern);

pub(super) struct Matcher {
    dfa: DFA,
    cache: Cache,
    state: LazyStateID,
    /// The start of the line being read, until there is a match; then of the line that had it.
    line: Vec<u8>,
    is_line_whole: bool,
}

/// The DFA gives up only if told to, by a limit on how often its cache is cleared.
const NEVER_GIVES_UP: &str = "no limit is set on clearing the cache";

impl Matcher {
    pub fn new(pattern: &Pattern) -> Result<Self, MatcherError> {
        let too_complex = || MatcherError(pattern.clone());
        let dfa = DFA::builder()
            .syntax(Pattern::syntax())
            .thompson(thompson::Config::new().utf8(false).nfa_size_limit(Some(10 << 20)))
            .configure(DFA::config().skip_cache_capacity_check(true))
            .build(pattern.as_str())
            .map_err(|_| too_complex())?;
        let mut cache = dfa.create_cache();
        let state =
            dfa.start_state(&mut cache, &start::Config::new()).map_err(|_| too_complex())?;
        Ok(Self { dfa, cache, state, line: Vec::new(), is_line_whole: false })
    }

    pub fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.is_line_whole {
                return;
            }
            if !self.state.is_match() {
                self.state =
                    self.dfa.next_state(&mut self.cache, self.state, byte).expect(NEVER_GIVES_UP);
            }
            match byte {
                b'\n' if self.state.is_match() => self.is_line_whole = true,
                b'\n' => self.line.clear(),
                _ if self.line.len() < QUOTED_BYTES => self.line.push(byte),
                _ => {}
            }
        }
    }

    /// It shows one byte late.
    pub fn has_matched(&self) -> bool {
        self.state.is_match()
    }

    /// If the pattern matched anywhere, the line in which it first did.
    pub fn finish(mut self) -> Option<String> {
        let matched = self.state.is_match()
            || self
                .dfa
                .next_eoi_state(&mut self.cache, self.state)
                .expect(NEVER_GIVES_UP)
                .is_match();
        matched.then(|| String::from_utf8_lossy(&self.line).trim().to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_does_not_depend_on_where_the_output_is_split() {
        for (pattern, output, expected) in [
            ("^PASS$", &b"x\r\nPASS\r\ny"[..], true),
            ("^PASS$", b"x\nPASS", true),
            ("^PASS$", b"PASSED\nno PASS\n", false),
            (r"(?i)\berror\b.*\d", b"\xff\0 Error \xfe 7", true),
            ("a.b", b"a\nb", false),
            ("(?s)begin.*end", b"begin\n\n\nend", true),
            ("é+", "café".as_bytes(), true),
            (r"\Aonly", b"not\nonly", false),
            ("x", b"", false),
        ] {
            for split in 0..=output.len() {
                let mut matcher = Matcher::new(&pattern.parse().unwrap()).unwrap();
                matcher.push(&output[..split]);
                matcher.push(&output[split..]);
                assert_eq!(matcher.finish().is_some(), expected, "{pattern} split at {split}");
            }
        }
    }
}
