//! Busy, drained and unavailable GPUs, as `devices`, `exec` and `doctor` meet them.

use std::process::Command;

use serde_json::Value;

use crate::lab::{Lab, Ran, Running, results, wait_until};
use crate::pinning::with_fake_driver;

const SHOW_GPU: &str = "printenv CUDA_VISIBLE_DEVICES";

fn ids(lab: &Lab) -> Vec<String> {
    lab.devices().iter().map(|gpu| gpu["id"].as_str().unwrap().to_owned()).collect()
}

fn state(gpu: &Value) -> String {
    format!("{}: {}", gpu["state"].as_str().unwrap(), gpu["reason"].as_str().unwrap_or_default())
}

fn card(position: u32) -> String {
    format!("GPU-c0de{position:04x}-0000-4000-8000-000000000000")
}

/// The fake driver reads the lab's file `facts`.
fn on_fake(lab: &Lab, arguments: &str, gpus: &str) -> Command {
    let mut command = with_fake_driver(lab, arguments, gpus);
    command.env("FAKE_FACTS", lab.path("facts"));
    command
}

fn finish(command: &mut Command) -> Ran {
    Running::start(command).finish()
}

#[test]
fn of_four_gpus_two_cannot_be_opened_and_the_others_are_used() {
    let (lab, gpus) = (Lab::new(""), "90:denied,90,90:lost,90");
    let listed = finish(&mut on_fake(&lab, "devices --json", gpus)).expect(0).json();
    let states: Vec<String> = listed.as_array().unwrap().iter().map(state).collect();
    assert_eq!(states[..2], ["idle: ", "idle: "]);
    for (state, why) in states[2..4].iter().zip(["permission", "off the bus"]) {
        assert!(state.starts_with("unavailable") && state.contains(why), "{state}");
    }

    let meet = r#"touch "on-$CUDA_VISIBLE_DEVICES"; until [ "$(ls on-* | wc -l)" = 2 ]; do sleep 0.01; done"#;
    lab.suite("", &[("t", meet, ""); 4]);
    let ran = finish(&mut on_fake(&lab, "run --json -", gpus)).expect(0).says("is unavailable");
    for result in results(&ran.json()) {
        let used = &result["attempts"][0]["devices"][0];
        assert!(*used == card(1) || *used == card(3), "{used}");
    }
    finish(&mut on_fake(&lab, "doctor", gpus)).expect(3).says("off the bus").says("2 problems");
}

#[test]
fn devices_tells_a_stranger_from_a_test_a_desktop_and_a_lock_holder() {
    let (lab, gpus, me) = (Lab::new(""), "90,90,90,90,90", std::process::id());
    let list = || finish(&mut on_fake(&lab, "devices --json", gpus)).expect(0).json();
    let hold = "exec -- sh -c 'echo $$ > pid; exec sleep 600'";
    let _exec = Running::start(&mut on_fake(&lab, hold, gpus));
    let test = lab.await_line("pid");
    let lock = std::fs::File::open(list()[3]["lock_file"].as_str().unwrap()).unwrap();
    lock.lock().unwrap();
    lab.write(
        "facts",
        format!(
            "compute 0 500 {test}\ncompute 1 2048 {me}\ngraphics 2 90 {me}\ncompute 3 600 {me}\n\
             compute 4 500 {test}\n"
        ),
    );
    let states: Vec<String> = list().as_array().unwrap().iter().map(state).collect();
    assert!(states[0].starts_with("running: locked by gpulane (pid "), "{states:?}");
    assert!(!states[0].contains("used by"), "{states:?}");
    assert!(states[1].starts_with("busy: used by") && states[1].ends_with(", 2048 MiB)"));
    assert_eq!(states[2], "idle: ");
    assert!(states[3].starts_with("running") && states[3].contains(&format!("(pid {me},")));
    assert!(states[4].starts_with("busy: used by sleep"), "a test that left its own GPU");
}

#[test]
fn exec_passes_over_a_drained_gpu_and_says_why_when_none_is_left() {
    let lab = Lab::new("sm_90:2");
    let ids = ids(&lab);
    let chosen = || lab.gpulane(&format!("exec -- {SHOW_GPU}")).expect(0).stdout.trim().to_owned();
    let first = chosen();
    lab.gpulane(&format!("drain {first:.10} --reason 'new fan'")).expect(0);
    lab.gpulane("devices").says("drained: new fan (since 20");
    let second = chosen();
    assert!(first != second && ids.contains(&second));
    lab.gpulane("exec --gpus 2 -- true").expect(125).says("new fan");

    // Neither a lock that is held nor a wait that has begun hides it.
    let _held = lab.hold_gpu(ids.iter().position(|id| *id == second).unwrap());
    let waiting = lab.start("exec -- touch ran");
    wait_until("a ticket", || lab.path("locks/tickets").read_dir().unwrap().next().is_some());
    lab.write(&format!("locks/health/{second}.quarantine"), r#"{"reason": "Xid 79"}"#);
    waiting.finish().expect(125).says(&format!("{second} is quarantined: Xid 79"));
    lab.gpulane("devices").says("quarantined: Xid 79");
    assert!(!lab.path("ran").exists());

    lab.gpulane(&format!("resume {first}")).expect(0);
    assert_eq!(chosen(), first);
    lab.gpulane("drain GPU-").expect(2).says("more than one");
}

#[test]
fn a_test_keeps_its_lane_when_its_gpu_is_drained() {
    let lab = Lab::new("sm_90");
    lab.script("t", "gpulane drain $CUDA_VISIBLE_DEVICES && gpulane exec -- echo nested");
    lab.gpulane("exec -- ./t").expect(0).says("nested");
    lab.gpulane("exec -- true").expect(125);
}

#[test]
fn exec_waits_for_a_busy_gpu_but_not_for_a_neighbour_with_room() {
    let lab = Lab::new("sm_90");
    lab.gpulane("simulate GPU shared").expect(0);
    lab.gpulane("exec --wait 10ms -- true").expect(0);
    lab.gpulane("simulate GPU busy").expect(0);
    lab.gpulane("exec --wait 10ms -- true")
        .expect(125)
        .says("exclusive mode and held by simulated");
    lab.gpulane("simulate GPU healthy").expect(0);
    lab.gpulane("simulate GPU busy --for 700ms").expect(0);
    lab.gpulane("exec -- gpulane simulate GPU check").expect(0);
}

#[test]
fn exec_asks_the_driver_only_about_a_gpu_that_is_easily_blocked() {
    let me = std::process::id();
    let exec = format!("exec -- {SHOW_GPU}");
    for (gpus, facts) in [
        ("90:exclusive,90", format!("compute 0 600 {me}\n")),
        ("90,90", format!("compute 0 81800 {me}\nused 0 81800\n")),
    ] {
        let lab = Lab::new("");
        lab.write("facts", facts);
        finish(&mut on_fake(&lab, &exec, gpus)).expect(0).says(&card(1));
        let both = "exec --gpus 2 --wait 10ms -- true";
        finish(&mut on_fake(&lab, both, gpus)).expect(125).says(&format!("(pid {me},"));
        // Asking about the second would now turn it away.
        lab.write("facts", "lost 1\n");
        finish(&mut on_fake(&lab, both, gpus)).expect(0);
    }
}

#[test]
fn a_test_can_make_its_own_simulated_gpu_sick_but_no_real_one() {
    let lab = Lab::new("");
    let simulate = r#"gpulane simulate "$CUDA_VISIBLE_DEVICES""#;
    lab.script("t", &format!("{simulate} check && {simulate} sick || exit 9; {simulate} check"));
    let settings = "--simulate sm_90 --lock-dir elsewhere";
    lab.gpulane(&format!("exec {settings} -- ./t")).expect(1).says("CUDA error 719");
    lab.gpulane(&format!("doctor {settings}")).expect(3).says("is sick: a kernel gave a wrong");
    finish(&mut on_fake(&lab, "exec -- ./t", "90")).expect(9).says("only a simulated GPU");
}

#[test]
fn doctor_probes_each_free_gpu_and_fails_only_for_a_problem() {
    let lab = Lab::new("sm_90:2");
    let ids = ids(&lab);
    let _held = lab.hold_gpu(1);
    lab.gpulane(&format!("simulate {} sick", ids[1])).expect(0);
    lab.gpulane("doctor")
        .expect(0)
        .says(&format!("{} gave the right answer", ids[0]))
        .says(&format!("{} was skipped", ids[1]));
    lab.gpulane("doctor --probe-command 'echo too hot; false'").expect(3).says("too hot");
    lab.gpulane("doctor --database missing/folder/db").expect(3).says("--database");
    finish(lab.command("doctor").env("CUDA_VISIBLE_DEVICES", "")).expect(3).says("hides 2 of 2");
    finish(lab.command("doctor").env("GPULANE_XID", "109=bad")).expect(2).says("109=hardware");
    lab.write("file", "");
    lab.gpulane("doctor --lock-dir file").expect(3).says("install -d");

    lab.gpulane(&format!("simulate {} hung", ids[0])).expect(0);
    lab.gpulane("doctor --probe-timeout 200ms").expect(3).says("did not finish within 200ms");
}

#[test]
fn doctor_names_the_driver_or_says_that_there_is_none() {
    let lab = Lab::new("");
    let doctor = || on_fake(&lab, "doctor", "90");
    finish(&mut doctor()).expect(0).says("nvidia 580.00.01").says("right answer").says("mps");
    finish(doctor().env("FAKE_NVML_INIT", "9")).expect(3).says("driver is not loaded");
}
