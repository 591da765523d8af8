//! Valid TOML that is not a suite: what was probably meant.

use gpulane_model::closest;
use toml::de::DeValue;

use super::value::Value;
use crate::display_text::shorten;

const QUOTED_BYTES: usize = 80;

#[derive(Clone, Copy)]
pub(super) enum Wanted<'a> {
    Text(&'a str),
    Number { most: u64 },
    Switch,
    List,
    Table,
}

/// What other runners call our keys. Spelling alone would not lead from one to the other.
const SYNONYMS: [(&str, &[&str]); 7] = [
    ("command", &["cmd", "run", "exec", "script", "program"]),
    ("cwd", &["dir", "workdir", "working_dir", "working_directory"]),
    ("env", &["environment"]),
    ("path", &["glob", "pattern", "files"]),
    ("reference_output", &["expected", "expected_output", "stdout"]),
    ("unsupported", &["skip", "disabled"]),
    ("xfail", &["will_fail", "should_fail", "expected_failure"]),
];

/// `table` is `test`, `discover`, or empty for the top of the file.
pub(super) fn unknown_key(key: &str, table: &str, known: &[&str]) -> String {
    let lower = key.to_lowercase();
    let synonym = SYNONYMS.iter().find(|(ours, theirs)| {
        known.contains(ours) && theirs.contains(&lower.replace('-', "_").as_str())
    });
    let near = synonym.map(|(ours, _)| *ours).or_else(|| closest(key, known.iter().copied()));
    let advice = match (table, lower.as_str(), near) {
        ("test", "args", _) => "put the arguments in `command`, after the program".to_owned(),
        ("test" | "discover", "pin" | "loader" | "features", _) => {
            "it is for the whole suite, so move it above the first [[header]]".to_owned()
        }
        ("", "command" | "gpus" | "requires" | "unsupported" | "xfail" | "reference_output", _) => {
            "it is for one test, so put it under a [[test]] header".to_owned()
        }
        (_, _, Some(near)) => format!("did you mean `{near}`?"),
        (_, _, None) => format!("use one of: {}", known.join(", ")),
    };
    let place = if table.is_empty() { String::new() } else { format!(" in [[{table}]]") };
    format!("unknown key `{}`{place}; {advice}", shorten(key, QUOTED_BYTES))
}

pub(super) fn missing_key(key: &str) -> String {
    format!("`{key}` is missing here; add a line like {}", example(key).unwrap_or(key))
}

fn example(key: &str) -> Option<&'static str> {
    Some(match key {
        "name" => r#"name = "math/sin""#,
        "command" => r#"command = ["./sin_test", "1"]"#,
        "kind" => r#"kind = "glob""#,
        "path" => r#"path = "build/{arch}/*_test""#,
        "archs" => r#"archs = ["sm_90", "gfx942"]"#,
        "timeout" => r#"timeout = "60s""#,
        "pin" => r#"pin = "index""#,
        "env" => r#"env = { NAME = "value" }"#,
        "loader" => r#"loader = { nvidia = ["./loader"] }"#,
        "features" => r#"features = { clang = "19.1", lto = true }"#,
        "requires" => r#"requires = ["nvidia"]"#,
        "unsupported" => r#"unsupported = ["gfx*"]"#,
        "xfail" => r#"xfail = ["gfx*"]"#,
        "gpus" => "gpus = 2",
        "memory_mib" => "memory_mib = 2048",
        "skip_exit_code" => "skip_exit_code = 77",
        "alone" => "alone = true",
        _ => return None,
    })
}

pub(super) fn wrong_type(value: Value, wanted: Wanted) -> String {
    let subject = if value.is_item { "each item of " } else { "" };
    let kind = match wanted {
        Wanted::Text(kind) => kind.to_owned(),
        Wanted::Number { most } => format!("a whole number from 0 to {most}"),
        Wanted::Switch => "true or false".to_owned(),
        Wanted::List => "a list".to_owned(),
        Wanted::Table => "a table".to_owned(),
    };
    let fix = likely_fix(value, wanted)
        .or_else(|| example(value.key).map(|line| format!("write it like {line}")))
        .unwrap_or_else(|| match wanted {
            Wanted::List => "write it like [\"one\", \"two\"]".to_owned(),
            _ => "write a single value in quotes".to_owned(),
        });
    format!("{subject}`{}` must be {kind}; {fix}", shorten(value.key, QUOTED_BYTES))
}

fn likely_fix(value: Value, wanted: Wanted) -> Option<String> {
    let (key, written) = (value.key, shorten(value.as_written(), QUOTED_BYTES));
    let is_condition = matches!(key, "requires" | "unsupported" | "xfail");
    Some(match (wanted, value.content()) {
        (_, DeValue::Table(_)) | (Wanted::Table, _) if matches!(key, "test" | "discover") => {
            format!("begin each one with [[{key}]], in double brackets")
        }
        (Wanted::List, _) if matches!(key, "test" | "discover") => {
            format!("begin each one with a [[{key}]] line")
        }
        (Wanted::Table, DeValue::Array(_)) if written.starts_with("[[") => {
            format!("write {}, in single brackets", written.replace("[[", "[").replace("]]", "]"))
        }
        (Wanted::List, DeValue::Boolean(true)) if is_condition && key != "requires" => {
            format!("write {key} = [\"*\"] for every architecture")
        }
        (Wanted::List, DeValue::Boolean(_)) if is_condition => {
            format!("write {key} = [], or remove the line")
        }
        (Wanted::List, DeValue::String(_)) if is_condition || key == "exclude" => {
            format!("write {key} = [{written}]")
        }
        (Wanted::List, DeValue::String(text)) => {
            let is_gap = |c: char| c.is_whitespace() || (c == ',' && key == "archs");
            let text = shorten(text, QUOTED_BYTES);
            let words: Vec<&str> = text.split(is_gap).filter(|word| !word.is_empty()).collect();
            format!("write {key} = {words:?}")
        }
        (Wanted::Text(_), DeValue::Integer(_) | DeValue::Float(_)) if key == "timeout" => {
            format!("write timeout = \"{written}s\"")
        }
        (Wanted::Text(_), DeValue::Array(_)) if key.ends_with("_pattern") => {
            "join the alternatives, as in 'one|two'".to_owned()
        }
        (Wanted::Text(_), DeValue::Array(_) | DeValue::Table(_)) => return None,
        (Wanted::Text(_), _) if matches!(key, "archs" | "pin" | "kind") => return None,
        (Wanted::Text(_), _) => format!("put it in quotes: \"{written}\""),
        (Wanted::Number { most }, DeValue::String(text))
            if text.parse::<u64>().is_ok_and(|number| number <= most) =>
        {
            format!("remove the quotes: {key} = {text}")
        }
        (Wanted::Switch, DeValue::String(text)) if text.parse::<bool>().is_ok() => {
            format!("remove the quotes: {key} = {text}")
        }
        _ => return None,
    })
}
