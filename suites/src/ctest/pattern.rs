//! From CMake's regular expressions to ours.
//!
//! Theirs work on bytes, have no counted repeats and no escapes such as `\d`, anchor only at the
//! ends of the whole output, and let `.` cross lines.

use std::fmt::Write;

use gpulane_model::{Pattern, PatternError};

const MOST_GROUPS: u32 = 31;
const NOTHING: &str = r"[^\x00-\xff]";

/// Matches where any of them does. As in CTest, one that is not valid never matches.
pub(super) fn any_of(patterns: &[String]) -> Result<Option<Pattern>, PatternError> {
    let each = patterns.iter().map(|text| translate(text).unwrap_or_else(|| NOTHING.to_owned()));
    let each: Vec<String> = each.collect();
    (!each.is_empty()).then(|| each.join("|").parse()).transpose()
}

fn translate(text: &str) -> Option<String> {
    let mut parser = Parser { rest: text.as_bytes(), ours: String::new(), groups: 0 };
    parser.alternatives()?;
    parser.rest.is_empty().then_some(parser.ours)
}

/// Each method says whether what it read always takes up a byte, or gives `None` for a mistake.
struct Parser<'a> {
    rest: &'a [u8],
    ours: String,
    groups: u32,
}

impl Parser<'_> {
    fn next(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn next_if(&mut self, wanted: &[u8]) -> Option<u8> {
        self.rest.first().filter(|byte| wanted.contains(byte))?;
        self.next()
    }

    fn alternatives(&mut self) -> Option<bool> {
        let mut all_have_width = true;
        loop {
            let mut has_width = false;
            while self.rest.first().is_some_and(|byte| !b"|)".contains(byte)) {
                has_width |= self.piece()?;
            }
            all_have_width &= has_width;
            if self.next_if(b"|").is_none() {
                return Some(all_have_width);
            }
            self.ours.push('|');
        }
    }

    fn piece(&mut self) -> Option<bool> {
        let has_width = self.atom()?;
        let Some(repeat) = self.next_if(b"*+?") else { return Some(has_width) };
        self.ours.push(repeat.into());
        (has_width || repeat == b'?').then_some(repeat == b'+')
    }

    fn atom(&mut self) -> Option<bool> {
        let byte = self.next()?;
        match byte {
            b'*' | b'+' | b'?' => return None,
            b'^' => self.ours.push_str(r"\A"),
            b'$' => self.ours.push_str(r"\z"),
            b'.' => self.ours.push_str("(?s:.)"),
            b'[' => self.class()?,
            b'(' => return self.group(),
            b'\\' => self.next().map(|byte| self.literal(byte))?,
            _ => self.literal(byte),
        }
        Some(!b"^$".contains(&byte))
    }

    fn group(&mut self) -> Option<bool> {
        self.groups = Some(self.groups + 1).filter(|groups| *groups <= MOST_GROUPS)?;
        self.ours.push('(');
        let has_width = self.alternatives()?;
        self.next_if(b")")?;
        self.ours.push(')');
        Some(has_width)
    }

    /// A backslash is an ordinary member.
    fn class(&mut self) -> Option<()> {
        let is_negated = self.next_if(b"^").is_some();
        self.ours.push_str(if is_negated { "[^" } else { "[" });
        let mut previous = self.next()?;
        self.literal(previous);
        loop {
            let mut byte = self.next()?;
            if byte == b']' {
                self.ours.push(']');
                return Some(());
            }
            if byte == b'-' && self.rest.first() != Some(&b']') {
                byte = self.next().filter(|last| *last >= previous)?;
                self.literal(previous);
                self.ours.push('-');
            }
            self.literal(byte);
            previous = byte;
        }
    }

    fn literal(&mut self, byte: u8) {
        match byte {
            b'\n' => self.ours.push_str(r"\n"),
            b' '..=b'~' => self.ours.push_str(&regex::escape(&char::from(byte).to_string())),
            _ => _ = write!(self.ours, r"\x{byte:02x}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn matches(pattern: &str, output: &str) -> bool {
        let ours = any_of(&[pattern.to_owned()]).unwrap().unwrap();
        let mut builder = regex::bytes::RegexBuilder::new(ours.as_str());
        builder.unicode(false).multi_line(true).build().unwrap().is_match(output.as_bytes())
    }

    #[test]
    fn cmakes_dialect_keeps_its_meaning() {
        for (pattern, hit, miss) in [
            ("a.b", "a\nb", "ab"),
            ("^ok\n$", "ok\n", "x\nok\n"),
            (r"\d+", "dd", "12"),
            ("a{2}", "a{2}", "aa"),
            (r"[\n]", "\\", "\n"),
            ("[^a-c]", "\n", "abc"),
            ("[]a-]x", "-x", "bx"),
            ("[[:digit:]]", "d]", "1"),
            ("[a&&b~~]", "&", "c"),
            (r"\[  SKIPPED \]", "[  SKIPPED ]", "SKIPPED"),
            ("(é|ab)+c?$", "xé", "éx"),
        ] {
            assert!(matches(pattern, hit) && !matches(pattern, miss), "{pattern}");
        }
    }

    #[test]
    fn what_cmake_cannot_compile_never_matches() {
        for pattern in ["***Failed", "a+?", "(a*)*", "(a", "a)", "[a", "[z-a]", "a\\", "(?i)a"] {
            assert!(!matches(pattern, pattern) && !matches(pattern, "a"), "{pattern}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn every_translation_is_valid(pattern in r"[-\[\]()^$.*+?|\\ab&~{}é]{0,8}") {
            prop_assert!(any_of(&[pattern]).is_ok());
        }
    }
}
