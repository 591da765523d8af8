//! A test's output as text that XML can hold.

use std::sync::LazyLock;

use regex::Regex;

use crate::display_text::visible;

pub(super) const LOG_TAIL_BYTES: usize = 64 << 10;

/// The end of a log, without colours. Left to itself the JUnit library would pass U+FFFE, drop
/// tabs, and drop everything after an escape sequence that never ends.
pub(super) fn log_tail(log: &[u8]) -> String {
    static COLOUR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\x1b\[[0-9;:?]*[A-Za-z]").expect("the pattern is valid"));
    let start = log.len().saturating_sub(LOG_TAIL_BYTES);
    let mut text = String::from(if start > 0 { "[earlier output left out]\n" } else { "" });
    let tail = String::from_utf8_lossy(&log[start..]).replace("\r\n", "\n");
    for character in COLOUR.replace_all(&tail, "").chars() {
        match character {
            '\n' | '\r' => text.push('\n'),
            '\t' => text.push_str("    "),
            other => text.push(visible(other)),
        }
    }
    text
}
