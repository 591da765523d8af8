//! What CTest does before it starts a test.

use std::collections::BTreeMap;

use gpulane_model::{Allocation, CtestRules, ResourceIds};

use crate::launch::{Environment, value_in};

const COUNT: &str = "CTEST_RESOURCE_GROUP_COUNT";

/// `pin` is what will be added after these changes.
pub(crate) fn change_environment(
    env: &mut Environment,
    rules: &CtestRules,
    pin: &[(&str, Option<String>)],
) {
    // ctest sets it for every test, and the tests' own settings win.
    env.insert(0, ("CTEST_INTERACTIVE_DEBUG_MODE".into(), Some("1".into())));
    let unchanged = env.len();
    for change in &rules.env_changes {
        let [first, current] = [&env[..unchanged], env].map(|env| value_in(env, &change.name));
        env.push((change.name.clone(), change.apply(first, current)));
    }

    let groups = &rules.resource_groups;
    env.push((COUNT.into(), (!groups.is_empty()).then(|| groups.len().to_string())));
    // The other vendor's mask, which comes before or after it, is empty.
    let mask = pin.iter().find_map(|(_, value)| value.as_deref().filter(|mask| !mask.is_empty()));
    let entries: Vec<&str> = mask.unwrap_or_default().split(',').collect();
    let describe = |allocation: &Allocation| {
        let ordinal = allocation.gpu.unwrap_or(0);
        let entry = allocation.gpu.and_then(|gpu| entries.get(gpu as usize));
        match entry.filter(|_| rules.resource_ids == ResourceIds::Mask) {
            Some(entry) => format!("id:{entry},slots:{}", allocation.slots),
            None => format!("id:{ordinal},slots:{}", allocation.slots),
        }
    };
    for (number, group) in groups.iter().enumerate() {
        let mut by_resource: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for allocation in group {
            by_resource.entry(&allocation.resource).or_default().push(describe(allocation));
        }
        let name = format!("CTEST_RESOURCE_GROUP_{number}");
        for (resource, allocations) in &by_resource {
            env.push((format!("{name}_{}", resource.to_uppercase()), Some(allocations.join(";"))));
        }
        env.push((name, Some(Vec::from_iter(by_resource.into_keys()).join(","))));
    }
}
