//! What a suite must satisfy beyond its types.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Arch, Command, Discover, DiscoverKind, FieldError, LoaderKey, Pattern, Runner, Span, Suite,
    Test, Vendor, closest, limits,
};

/// The variables that choose a process's GPUs. gpulane sets them, so a suite may not.
pub const MASK_VARIABLES: [&str; 4] =
    ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];

type Checked = Result<(), FieldError>;

impl Suite {
    /// `present` are the architectures that real GPUs report, which exist whatever our table says.
    pub fn check(&self, present: &[Arch]) -> Checked {
        let count = self.test.iter().flat_map(Test::names).count();
        ensure(count <= limits::TESTS, || too_many_tests(count)).map_err(|e| e.in_key("test"))?;
        check_name(&self.name, limits::LABEL_BYTES).map_err(|e| e.in_key("name"))?;
        check_archs(&self.archs, present)?;
        check_process_options(self.timeout, self.cwd.as_deref(), &self.env)?;
        check_patterns([&self.pass_pattern, &self.fail_pattern, &self.skip_pattern])?;
        for name in self.features.keys() {
            check_feature_name(name).map_err(|e| e.in_key(name).in_key("features"))?;
        }
        for (key, words) in &self.loader {
            let exists = match key {
                LoaderKey::Arch(arch) => arch.check_exists(present).map(drop),
                LoaderKey::Vendor(_) => Ok(()),
            };
            (exists.map_err(FieldError::new).and_then(|()| check_words(words)))
                .map_err(|e| e.in_key(&key.to_string()).in_key("loader"))?;
        }
        for (index, test) in self.test.iter().enumerate() {
            self.check_test(test, present).map_err(|e| e.in_item("test", index))?;
        }
        for (index, rule) in self.discover.iter().enumerate() {
            let sample = rule.test("sample".into(), Command::Shell("sample".into()));
            (check_rule(rule).and_then(|()| self.check_test(&sample, present)))
                .map_err(|e| e.in_item("discover", index))?;
        }
        Ok(())
    }

    /// Catches slips in the names by which tests refer to each other. It is for a suite as it was
    /// written: a name that discovery finds may be missing on some architectures.
    pub fn check_references(&self) -> Checked {
        if self.test.iter().all(|test| test.depends.is_empty() && test.fixtures_required.is_empty())
        {
            return Ok(());
        }
        let names: BTreeSet<&str> = self.test.iter().map(|test| test.name.as_str()).collect();
        let of_tests = self.test.iter().flat_map(|t| [&t.fixtures_setup, &t.fixtures_cleanup]);
        let of_rules = self.discover.iter().flat_map(|r| [&r.fixtures_setup, &r.fixtures_cleanup]);
        let fixtures: BTreeSet<&str> =
            of_tests.chain(of_rules).flatten().map(String::as_str).collect();
        let finds_fixtures = self.discover.iter().any(|rule| rule.kind == DiscoverKind::Ctest);
        for (index, test) in self.test.iter().enumerate() {
            if self.discover.is_empty() {
                check_known(&test.depends, &names, "depends", "no test is named")
                    .map_err(|e| e.in_item("test", index))?;
            }
            if !finds_fixtures {
                check_known(
                    &test.fixtures_required,
                    &fixtures,
                    "fixtures_required",
                    "no test sets up",
                )
                .map_err(|e| e.in_item("test", index))?;
            }
        }
        Ok(())
    }

    fn check_test(&self, test: &Test, present: &[Arch]) -> Checked {
        check_name(&test.name, limits::TEST_NAME_BYTES).map_err(|e| e.in_key("name"))?;
        check_command(&test.command).map_err(|e| e.in_key("command"))?;
        for (index, case) in test.cases.iter().enumerate() {
            (check_name(&case.name, limits::TEST_NAME_BYTES)
                .and_then(|()| check_no_nul(case.id())))
            .map_err(|e| e.in_item("cases", index))?;
        }
        check_no_nul(test.skip_reason.as_deref().unwrap_or_default())
            .map_err(|e| e.in_key("skip_reason"))?;
        check_no_nul(test.error_reason.as_deref().unwrap_or_default())
            .map_err(|e| e.in_key("error_reason"))?;
        check_runner(test)?;
        check_archs(&test.archs, present)?;
        check_process_options(test.timeout, test.cwd.as_deref(), &test.env)?;
        check_patterns([&test.pass_pattern, &test.fail_pattern, &test.skip_pattern])?;
        let most = limits::GPUS_PER_TEST;
        ensure(test.gpus.unwrap_or(1) <= most, || format!("is over the limit; use at most {most}"))
            .map_err(|e| e.in_key("gpus"))?;
        check_no_nul(test.reference_output.as_deref().unwrap_or_default())
            .map_err(|e| e.in_key("reference_output"))?;
        let lists = [
            ("requires", &test.requires),
            ("unsupported", &test.unsupported),
            ("xfail", &test.xfail),
        ];
        for (key, conditions) in lists {
            for (index, condition) in conditions.iter().enumerate() {
                condition
                    .check(&self.features)
                    .map_err(|e| FieldError::new(e).in_item(key, index))?;
            }
        }
        Ok(())
    }
}

fn check_known(words: &[String], known: &BTreeSet<&str>, key: &str, complaint: &str) -> Checked {
    words.iter().enumerate().try_for_each(|(index, word)| {
        ensure(known.contains(word.as_str()), || match closest(word, known.iter().copied()) {
            Some(near) => format!("{complaint} `{word}`; did you mean `{near}`?"),
            None => format!("{complaint} `{word}`; remove it"),
        })
        .map_err(|e| e.in_item(key, index))
    })
}

fn check_runner(test: &Test) -> Checked {
    let has_one_result = matches!(
        test.runner,
        Runner::Command | Runner::Ctest(_) | Runner::LlvmLibc { .. } | Runner::Gtest
    );
    ensure(!has_one_result || test.cases.len() <= 1, || "this runner reports only one case")
        .map_err(|e| e.in_key("cases"))?;
    let Some(rules) = test.runner.ctest_rules() else { return Ok(()) };
    let mut changes = rules.env_changes.iter();
    (changes.try_for_each(|change| check_variable(&change.name, &change.value)))
        .map_err(|e| e.in_key("runner"))
}

pub(crate) fn too_many_tests(count: usize) -> String {
    format!("{count} tests is over the limit of {}; split the suite", limits::TESTS)
}

pub(crate) fn ensure<M: ToString>(holds: bool, message: impl FnOnce() -> M) -> Checked {
    if holds { Ok(()) } else { Err(FieldError::new(message())) }
}

pub(crate) fn check_no_nul(text: &str) -> Checked {
    ensure(!text.contains('\0'), || "holds a NUL character; remove it")
}

pub(crate) fn check_text(text: &str, most_bytes: usize) -> Checked {
    ensure(text.len() <= most_bytes, || format!("is over {most_bytes} bytes; shorten it"))?;
    check_no_nul(text)
}

pub(crate) fn check_name(name: &str, most_bytes: usize) -> Checked {
    ensure(!name.trim().is_empty(), || "is empty; give it a name")?;
    check_text(name, most_bytes)
}

pub(crate) fn check_archs(archs: &[Arch], present: &[Arch]) -> Checked {
    ensure(archs.len() <= limits::ARCHS, || format!("lists over {} architectures", limits::ARCHS))
        .map_err(|e| e.in_key("archs"))?;
    for (index, arch) in archs.iter().enumerate() {
        arch.check_exists(present).map_err(|e| FieldError::new(e).in_item("archs", index))?;
    }
    Ok(())
}

pub(crate) fn check_timeout(timeout: Option<Span>) -> Checked {
    ensure(
        timeout.is_none_or(|span| span.as_ms() > 0),
        || "must be at least 1ms; for a test that may run long, write something like \"24h\"",
    )
    .map_err(|e| e.in_key("timeout"))
}

/// In double quotes `\b` is a backspace, and a `fail_pattern` that holds one would never match.
fn check_patterns(patterns: [&Option<Pattern>; 3]) -> Checked {
    for (key, pattern) in ["pass_pattern", "fail_pattern", "skip_pattern"].iter().zip(patterns) {
        ensure(
            pattern.as_ref().is_none_or(|pattern| !pattern.as_str().contains('\x08')),
            || r"in double quotes \b is a backspace; write \\b, or in TOML use 'single quotes'",
        )
        .map_err(|e| e.in_key(key))?;
    }
    Ok(())
}

fn check_rule(rule: &Discover) -> Checked {
    check_keys_of_kind(rule)?;
    if !rule.tool.is_empty() {
        check_words(&rule.tool).map_err(|e| e.in_key("tool"))?;
    }
    check_glob_path(&rule.path).map_err(|e| e.in_key("path"))?;
    check_text(&rule.prefix, limits::LABEL_BYTES).map_err(|e| e.in_key("prefix"))?;
    for (index, glob) in rule.exclude.iter().enumerate() {
        check_glob(glob).map_err(|e| e.in_item("exclude", index))?;
    }
    for (index, word) in rule.args.iter().enumerate() {
        check_no_nul(word).map_err(|e| e.in_item("args", index))?;
    }
    Ok(())
}

/// A key that a kind would ignore is refused.
fn check_keys_of_kind(rule: &Discover) -> Checked {
    use DiscoverKind::*;
    let keys: &[(&str, bool, &[DiscoverKind])] = &[
        ("reference_output", rule.reference_output.is_some(), &[Glob]),
        ("args", !rule.args.is_empty(), &[Glob, Lit, LlvmLibc, Gtest, Pytest]),
        ("tool", !rule.tool.is_empty(), &[Ctest, Lit, Pytest]),
        ("build_config", rule.build_config.is_some(), &[Ctest]),
        ("resource_ids", rule.resource_ids.is_some(), &[Ctest]),
        ("gpu_slots", rule.gpu_slots.is_some(), &[Ctest]),
        ("skip_exit_code", rule.skip_exit_code.is_some(), &[Glob, Ctest, LlvmLibc, Gtest]),
        ("skip_pattern", rule.skip_pattern.is_some(), &[Glob, Ctest, LlvmLibc, Gtest]),
        ("fail_pattern", rule.fail_pattern.is_some(), &[Glob, Ctest, LlvmLibc, Gtest]),
        ("pass_pattern", rule.pass_pattern.is_some(), &[Glob, Ctest, LlvmLibc, Gtest]),
    ];
    keys.iter().try_for_each(|(key, is_set, kinds)| {
        ensure(!is_set || kinds.contains(&rule.kind), || {
            format!("has no effect with kind = \"{}\"; remove it", rule.kind)
        })
        .map_err(|e| e.in_key(key))
    })
}

fn check_glob_path(path: &str) -> Checked {
    ensure(!path.trim().is_empty(), || "is empty; write it like \"build/{arch}/*_test\"")?;
    check_text(path, 4096)?;
    ensure(!path.contains('\\'), || "holds a backslash; write paths with /")?;
    check_glob(path)?;
    path.split('/').flat_map(|name| name.split("{arch}")).try_for_each(check_glob)
}

fn check_glob(glob: &str) -> Checked {
    ensure(
        glob::Pattern::new(glob).is_ok(),
        || "is not a valid glob; close each [, and let ** stand alone, as in tests/**/*.sh",
    )
}

fn check_feature_name(name: &str) -> Checked {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_.+-".contains(c));
    ensure(
        plain && name.starts_with(|c: char| c.is_ascii_alphabetic()),
        || "a feature's name starts with a letter and holds letters, digits and _ . + -",
    )?;
    // A version may end in letters, so a misplaced `timeout = "60s"` would pass for one.
    ensure(name != "timeout", || "is not a feature; move it above [features]")?;
    let taken = name.parse::<Vendor>().is_ok() || name.parse::<Arch>().is_ok();
    ensure(!taken && !name.eq_ignore_ascii_case("sm"), || "is built in; choose another name")
}

fn check_process_options(
    timeout: Option<Span>,
    cwd: Option<&str>,
    env: &BTreeMap<String, String>,
) -> Checked {
    check_timeout(timeout)?;
    check_no_nul(cwd.unwrap_or_default()).map_err(|e| e.in_key("cwd"))?;
    for (name, value) in env {
        check_variable(name, value).map_err(|e| e.in_key(name).in_key("env"))?;
    }
    Ok(())
}

fn check_variable(name: &str, value: &str) -> Checked {
    ensure(
        !name.is_empty() && !name.contains(['=', '\0']),
        || "is not a variable's name; write it like NAME = \"value\"",
    )?;
    ensure(!MASK_VARIABLES.contains(&name), || leaves_its_gpu(name))?;
    check_no_nul(value)
}

fn leaves_its_gpu(variable: &str) -> String {
    format!(
        "setting {variable} would move the test off the GPU that it has locked; remove it \
         (gpulane sets it, and the test sees its GPU as device 0)"
    )
}

fn check_words(words: &[String]) -> Checked {
    ensure(
        words.first().is_some_and(|program| !program.is_empty()),
        || "names no program; begin the list with one",
    )?;
    words.iter().try_for_each(|word| check_no_nul(word))?;
    check_leading_assignments(words.iter().map(String::as_str))
}

fn check_command(command: &Command) -> Checked {
    match command {
        Command::Words(words) => check_words(words),
        Command::Shell(line) => {
            ensure(!line.trim().is_empty(), || "is empty; write the command to run")?;
            check_no_nul(line)?;
            let mut steps = line.split([';', '&', '|', '\n']);
            steps.try_for_each(|step| check_leading_assignments(step.split_whitespace()))
        }
    }
}

/// Catches `CUDA_VISIBLE_DEVICES=0 ./test`, the usual leftover of pinning by hand. Hiding every
/// GPU, or deriving the value from the one given, stays within the lock and is allowed.
fn check_leading_assignments<'a>(words: impl Iterator<Item = &'a str>) -> Checked {
    let words = words.skip_while(|word| matches!(*word, "env" | "/usr/bin/env" | "export"));
    for (name, value) in words.map_while(|word| word.split_once('=')) {
        let names_a_gpu = value.trim_matches(['"', '\'']).starts_with(char::is_alphanumeric);
        ensure(!(names_a_gpu && MASK_VARIABLES.contains(&name)), || leaves_its_gpu(name))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn check(mut test: Value) -> Result<(), String> {
        let fields = test.as_object_mut().unwrap();
        fields.entry("name").or_insert(json!("t"));
        fields.entry("command").or_insert(json!("true"));
        let suite: Suite = serde_json::from_value(json!({"name": "s", "test": [test]})).unwrap();
        suite.check(&[]).map_err(|error| error.path.to_string())
    }

    #[test]
    fn an_error_names_its_field() {
        for (test, path) in [
            (json!({"name": " "}), "test[0].name"),
            (json!({"name": "a\0"}), "test[0].name"),
            (json!({"command": []}), "test[0].command"),
            (json!({"timeout": "0s"}), "test[0].timeout"),
            (json!({"gpus": 65}), "test[0].gpus"),
            (json!({"archs": ["sm_90", "sm_91"]}), "test[0].archs[1]"),
            (json!({"xfail": ["amd", "nvida"]}), "test[0].xfail[1]"),
            (json!({"env": {"A=B": ""}}), "test[0].env.A=B"),
        ] {
            assert_eq!(check(test), Err(path.to_owned()));
        }
    }

    #[test]
    fn a_test_may_read_or_empty_its_mask_but_not_point_it_elsewhere() {
        for command in [
            json!("CUDA_VISIBLE_DEVICES=0 ./t"),
            json!("cd x && export A=1 HIP_VISIBLE_DEVICES='1'; ./t"),
            json!(["env", "ROCR_VISIBLE_DEVICES=GPU-1", "./t"]),
        ] {
            assert_eq!(check(json!({"command": command})), Err("test[0].command".into()));
        }
        assert!(check(json!({"env": {"CUDA_VISIBLE_DEVICES": "0"}})).is_err());
        for line in ["echo CUDA_VISIBLE_DEVICES=1", "CUDA_VISIBLE_DEVICES= ./no_gpu_test"] {
            assert_eq!(check(json!({"command": line})), Ok(()));
        }
    }
}
