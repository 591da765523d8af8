//! From CTest's tests to ours.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use gpulane_model::{Command, CtestRules, Runner, Test, TimeoutAfterMatch, TimeoutSignal, limits};

use super::build_tree::{BuildTree, timeout_of};
use super::listed::{ListedTest, Properties};
use super::resources::{self, Scripts};
use super::{environment, pattern};
use crate::build_fit::code_of;
use crate::discovery::{ARCH, DiscoveryError, Search};

pub(crate) fn expand(search: &Search) -> Result<Vec<Test>, DiscoveryError> {
    let rule = search.rule;
    let per_arch = rule.path.contains(ARCH);
    let config = search.options.build_config.or(rule.build_config.as_deref());
    let mut tests = Vec::new();
    for archs in search.archs.chunks(if per_arch { 1 } else { search.archs.len() }) {
        let fill = |text: &String| text.replace(ARCH, &archs[0].to_string());
        let tree = BuildTree::new(search.root.join(fill(&rule.path)).components().collect());
        let mut tool: Vec<String> = rule.tool.iter().map(fill).collect();
        if let Some(program) = tool.first_mut() {
            *program = search.program(program).to_string_lossy().into_owned();
        }
        let has_tests = tree.folder.join(BuildTree::TEST_FILE).is_file();
        let mut listed = if has_tests { tree.list(&tool, config)? } else { Vec::new() };
        if listed.is_empty() {
            let reason = format!("ctest finds no tests in {}", tree.folder.display());
            tests.push(search.errored(&rule.path, archs.to_vec(), reason));
            continue;
        }
        let mut archs = archs.to_vec();
        if !per_arch {
            let fit =
                search.fit(programs(&listed, &tree.folder).iter().map(|p| code_of(p)).collect())?;
            tests.extend(fit.misfits.map(|(archs, why)| search.errored(&rule.path, archs, why)));
            archs = fit.archs;
        }
        drop_fixture_dependencies(&mut listed);
        listed.sort_by(|a, b| b.properties.cost.total_cmp(&a.properties.cost));
        let mut scripts = Scripts::default();
        for one in listed.iter().filter(|_| !archs.is_empty()) {
            let mut test = test_of(search, one, &tree.folder, &mut scripts);
            test.archs.clone_from(&archs);
            if archs.len() > 1 {
                test.build_tree.get_or_insert_with(|| rule.path.clone());
            }
            tests.extend(search.keeps(&test.name).then_some(test));
        }
    }
    Ok(tests)
}

/// Besides each test's program, the tree's files that it hands to a launcher.
fn programs(listed: &[ListedTest], tree: &Path) -> BTreeSet<PathBuf> {
    let mut programs = BTreeSet::new();
    for test in listed.iter().filter(|test| !test.properties.disabled) {
        let values = test.command.iter().filter_map(|word| word.rsplit('=').next()).map(Path::new);
        let in_tree = values.filter(|path| path.starts_with(tree)).map(Path::to_owned);
        programs.extend(test.command.first().map(PathBuf::from).into_iter().chain(in_tree));
    }
    programs
}

/// CTest repeats a fixture's order in `DEPENDS`, once for each pair of tests.
fn drop_fixture_dependencies(listed: &mut [ListedTest]) {
    let mut fixtures: HashMap<String, [Vec<String>; 2]> = HashMap::new();
    for ListedTest { name, properties, .. } in &*listed {
        let [sets_up, requires] = fixtures.entry(name.clone()).or_default();
        sets_up.extend_from_slice(&properties.fixtures_setup);
        requires.extend_from_slice(&properties.fixtures_required);
    }
    for test in listed {
        let Properties { depends, fixtures_required, fixtures_cleanup, .. } = &mut test.properties;
        depends.retain(|name| {
            fixtures.get(name).is_some_and(|[sets_up, requires]| {
                !sets_up.iter().any(|fixture| fixtures_required.contains(fixture))
                    && !sets_up
                        .iter()
                        .chain(requires)
                        .any(|fixture| fixtures_cleanup.contains(fixture))
            })
        });
    }
}

fn test_of(search: &Search, listed: &ListedTest, tree: &Path, scripts: &mut Scripts) -> Test {
    let (rule, properties) = (search.rule, &listed.properties);
    let name_of = |name: &String| search.name(&format!("{}{name}", rule.prefix));
    // A command that is refused is not kept, since it would make the whole suite invalid.
    let mut test = rule.test(name_of(&listed.name), Command::Shell("false".into()));
    test.skip_reason = properties.disabled.then(|| "DISABLED".to_owned());
    test.labels.extend_from_slice(&properties.labels);
    test.depends.extend(properties.depends.iter().map(name_of));
    // Two trees may give one name to different fixtures. A lock is the same everywhere.
    let scoped = |fixture: &String| format!("{}{fixture}", rule.prefix);
    test.fixtures_setup.extend(properties.fixtures_setup.iter().map(scoped));
    test.fixtures_required.extend(properties.fixtures_required.iter().map(scoped));
    test.fixtures_cleanup.extend(properties.fixtures_cleanup.iter().map(scoped));
    test.resource_lock.extend_from_slice(&properties.resource_lock);
    test.run_serial |= properties.run_serial;
    test.error_reason = add_process(&mut test, search, listed, tree, scripts).err();
    test
}

fn add_process(
    test: &mut Test,
    search: &Search,
    listed: &ListedTest,
    tree: &Path,
    scripts: &mut Scripts,
) -> Result<(), String> {
    let (properties, mut words) = (&listed.properties, listed.command.clone());
    let cwd = tree.join(&properties.working_directory);
    let program = words.first_mut().filter(|program| *program != "NOT_AVAILABLE");
    let program = program.ok_or("ctest cannot find its program; build it, or check -C")?;
    if program.contains('/') {
        *program = cwd.join(&program).to_string_lossy().into_owned();
    }
    environment::check_command(&words)?;

    let pattern = |patterns| pattern::any_of(patterns).map_err(|error| error.to_string());
    let mut rules = CtestRules {
        will_fail: properties.will_fail,
        ignores_exit_code: !properties.pass_regular_expression.is_empty(),
        required_files: properties.required_files.clone(),
        skip_if_unfit: properties.resource_error_action == "SKIP",
        is_gtest_case: words.iter().any(|word| word.starts_with("--gtest_filter=")),
        timeout_signal: properties.timeout_signal_name.clone().map(|name| TimeoutSignal {
            name,
            grace_ms: (properties.timeout_signal_grace_period.unwrap_or(1.0) * 1000.0) as u16,
        }),
        ..CtestRules::default()
    };
    if let Some(after) = &properties.timeout_after_match {
        let timeout_ms = timeout_of(after.timeout).as_ms();
        rules.timeout_after_match =
            pattern(&after.regex)?.map(|pattern| TimeoutAfterMatch { pattern, timeout_ms });
    }
    let gpus_by_mask = environment::apply(properties, test, &mut rules)?;
    let (groups, gpus) = resources::allocate(&properties.resource_groups, search.rule.gpu_slots);
    if gpus > limits::GPUS_PER_TEST {
        return Err(format!("its RESOURCE_GROUPS come to {gpus} GPUs; set `gpu_slots`"));
    }
    if gpus > 0 {
        rules.resource_ids =
            search.rule.resource_ids.unwrap_or_else(|| scripts.ids_for(&words, &cwd));
    }
    // Of any other resource, the host is taken to have one.
    let others = groups.iter().flatten().filter(|allocation| allocation.gpu.is_none());
    test.resource_lock.extend(others.map(|allocation| format!("resource {}", allocation.resource)));
    rules.resource_groups = groups;

    test.gpus = Some(gpus).filter(|gpus| *gpus > 0).or(gpus_by_mask).or(test.gpus);
    // A neighbour that makes it fail would make it pass.
    test.alone |= rules.will_fail;
    test.timeout = properties.timeout.map(timeout_of).or(test.timeout);
    test.skip_exit_code =
        properties.skip_return_code.and_then(|code| code.try_into().ok()).or(test.skip_exit_code);
    test.pass_pattern = pattern(&properties.pass_regular_expression)?.or(test.pass_pattern.take());
    test.fail_pattern = pattern(&properties.fail_regular_expression)?.or(test.fail_pattern.take());
    test.skip_pattern = pattern(&properties.skip_regular_expression)?.or(test.skip_pattern.take());
    test.cwd.get_or_insert_with(|| cwd.to_string_lossy().into_owned());
    test.command = Command::Words(words);
    test.runner = Runner::Ctest(Box::new(rules));
    Ok(())
}
