use std::fmt;
use std::str::FromStr;

use regex_automata::util::syntax;

use crate::limits;
use crate::text_form::serde_as_text;

/// A regular expression over a test's output. `^` and `$` match at each line.
#[derive(Debug, Clone, PartialEq, Eq, utoipa::ToSchema)]
#[schema(value_type = String, examples("^PASS"))]
pub struct Pattern(String);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("a pattern may be at most {} bytes", limits::PATTERN_BYTES)]
    TooLong,
    #[error(
        "not a valid regular expression ({0}); put a backslash before a literal ( [ {{ * + or ?"
    )]
    Invalid(String),
}

impl Pattern {
    /// Output is bytes, not text, and a matcher that streams cannot look at whole characters.
    pub fn syntax() -> syntax::Config {
        syntax::Config::new().unicode(false).utf8(false).multi_line(true).crlf(true)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        if text.len() > limits::PATTERN_BYTES {
            return Err(PatternError::TooLong);
        }
        syntax::parse_with(text, &Self::syntax()).map_err(|error| {
            let drawing = error.to_string();
            let cause = drawing.lines().last().unwrap_or_default();
            PatternError::Invalid(cause.trim_start_matches("error: ").to_owned())
        })?;
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(Pattern, "a regular expression in quotes");
