use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;

use gpulane_model::{Command, Feature, Suite, limits};
use gpulane_suites::{SourceError, SuiteError, SuiteFile};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::folder::{self, Folder, diagnose, load, read};

const EVERY_KEY: &str = r#"name = "libc"
archs = ["sm_90", "gfx942"]
timeout = "60s"
pin = "index"
cwd = "build"
env = { A = "1", a = "2" }
skip_exit_code = 0x4d
pass_pattern = '\bok\b'
fail_pattern = "bad"
skip_pattern = "skip"

[features]
Clang = "19.1"
lto = true

[loader]
nvidia = ["./loader"]
sm_90 = ["./loader", "--new"]

[[test]]
name = "a"
command = """
cd x &&
./a"""
gpus = +2
memory_mib = 2_048
alone = true
xfail = ["clang < 20"]

[[test]]
name = "b"
command = '''
./b \
  --fast'''

[[discover]]
kind = "glob"
path = "tests/*"
prefix = "p/"
exclude = ["*.txt"]
args = ["-v"]
"#;

#[test]
fn a_suite_reads_as_the_toml_library_reads_it() {
    assert_eq!(read("s.toml", EVERY_KEY).unwrap(), toml::from_str(EVERY_KEY).unwrap());
}

#[test]
fn a_file_saved_on_windows_equals_a_clean_one() {
    let clean = read("gpulane.toml", EVERY_KEY).unwrap();
    let text = format!("\u{feff}# a comment\n\n{EVERY_KEY}").replace("sm_90", "SM_90");
    let folder = Folder::new();
    let path = folder.write("GPULANE.TOML", text.replace('\n', "\r\n"));
    for typed in [&path, &folder.path, &folder.path.join("../").join(folder::NAME)] {
        let file = load(typed).unwrap();
        assert_eq!((&file.suite, &file.path, &file.root), (&clean, &path, &folder.path));
    }
    assert_eq!(clean.test[1].command, Command::Shell("./b \\\n  --fast".into()));
}

#[test]
fn a_suite_is_named_for_its_folder_or_file() {
    for (file, name) in [("gpulane.toml", folder::NAME), ("a.b.TOML", "a.b"), ("ci.txt", "ci")] {
        assert_eq!(read(file, "").unwrap().name, name);
    }
    assert!(read(&"é".repeat(120), "").unwrap().name.ends_with("é…"));
}

#[test]
fn a_linked_suite_belongs_to_the_folder_of_the_link() {
    let (source, build) = (Folder::new(), Folder::new());
    std::os::unix::fs::symlink(source.write("s.toml", ""), build.path.join("gpulane.toml"))
        .unwrap();
    assert_eq!(load(&build.path).unwrap().root, build.path);
}

#[test]
fn a_piped_list_runs_in_the_current_folder() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    std::io::Write::write_all(&mut writer, b"./a\n").unwrap();
    drop(writer);
    let file = load(Path::new(&format!("/dev/fd/{}", reader.as_raw_fd()))).unwrap();
    assert_eq!(folder::names(&file.suite), ["./a"]);
    assert_eq!(file.root, std::env::current_dir().unwrap());
}

#[test]
fn only_declared_features_can_be_set() {
    let folder = Folder::new();
    let path = folder.write("s.toml", EVERY_KEY);
    let with = |name: &str, value: &str| {
        SuiteFile::load(&path, &[(name.to_owned(), value.parse().unwrap())], &[])
    };
    let features = with("CLANG", "20").unwrap().suite.features;
    assert_eq!((features.len(), &features["Clang"]), (2, &Feature::Version("20".into())));
    assert!(with("clnag", "20").unwrap_err().to_string().ends_with("did you mean `clang`?"));
    assert!(matches!(with("clang", "true"), Err(SuiteError::UnfitFeature { .. })));
}

#[test]
fn an_architecture_that_a_gpu_reports_exists() {
    let folder = Folder::new();
    let path = folder.write("s.toml", "archs = ['sm_91']");
    assert!(load(&path).is_err());
    assert!(SuiteFile::load(&path, &[], &["sm_91".parse().unwrap()]).is_ok());
}

#[test]
fn what_is_not_a_suite_is_refused_with_the_cause() {
    let folder = Folder::new();
    let utf16: Vec<u8> = "\u{feff}./a\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::create_dir(folder.path.join("empty")).unwrap();
    folder.write("notepad/gpulane.toml.txt", "");
    folder.write("source/CMakeLists.txt", "");
    folder.write("built/CMakeCache.txt", "");
    folder.write("package/pyproject.toml", "[project]");
    for (path, cause) in [
        (folder.path.join("nowhere/x"), "no such file or folder"),
        (folder.path.join("emtpy"), "did you mean"),
        (folder.path.join("empty"), "has no gpulane.toml"),
        (folder.path.join("package"), "has no gpulane.toml"),
        (folder.path.join("source"), "name the project's build folder"),
        (folder.path.join("built"), "enable_testing()"),
        (folder.path.join("notepad"), "rename `gpulane.toml.txt`"),
        (folder.write("a.out", b"\x7fELF\x02\x01\0"), "is a program"),
        (folder.write("wide.txt", &utf16), "UTF-16"),
        (folder.write("wide.toml", &utf16), "UTF-16"),
        (folder.write("zeros", b"./a\n\0\0"), "NUL bytes"),
        (folder.write("latin.txt", b"./a\n./caf\xe9\n"), "latin.txt:2:6: this is not UTF-8"),
    ] {
        let message = load(&path).unwrap_err().to_string();
        assert!(
            message.starts_with(path.to_str().unwrap()) && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn too_much_is_refused_before_it_is_parsed() {
    let folder = Folder::new();
    let sparse = folder.path.join("big.toml");
    File::create(&sparse).unwrap().set_len(limits::SUITE_BYTES + 1).unwrap();
    for path in [&sparse, Path::new("/dev/zero")] {
        assert!(matches!(load(path), Err(SuiteError::Source(SourceError::TooLarge(_)))));
    }
    // These tests have no name, which parsing them would have found first.
    for (name, line) in [("s.toml", "[[test]]\n"), ("s.txt", "a\n")] {
        let diagnostic = diagnose(name, &line.repeat(limits::TESTS + 1));
        assert_eq!(diagnostic.line, limits::TESTS + 1);
        assert!(diagnostic.message.contains("over the limit"), "{diagnostic}");
    }
}

/// Ways to write a test, some holding what only looks like a header.
const TESTS: [&str; 6] = [
    "[[test]]\nname = 'N'\ncommand = 'x'\n",
    "  [[ \"t\\u0065st\" ]] # [[test]]\nname = 'N'\ncommand = [\n'x',\n]\n",
    "[[test]]\nname = 'N'\ncommand = '''\n[[test]]\n[loader]'''\n",
    "[[test]]\nname = 'N'\ncommand = 'x'\n[test . env]\nA = 'N'\n",
    "[[test]]\nname = 'N'\ncommand = 'x'\n[[discover]]\nkind = 'glob'\npath = 'N'\n[test.env]\nA = 'N'\n",
    "# [[test]]\n[['test']]\nname = 'N'\ncommand = 'x'\nenv = {\nA = '[' }\n",
];

fn long_suite(ways: &[&str]) -> String {
    let tests = ways.iter().enumerate().map(|(index, way)| way.replace('N', &format!("t{index}")));
    format!("name = 's'\n{}[loader]\namd = ['x']", tests.collect::<String>())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_long_suite_reads_the_same_in_parts_as_whole(
        ways in prop::collection::vec(prop::sample::select(&TESTS[..]), 250..700),
    ) {
        let text = long_suite(&ways);
        prop_assert_eq!(read("s.toml", &text).unwrap(), toml::from_str::<Suite>(&text).unwrap());
    }

    #[test]
    fn a_mistake_anywhere_in_a_long_suite_has_its_own_line(
        mut ways in prop::collection::vec(prop::sample::select(&TESTS[..]), 600),
        place in 0..600usize,
        mistake in prop::sample::select(&["gpus = 99", "gpus = '1'", "gups = 1", "gpus = = 1"][..]),
    ) {
        let faulty = format!("{}{mistake}\n", TESTS[0]);
        ways[place] = &faulty;
        let text = long_suite(&ways);
        let line = text.lines().position(|line| line == mistake).unwrap() + 1;
        prop_assert_eq!(diagnose("s.toml", &text).line, line);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_damaged_suite_is_read_as_the_toml_library_would_or_refused(
        start in 0..EVERY_KEY.len(),
        length in 0..12usize,
        junk in "[\\[\\]{}\"'=.,#\\\\\n a1é“]{0,3}",
    ) {
        let mut text = EVERY_KEY.to_owned();
        text.replace_range(start..(start + length).min(text.len()), &junk);
        match read("s.toml", &text) {
            Ok(suite) => {
                let whole: Suite = toml::from_str(&text).unwrap();
                prop_assert_eq!(&Suite { name: suite.name.clone(), ..whole }, &suite);
            }
            Err(error) => prop_assert!(matches!(error, SuiteError::Invalid(_)), "{error}"),
        }
    }
}

#[test]
fn a_pytest_folder_is_known_by_its_settings_or_by_its_tests() {
    for (file, text) in [
        ("pyproject.toml", "[tool.pytest.ini_options]"),
        ("setup.cfg", "[tool:pytest]"),
        ("tox.ini", "[pytest]"),
        ("test_a.py", ""),
        ("a_test.py", ""),
    ] {
        let folder = Folder::new();
        folder.write(file, text);
        let rules = load(&folder.path).unwrap().suite.discover;
        assert_eq!(rules[0].kind, gpulane_model::DiscoverKind::Pytest, "{file}");
    }
}
