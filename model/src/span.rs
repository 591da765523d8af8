use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::text_form::serde_as_text;

/// A length of time as people write it: `500ms`, `60s`, `1h 30m`. At most a year.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, utoipa::ToSchema)]
#[schema(value_type = String, examples("60s"))]
pub struct Span(Duration);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SpanError {
    #[error("`{0}` has no unit; write `{0}s` for seconds")]
    NoUnit(String),
    #[error("`{0}` is not a length of time; write it like `500ms`, `60s`, `5m` or `1h`")]
    Unreadable(String),
    #[error("`{0}` is longer than a year")]
    TooLong(String),
}

impl Span {
    pub const fn from_secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub const LONGEST: Self = Self::from_secs(366 * 24 * 3600);

    /// At most [`Span::LONGEST`].
    pub fn from_ms(ms: u64) -> Self {
        Self(Duration::from_millis(ms)).min(Self::LONGEST)
    }

    pub fn duration(self) -> Duration {
        self.0
    }

    pub fn as_ms(self) -> u64 {
        self.0.as_millis() as u64
    }
}

impl FromStr for Span {
    type Err = SpanError;

    fn from_str(text: &str) -> Result<Self, SpanError> {
        // In lower case `5M` is minutes; the library would read months.
        match humantime::parse_duration(&text.trim().to_lowercase()) {
            Ok(duration) if duration.as_secs() <= Self::LONGEST.0.as_secs() => Ok(Self(duration)),
            Ok(_) => Err(SpanError::TooLong(text.to_owned())),
            Err(_) if text.parse::<f64>().is_ok_and(|n| n.is_finite() && n > 0.0) => {
                Err(SpanError::NoUnit(text.to_owned()))
            }
            Err(_) => Err(SpanError::Unreadable(text.to_owned())),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

serde_as_text!(Span, "a length of time in quotes, such as \"60s\"");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_type_and_what_it_prints() {
        for (text, ms) in [("60s", 60_000), ("5M", 300_000), ("1.5s", 1500), (" 1h 2ms", 3_600_002)]
        {
            let span: Span = text.parse().unwrap();
            assert_eq!(span.as_ms(), ms);
            assert_eq!(span.to_string().parse(), Ok(span));
        }
        assert_eq!("60".parse::<Span>(), Err(SpanError::NoUnit("60".into())));
        assert_eq!("9y".parse::<Span>(), Err(SpanError::TooLong("9y".into())));
    }
}
