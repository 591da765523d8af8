//! What `lit -o` writes.

use gpulane_model::{Outcome, Verdict, limits};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::case::{self, Gathered};
use crate::diagnostic::Fault;
use crate::display_text::shorten;

#[derive(Deserialize)]
struct Test<'a> {
    name: String,
    code: String,
    /// A number, or a string in LNT's reports.
    #[serde(borrow)]
    elapsed: Option<&'a RawValue>,
    output: Option<String>,
}

/// Reads the report that `text` starts with, and returns its length.
pub fn read(text: &str, gathered: &mut Gathered) -> Result<usize, Fault> {
    let fault = |error| fault(text, &error);
    let mut documents = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    documents.next().transpose().map_err(fault)?;
    let report = Report(gathered);
    serde::Deserializer::deserialize_map(&mut serde_json::Deserializer::from_str(text), report)
        .map_err(fault)?;
    Ok(documents.byte_offset())
}

fn fault(text: &str, error: &serde_json::Error) -> Fault {
    let lines_before = text.split_inclusive('\n').take(error.line().saturating_sub(1));
    let offset = lines_before.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
    let end = text.trim_end().len();
    // An end inside a number is reported as a bad number.
    if error.is_eof() || (offset + 1 >= end && !text[..end].ends_with('}')) {
        return Fault::new(end, "the report is cut short; did lit finish?");
    }
    let message = error.to_string();
    let what = message.rsplit_once(" at line ").map_or(&*message, |(what, _)| what);
    Fault::new(offset, format!("{what}; expected the JSON that `lit -o` writes"))
}

/// Tests are taken one at a time, so that the limit on their number bounds the memory.
struct Report<'a>(&'a mut Gathered);

struct Tests<'a>(&'a mut Gathered);

impl<'de> Visitor<'de> for Report<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut has_tests = false;
        while let Some(key) = map.next_key::<String>()? {
            if key == "tests" {
                has_tests = true;
                map.next_value_seed(Tests(self.0))?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        if has_tests { Ok(()) } else { Err(Error::missing_field("tests")) }
    }
}

impl<'de> DeserializeSeed<'de> for Tests<'_> {
    type Value = ();

    fn deserialize<D: serde::Deserializer<'de>>(self, tests: D) -> Result<(), D::Error> {
        tests.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Tests<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a list of tests")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut tests: A) -> Result<(), A::Error> {
        while let Some(test) = tests.next_element::<Test>()? {
            self.0.count_attempt().map_err(Error::custom)?;
            add(self.0, &test);
        }
        Ok(())
    }
}

fn add(gathered: &mut Gathered, test: &Test) {
    let code = test.code.trim().to_ascii_uppercase();
    let (verdict, outcome) = match code.as_str() {
        "PASS" | "FIXED" => (Verdict::Passed, Outcome::Passed),
        "FLAKYPASS" => (Verdict::Flaky, Outcome::Passed),
        "XFAIL" => (Verdict::ExpectedFailure, Outcome::Failed),
        "XPASS" => (Verdict::UnexpectedPass, Outcome::Passed),
        "FAIL" => (Verdict::Failed, Outcome::Failed),
        "TIMEOUT" => (Verdict::Failed, Outcome::TimedOut),
        // The LLVM test suite's word for a test that did not compile.
        "NOEXE" => (Verdict::Failed, Outcome::NotStarted),
        "UNSUPPORTED" | "EXCLUDED" => (Verdict::Skipped, Outcome::Skipped),
        // lit was stopped before it got there.
        "SKIPPED" => (Verdict::Cancelled, Outcome::Cancelled),
        // UNRESOLVED, and a suite's own codes, whose meaning the report does not give.
        _ => (Verdict::Errored, Outcome::NotStarted),
    };
    let note = if verdict == Verdict::Passed { String::new() } else { format!("lit says {code}") };
    let seconds = test.elapsed.map_or(0.0, |raw| case::seconds(raw.get().trim_matches('"')));
    let output = test.output.as_deref().unwrap_or_default();
    let name = if test.name.trim().is_empty() { "(unnamed)" } else { test.name.trim() };
    let mut attempt = case::attempt(outcome, &note, seconds, output);
    attempt.code = Some(shorten(&code, limits::LABEL_BYTES));
    gathered.add(name, verdict, vec![attempt]);
}
