//! Reports in words. Whatever comes from a test or a repository passes through [`Markup::quote`].

use std::collections::BTreeSet;

use gpulane_model::nightly::{Bisection, BisectionState, Finding, Suspect};
use gpulane_suites::markdown_text;

use super::letter::State;
use super::story::{ArchStory, Failure, Story};

const QUOTED_CHARACTERS: usize = 200;
const GROUPS_SHOWN: usize = 10;
const TESTS_SHOWN: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Markup {
    Markdown,
    Slack,
    Plain,
}

impl Markup {
    /// One line, in which nothing is a mention, a link or markup.
    pub fn quote(self, text: &str) -> String {
        let visible = text.chars().map(|c| if c.is_control() { ' ' } else { c });
        let mut line: String = visible.take(QUOTED_CHARACTERS).collect();
        line.extend((text.chars().count() > QUOTED_CHARACTERS).then_some('…'));
        match self {
            // Outside a table, the backslash would show.
            Self::Markdown => markdown_text(&line).replace("\\|", "|"),
            Self::Slack => format!("`{}`", escape_for_slack(&line).replace('`', "'")),
            Self::Plain => format!("\"{line}\""),
        }
    }

    pub fn link(self, words: &str, url: &str) -> String {
        match self {
            Self::Markdown => format!("[{words}](<{url}>)"),
            Self::Slack => format!("<{}|{words}>", escape_for_slack(url)),
            Self::Plain => format!("{words}: {url}"),
        }
    }

    fn strong(self, words: &str) -> String {
        match self {
            Self::Markdown => format!("**{words}**"),
            Self::Slack => format!("*{words}*"),
            Self::Plain => words.to_owned(),
        }
    }

    /// Whole lines, within GitHub's 65,536 characters or the 4,000 at which Slack splits a message.
    pub fn fit(self, lines: Vec<String>) -> String {
        let most_bytes = if self == Self::Slack { 3900 } else { 60_000 };
        let mut text = String::new();
        for line in lines {
            if text.len() + line.len() >= most_bytes {
                return text + "\nThe rest is on the server.\n";
            }
            text.extend([&line, "\n"]);
        }
        text
    }
}

fn escape_for_slack(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

impl Story {
    /// Only the schedule's name, which is plain, and our own words.
    pub fn title(&self) -> String {
        format!("{}: {}", self.schedule, self.headline().1)
    }

    /// The most pressing news of any architecture.
    pub fn headline(&self) -> (State, String) {
        let on = |holds: &dyn Fn(&ArchStory) -> bool| {
            let archs: Vec<_> = self.archs.iter().filter(|on| holds(on)).collect();
            let names: Vec<_> = archs.iter().filter_map(|on| Some(on.arch?.to_string())).collect();
            let names = if names.is_empty() {
                String::new()
            } else {
                format!(" on {:.120}", names.join(", "))
            };
            (!archs.is_empty()).then_some(names)
        };
        let news = [
            (State::Failed, "new failures", on(&|on| !on.new_failures.is_empty())),
            (State::BuildFailed, "the build failed", on(&|on| on.state == State::BuildFailed)),
            (State::Incomplete, "incomplete", on(&|on| on.state == State::Incomplete)),
            (State::Failed, "still failing", on(&|on| on.state == State::Failed)),
        ];
        let first = news.into_iter().find_map(|(state, what, archs)| Some((state, what, archs?)));
        let (state, what, archs) = first.unwrap_or((State::Passed, "all passed", String::new()));
        (state, format!("{what}{archs}{}", simulated_note(self.run.simulated)))
    }

    pub fn body(&self, markup: Markup) -> String {
        let revision = self.run.revision.as_deref().unwrap_or("no revision");
        let run = markup.link(&format!("Run {}", self.run.id), &self.link);
        let mut lines =
            vec![markup.strong(&self.title()), String::new(), format!("{run} of {revision:.12}")];
        if let Some(reason) = &self.run.reason {
            lines.extend([String::new(), markup.quote(reason)]);
        }
        if let Some(link) = &self.build_link {
            lines.extend([String::new(), markup.link("The build's log", link)]);
        }
        let mut archs: Vec<&ArchStory> = self.archs.iter().collect();
        archs.sort_by_key(|on| (on.new_failures.is_empty(), on.state == State::Passed));
        for on in archs {
            let Some(arch) = on.arch else { continue };
            lines.extend([
                String::new(),
                format!("{}: {}", markup.strong(&arch.to_string()), on.summary),
            ]);
            for (label, failures) in
                [("New", &on.new_failures), ("Still failing", &on.still_failing)]
            {
                let describe = |failure: &Failure| {
                    let search = self.search_for(&failure.test, arch, label == "New");
                    let found = search.map(|(it, one)| it.describe(one, |text| markup.quote(text)));
                    let found = found.map(|found| format!("; {found}")).unwrap_or_default();
                    format!("{label}, {}{found}", markup.quote(&failure.cause))
                };
                let name = |failure: &Failure| {
                    format!(
                        "{} ({})",
                        markup.quote(&failure.test),
                        markup.link("log", &failure.link)
                    )
                };
                lines.extend(grouped(failures.iter().map(|it| (describe(it), name(it)))));
            }
            lines.extend(grouped(
                on.fixed.iter().map(|test| ("Fixed".to_owned(), markup.quote(test))),
            ));
        }
        markup.fit(lines)
    }
}

pub(super) fn simulated_note(is_simulated: bool) -> &'static str {
    if is_simulated { " (simulated GPUs)" } else { "" }
}

pub(super) fn bisection_title(it: &Bisection) -> String {
    let culprit = |suspect: &Suspect| match suspect.finding? {
        Finding::Culprit { commit } => Some(commit),
        _ => None,
    };
    let culprits: BTreeSet<usize> = it.suspects.iter().filter_map(culprit).collect();
    let found = match (culprits.first(), culprits.len()) {
        (Some(&commit), 1) => format!("{:.12} broke tests", it.commits[commit].id),
        (Some(_), count) => format!("{count} commits broke tests"),
        _ if it.state == BisectionState::Abandoned => "bisection names no commit".to_owned(),
        _ => "no single commit explains the failures".to_owned(),
    };
    format!("{}: {found} on {}{}", it.schedule.name, it.arch, simulated_note(it.simulated))
}

pub(super) fn bisection_body(it: &Bisection, link: &str, markup: Markup) -> String {
    let run = markup.link(&format!("Run {}", it.run), link);
    let mut lines = vec![markup.strong(&bisection_title(it)), String::new(), run];
    let quote = |text: &str| markup.quote(text);
    lines
        .extend(grouped(it.suspects.iter().map(|one| (it.describe(one, quote), quote(&one.test)))));
    markup.fit(lines)
}

/// A list of headings, in the order met, each with its first few items.
fn grouped(items: impl Iterator<Item = (String, String)>) -> Vec<String> {
    let mut groups: Vec<(String, Vec<String>)> = Vec::new();
    for (heading, item) in items {
        match groups.iter_mut().find(|group| group.0 == heading) {
            Some(group) => group.1.push(item),
            None => groups.push((heading, vec![item])),
        }
    }
    let mut lines = Vec::new();
    for (heading, items) in groups.iter().take(GROUPS_SHOWN) {
        lines.push(format!("- {heading}"));
        lines.extend(items.iter().take(TESTS_SHOWN).map(|item| format!("  - {item}")));
        lines.extend((items.len() > TESTS_SHOWN).then(|| "  - and more".to_owned()));
    }
    lines.extend((groups.len() > GROUPS_SHOWN).then(|| "- and more".to_owned()));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_name_is_one_inert_line() {
        let name = "`<!channel> @all\r\nBcc: x";
        assert_eq!(Markup::Slack.quote(name), "`'&lt;!channel&gt; @all  Bcc: x`");
        assert_eq!(Markup::Markdown.quote(name), "`` `<!channel> @all  Bcc: x ``");
        assert_eq!(Markup::Markdown.quote(r"a|b\|c"), r"`a|b\|c`");
        assert_eq!(Markup::Plain.quote(name).lines().count(), 1);
    }

    #[test]
    fn a_long_report_is_cut_between_lines() {
        let text = Markup::Markdown.fit(vec![Markup::Markdown.quote(&"@x".repeat(500)); 1000]);
        assert!(text.len() < 65_536 && text.matches('`').count().is_multiple_of(2));
    }
}
