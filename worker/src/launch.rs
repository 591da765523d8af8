//! From a job and its GPUs to the exact process to start.

use std::path::{Path, PathBuf};

use gpulane_devices::{Gpu, pin_environment};
use gpulane_model::{Command, Runner};

use crate::backlog::Job;
use crate::ctest;
use crate::supervisor::Launch;

pub(crate) const SHELL: &str = "/bin/sh";

/// Without it, an OpenMP test that finds no GPU runs on the host and passes.
pub(crate) const OFFLOAD_POLICY: &str = "OMP_TARGET_OFFLOAD";

/// Changes to the worker's own environment, in order. `None` removes a variable.
pub(crate) type Environment = Vec<(String, Option<String>)>;

/// What a process would see after these changes.
pub(crate) fn value_in(changes: &[(String, Option<String>)], name: &str) -> Option<String> {
    match changes.iter().rfind(|(changed, _)| changed == name) {
        Some((_, value)) => value.clone(),
        None => std::env::var(name).ok(),
    }
}

/// `root` is the folder that relative paths start from.
pub(crate) fn launch_for(job: &Job, gpus: &[&Gpu], root: &Path) -> Launch {
    let (process, context) = (&job.assignment.process, &*job.context);
    let arch = job.assignment.need.arch.to_string();
    let fill = |text: &String| text.replace("{arch}", &arch);
    let cwd = process.cwd.as_ref().or(context.cwd.as_ref());
    let cwd = cwd.map_or_else(|| root.to_owned(), |cwd| locate(root, &fill(cwd)));

    let loader = if gpus.is_empty() { &[] } else { context.loader_for(job.assignment.need.arch) };
    let mut words: Vec<String> = loader.iter().map(fill).collect();
    if let Runner::LlvmLibc { loader, loader_args } = &process.runner {
        words.extend(loader.clone().filter(|_| words.is_empty()));
        words.extend_from_slice(loader_args);
    }
    anchor_program(&mut words, root);
    let (mut own_words, shell_line) = match &process.command {
        // CTest's words are the project's own, such as a Python f-string.
        Command::Words(own) if process.runner.ctest_rules().is_some() => (own.clone(), None),
        Command::Words(own) => (own.iter().map(fill).collect(), None),
        Command::Shell(line) => {
            let line = fill(line);
            (plain_words(&line), Some(format!("{}{line}", quoted_prefix(&words))))
        }
    };
    anchor_program(&mut own_words, if shell_line.is_some() { &cwd } else { root });
    let image = match &process.command {
        Command::Words(_) => {
            own_words.first().filter(|w| !words.is_empty() && w.starts_with('/')).map(PathBuf::from)
        }
        Command::Shell(line) => first_program(&fill(line)).map(|program| locate(&cwd, program)),
    };
    match &shell_line {
        Some(line) if own_words.is_empty() => words = vec![SHELL.into(), "-c".into(), line.clone()],
        _ => words.append(&mut own_words),
    }

    let mut env = vec![("GPULANE_ARCH".to_owned(), Some(arch.clone()))];
    if let [test] = &job.assignment.tests[..] {
        env.push(("GPULANE_TEST".into(), Some(test.clone())));
    }
    env.push(("PWD".into(), Some(cwd.to_string_lossy().into_owned())));
    if !gpus.is_empty() && std::env::var_os(OFFLOAD_POLICY).is_none() {
        env.push((OFFLOAD_POLICY.into(), Some("MANDATORY".into())));
    }
    let declared = context.env.iter().chain(&process.env);
    env.extend(declared.map(|(name, value)| (name.clone(), Some(fill(value)))));
    let pin = pin_environment(gpus, context.pin);
    if let Some(rules) = process.runner.ctest_rules() {
        ctest::change_environment(&mut env, rules, &pin);
    }
    env.extend(pin.into_iter().map(|(name, value)| (name.to_owned(), value)));

    let mut checks = process.checks.clone().or(&context.checks);
    checks.reference_output = (checks.reference_output.as_ref())
        .map(|path| locate(root, &fill(path)).to_string_lossy().into_owned());
    let mut words = words.into_iter();
    Launch {
        program: words.next().unwrap_or_default().into(),
        args: words.collect(),
        cwd,
        env,
        timeout_ms: process.timeout_ms,
        checks,
        shell_line,
        image,
        enclosure: None,
        runner: process.runner.clone(),
        marker: None,
        keeps_locks: false,
    }
}

fn locate(folder: &Path, path: &str) -> PathBuf {
    folder.join(path).components().collect()
}

/// A program named by a path is made absolute. A bare name is left for PATH.
fn anchor_program(words: &mut [String], folder: &Path) {
    if let Some(program) = words.first_mut().filter(|program| program.contains('/')) {
        *program = locate(folder, program).to_string_lossy().into_owned();
    }
}

/// The words of a line that a shell would only split and execute, else none. Starting the shell
/// would double the cost of a very short test.
fn plain_words(line: &str) -> Vec<String> {
    let is_plain = first_program(line).is_some() && line.chars().all(is_literal);
    if is_plain { line.split_whitespace().map(str::to_owned).collect() } else { Vec::new() }
}

/// A line's first word, if that is plainly a path.
fn first_program(line: &str) -> Option<&str> {
    let is_path =
        |word: &&str| word.contains('/') && !word.contains('=') && word.chars().all(is_literal);
    line.split_whitespace().next().filter(is_path)
}

fn is_literal(character: char) -> bool {
    character.is_alphanumeric() || " _-./+,:@=".contains(character)
}

fn quoted_prefix(words: &[String]) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    words.iter().flat_map(|word| quoter.quote(word)).map(|word| format!("{word} ")).collect()
}

#[cfg(test)]
mod tests {
    use gpulane_devices::{Inventory, Masks};
    use serde_json::{Value, json};

    use super::*;

    fn launch(context: Value, command: Value, gpus: usize) -> Launch {
        let assignment = json!({
            "attempt": {"run": 1, "job": 0, "fence": 1},
            "need": {"arch": "sm_90", "gpus": gpus, "memory_mib": 0},
            "predicted_ms": 1, "tests": ["t"], "process": {"command": command, "timeout_ms": 1},
        });
        let job = Job {
            assignment: serde_json::from_value(assignment).unwrap(),
            context: serde_json::from_value(context).unwrap(),
        };
        let host = Inventory::discover(Some(&"sm_90".parse().unwrap())).visible(&Masks::default());
        launch_for(&job, &host.gpus.iter().take(gpus).collect::<Vec<_>>(), Path::new("/my suite"))
    }

    fn argv(launch: &Launch) -> Vec<&str> {
        let args = launch.args.iter().map(String::as_str);
        [launch.program.to_str().unwrap()].into_iter().chain(args).collect()
    }

    #[test]
    fn an_arrays_program_starts_from_the_suite_and_a_strings_from_the_working_folder() {
        let context = || json!({"cwd": "out/{arch}"});
        let array = launch(context(), json!(["./{arch}/t", "a b", "x/y"]), 1);
        assert_eq!(argv(&array), ["/my suite/sm_90/t", "a b", "x/y"]);
        assert_eq!(array.cwd, Path::new("/my suite/out/sm_90"));
        assert_eq!(
            argv(&launch(context(), json!("./t -n=1"), 1)),
            ["/my suite/out/sm_90/t", "-n=1"]
        );
    }

    #[test]
    fn anything_that_a_shell_would_interpret_gets_one() {
        for line in
            ["true", "./t *", "./t $A", "A=b/c ./t", "./t ~", "./t #c", "./a\n./b", "./t 'a'"]
        {
            assert_eq!(argv(&launch(json!({}), json!(line), 1)), [SHELL, "-c", line]);
        }
    }

    #[test]
    fn the_most_specific_loader_goes_before_gpu_tests_only() {
        let context = || json!({"loader": {"nvidia": ["any"], "sm_90": ["bin/load", "-t", "1"]}});
        let array = launch(context(), json!(["b/t"]), 1);
        assert_eq!(argv(&array), ["/my suite/bin/load", "-t", "1", "/my suite/b/t"]);
        assert_eq!(array.image.as_deref(), Some(Path::new("/my suite/b/t")));
        let piped = launch(context(), json!("b/t | wc"), 1);
        assert_eq!(argv(&piped)[2], "'/my suite/bin/load' -t 1 b/t | wc");
        assert_eq!(argv(&launch(context(), json!(["b/t"]), 0)), ["/my suite/b/t"]);
    }
}
