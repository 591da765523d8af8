//! A text file with one shell command a line.

use std::sync::LazyLock;

use gpulane_model::{Command, FieldError, Step, Suite, Test, limits};
use regex::bytes::{RegexSet, RegexSetBuilder};

use crate::diagnostic::Fault;
use crate::display_text::shorten;

const TOML: &str = "this is TOML, not a list of commands; end the file's name in `.toml`";
const JSON: &str = "this is JSON, not a list of commands; write the suite as gpulane.toml";
const YAML: &str = "this is YAML, not a list of commands; write the suite as gpulane.toml";
const XML: &str = "this is XML, not a list of commands; write the suite as gpulane.toml";
const SCRIPT: &str = "this is a script, whose lines would each run as a separate test; \
    name it in a list, or remove the `#!` line if it is a list";
const PYTHON: &str = "this is Python, not a list of commands; for pytest, name its folder, \
    and choose the file with --filter";
const CMAKE: &str = "this is CMake, not a list of commands; for CTest, name the build folder";
const SOURCE: &str = "this is source code, not a list of commands; name the built program in a \
    list or, for lit, the suite's folder";

/// Lines that give another format away. Its lines must never reach a shell.
const FOREIGN_LINES: [(&str, &str); 7] = [
    (r"^\[\[?\s*[\w.-]+\s*\]\]?\s*(#.*)?$", TOML),
    (r#"^[\w.-]+\s+=\s*(["'\[{\d]|true|false)"#, TOML),
    (r"^test=\s*\[", TOML),
    (r#"^[\[{\s]*"[^"]*"\s*:(\s|["\[{\d])"#, JSON),
    (r#"^(\[\s*\]|\{\s*\}|[\[{]+|\[["{].*|\[\s*"[^"]*",.*)$"#, JSON),
    (r"^(---$|(- )?[\w-]+:(\s|$))", YAML),
    (r"^<(\?xml|testsuite)", XML),
];

pub(crate) fn read(file_name: &str, text: &str) -> Result<Suite, Fault> {
    if let Some(message) = foreign_file(file_name, text) {
        return Err(Fault::new(0, message));
    }
    if let Some((offset, _)) = commands(text).nth(limits::TESTS) {
        let message = format!("this is over the limit of {} tests; split the list", limits::TESTS);
        return Err(Fault::new(offset, message));
    }
    // Looked for in comments too, where it would hide the commands after it.
    if let Some((offset, line)) = lines(text).find(|(_, line)| line.contains('\r')) {
        let message = "a carriage return is in the middle of this line; \
            save the file with LF or CRLF line ends";
        return Err(Fault::new(offset + line.find('\r').unwrap_or_default(), message));
    }
    let tests = commands(text).map(|(offset, line)| test_of(offset, line));
    Ok(Suite { test: tests.collect::<Result<_, _>>()?, ..Suite::default() })
}

pub(crate) fn locate(text: &str, error: &FieldError) -> Fault {
    let command = match error.path.0[..] {
        [_, Step::Index(index), ..] => commands(text).nth(index),
        _ => None,
    };
    Fault::new(command.map_or(0, |(offset, _)| offset), &error.message)
}

/// Each line, trimmed, with its offset. Joining files leaves byte-order marks in the middle.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split_inclusive('\n').scan(0, |end, line| {
        *end += line.len();
        let line = line.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        Some((*end - line.len(), line.trim_end()))
    })
}

fn commands(text: &str) -> impl Iterator<Item = (usize, &str)> {
    lines(text).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

fn test_of(offset: usize, line: &str) -> Result<Test, Fault> {
    if let Some(message) = foreign_line(line) {
        return Err(Fault::new(offset, message));
    }
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    if backslashes % 2 == 1 {
        let message = "a command cannot go on to the next line; join the lines";
        return Err(Fault::new(offset + line.len() - 1, message));
    }
    Ok(Test::new(shorten(line, limits::TEST_NAME_BYTES), Command::Shell(line.to_owned())))
}

fn foreign_file(file_name: &str, text: &str) -> Option<&'static str> {
    // Every extension counts, since editors add their own: `gpulane.toml.txt`, `suite.json~`.
    let name = file_name.trim_end_matches('~').to_ascii_lowercase();
    let by_name = name.split('.').skip(1).find_map(|extension| match extension {
        "toml" => Some(TOML),
        "json" => Some(JSON),
        "yaml" | "yml" => Some(YAML),
        "xml" => Some(XML),
        _ => None,
    });
    // Only the last counts here, since `test_a.py.txt` may well list that file's commands.
    let by_language = match name.rsplit_once('.').unwrap_or_default() {
        (_, "py") => Some(PYTHON),
        (_, "cmake") | ("cmakelists" | "cmakecache", "txt") => Some(CMAKE),
        (_, "c" | "cc" | "cpp" | "cxx" | "cu" | "hip" | "f90" | "ll") => Some(SOURCE),
        _ => None,
    };
    by_name.or(by_language).or(text.starts_with("#!").then_some(SCRIPT))
}

fn foreign_line(line: &str) -> Option<&'static str> {
    static LINES: LazyLock<RegexSet> = LazyLock::new(|| {
        let patterns = FOREIGN_LINES.map(|(pattern, _)| pattern);
        RegexSetBuilder::new(patterns).unicode(false).build().expect("the patterns are valid")
    });
    LINES.matches(line.as_bytes()).iter().next().map(|index| FOREIGN_LINES[index].1)
}
