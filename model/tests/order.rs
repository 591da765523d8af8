//! The order that a plan gives its jobs.

use std::collections::HashSet;

use gpulane_model::{Arch, FieldError, Plan, Ties};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

fn plan(mut tests: Value, mut request: Value) -> Result<Plan, FieldError> {
    tests.as_array_mut().unwrap().iter_mut().for_each(|test| test["command"] = json!("true"));
    request["suite"] = json!({"name": "s", "test": tests});
    Plan::new(serde_json::from_value(request).unwrap(), &[Arch::nvidia(9, 0)])
}

fn names(plan: &Plan) -> Vec<&str> {
    plan.jobs.iter().map(|job| &*job.tests[0].name).collect()
}

fn ties(plan: &Plan) -> Vec<Ties> {
    plan.jobs.iter().map(|job| job.ties.as_deref().cloned().unwrap_or_default()).collect()
}

#[test]
fn a_selection_pulls_in_fixtures_but_not_dependencies() {
    let tests = json!([
        {"name": "t", "fixtures_required": ["f"], "depends": ["before"], "labels": ["gpu", "slow"]},
        {"name": "before", "labels": ["gpu"]},
        {"name": "up", "fixtures_setup": ["f"], "fixtures_required": ["g"]},
        {"name": "down", "fixtures_cleanup": ["f"]},
        {"name": "deeper", "fixtures_setup": ["g"]},
        {"name": "unneeded", "fixtures_setup": ["h"]},
        {"name": "off", "fixtures_required": ["h"], "labels": ["slow", "gpu"], "unsupported": ["*"]},
    ]);
    for request in [
        json!({"filter": "^(t|off)$"}),
        json!({"only": [{"test": "t", "arch": "sm_90"}]}),
        json!({"label_regex": ["gpu", "^sl"]}),
    ] {
        let plan = plan(tests.clone(), request).unwrap();
        assert_eq!((names(&plan), plan.partial), (vec!["t", "up", "down", "deeper"], true));
    }
    let fast = plan(tests, json!({"label_regex": ["gpu"], "label_exclude": "slow"})).unwrap();
    assert_eq!(names(&fast), ["before"]);
    assert_eq!(fast.jobs[0].ties, None);
}

#[test]
fn a_circle_is_refused_and_shown() {
    let tests = json!([
        {"name": "outside", "depends": ["a"]},
        {"name": "a", "fixtures_required": ["f"]},
        {"name": "b", "fixtures_setup": ["f"], "depends": ["a"]},
    ]);
    let error = plan(tests, json!({})).unwrap_err().to_string();
    assert!(error.contains("circle: `a` after `b` after `a`;"), "{error}");
}

#[test]
fn ties_grow_with_the_number_of_tests() {
    let keys = ["fixtures_setup", "fixtures_required", "fixtures_cleanup"];
    let test = |n: usize| {
        json!({"name": n.to_string(), keys[n % 3]: ["f"], "resource_lock": ["l"],
               "run_serial": n.is_multiple_of(10), "build_tree": "b"})
    };
    let plan = plan((0..900).map(test).collect(), json!({"archs": ["sm_90", "sm_80"]})).unwrap();
    let count: usize = ties(&plan).iter().map(|ties| ties.opens.len() + ties.waits_at.len()).sum();
    assert!(count <= 7 * plan.jobs.len(), "{count}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    /// Each test has a lock, a serial flag, and perhaps a later test that it depends on.
    #[test]
    fn whatever_is_ready_may_run_together_and_everything_runs(
        tests in prop::collection::vec((0..5u8, prop::bool::weighted(0.2), 1..12usize), 1..12),
        picks in prop::collection::vec(any::<prop::sample::Index>(), 12),
    ) {
        let written = tests.iter().enumerate().map(|(n, (lock, serial, step))| {
            json!({"name": n.to_string(), "resource_lock": [lock.to_string()],
                   "run_serial": serial, "depends": [(n + step).to_string()]})
        });
        let ties = ties(&plan(written.collect(), json!({})).unwrap());
        let mut unfinished: Vec<usize> = (0..tests.len()).collect();
        for pick in &picks[..tests.len()] {
            let closed: HashSet<&u32> = unfinished.iter().flat_map(|&n| &ties[n].opens).collect();
            let is_ready = |n: &usize| ties[*n].waits_at.iter().all(|gate| !closed.contains(gate));
            let ready: Vec<usize> = unfinished.iter().copied().filter(is_ready).collect();
            let locks: HashSet<u8> = ready.iter().map(|&n| tests[n].0).collect();
            prop_assert!(!ready.is_empty() && locks.len() == ready.len());
            prop_assert!(ready.len() == 1 || ready.iter().all(|&n| !tests[n].1));
            prop_assert!(ready.iter().all(|&n| !unfinished.contains(&(n + tests[n].2))));
            unfinished.retain(|n| n != pick.get(&ready));
        }
    }
}
