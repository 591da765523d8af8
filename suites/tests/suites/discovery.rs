use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use gpulane_model::{Arch, Command, Plan, RunRequest, Suite, Test};
use gpulane_suites::{DiscoveryError, GlobError, SuiteError};

use crate::folder::{Folder, load, names};

fn archs() -> [Arch; 2] {
    ["sm_90", "gfx942"].map(|name| name.parse().unwrap())
}

fn with_files(files: &[&str]) -> Folder {
    let folder = Folder::new();
    for file in files {
        folder.write(file, "");
    }
    folder
}

fn discover(folder: &Folder, rule: &str) -> Result<Suite, SuiteError> {
    let mut file = load(&folder.write(".s.toml", format!("[[discover]]\nkind = 'glob'\n{rule}")))?;
    file.discover(&archs())?;
    Ok(file.suite)
}

fn words(words: &[&str]) -> Command {
    Command::Words(words.iter().map(|word| word.to_string()).collect())
}

fn jobs(suite: Suite) -> Vec<String> {
    let plan = Plan::new(RunRequest { suite, ..Default::default() }, &archs()).unwrap();
    plan.jobs.iter().map(|job| format!("{}@{}", job.tests[0].name, job.need.arch)).collect()
}

#[test]
fn one_test_serves_every_architecture_that_has_its_file() {
    let folder = with_files(&[
        "b/sm_90/z_test",
        "b/sm_90/m/é a_test",
        "b/sm_90/.hidden_test",
        "b/sm_90/.git/x_test",
        "b/sm_90/folder_test/notes",
        "b/gfx942/z_test",
        "b/sm_80/other_test",
    ]);
    let suite = discover(&folder, "path = './b//{arch}/**/*_test'\nprefix = 'p/'").unwrap();
    assert_eq!(suite.test[1], Test::new("p/z_test".into(), words(&["b/{arch}/z_test"])));
    assert_eq!(jobs(suite), ["p/m/é a_test@sm_90", "p/z_test@sm_90", "p/z_test@gfx942"]);
}

#[test]
fn names_and_programs_follow_the_pattern() {
    let folder = with_files(&[
        "top",
        "bin/sm_90_a.sm_90",
        "bin/sm_90_a.gfx942",
        "x/sm_90/t",
        "x/gfx942/t",
        "d/a/a/f",
    ]);
    let absolute = format!("{}/top", glob::Pattern::escape(folder.path.to_str().unwrap()));
    for (path, name, program) in [
        ("t*", "top", "./top"),
        ("top", "top", "./top"),
        ("bin/*.{arch}", "sm_90_a.{arch}", "bin/sm_90_a.{arch}"),
        ("x/{arch}/t", "t", "x/{arch}/t"),
        ("*/{arch}/t", "x/{arch}/t", "x/{arch}/t"),
        ("d/**", "a/a/f", "d/a/a/f"),
        ("d/**/a/**/*", "a/a/f", "d/a/a/f"),
        ("d/../t?p", "top", "d/../top"),
        (&absolute, "légion [1] *tests/top", folder.path.join("top").to_str().unwrap()),
    ] {
        let suite = discover(&folder, &format!("path = '{path}'")).unwrap();
        assert_eq!(suite.test, [Test::new(name.into(), words(&[program]))], "{path}");
    }
}

#[test]
fn options_name_the_file_found() {
    let folder = with_files(&["v1.0/a.b.sh", "v1.0/{stem}"]);
    let rule = "path = 'v1.0/*'\nargs = ['{path}', '{arch}']\nenv = { S = '{stem}' }\n\
        cwd = '{stem}.d'\nreference_output = '{stem}.expected'\ngpus = 2";
    let [first, second] = &discover(&folder, rule).unwrap().test[..] else { panic!() };
    assert_eq!(first.command, words(&["v1.0/a.b.sh", "v1.0/a.b.sh", "{arch}"]));
    assert_eq!(first.reference_output.as_deref(), Some("v1.0/a.b.expected"));
    assert_eq!((first.cwd.as_deref(), first.gpus), (Some("v1.0/a.b.d"), Some(2)));
    assert_eq!(second.command, words(&["v1.0/{stem}", "v1.0/{stem}", "{arch}"]));
    assert_eq!(second.env["S"], "v1.0/{stem}");
}

#[test]
fn a_discovered_test_can_be_excluded_or_replaced() {
    let folder = with_files(&["t/a", "t/b", "t/deep/c_slow"]);
    let rule = "path = 't/**/*'\nexclude = ['*_slow']\n[[test]]\nname = 'b'\ncommand = 'mine'";
    let suite = discover(&folder, rule).unwrap();
    assert_eq!(names(&suite), ["b", "a"]);
    assert_eq!(suite.test[0].command, Command::Shell("mine".into()));
    let only_replaced = discover(&folder, &rule.replace("t/**/*", "t/b*")).unwrap();
    assert_eq!(names(&only_replaced), ["b"]);
}

#[test]
fn a_rule_that_finds_nothing_leaves_a_test_that_cannot_start() {
    let folder = with_files(&["sm_90/a", "gfx942/helper"]);
    let rule = "path = '{arch}/*'\nexclude = ['helper']\nxfail = ['*']\nargs = ['1']\n";
    let stand_in = Test::new("{arch}/*".into(), words(&["{arch}/*"]));
    let suite = discover(&folder, rule).unwrap();
    assert_eq!(suite.test[1], Test { archs: vec![archs()[1]], ..stand_in });
    for excuse in ["archs = ['sm_90']", "requires = ['nvidia']", "unsupported = ['amd']"] {
        assert_eq!(jobs(discover(&folder, &format!("{rule}{excuse}")).unwrap()), ["a@sm_90"]);
    }
    // Without its "./" this would find a program on PATH, and pass.
    assert_eq!(discover(&folder, "path = 'true'").unwrap().test[0].command, words(&["./true"]));
    assert_eq!(discover(&folder, "path = '*'\narchs = ['sm_80']").unwrap().test, []);
}

#[test]
fn a_rule_is_never_dropped_for_want_of_architectures() {
    let folder = Folder::new();
    let mut file = load(&folder.write("s.toml", "discover = [{kind='glob', path='*'}]")).unwrap();
    assert!(matches!(file.discover(&[]), Err(SuiteError::NoArchs(_))));
}

#[test]
fn a_broken_link_is_a_test_and_a_circle_of_links_is_not_walked() {
    let folder = with_files(&["t/real"]);
    for (target, link) in [("real", "t/linked"), ("gone", "t/broken"), (".", "t/circle")] {
        symlink(target, folder.path.join(link)).unwrap();
    }
    assert_eq!(names(&discover(&folder, "path = 't/**'").unwrap()), ["broken", "linked", "real"]);
}

#[test]
fn a_name_that_is_not_utf8_is_an_error_only_if_it_would_be_a_test() {
    let folder = with_files(&["t/a.sh"]);
    folder.write(OsStr::from_bytes(b"t/caf\xe9/b.bin"), "");
    let error = discover(&folder, "path = 't/**'").unwrap_err();
    assert!(
        matches!(
            error,
            SuiteError::Discovery { cause: DiscoveryError::Glob(GlobError::NotUtf8(_)), .. }
        ),
        "{error}"
    );
    for rule in ["path = 't/**/*.sh'", "path = 't/**'\nexclude = ['caf*']"] {
        assert_eq!(names(&discover(&folder, rule).unwrap()), ["a.sh"]);
    }
}
