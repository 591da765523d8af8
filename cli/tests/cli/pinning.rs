//! Which GPUs gpulane may use, and which its tests see.

use std::collections::HashMap;
use std::process::Command;

use gpulane_devices::{Inventory, Masks};
use serde_json::Value;

use crate::lab::{Lab, Running, exists, result, results};

fn ids(devices: &[Value]) -> Vec<&str> {
    devices.iter().map(|device| device["id"].as_str().unwrap()).collect()
}

/// Runs `env` as several tests, and returns each one's GPUs and environment.
fn environments(
    lab: &Lab,
    options: &str,
    inherited: &[(&str, &str)],
) -> Vec<(Vec<String>, HashMap<String, String>)> {
    lab.suite(options, &[("env", "env; sleep 0.05", ""); 6]);
    let mut command = lab.command("run --json -");
    let report = Running::start(command.envs(inherited.iter().copied())).finish().expect(0).json();
    let seen = |result: &Value| {
        let log = lab
            .gpulane(&format!("logs last {} --arch {}", result["test"], result["arch"]))
            .expect(0);
        let pairs = log.stdout.lines().filter_map(|line| line.split_once('='));
        let granted = serde_json::from_value(result["attempts"][0]["devices"].clone()).unwrap();
        (granted, pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    };
    results(&report).iter().map(seen).collect()
}

#[test]
fn an_inherited_cuda_mask_is_honoured() {
    let lab = Lab::new("sm_90:8");
    let devices = lab.devices();
    let all = ids(&devices);
    for (mask, allowed) in [("4,5,6", &all[4..7]), (&all[2][..12], &all[2..3])] {
        for (granted, env) in environments(&lab, "", &[("CUDA_VISIBLE_DEVICES", mask)]) {
            assert!(allowed.contains(&granted[0].as_str()), "{mask}: {granted:?}");
            assert_eq!(env["CUDA_VISIBLE_DEVICES"], granted[0]);
        }
    }
    let none = Running::start(lab.command("run").env("CUDA_VISIBLE_DEVICES", "")).finish();
    none.expect(3).says("no GPU").says("CUDA_VISIBLE_DEVICES");
}

#[test]
fn every_mask_in_a_tests_environment_leaves_exactly_its_gpu() {
    for (gpus, inherited) in
        [("gfx942:3", &[("HIP_VISIBLE_DEVICES", "1")][..]), ("sm_90:2,gfx942:2", &[])]
    {
        let lab = Lab::new(gpus);
        let host = Inventory::discover(Some(&gpus.parse().unwrap()));
        for (granted, env) in environments(&lab, "", inherited) {
            let masks: Masks =
                env.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
            let left: Vec<String> =
                host.visible(&masks).gpus.iter().map(|gpu| gpu.id.to_string()).collect();
            assert_eq!(left, granted);
            assert!(inherited.is_empty() || granted == ids(&lab.devices())[1..2]);
        }
    }
}

#[test]
fn a_suite_can_be_pinned_by_index() {
    let lab = Lab::new("sm_90:3");
    let devices = lab.devices();
    for (granted, env) in environments(&lab, "pin = 'index'", &[]) {
        assert_eq!(env["CUDA_DEVICE_ORDER"], "PCI_BUS_ID");
        assert_eq!(
            granted[0],
            ids(&devices)[env["CUDA_VISIBLE_DEVICES"].parse::<usize>().unwrap()]
        );
    }
}

#[test]
fn a_test_that_picks_its_own_gpu_is_refused() {
    let lab = Lab::new("sm_90:2");
    lab.suite("", &[("t", "true", "env = { CUDA_VISIBLE_DEVICES = '0' }")]);
    lab.gpulane("run").expect(2).says("gpulane.toml:5").says("off the GPU that it has locked");
    lab.write("list.txt", "true\nCUDA_VISIBLE_DEVICES=0 ./t\n")
        .gpulane("run list.txt")
        .expect(2)
        .says("list.txt:2");
}

#[test]
fn a_host_only_step_sees_no_gpu_and_needs_no_lock() {
    let lab = Lab::new("sm_90");
    let _held = lab.hold_gpu(0);
    let sees_none =
        r#"test "${CUDA_VISIBLE_DEVICES-x}${ROCR_VISIBLE_DEVICES-x}${OMP_TARGET_OFFLOAD-}" = """#;
    lab.suite("", &[("host", sees_none, "gpus = 0")]);
    assert_eq!(result(&lab.run("", 0), "host")["attempts"][0]["devices"], serde_json::json!([]));
}

#[test]
fn openmp_may_not_fall_back_to_the_host_unless_the_caller_or_suite_says_so() {
    let lab = Lab::new("sm_90");
    let policy = |options, inherited| {
        environments(&lab, options, inherited)[0].1["OMP_TARGET_OFFLOAD"].clone()
    };
    assert_eq!(policy("", &[]), "MANDATORY");
    assert_eq!(policy("", &[("OMP_TARGET_OFFLOAD", "DEFAULT")]), "DEFAULT");
    assert_eq!(policy("env = { OMP_TARGET_OFFLOAD = 'DISABLED' }", &[]), "DISABLED");
}

#[test]
fn the_callers_environment_reaches_tests_but_not_the_store_and_a_token_reaches_neither() {
    let lab = Lab::new("sm_90");
    lab.suite("", &[("t", r#"test ${#PRIVATE} = 12 && test -z "$GPULANE_TOKEN""#, "")]);
    let mut command = lab.command("run");
    Running::start(command.env("PRIVATE", "hush-hush-42").env("GPULANE_TOKEN", "t"))
        .finish()
        .expect(0);
    let stored = std::fs::read(lab.path("data/gpulane.db")).unwrap();
    assert!(!stored.windows(12).any(|bytes| bytes == b"hush-hush-42"));
}

/// A lab whose NVIDIA driver is a stand-in written in C, and a command that uses it.
pub fn with_fake_driver(lab: &Lab, arguments: &str, gpus: &str) -> Command {
    let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/../devices/tests/fakes");
    for (library, source) in [("libnvidia-ml.so.1", "nvml.c"), ("libcuda.so.1", "cuda.c")] {
        if !lab.path(library).exists() {
            let mut cc = lab.program("cc");
            cc.args(["-shared", "-fPIC", "-o", library]).arg(format!("{sources}/{source}"));
            Running::start(&mut cc).finish().expect(0);
        }
    }
    let mut command = lab.command(arguments);
    command
        .env("LD_LIBRARY_PATH", lab.path(""))
        .env("FAKE_GPUS", gpus)
        .env("ROCR_VISIBLE_DEVICES", "");
    command.env("FAKE_CUDA_LOG", lab.path("cuda.log"));
    command
}

#[test]
fn with_no_gpu_nothing_is_simulated_and_nothing_runs() {
    let lab = Lab::new("");
    lab.suite("", &[("t", "touch ran", "")]);
    let mut command = with_fake_driver(&lab, "run", "90");
    Running::start(command.env("FAKE_NVML_INIT", "9"))
        .finish()
        .expect(3)
        .says("no GPU")
        .says("--simulate");
    assert!(!lab.path("ran").exists());
}

#[test]
fn the_driver_is_kept_warm_on_each_gpu_in_use_and_only_during_the_run() {
    let lab = Lab::new("");
    let wait_for_holder =
        r#"until test "$(grep -c "$CUDA_VISIBLE_DEVICES" cuda.log)" = 2; do sleep 0.01; done"#;
    lab.suite("", &[("t", wait_for_holder, ""); 4]);
    let report = Running::start(&mut with_fake_driver(&lab, "run --arch sm_90 --json -", "90,80"))
        .finish()
        .expect(0)
        .json();
    assert_eq!(report["simulated"], false);
    let log = lab.read("cuda.log");
    assert_eq!(log.lines().count(), 2, "one holder and one probe: {log}");
    for (pid, gpu) in log.lines().filter_map(|line| line.split_once(' ')) {
        assert_eq!(gpu, results(&report)[0]["attempts"][0]["devices"][0]);
        assert!(!exists(pid));
    }
}
