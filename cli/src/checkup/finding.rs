use std::fmt;

use console::Style;

use crate::report::text;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Ok,
    /// Worth knowing, but tests can run.
    Note,
    Problem,
}

#[derive(Debug)]
pub struct Finding {
    pub level: Level,
    subject: &'static str,
    seen: String,
    advice: Option<String>,
}

impl Finding {
    pub fn ok(subject: &'static str, seen: impl Into<String>) -> Self {
        Self { level: Level::Ok, subject, seen: seen.into(), advice: None }
    }

    pub fn note(subject: &'static str, seen: impl Into<String>, advice: &str) -> Self {
        Self { level: Level::Note, advice: Some(advice.to_owned()), ..Self::ok(subject, seen) }
    }

    pub fn problem(subject: &'static str, seen: impl Into<String>, advice: &str) -> Self {
        Self { level: Level::Problem, ..Self::note(subject, seen, advice) }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (word, style) = match self.level {
            Level::Ok => ("ok", Style::new().green()),
            Level::Note => ("note", Style::new().yellow()),
            Level::Problem => ("problem", Style::new().red().bold()),
        };
        write!(f, "{:<8} {:<9} {}", style.apply_to(word), self.subject, text::plain(&self.seen))?;
        match &self.advice {
            Some(advice) => write!(f, "\n{:18} {}", "", text::plain(advice)),
            None => Ok(()),
        }
    }
}
