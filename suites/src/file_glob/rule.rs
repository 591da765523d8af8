//! From the files that a rule finds to tests.

use std::collections::BTreeMap;
use std::path::Path;

use gpulane_model::{Arch, Command, Discover, Test, limits};

use super::walk::{GlobError, PathPattern};
use crate::discovery::{ARCH, Search};
use crate::display_text::shorten;

/// The rule's tests, sorted.
pub(crate) fn expand(search: &Search) -> Result<Vec<Test>, GlobError> {
    let &Search { rule, root, ref archs, written, room, .. } = search;
    let pattern = PathPattern::new(&rule.path)?;

    let mut files: BTreeMap<String, Vec<Arch>> = BTreeMap::new();
    let mut unmatched = Vec::new();
    let archs_per_walk = if rule.path.contains(ARCH) { 1 } else { archs.len() };
    for group in archs.chunks(archs_per_walk) {
        let mut matched = false;
        pattern.find(root, &group[0].to_string(), &mut |path, file| {
            let name = name_of(rule, &file);
            if search.exclude.iter().any(|glob| glob.matches(&name)) {
                return Ok(());
            }
            if path.to_str().is_none() {
                return Err(GlobError::NotUtf8(path.to_owned()));
            }
            matched = true;
            if !written.contains(name.as_str()) {
                // `**/a/**` can reach one file in several ways.
                let found_on = files.entry(file).or_default();
                if !found_on.ends_with(group) {
                    found_on.extend(group);
                }
            }
            if files.len() > room { Err(GlobError::TooMany) } else { Ok(()) }
        })?;
        if !matched {
            unmatched.extend(group);
        }
    }

    let tests = files.into_iter().map(|(file, found_on)| {
        let test = test_of(rule, name_of(rule, &file), &format!("{}{file}", pattern.base));
        if found_on == *archs { test } else { Test { archs: found_on, ..test } }
    });
    Ok(tests.chain((!unmatched.is_empty()).then(|| stand_in(rule, unmatched))).collect())
}

fn name_of(rule: &Discover, file: &str) -> String {
    shorten(&format!("{}{file}", rule.prefix), limits::TEST_NAME_BYTES)
}

/// A bare name would be looked up on `PATH`.
fn program(path: &str) -> String {
    if path.contains('/') { path.to_owned() } else { format!("./{path}") }
}

fn test_of(rule: &Discover, name: String, path: &str) -> Test {
    let extension = Path::new(path).extension().map_or(0, |extension| extension.len() + 1);
    let stem = &path[..path.len() - extension];
    // In one pass, so that braces in a file's name stay as they are.
    let fill = |text: &str| {
        let pieces: Vec<_> =
            text.split("{path}").map(|piece| piece.replace("{stem}", stem)).collect();
        pieces.join(path)
    };
    let words = std::iter::once(program(path)).chain(rule.args.iter().map(|word| fill(word)));
    let mut test = rule.test(name, Command::Words(words.collect()));
    for text in test.env.values_mut().chain(&mut test.cwd).chain(&mut test.reference_output) {
        *text = fill(text);
    }
    test
}

/// A test that cannot start, so that a missing build is never green. It has none of the options,
/// such as `xfail`, that could excuse it.
fn stand_in(rule: &Discover, archs: Vec<Arch>) -> Test {
    let name = shorten(&rule.path, limits::TEST_NAME_BYTES);
    Test {
        archs,
        requires: rule.requires.clone(),
        unsupported: rule.unsupported.clone(),
        ..Test::new(name, Command::Words(vec![program(&rule.path)]))
    }
}
