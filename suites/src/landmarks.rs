//! Knowing another tool's folder by its files, for `gpulane run FOLDER`.

use std::fs;
use std::path::Path;

use gpulane_model::DiscoverKind;

use crate::ctest::BuildTree;

/// A file, and what it must hold if other tools use it too. The first wins.
const LANDMARKS: &[(&str, Option<&str>, DiscoverKind)] = &[
    (BuildTree::TEST_FILE, None, DiscoverKind::Ctest),
    ("lit.site.cfg.py", None, DiscoverKind::Lit),
    ("lit.site.cfg", None, DiscoverKind::Lit),
    ("lit.cfg.py", None, DiscoverKind::Lit),
    ("lit.cfg", None, DiscoverKind::Lit),
    ("pytest.ini", None, DiscoverKind::Pytest),
    (".pytest.ini", None, DiscoverKind::Pytest),
    ("pytest.toml", None, DiscoverKind::Pytest),
    (".pytest.toml", None, DiscoverKind::Pytest),
    ("conftest.py", None, DiscoverKind::Pytest),
    ("pyproject.toml", Some("[tool.pytest"), DiscoverKind::Pytest),
    ("setup.cfg", Some("[tool:pytest]"), DiscoverKind::Pytest),
    ("tox.ini", Some("[pytest]"), DiscoverKind::Pytest),
];

pub(crate) fn kind_of_folder(folder: &Path) -> Option<DiscoverKind> {
    let is_there = |file: &Path, section: Option<&str>| {
        let has = |section| fs::read_to_string(file).is_ok_and(|text| text.contains(section));
        file.is_file() && section.is_none_or(has)
    };
    let found = LANDMARKS.iter().find(|(file, section, _)| is_there(&folder.join(file), *section));
    let by_tests = || holds_python_tests(folder).then_some(DiscoverKind::Pytest);
    found.map(|(_, _, kind)| *kind).or_else(by_tests)
}

/// By pytest's default names.
fn holds_python_tests(folder: &Path) -> bool {
    fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| {
        let name = entry.file_name();
        let stem = name.to_str().and_then(|name| name.strip_suffix(".py"));
        stem.is_some_and(|stem| stem.starts_with("test_") || stem.ends_with("_test"))
    })
}
