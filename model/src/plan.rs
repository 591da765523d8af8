//! From a request to jobs: select, apply each test's conditions, and put them in order.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::selection::{Names, Selector};
use crate::suite_check::{ensure, too_many_tests};
use crate::ties::{self, Candidate};
use crate::{
    Arch, Card, Checks, Fate, Features, FieldError, Need, Origin, Process, RunContext, RunRequest,
    Suite, Test, Ties, Verdict, limits,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    pub suite: String,
    pub variant: String,
    pub revision: Option<String>,
    pub branch: Option<String>,
    pub baseline: Option<crate::Baseline>,
    pub origin: Option<Origin>,
    pub archs: Vec<Arch>,
    pub retries: u32,
    pub labels: Vec<String>,
    pub simulated: Option<bool>,
    /// Some of the suite's tests were left out on purpose.
    pub partial: bool,
    pub context: RunContext,
    pub jobs: Vec<PlannedJob>,
    pub decided: Vec<DecidedTest>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PlannedJob {
    pub need: Need,
    pub process: Arc<Process>,
    /// Each gets a verdict, whether or not the process reports it.
    pub tests: Vec<PlannedTest>,
    /// `None` for a job that may run at any time, on any worker.
    pub ties: Option<Box<Ties>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlannedTest {
    pub name: Arc<str>,
    pub expect_failure: bool,
}

/// A test whose verdict is known without running it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DecidedTest {
    pub name: Arc<str>,
    pub arch: Arch,
    pub verdict: Verdict,
    pub reason: String,
}

impl Plan {
    /// `present` are the architectures that have a GPU.
    pub fn new(mut request: RunRequest, present: &[Arch]) -> Result<Self, FieldError> {
        request.check(present)?;
        let archs = request.chosen_archs(present);
        ensure(!archs.is_empty(), || "no GPU is present to choose from; name the architectures")
            .map_err(|e| e.in_key("archs"))?;
        let mut selector = Selector::take_from(&mut request)?;
        let timeout = request.timeout.or(request.suite.timeout);
        let timeout = timeout.unwrap_or(RunRequest::DEFAULT_TIMEOUT);

        let tests = std::mem::take(&mut request.suite.test);
        let mut names = Names::of(tests.iter().flat_map(Test::names));
        let mut draft = Draft {
            archs: &archs,
            features: &request.suite.features,
            default_timeout_ms: timeout.as_ms(),
            names: &mut names,
            selector: &mut selector,
            count: 0,
        };
        let (mut jobs, mut decided) = (Vec::new(), Vec::new());
        let mut file = |job: PlannedJob, fate: Option<Fate>| match fate {
            Some(fate) => decided.extend(job.decide(&fate)),
            None => jobs.push(job),
        };
        if tests.iter().any(Test::has_order) {
            let mut candidates = Vec::new();
            for test in &tests {
                candidates.append(&mut draft.candidates(test)?);
            }
            ties::pull_in_fixtures(&mut candidates);
            let ties = ties::tie(&candidates, &archs).map_err(|e| e.in_key("suite"))?;
            for (Candidate { job, fate, .. }, ties) in candidates.into_iter().zip(ties) {
                match ties.opens.is_empty() && ties.waits_at.is_empty() {
                    true => file(job, fate),
                    false => file(
                        PlannedJob { ties: Some(Box::new(Ties { fate, ..ties })), ..job },
                        None,
                    ),
                }
            }
        } else {
            // One by one, so that a large suite is not held twice.
            for test in tests {
                draft.candidates(&test)?.into_iter().for_each(|one| file(one.job, one.fate));
            }
        }
        selector.check_all_were_met()?;

        let wait_ms = request.wait.unwrap_or(RunRequest::DEFAULT_WAIT).as_ms();
        Ok(Self {
            suite: std::mem::take(&mut request.suite.name),
            variant: request.variant,
            revision: request.revision,
            branch: request.branch,
            baseline: request.baseline,
            origin: request.origin,
            archs,
            retries: request.retries,
            labels: request.labels,
            simulated: request.simulated,
            partial: selector.is_partial(),
            context: RunContext {
                root: request.root,
                wait_ms,
                priority: request.priority,
                share: request.share,
                lean_contexts: request.lean_contexts,
                shipment: request.shipment,
                ..context_of(request.suite)
            },
            jobs,
            decided,
        })
    }

    /// For a run on one host, with these GPUs: what they cannot run ends `errored` at once.
    pub fn confine_to(&mut self, gpus: &[Card]) {
        let fate_of = |job: &PlannedJob| {
            let may_skip =
                job.process.runner.ctest_rules().is_some_and(|rules| rules.skip_if_unfit);
            Fate {
                verdict: if may_skip { Verdict::Skipped } else { Verdict::Errored },
                reason: format!("needs {}, but this host has {}", job.need, describe_gpus(gpus)),
            }
        };
        self.jobs.retain_mut(|job| {
            if job.need.fits(gpus.iter().copied()) {
                return true;
            }
            let fate = fate_of(job);
            match &mut job.ties {
                Some(ties) => _ = ties.fate.get_or_insert(fate),
                None => self.decided.extend(job.decide(&fate)),
            }
            job.ties.is_some()
        });
    }
}

impl PlannedJob {
    fn decide(&self, fate: &Fate) -> impl Iterator<Item = DecidedTest> {
        self.tests.iter().map(|test| DecidedTest {
            name: test.name.clone(),
            arch: self.need.arch,
            verdict: fate.verdict,
            reason: fate.reason.clone(),
        })
    }
}

struct Draft<'a> {
    archs: &'a [Arch],
    features: &'a Features,
    default_timeout_ms: u64,
    names: &'a mut Names,
    selector: &'a mut Selector,
    count: usize,
}

impl Draft<'_> {
    /// Call it for every test, in the suite's order.
    fn candidates<'t>(&mut self, test: &'t Test) -> Result<Vec<Candidate<'t>>, FieldError> {
        let process = Arc::new(process_of(test, self.default_timeout_ms));
        let mut candidates = Vec::new();
        for &arch in self.archs.iter().filter(|a| test.archs.is_empty() || test.archs.contains(a)) {
            let (mut names, mut is_selected) = (Vec::new(), false);
            let selects_all = self.selector.selects_all_cases(test, arch);
            for (index, written) in test.names().enumerate() {
                let name = self.names.next(written, arch);
                let selects = self.selector.selects(test, &name, arch) || selects_all;
                is_selected |= selects;
                if selects || test.serves_a_fixture() {
                    names.push((index, name));
                }
            }
            self.count += names.len();
            if !names.is_empty() {
                let job = job_of(test, &process, names, arch, self.features);
                let fate = fate_of(test, arch, self.features);
                candidates.push(Candidate { test, job, fate, is_selected });
            }
        }
        ensure(self.count <= limits::TESTS, || {
            format!("counted once for each architecture, {}", too_many_tests(self.count))
        })
        .map_err(|e| e.in_key("test").in_key("suite"))?;
        Ok(candidates)
    }
}

/// `2 x sm_90 (81559 MiB), 1 x gfx942`
fn describe_gpus(gpus: &[Card]) -> String {
    let kinds = gpus.chunk_by(|a, b| a == b).map(|same| {
        let Card { arch, memory_mib, is_mig_instance } = same[0];
        let kind = if is_mig_instance { " MIG instance" } else { "" };
        let size = if memory_mib > 0 { format!(" ({memory_mib} MiB)") } else { String::new() };
        format!("{} x {arch}{kind}{size}", same.len())
    });
    kinds.collect::<Vec<_>>().join(", ")
}

fn fate_of(test: &Test, arch: Arch, features: &Features) -> Option<Fate> {
    let fate = |verdict| move |reason| Fate { verdict, reason };
    (reason_to_skip(test, arch, features).map(fate(Verdict::Skipped)))
        .or_else(|| test.error_reason.clone().map(fate(Verdict::Errored)))
}

fn reason_to_skip(test: &Test, arch: Arch, features: &Features) -> Option<String> {
    let unmet = test.requires.iter().find(|when| !when.holds(arch, features));
    let excluded = || test.unsupported.iter().find(|when| when.holds(arch, features));
    (test.skip_reason.clone())
        .or_else(|| unmet.map(|when| format!("requires {when}")))
        .or_else(|| excluded().map(|when| format!("unsupported on {when}")))
}

/// `selected` are names, each with its index among the test's.
fn job_of(
    test: &Test,
    process: &Arc<Process>,
    selected: Vec<(usize, Arc<str>)>,
    arch: Arch,
    features: &Features,
) -> PlannedJob {
    let mut process = process.clone();
    for (index, name) in &selected {
        if let Some(case) = test.cases.get(*index).filter(|case| case.id() != &**name) {
            Arc::make_mut(&mut process).case_ids.insert(name.to_string(), case.id().to_owned());
        }
    }
    let expect_failure = test.xfail.iter().any(|when| when.holds(arch, features));
    let gpus = test.gpus.unwrap_or(1);
    PlannedJob {
        need: Need { arch, gpus, memory_mib: if gpus > 0 { test.memory_mib } else { 0 } },
        process,
        tests: selected.into_iter().map(|(_, name)| PlannedTest { name, expect_failure }).collect(),
        ties: None,
    }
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
        alone: test.alone || test.run_serial,
        runner: test.runner.clone(),
        case_ids: BTreeMap::new(),
    }
}

fn context_of(suite: Suite) -> RunContext {
    let Suite { skip_exit_code, pass_pattern, fail_pattern, skip_pattern, .. } = suite;
    let checks =
        Checks { skip_exit_code, pass_pattern, fail_pattern, skip_pattern, reference_output: None };
    let Suite { cwd, env, pin, loader, .. } = suite;
    RunContext { cwd, env, pin, loader, checks, ..RunContext::default() }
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
        let reasons: Vec<&str> = plan.decided.iter().map(|skip| skip.reason.as_str()).collect();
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
    fn a_name_is_not_repeated_by_a_test_of_another_architecture() {
        let on = |arch| json!({"name": "t", "command": "true", "archs": [arch]});
        assert_eq!(
            jobs(&plan(json!([on("sm_90"), on("gfx942")]), json!({}))),
            ["t@sm_90", "t@gfx942"]
        );
    }

    #[test]
    fn cases_are_named_and_selected_one_by_one_and_share_a_process() {
        let cases = json!([{"name": "a"}, {"name": "b", "id": "f::b"}, {"name": "c"}]);
        let tests = json!([
            {"name": "a", "command": "t"},
            {"name": "file", "command": "t", "runner": {"pytest": {"listed": 3}}, "cases": cases},
        ]);
        let plan = plan(tests, json!({"archs": ["sm_90"], "filter": "#|b|file"}));
        let [job] = &plan.jobs[..] else { panic!("{:?}", plan.jobs) };
        let ids = job.tests.iter().map(|test| (&*test.name, job.process.case_id(&test.name)));
        assert_eq!(ids.collect::<Vec<_>>(), [("a #2", "a"), ("b", "f::b")]);
    }

    #[test]
    fn mig_instances_never_make_up_a_set() {
        let tests =
            json!([{"name": "one", "command": "t"}, {"name": "two", "command": "t", "gpus": 2}]);
        let mut plan = plan(tests, json!({"archs": ["sm_90"]}));
        plan.confine_to(&[Card::new(&crate::DeviceId::new("MIG-1"), Arch::nvidia(9, 0), 9984); 2]);
        assert_eq!(jobs(&plan), ["one@sm_90"]);
        let reason = "needs 2 sm_90 GPUs, but this host has 2 x sm_90 MIG instance (9984 MiB)";
        assert_eq!((plan.decided[0].verdict, &*plan.decided[0].reason), (Verdict::Errored, reason));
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
