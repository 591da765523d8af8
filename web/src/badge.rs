//! A suite's state as a small picture, for a README.

use askama::Template;
use gpulane_model::{Arch, Run, RunStatus};

use crate::parts::Tally;

#[derive(Debug, Template)]
#[template(path = "badge.svg")]
pub struct Badge {
    label: String,
    text: String,
    colour: &'static str,
    label_width: usize,
    text_width: usize,
}

impl Badge {
    /// `run` is the suite's latest, if it has any.
    pub fn new(suite: &str, arch: Option<Arch>, run: Option<&Run>) -> Self {
        let whole = run.filter(|run| run.status.is_finished() && !run.partial);
        let counts = whole.and_then(|run| match arch {
            Some(arch) => run.archs.iter().find(|on| on.arch == arch).map(|on| on.counts),
            None => Some(run.counts()),
        });
        let (tone, text) = match whole.zip(counts.map(Tally::new)) {
            None => ("quiet", "no result".to_owned()),
            Some((run, tally)) if run.simulated => ("quiet", format!("{}, simulated", tally.text)),
            Some((run, tally)) if tally.state.tone == "good" && !is_green(run, arch) => {
                ("odd", "incomplete".to_owned())
            }
            Some((_, tally)) => (tally.state.tone, tally.text),
        };
        Self::saying(suite, arch, tone, text)
    }

    /// For a suite whose newest code has no result.
    pub fn untested(suite: &str, arch: Option<Arch>) -> Self {
        Self::saying(suite, arch, "odd", "not tested".to_owned())
    }

    fn saying(suite: &str, arch: Option<Arch>, tone: &str, text: String) -> Self {
        let colour = match tone {
            "good" => "#1a7f4b",
            "bad" => "#c8283b",
            "odd" => "#7c4dc4",
            _ => "#6b7280",
        };
        let label = arch.map_or_else(|| suite.to_owned(), |arch| format!("{suite} {arch}"));
        // XML has no way to write most control characters.
        let label =
            label.replace(|c: char| c.is_control() || c == '\u{fffe}' || c == '\u{ffff}', " ");
        let width = |text: &str| text.chars().count() * 13 / 2 + 14;
        Self { label_width: width(&label), text_width: width(&text), label, text, colour }
    }
}

fn is_green(run: &Run, arch: Option<Arch>) -> bool {
    arch.map_or(run.status == RunStatus::Passed, |arch| run.can_be_baseline(arch))
}
