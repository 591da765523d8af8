//! JUnit XML as runners really write it. Few reports pass any schema and their totals are often
//! wrong, so the `testcase` elements are what counts.

use gpulane_model::protocol::CaseReport;
use gpulane_model::{Outcome, Verdict, limits};

use super::case::{self, Gathered};
use super::xml::{Element, Xml, end_line};
use crate::diagnostic::Fault;
use crate::display_text::shorten;

struct Document<'a> {
    xml: Xml<'a>,
    gathered: &'a mut Gathered,
    /// By its totals, or by a failure outside any case.
    claims_failure: bool,
}

/// A `skipped`, `failure` or `error` element. Where a case has several, the greatest kind counts.
struct Finding {
    kind: Kind,
    message: String,
    type_name: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Passed,
    Skipped,
    Failure,
    Error,
}

/// Reads the document that `text` starts with, and returns its length.
pub fn read(text: &str, gathered: &mut Gathered) -> Result<usize, Fault> {
    let first = gathered.results.tests.len();
    let mut document = Document { xml: Xml::new(text), gathered, claims_failure: false };
    let root = document.xml.child(&mut String::new())?;
    let root =
        root.ok_or_else(|| Fault::new(text.trim_end().len(), "there is no `<testsuite>`"))?;
    if !matches!(root.name().as_str(), "testsuites" | "testsuite") {
        let name = root.name();
        return Err(root
            .fault(format!("JUnit starts with `<testsuites>` or `<testsuite>`, not `<{name}>`")));
    }
    document.suite(&root, "")?;

    let results = &mut document.gathered.results;
    let shows_failure = |verdict: Verdict| verdict.blocks() || verdict == Verdict::Flaky;
    if document.claims_failure && !results.tests[first..].iter().any(|t| shows_failure(t.verdict)) {
        results.doubt = Some("a report counts failures that none of its tests shows".to_owned());
    }
    Ok(text.len() - skip_comments(&text[document.xml.offset()..]).len())
}

fn skip_comments(mut text: &str) -> &str {
    let comment = |text| str::trim_start(text).strip_prefix("<!--")?.split_once("-->");
    while let Some((_, rest)) = comment(text) {
        text = rest;
    }
    text
}

impl Document<'_> {
    fn suite(&mut self, suite: &Element, outer_name: &str) -> Result<(), Fault> {
        let [name, failures, errors] = suite.attributes(["name", "failures", "errors"])?;
        self.claims_failure |= [failures, errors].iter().any(|n| n.parse().unwrap_or(0_u64) > 0);
        let name = if name.is_empty() { outer_name } else { &shorten(&name, limits::LABEL_BYTES) };
        let first = self.gathered.results.tests.len();
        let mut output = String::new();
        while let Some(child) = self.xml.child(&mut String::new())? {
            match child.name().as_str() {
                "testcase" => self.case(&child, name)?,
                "system-out" | "system-err" => self.section(&mut output)?,
                "failure" | "error" => {
                    self.claims_failure = true;
                    self.section(&mut output)?;
                }
                // A suite, or something unknown in which a failing case must not be overlooked.
                _ => self.suite(&child, name)?,
            }
        }
        // Bazel and Surefire put the output beside the cases. Of several, nobody knows whose it is.
        if let [only] = &mut self.gathered.results.tests[first..]
            && let [attempt] = &mut only.attempts[..]
            && attempt.output_bytes == 0
        {
            case::set_output(attempt, &output);
        }
        Ok(())
    }

    fn case(&mut self, element: &Element, suite: &str) -> Result<(), Fault> {
        self.gathered.count_attempt().map_err(|error| element.fault(error))?;
        let [name, class, time, status, result] =
            element.attributes(["name", "classname", "time", "status", "result"])?;
        let mut finding: Option<Finding> = None;
        let (mut output, mut details) = (String::new(), String::new());
        let (mut earlier, mut later) = (Vec::new(), Vec::new());
        while let Some(child) = self.xml.child(&mut String::new())? {
            let kind = match child.name().as_str() {
                "skipped" => Kind::Skipped,
                "failure" => Kind::Failure,
                "error" => Kind::Error,
                other => {
                    match other {
                        "flakyfailure" | "flakyerror" => earlier.push(self.rerun(&child)?),
                        "rerunfailure" | "rerunerror" => later.push(self.rerun(&child)?),
                        "system-out" | "system-err" => self.section(&mut output)?,
                        "testcase" => self.case(&child, suite)?,
                        _ => self.xml.rest(&mut String::new())?,
                    }
                    continue;
                }
            };
            let [message, type_name] = child.attributes(["message", "type"])?;
            self.section(&mut details)?;
            if finding.as_ref().is_none_or(|finding| finding.kind < kind) {
                finding = Some(Finding { kind, message, type_name });
            }
        }

        let finding = finding.unwrap_or_else(|| Finding::from_attributes(&status, &result));
        let is_from_ctest = name == class && matches!(status.as_str(), "fail" | "notrun");
        let (verdict, outcome) = match finding.meaning(is_from_ctest) {
            (Verdict::Passed, outcome) if later.len() + earlier.len() > 0 => {
                earlier.append(&mut later);
                (Verdict::Flaky, outcome)
            }
            meaning => meaning,
        };
        let own =
            case::attempt(outcome, &finding.message, case::seconds(&time), &(output + &details));
        let attempts = earlier.into_iter().chain([own]).chain(later).collect();
        self.gathered.add(
            &full_name(&name, if class.is_empty() { suite } else { &class }),
            verdict,
            attempts,
        );
        Ok(())
    }

    fn rerun(&mut self, element: &Element) -> Result<CaseReport, Fault> {
        self.gathered.count_attempt().map_err(|error| element.fault(error))?;
        let [message, time] = element.attributes(["message", "time"])?;
        let mut output = String::new();
        self.section(&mut output)?;
        Ok(case::attempt(Outcome::Failed, &message, case::seconds(&time), &output))
    }

    /// Adds the open element's text to a log, as whole lines.
    fn section(&mut self, log: &mut String) -> Result<(), Fault> {
        let mut text = String::new();
        self.xml.rest(&mut text)?;
        if !text.trim().is_empty() {
            *log += text.trim_end_matches([' ', '\t']);
            end_line(log);
        }
        Ok(())
    }
}

impl Finding {
    /// CTest and GoogleTest give a disabled test no element.
    fn from_attributes(status: &str, result: &str) -> Self {
        let kind = |word: &str| match word.to_ascii_lowercase().as_str() {
            "notrun" | "disabled" | "skipped" | "suppressed" | "ignored" => Kind::Skipped,
            "fail" | "failed" | "failure" => Kind::Failure,
            "error" | "errored" => Kind::Error,
            _ => Kind::Passed,
        };
        let (kind, word) = (kind(status), status).max((kind(result), result));
        let message = if kind == Kind::Passed { String::new() } else { word.to_owned() };
        Self { kind, message, type_name: String::new() }
    }

    fn meaning(&self, is_from_ctest: bool) -> (Verdict, Outcome) {
        match (self.kind, self.message.as_str()) {
            (Kind::Passed, _) => (Verdict::Passed, Outcome::Passed),
            // CTest writes a test that it could not start as skipped.
            (Kind::Skipped, why)
                if is_from_ctest && !why.starts_with("SKIP_") && why != "notrun" =>
            {
                (Verdict::Errored, Outcome::NotStarted)
            }
            // lit was stopped before it got there.
            (Kind::Skipped, "User interrupt") => (Verdict::Cancelled, Outcome::Cancelled),
            (Kind::Skipped, _)
                if matches!(&*self.type_name, "pytest.xfail" | "expected_failure") =>
            {
                (Verdict::ExpectedFailure, Outcome::Failed)
            }
            (Kind::Skipped, _) => (Verdict::Skipped, Outcome::Skipped),
            (Kind::Failure, "Timeout") if is_from_ctest => (Verdict::Failed, Outcome::TimedOut),
            (Kind::Failure, _) => (Verdict::Failed, Outcome::Failed),
            (Kind::Error, _) => (Verdict::Errored, Outcome::Failed),
        }
    }
}

fn full_name(name: &str, class: &str) -> String {
    let name = if name.is_empty() { "(unnamed)" } else { name };
    if class.is_empty() || class == name { name.to_owned() } else { format!("{class}.{name}") }
}
