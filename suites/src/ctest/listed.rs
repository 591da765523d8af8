//! What `ctest --show-only=json-v1` prints.

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Map, Value};

#[derive(Debug, Deserialize)]
pub(super) struct Listed {
    pub tests: Vec<ListedTest>,
}

#[derive(Debug, Deserialize)]
pub(super) struct ListedTest {
    pub name: String,
    /// Empty if the program is missing.
    #[serde(default)]
    pub command: Vec<String>,
    #[serde(default, deserialize_with = "from_pairs")]
    pub properties: Properties,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "SCREAMING_SNAKE_CASE")]
pub(super) struct Properties {
    pub cost: f64,
    pub depends: Vec<String>,
    pub disabled: bool,
    pub environment: Vec<String>,
    pub environment_modification: Vec<String>,
    pub fail_regular_expression: Vec<String>,
    pub fixtures_cleanup: Vec<String>,
    pub fixtures_required: Vec<String>,
    pub fixtures_setup: Vec<String>,
    pub labels: Vec<String>,
    pub pass_regular_expression: Vec<String>,
    pub required_files: Vec<String>,
    pub resource_error_action: String,
    pub resource_groups: Vec<ResourceGroup>,
    pub resource_lock: Vec<String>,
    pub run_serial: bool,
    pub skip_regular_expression: Vec<String>,
    pub skip_return_code: Option<i64>,
    pub timeout: Option<f64>,
    pub timeout_after_match: Option<AfterMatch>,
    pub timeout_signal_grace_period: Option<f64>,
    pub timeout_signal_name: Option<String>,
    pub will_fail: bool,
    pub working_directory: String,
}

#[derive(Debug, Deserialize)]
pub(super) struct ResourceGroup {
    pub requirements: Vec<Requirement>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Requirement {
    #[serde(rename = ".type")]
    pub resource: String,
    pub slots: u32,
}

#[derive(Debug, Deserialize)]
pub(super) struct AfterMatch {
    pub timeout: f64,
    pub regex: Vec<String>,
}

fn from_pairs<'de, D: Deserializer<'de>>(input: D) -> Result<Properties, D::Error> {
    #[derive(Deserialize)]
    struct Pair {
        name: String,
        value: Value,
    }
    let pairs = Vec::<Pair>::deserialize(input)?.into_iter();
    let by_name: Map<String, Value> = pairs.map(|pair| (pair.name, pair.value)).collect();
    Properties::deserialize(by_name).map_err(D::Error::custom)
}

/// The command of each test whose program is missing, by its number, from `ctest -N -V`. The JSON
/// leaves them out, but a set-up may yet build the program.
pub(super) fn missing_commands(text: &str) -> Vec<(usize, Vec<String>)> {
    let (mut program, mut commands) = (None, Vec::new());
    for line in text.lines() {
        if let Some(missing) = line.strip_prefix("Could not find executable ") {
            program = Some(missing);
        } else if let Some((number, arguments)) = line.split_once(": Test command: ")
            && let (Ok(number), Some(program)) = (number.parse(), program.take())
        {
            let quoted = arguments.strip_prefix(" \"").and_then(|rest| rest.strip_suffix('"'));
            let words = quoted.into_iter().flat_map(|words| words.split("\" \""));
            let words: Vec<String> =
                [program].into_iter().chain(words).map(str::to_owned).collect();
            // Quotes and line breaks within an argument are printed as they are.
            if (quoted.is_some() || arguments.is_empty()) && !words.iter().any(|w| w.contains('"'))
            {
                commands.push((number, words));
            }
        }
    }
    commands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_programs_command_is_taken_only_if_it_is_unambiguous() {
        let text = "Could not find executable /b/one\n\n1: Test command:  \"a b\" \"\"\n\
            2: Test command: /bin/true\n\
            Could not find executable two\n3: Test command:  \"c\"d\"\n\
            Could not find executable three\n4: Test command: \n";
        let commands = format!("{:?}", missing_commands(text));
        assert_eq!(commands, r#"[(1, ["/b/one", "a b", ""]), (4, ["three"])]"#);
    }
}
