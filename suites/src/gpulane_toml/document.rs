//! From text to a suite, and from a field of that suite back to its place in the text.

use gpulane_model::{Command, FieldError, Step, Suite};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::parts::{self, TESTS_PER_PART};
use super::syntax;
use super::value::Value;
use crate::diagnostic::Fault;

pub(crate) fn read(text: &str) -> Result<Suite, Fault> {
    let parts = parts::split(text)?;
    let mut suites = parts.iter().map(|part| {
        read_part(&part.text(text))
            .map_err(|fault| Fault { offset: part.offset_in_file(fault.offset), ..fault })
    });
    let mut suite = suites.next().transpose()?.unwrap_or_default();
    suite.test.reserve_exact((parts.len() - 1) * TESTS_PER_PART);
    for more in suites {
        suite.test.append(&mut more?.test);
    }
    check_paths(&suite).map_err(|error| locate(text, &error))?;
    Ok(suite)
}

fn read_part(text: &str) -> Result<Suite, Fault> {
    let root = parse(text)?;
    Suite::deserialize(Value::root(&root, text))
        .map_err(|error| Fault::new(error.offset.unwrap_or_default(), error.message))
}

fn parse(text: &str) -> Result<Spanned<DeValue<'_>>, Fault> {
    let table = DeTable::parse(text).map_err(|error| syntax::explain(text, &error))?;
    Ok(Spanned::new(table.span(), DeValue::Table(table.into_inner())))
}

pub(crate) fn locate(text: &str, error: &FieldError) -> Fault {
    let steps = &error.path.0;
    let key = steps.iter().rev().find_map(|step| match step {
        Step::Key(key) => Some(key.as_str()),
        Step::Index(_) => None,
    });
    let message = format!("`{}`: {}", key.unwrap_or_default(), error.message);
    Fault::new(offset_of(text, steps.clone()).unwrap_or_default(), message)
}

fn offset_of(text: &str, mut steps: Vec<Step>) -> Option<usize> {
    let parts = parts::split(text).ok()?;
    let mut part = parts.first()?;
    if let [Step::Key(key), Step::Index(index), ..] = &mut steps[..]
        && key == "test"
        && parts.len() > 1
    {
        part = parts.get(*index / TESTS_PER_PART)?;
        *index %= TESTS_PER_PART;
    }
    let part_text = part.text(text);
    let root = parse(&part_text).ok()?;
    let (mut offset, mut value) = (0, &root);
    for step in &steps {
        let Some(next) = child(value, step) else { break };
        (offset, value) = next;
    }
    Some(part.offset_in_file(offset))
}

fn child<'a, 'i>(
    parent: &'a Spanned<DeValue<'i>>,
    step: &Step,
) -> Option<(usize, &'a Spanned<DeValue<'i>>)> {
    match (parent.get_ref(), step) {
        (DeValue::Array(items), Step::Index(index)) => {
            items.get(*index).map(|item| (item.span().start, item))
        }
        (DeValue::Table(table), Step::Key(name)) => {
            // A loader's key is reported in lower case, however it was written.
            let in_any_case =
                || table.iter().find(|(key, _)| key.get_ref().trim().eq_ignore_ascii_case(name));
            let (key, value) = table.get_key_value(name.as_str()).or_else(in_any_case)?;
            Some((key.span().start, value))
        }
        _ => None,
    }
}

/// `"build\tests\run"` is valid TOML, but holds a tab and a carriage return.
fn check_paths(suite: &Suite) -> Result<(), FieldError> {
    let check = |key: &str, path: Option<&String>| match path {
        Some(path) if path.contains(char::is_control) => Err(FieldError::new(
            "a backslash here makes a control character, as \\t makes a tab; write paths with /",
        )
        .in_key(key)),
        _ => Ok(()),
    };
    check("cwd", suite.cwd.as_ref())?;
    for (key, words) in &suite.loader {
        check(&key.to_string(), words.first()).map_err(|e| e.in_key("loader"))?;
    }
    for (index, test) in suite.test.iter().enumerate() {
        let program = match &test.command {
            Command::Words(words) => words.first(),
            Command::Shell(_) => None,
        };
        check("command", program)
            .and(check("cwd", test.cwd.as_ref()))
            .and(check("reference_output", test.reference_output.as_ref()))
            .map_err(|e| e.in_item("test", index))?;
    }
    for (index, rule) in suite.discover.iter().enumerate() {
        check("path", Some(&rule.path))
            .and(check("cwd", rule.cwd.as_ref()))
            .and(check("reference_output", rule.reference_output.as_ref()))
            .map_err(|e| e.in_item("discover", index))?;
    }
    Ok(())
}
