//! A CTest test's variables, without those that would take it off its GPU.

use std::sync::LazyLock;

use gpulane_model::{CtestRules, EnvChange, EnvOperation, MASK_VARIABLES, Test, limits};
use regex::Regex;

use super::listed::Properties;
use crate::discovery::ARCH;

/// Returns how many GPUs the test's own masks would have shown it, if it sets any.
pub(super) fn apply(
    properties: &Properties,
    test: &mut Test,
    rules: &mut CtestRules,
) -> Result<Option<u32>, String> {
    let mut gpus = None;
    let mut set_aside = |name: &str, value: Option<&str>| {
        let is_mask = MASK_VARIABLES.contains(&name);
        if is_mask {
            gpus = gpus.max(value.map(gpus_in_mask));
            rules.notes.push(format!("its own {name} was set aside, to keep it on its GPUs"));
        }
        is_mask
    };
    for (name, value) in properties.environment.iter().map(|entry| split_variable(entry)) {
        if name.is_empty() || set_aside(name, value) {
            continue;
        }
        match value {
            // In `env` it would be filled in.
            Some(value) if value.contains(ARCH) => {
                rules.env_changes.push(change(name, EnvOperation::Set, value));
            }
            Some(value) => _ = test.env.insert(name.into(), value.into()),
            None => rules.env_changes.push(change(name, EnvOperation::Unset, "")),
        }
    }
    for entry in &properties.environment_modification {
        let parts =
            entry.split_once('=').and_then(|(name, how)| Some((name, how.split_once(':')?)));
        let (name, (operation, value)) = (parts.filter(|(name, _)| !name.is_empty()))
            .ok_or_else(|| format!("ENVIRONMENT_MODIFICATION `{entry}` is not NAME=OP:VALUE"))?;
        let operation = operation.parse().map_err(|e| format!("ENVIRONMENT_MODIFICATION: {e}"))?;
        if !set_aside(name, (operation == EnvOperation::Set).then_some(value)) {
            rules.env_changes.push(change(name, operation, value));
        }
    }
    Ok(gpus)
}

fn split_variable(entry: &str) -> (&str, Option<&str>) {
    entry.split_once('=').map_or((entry, None), |(name, value)| (name, Some(value)))
}

fn change(name: &str, operation: EnvOperation, value: &str) -> EnvChange {
    EnvChange { name: name.into(), operation, value: value.into() }
}

/// A mask ends at its first entry that cannot be a GPU.
fn gpus_in_mask(mask: &str) -> u32 {
    let is_gpu = |entry: &&str| {
        entry.parse::<u32>().is_ok() || entry.starts_with("GPU-") || entry.starts_with("MIG-")
    };
    let entries = mask.split(',').map(str::trim).take_while(is_gpu);
    entries.take(limits::GPUS_PER_TEST as usize).count() as u32
}

/// Refuses a command such as `cmake -E env CUDA_VISIBLE_DEVICES=0 ./test`, which we cannot mend.
pub(super) fn check_command(words: &[String]) -> Result<(), String> {
    static CHANGE: LazyLock<Regex> = LazyLock::new(|| {
        let masks = MASK_VARIABLES.join("|");
        let pattern = format!(
            r#"(^|[ ;&|(\n])(?:({masks})=["']*[0-9A-Za-z]|(?:--unset=|-u |unset )({masks}))"#
        );
        Regex::new(&pattern).expect("the pattern is valid")
    });
    let line = words.join(" ");
    let Some(found) = CHANGE.captures(&line) else { return Ok(()) };
    let mask = found.get(2).or(found.get(3)).map_or("", |name| name.as_str());
    Err(format!("its command changes {mask}, which would move it off its GPU; remove that"))
}
