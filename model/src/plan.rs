//! From a request to jobs: select, name, and apply each test's conditions.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use regex::Regex;

use crate::suite_check::{ensure, too_many_tests};
use crate::{
    Arch, Checks, Features, FieldError, Need, Origin, Process, RunContext, RunRequest, Suite, Test,
    limits,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    pub suite: String,
    pub variant: String,
    pub revision: Option<String>,
    pub branch: Option<String>,
    pub origin: Option<Origin>,
    pub archs: Vec<Arch>,
    pub retries: u32,
    /// Some of the suite's tests were left out on purpose.
    pub partial: bool,
    pub context: RunContext,
    pub jobs: Vec<PlannedJob>,
    pub skipped: Vec<SkippedTest>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PlannedJob {
    pub need: Need,
    pub process: Arc<Process>,
    /// Each gets a verdict, whether or not the process reports it.
    pub tests: Vec<PlannedTest>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlannedTest {
    pub name: Arc<str>,
    pub expect_failure: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SkippedTest {
    pub name: Arc<str>,
    pub arch: Arch,
    pub reason: String,
}

impl Plan {
    /// `present` are the architectures that have a GPU.
    pub fn new(mut request: RunRequest, present: &[Arch]) -> Result<Self, FieldError> {
        request.check(present)?;
        let archs = request.chosen_archs(present);
        ensure(!archs.is_empty(), || "no GPU is present to choose from; name the architectures")
            .map_err(|e| e.in_key("archs"))?;
        let filter = request.filter.as_deref().map(Regex::new).transpose();
        let filter = filter.map_err(|e| FieldError::new(e).in_key("filter"))?;
        let only: Option<HashSet<(&str, Arch)>> = (request.only.as_ref())
            .map(|only| only.iter().map(|one| (one.test.as_str(), one.arch)).collect());
        let timeout = request.timeout.or(request.suite.timeout);
        let timeout = timeout.unwrap_or(RunRequest::DEFAULT_TIMEOUT);

        let mut tests = std::mem::take(&mut request.suite.test);
        number_repeated_names(&mut tests);
        let (mut jobs, mut skipped) = (Vec::new(), Vec::new());
        for test in tests {
            if filter.as_ref().is_some_and(|filter| !filter.is_match(&test.name)) {
                continue;
            }
            let name: Arc<str> = test.name.as_str().into();
            let process = Arc::new(process_of(&test, timeout.as_ms()));
            let selected = |arch: &&Arch| {
                (test.archs.is_empty() || test.archs.contains(arch))
                    && only.as_ref().is_none_or(|only| only.contains(&(&*name, **arch)))
            };
            for &arch in archs.iter().filter(selected) {
                let (name, features) = (name.clone(), &request.suite.features);
                if let Some(reason) = reason_to_skip(&test, arch, features) {
                    skipped.push(SkippedTest { name, arch, reason });
                    continue;
                }
                let expect_failure = test.xfail.iter().any(|when| when.holds(arch, features));
                let gpus = test.gpus.unwrap_or(1);
                jobs.push(PlannedJob {
                    need: Need {
                        arch,
                        gpus,
                        memory_mib: if gpus > 0 { test.memory_mib } else { 0 },
                    },
                    process: process.clone(),
                    tests: vec![PlannedTest { name, expect_failure }],
                });
            }
            let count = jobs.len() + skipped.len();
            ensure(count <= limits::TESTS, || {
                format!("counted once for each architecture, {}", too_many_tests(count))
            })
            .map_err(|e| e.in_key("test").in_key("suite"))?;
        }

        let wait_ms = request.wait.unwrap_or(RunRequest::DEFAULT_WAIT).as_ms();
        Ok(Self {
            suite: std::mem::take(&mut request.suite.name),
            variant: request.variant,
            revision: request.revision,
            branch: request.branch,
            origin: request.origin,
            archs,
            retries: request.retries,
            partial: filter.is_some() || only.is_some(),
            context: context_of(request.suite, request.root, wait_ms),
            jobs,
            skipped,
        })
    }
}

/// A repeated name is another test, not a retry: the second `t` becomes `t #2`.
fn number_repeated_names(tests: &mut [Test]) {
    let mut last_number: HashMap<&str, u32> = tests.iter().map(|t| (t.name.as_str(), 0)).collect();
    if last_number.len() == tests.len() {
        return;
    }
    let mut renamed = Vec::new();
    for (index, test) in tests.iter().enumerate() {
        let mut number = last_number[test.name.as_str()] + 1;
        if number > 1 {
            while last_number.contains_key(format!("{} #{number}", test.name).as_str()) {
                number += 1;
            }
            renamed.push((index, number));
        }
        last_number.insert(&test.name, number);
    }
    for (index, number) in renamed {
        tests[index].name += &format!(" #{number}");
    }
}

fn reason_to_skip(test: &Test, arch: Arch, features: &Features) -> Option<String> {
    let unmet = test.requires.iter().find(|when| !when.holds(arch, features));
    let excluded = || test.unsupported.iter().find(|when| when.holds(arch, features));
    (unmet.map(|when| format!("requires {when}")))
        .or_else(|| excluded().map(|when| format!("unsupported on {when}")))
}

fn process_of(test: &Test, default_timeout_ms: u64) -> Process {
    Process {
        command: test.command.clone(),
        timeout_ms: test.timeout.map_or(default_timeout_ms, |span| span.as_ms()),
        cwd: test.cwd.clone(),
        env: test.env.clone(),
        checks: Checks {
            skip_exit_code: test.skip_exit_code,
            pass_pattern: test.pass_pattern.clone(),
            fail_pattern: test.fail_pattern.clone(),
            skip_pattern: test.skip_pattern.clone(),
            reference_output: test.reference_output.clone(),
        },
        alone: test.alone,
    }
}

fn context_of(suite: Suite, root: Option<String>, wait_ms: u64) -> RunContext {
    let Suite { skip_exit_code, pass_pattern, fail_pattern, skip_pattern, .. } = suite;
    let checks =
        Checks { skip_exit_code, pass_pattern, fail_pattern, skip_pattern, reference_output: None };
    let Suite { cwd, env, pin, loader, .. } = suite;
    RunContext { root, cwd, env, pin, loader, checks, wait_ms }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn plan(tests: Value, mut request: Value) -> Plan {
        request["suite"] = json!({"name": "s", "timeout": "7s", "test": tests});
        let present = ["sm_90".parse().unwrap(), "gfx942".parse().unwrap()];
        Plan::new(serde_json::from_value(request).unwrap(), &present).unwrap()
    }

    fn jobs(plan: &Plan) -> Vec<String> {
        plan.jobs.iter().map(|job| format!("{}@{}", job.tests[0].name, job.need.arch)).collect()
    }

    fn named(names: &[&str]) -> Value {
        names.iter().map(|name| json!({"name": name, "command": "true"})).collect()
    }

    #[test]
    fn conditions_apply_per_architecture() {
        let plan = plan(
            json!([
                {"name": "a", "command": "true", "requires": ["nvidia"]},
                {"name": "b", "command": "true", "xfail": ["gfx*"]},
                {"name": "c", "command": "true", "archs": ["gfx942"], "unsupported": ["amd"]},
            ]),
            json!({}),
        );
        assert_eq!(jobs(&plan), ["a@sm_90", "b@sm_90", "b@gfx942"]);
        let expected: Vec<bool> = plan.jobs.iter().map(|job| job.tests[0].expect_failure).collect();
        assert_eq!(expected, [false, false, true]);
        let reasons: Vec<&str> = plan.skipped.iter().map(|skip| skip.reason.as_str()).collect();
        assert_eq!(reasons, ["requires nvidia", "unsupported on amd"]);
    }

    #[test]
    fn repeated_names_are_numbered_before_filtering_and_never_collide() {
        let tests = named(&["t", "t", "t #2", "t"]);
        let all = plan(tests.clone(), json!({"archs": ["sm_90", "SM_90"]}));
        assert_eq!(jobs(&all), ["t@sm_90", "t #3@sm_90", "t #2@sm_90", "t #4@sm_90"]);
        let one = plan(tests, json!({"archs": ["sm_90"], "filter": "#4$"}));
        assert_eq!((jobs(&one), one.partial), (vec!["t #4@sm_90".to_owned()], true));
    }

    #[test]
    fn a_tests_timeout_wins_over_the_runs_which_wins_over_the_suites() {
        let tests = json!([
            {"name": "a", "command": "true", "timeout": "1s", "archs": ["sm_90"]},
            {"name": "b", "command": "true", "archs": ["sm_90"]},
        ]);
        let timeouts = |request| -> Vec<u64> {
            plan(tests.clone(), request).jobs.iter().map(|job| job.process.timeout_ms).collect()
        };
        assert_eq!(timeouts(json!({})), [1000, 7000]);
        assert_eq!(timeouts(json!({"timeout": "2s"})), [1000, 2000]);
    }

    #[test]
    fn a_selection_names_test_and_architecture() {
        let plan = plan(named(&["a", "b"]), json!({"only": [{"test": "b", "arch": "gfx942"}]}));
        assert_eq!(jobs(&plan), ["b@gfx942"]);
    }
}
