//! Small pieces that many pages share.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use askama::Template;
use askama::filters::HtmlSafe;
use gpulane_model::{
    Arch, ArchSummary, Change, Changes, Counts, Outcome, Run, RunId, RunStatus, Standing, Verdict,
};

use crate::links::{self, MatrixQuery, Show};
use crate::words;

/// A state, as a colour, a symbol and a word.
#[derive(Debug, Clone, Copy, Template)]
#[template(
    ext = "html",
    source = r#"<span class="state {{ tone }}"><span aria-hidden="true">{{ symbol }}</span> {{ word }}</span>"#
)]
pub struct State {
    pub tone: &'static str,
    pub symbol: &'static str,
    pub word: &'static str,
}

impl State {
    pub const fn new(tone: &'static str, symbol: &'static str, word: &'static str) -> Self {
        Self { tone, symbol, word }
    }
}

pub fn verdict(verdict: impl Borrow<Verdict>) -> State {
    match verdict.borrow() {
        Verdict::Passed => State::new("good", "✓", "passed"),
        Verdict::Flaky => State::new("warn", "≈", "flaky"),
        Verdict::ExpectedFailure => State::new("quiet", "○", "expected failure"),
        Verdict::Skipped => State::new("quiet", "–", "skipped"),
        Verdict::Failed => State::new("bad", "✕", "failed"),
        Verdict::UnexpectedPass => State::new("bad", "!", "unexpected pass"),
        Verdict::Errored => State::new("odd", "?", "errored"),
        Verdict::Cancelled => State::new("odd", "⊘", "cancelled"),
    }
}

pub fn status(status: impl Borrow<RunStatus>) -> State {
    match status.borrow() {
        RunStatus::Queued => State::new("live", "◌", "queued"),
        RunStatus::Running => State::new("live", "●", "running"),
        RunStatus::Passed => verdict(Verdict::Passed),
        RunStatus::Failed => verdict(Verdict::Failed),
        RunStatus::Incomplete => State::new("odd", "?", "incomplete"),
        RunStatus::Cancelled => verdict(Verdict::Cancelled),
    }
}

pub fn outcome(outcome: impl Borrow<Outcome>) -> State {
    match outcome.borrow() {
        Outcome::Passed => verdict(Verdict::Passed),
        Outcome::Failed => verdict(Verdict::Failed),
        Outcome::Crashed => State::new("bad", "✕", "crashed"),
        Outcome::TimedOut => State::new("bad", "✕", "timed out"),
        Outcome::Skipped => verdict(Verdict::Skipped),
        Outcome::NotStarted => State::new("odd", "?", "not started"),
        Outcome::DeviceError => State::new("odd", "?", "device error"),
        Outcome::Lost => State::new("odd", "?", "lost"),
        Outcome::Cancelled => verdict(Verdict::Cancelled),
    }
}

/// Many tests in one cell: the worst of them leads, however few they are.
#[derive(Debug, Template)]
#[template(
    ext = "html",
    source = r#"<span class="state {{ state.tone }}">{{ state.symbol }} {{ text }}</span>{% if !rest.is_empty() %} <small>{{ rest }}</small>{% endif %}"#
)]
pub struct Tally {
    pub state: State,
    pub text: String,
    rest: String,
}

impl Tally {
    pub fn new(counts: Counts) -> Self {
        let of_all = format!("of {}", words::number(counts.total()));
        let (state, count, rest) = match (
            counts.count(Verdict::is_failure),
            counts.count(Verdict::blocks),
            counts.passed + counts.flaky,
        ) {
            _ if counts.total() == 0 => (State::new("quiet", "·", "tests"), 0, String::new()),
            (failed @ 1.., ..) => (verdict(Verdict::Failed), failed, of_all),
            (_, unrun @ 1.., _) => (State::new("odd", "?", "not run"), unrun, of_all),
            (.., 0) if counts.skipped > 0 => {
                (verdict(Verdict::Skipped), counts.skipped, String::new())
            }
            (.., 0) => (State::new("quiet", "○", "xfail"), counts.total(), String::new()),
            (.., passed) if passed < counts.total() => (verdict(Verdict::Passed), passed, of_all),
            (.., passed) => (verdict(Verdict::Passed), passed, String::new()),
        };
        Self { state, text: format!("{} {}", words::number(count), state.word), rest }
    }

    /// An architecture with tests still to run is not shown as passed.
    pub fn of(on: &ArchSummary) -> Self {
        let done = on.counts.total();
        if done == on.total || on.counts.count(Verdict::blocks) > 0 {
            return Self::new(on.counts);
        }
        let (text, rest) = (words::number(done), words::number(on.total));
        Self { state: status(RunStatus::Running), text, rest: format!("of {rest} done") }
    }
}

/// Counts as a bar. A single failure stays wide enough to see.
#[derive(Debug, Template)]
#[template(
    ext = "html",
    source = r#"<svg class="meter" aria-hidden="true">{% for (tone, x, width) in pieces %}<rect class="{{ tone }}" x="{{ x|fmt("{:.1}") }}%" width="{{ width|fmt("{:.1}") }}%" height="100%"/>{% endfor %}</svg>"#
)]
pub struct Meter {
    pieces: Vec<(&'static str, f64, f64)>,
}

impl Meter {
    pub fn new(counts: Counts, total: u32) -> Self {
        let share = |count: u32| match count {
            0 => 0.0,
            _ => (f64::from(count) / f64::from(total.max(1))).max(0.02),
        };
        let shares = ["bad", "odd", "warn", "good", "quiet"]
            .map(|tone| (tone, share(counts.count(|one| verdict(one).tone == tone))));
        let to_come = share(total.saturating_sub(counts.total()));
        let whole = shares.iter().map(|piece| piece.1).sum::<f64>() + to_come;
        let (mut pieces, mut x) = (Vec::new(), 0.0);
        for (tone, share) in shares.into_iter().filter(|piece| piece.1 > 0.0) {
            pieces.push((tone, x, 100.0 * share / whole));
            x += 100.0 * share / whole;
        }
        Self { pieces }
    }
}

/// A link among others, of which one may be the present view.
#[derive(Debug, Template)]
#[template(
    ext = "html",
    source = r#"<a class="{{ class }}" href="{{ href }}"{% if is_current %} aria-current="true"{% endif %}>{{ text }}</a>"#
)]
pub struct Link {
    pub text: String,
    pub href: String,
    pub class: &'static str,
    pub is_current: bool,
}

impl Link {
    pub fn new(text: impl ToString, href: String, is_current: bool) -> Self {
        Self { text: text.to_string(), href, class: "", is_current }
    }
}

/// A link for each suite and variant to the page at `path`.
pub fn suite_links(path: &str, standings: &[Standing], shown: Option<&Run>) -> Vec<Link> {
    let key = |run: &Run| (run.suite.clone(), run.variant.clone());
    let by_key: BTreeMap<_, _> = standings.iter().map(|one| (key(&one.run), &one.run)).collect();
    let link = |run: &Run| {
        let text = format!("{} {}", run.suite, run.variant);
        Link::new(text.trim_end(), links::of_suite(path, run), shown.map(key) == Some(key(run)))
    };
    by_key.into_values().map(link).collect()
}

/// The first page, the last, and those around the present one. Nothing if there is one page.
pub fn pager(number: usize, pages: usize, href: impl Fn(usize) -> String) -> Vec<Link> {
    let is_near =
        |page: &usize| pages > 1 && (page.abs_diff(number) <= 2 || [1, pages].contains(page));
    (1..=pages).filter(is_near).map(|page| Link::new(page, href(page), page == number)).collect()
}

fn change_class(change: Change) -> &'static str {
    match change {
        Change::NewFailure => "chip bad solid",
        Change::StillFailing => "chip bad",
        Change::Missing | Change::Slower => "chip warn",
        Change::Fixed => "chip good",
        Change::NewTest => "chip quiet",
    }
}

/// What changed, each linked to those tests.
pub fn change_links(
    run: RunId,
    arch: Option<Arch>,
    against: Option<RunId>,
    count: impl Fn(Change) -> u32,
) -> Vec<Link> {
    let link = |&change: &Change| {
        let show = Some(Show::Changed(change));
        let href = MatrixQuery { show, arch, against, ..MatrixQuery::default() }.link(run);
        let text = match change {
            Change::NewFailure => format!("+{} new", count(change)),
            _ => change.counted(count(change)),
        };
        Link { class: change_class(change), ..Link::new(text, href, false) }
    };
    Change::ALL.iter().filter(|change| count(**change) > 0).map(link).collect()
}

/// One architecture of one run.
#[derive(Debug, Template)]
#[template(path = "parts/arch.html")]
pub struct ArchResult {
    pub arch: Arch,
    href: String,
    tally: Tally,
    meter: Meter,
    changes: Vec<Link>,
}

impl ArchResult {
    /// `known` of its new failures are marked as known.
    pub fn new(
        run: RunId,
        on: &ArchSummary,
        changes: Option<&Changes>,
        known: u32,
        against: Option<RunId>,
    ) -> Self {
        let blocks = on.counts.count(Verdict::blocks) > 0;
        let (show, arch) = blocks.then_some((Show::Blocking, on.arch)).unzip();
        let count = |change| {
            let all = changes.map_or(0, |changes| changes.of(change));
            if change == Change::NewFailure { all.saturating_sub(known) } else { all }
        };
        let mut changes = change_links(run, Some(on.arch), against, count);
        if known > 0 {
            let (show, arch) = (Some(Show::Known), Some(on.arch));
            let href = MatrixQuery { show, arch, against, ..MatrixQuery::default() }.link(run);
            let link = Link::new(format!("+{known} known"), href, false);
            changes.push(Link { class: "chip quiet", ..link });
        }
        Self {
            arch: on.arch,
            href: MatrixQuery { show, arch, against, ..MatrixQuery::default() }.link(run),
            tally: Tally::of(on),
            meter: Meter::new(on.counts, on.total),
            changes,
        }
    }
}

/// A run's suite and variant, and whatever keeps it from being taken at face value.
#[derive(Debug, Template)]
#[template(path = "parts/suite.html")]
pub struct SuiteName<'a> {
    run: &'a Run,
}

pub fn suite(run: &Run) -> SuiteName<'_> {
    SuiteName { run }
}

/// How long ago or ahead, with the exact time on hovering.
#[derive(Debug, Template)]
#[template(
    ext = "html",
    source = r#"<time datetime="{{ exact }}" title="{{ exact }}">{{ text }}</time>"#
)]
pub struct When {
    pub exact: String,
    pub text: String,
}

impl When {
    pub fn new(at_ms: u64, now_ms: u64) -> Self {
        /// The formatter stops at the year 9999, and a worker's clock may say anything.
        const LATEST_MS: u64 = 253_402_300_799_000;
        let time = UNIX_EPOCH + Duration::from_millis(at_ms.min(LATEST_MS));
        let minutes = at_ms.abs_diff(now_ms) / 60_000;
        let span = match minutes {
            0..120 => format!("{minutes} min"),
            120..2880 => format!("{} h", (minutes + 30) / 60),
            _ => format!("{} days", (minutes + 720) / 1440),
        };
        let text = match minutes {
            0 => "just now".to_owned(),
            _ if at_ms > now_ms => format!("in {span}"),
            _ => format!("{span} ago"),
        };
        Self { exact: humantime::format_rfc3339_seconds(time).to_string(), text }
    }
}

impl HtmlSafe for State {}
impl HtmlSafe for Tally {}
impl HtmlSafe for Meter {}
impl HtmlSafe for Link {}
impl HtmlSafe for ArchResult {}
impl HtmlSafe for SuiteName<'_> {}
impl HtmlSafe for When {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_made_for_fourteen_days_does_not_show_thirteen() {
        assert_eq!(When::new(14 * 86_400_000, 1000).text, "in 14 days");
    }

    #[test]
    fn one_failure_in_many_does_not_look_perfect() {
        let counts = Counts { passed: 99_999, failed: 1, ..Counts::default() };
        assert_eq!(Tally::new(counts).text, "1 failed");
        let (tone, _, width) = Meter::new(counts, 100_000).pieces[0];
        assert!(tone == "bad" && width > 1.0, "{tone} {width}");
    }
}
