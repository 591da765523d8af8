//! Text that is not TOML at all: what was probably meant.

use crate::diagnostic::{Fault, line_around};
use crate::display_text::shorten;

const CURLY_QUOTES: [char; 5] = ['“', '”', '„', '‘', '’'];

pub(super) fn explain(text: &str, error: &toml::de::Error) -> Fault {
    let span = error.span().unwrap_or_default();
    let (before, after) = line_around(text, span.start);
    let culprit = text.get(span.clone()).unwrap_or_default();
    let (what, expected) =
        error.message().split_once(", expected ").unwrap_or((error.message(), ""));
    let line = [before, after].concat();
    let has_straight_quotes = |part: &str| part.contains(['"', '\'']);

    let message = if what.contains("escape") || what.contains("unicode value") {
        "a backslash in double quotes begins an escape; write paths with /, \
         and put patterns and shell lines in 'single quotes'"
            .to_owned()
    } else if what.starts_with("duplicate key") {
        match before.trim() {
            "" => format!("`{culprit}` is set twice; remove one, or begin another [[test]] above"),
            _ if matches!(culprit, "test" | "discover") => {
                format!("`{culprit}` is written in two ways; begin each one with [[{culprit}]]")
            }
            _ => format!("`{culprit}` appears twice; merge the two"),
        }
    } else if line.contains(CURLY_QUOTES) {
        "curly quotes do not count as quotes; retype them as \" or '".to_owned()
    } else if line.contains(|c: char| (c.is_whitespace() && !c.is_ascii()) || c == '\u{feff}') {
        "this line holds an invisible character, such as a no-break space; retype it".to_owned()
    } else if line.contains('\r') {
        "a carriage return stands alone; save the file with LF or CRLF line ends".to_owned()
    } else if text.trim_start().starts_with('{') {
        "this is JSON, not TOML; write `key = value` lines under [[test]] headers".to_owned()
    } else if before.trim_end().ends_with('=') && is_bare(after) && !has_straight_quotes(after) {
        let rest_of_line = after.split(" #").next().unwrap_or_default().trim();
        let value = if before.contains('{') { culprit } else { rest_of_line };
        match value.to_lowercase().as_str() {
            word @ ("true" | "false") => format!("`{value}` must be in lower case; write {word}"),
            _ => format!("text must be in quotes; write \"{}\"", shorten(value, 80)),
        }
    } else if what.contains("must be quoted") && is_bare(culprit) {
        format!("text must be in quotes; write \"{}\"", shorten(culprit, 80))
    } else if what.starts_with("key with no value") {
        "this line is not a setting; write `key = value`, or begin a comment with #".to_owned()
    } else if what.contains("string") && matches!(expected, "`\"`" | "`'`" | "`\"\"\"`" | "`'''`") {
        format!("this text has no closing quote; add {expected}")
    } else if what.contains("must be quoted") {
        "a value is missing; write one after the =".to_owned()
    } else if expected.is_empty() {
        format!("{what}; correct or remove it")
    } else {
        format!("{what}; expected {expected}")
    };
    Fault::new(span.start, message)
}

/// Whether this begins a value that is not in quotes or brackets.
fn is_bare(text: &str) -> bool {
    text.trim_start().starts_with(|c: char| !"\"'[{#".contains(c))
}
