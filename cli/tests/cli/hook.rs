//! `gpulane exec` and the hook: a command cannot tell that they are there, but for its pin.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::lab::{CLAIM, GPULANE, Lab, Running, exists, kill, result, verdicts, wait_until};

/// Fails if `$1` others have its GPU, and notes how many had.
const CROWD: &str = r#"mkdir -p on; touch on/$$; sleep 0.1; n=$(ls on | wc -l); rm on/$$
    echo $n >> crowds; test $n -le $1"#;

/// Has a child in another session, which has let go of the lock.
const STUBBORN: &str = r#"trap '' TERM
    setsid bash -c 'for fd in $(seq 3 20); do eval "exec $fd>&-"; done; exec sleep 600' &
    sleep 0.1; echo $$ $! $PPID > pids; sleep 600"#;
const AFTER_STUBBORN: &str = r#"read test child rest < pids
    for pid in $test $child; do grep -qs ') [^Z]' /proc/$pid/stat && exit 1; done; exit 0"#;

fn lab_with_hook(gpus: &str, options: &str) -> Lab {
    let lab = Lab::new(gpus);
    lab.gpulane(&format!("hook -o hook {options}")).expect(0);
    lab
}

/// With no variable but PATH, as lit calls it.
fn hook(lab: &Lab, words: &[&str]) -> Command {
    let mut command = lab.program(lab.path("hook"));
    command.env_clear().env("PATH", std::env::var("PATH").unwrap()).args(words);
    command
}

fn id(lab: &Lab, gpu: usize) -> String {
    lab.devices()[gpu]["id"].as_str().unwrap().to_owned()
}

fn await_tickets(lab: &Lab, count: usize) {
    let is_ticket = |entry: &fs::DirEntry| !entry.file_name().to_string_lossy().starts_with('.');
    let tickets = || lab.path("locks/tickets").read_dir().unwrap().flatten().filter(is_ticket);
    wait_until("tickets", || tickets().count() == count);
}

#[test]
fn arguments_streams_and_the_exit_code_pass_through_and_nothing_is_added() {
    let lab = lab_with_hook("sm_90", "");
    lab.script("t", r#"printf '[%s]' "$@"; cat; echo said >&2; cat <&7; exit 201"#);
    lab.write("in", b"\xff\0in").write("seven", "7");
    for start in ["./hook", "gpulane exec", "gpulane --simulate sm_80 exec --"] {
        let line = format!(
            r#"{start} ./t '' 'a b' --arch -- --no-parallelism "$(printf '\377')" <in 7<seven"#
        );
        let ran = Running::start(lab.program("sh").args(["-c", &line])).finish().expect(201);
        assert_eq!(ran.raw_stdout, b"[][a b][--arch][--][--no-parallelism][\xff]\xff\0in7");
        assert_eq!(ran.stderr, "said\n");
    }
}

#[test]
fn the_environment_gains_only_the_pin() {
    let lab = lab_with_hook("sm_90:2", "");
    let _first = lab.hold_gpu(0);
    let ran = Running::start(hook(&lab, &["env"]).env("odd-name", "é")).finish().expect(0);
    let variables: Vec<_> = ran.stdout.lines().filter(|line| !line.starts_with("PATH=")).collect();
    let pin = format!("CUDA_VISIBLE_DEVICES={}", id(&lab, 1));
    assert_eq!(variables, [&pin, "ROCR_VISIBLE_DEVICES=", "odd-name=é"]);
    lab.gpulane("exec --pin index -- sh -c 'test $CUDA_VISIBLE_DEVICES = 1'").expect(0);
}

#[test]
fn a_signal_ends_the_hook_as_it_ended_the_command() {
    let lab = lab_with_hook("sm_90", "");
    for signal in [Signal::SEGV, Signal::ABORT, Signal::KILL, Signal::PIPE, Signal::TERM] {
        let suicide = format!("ulimit -c 0; kill -{} $$", signal.as_raw());
        let output = hook(&lab, &["sh", "-c", &suicide]).output().unwrap();
        assert_eq!((output.status.signal(), &*output.stderr), (Some(signal.as_raw()), &b""[..]));
    }
}

#[test]
fn the_command_inherits_ignored_signals_and_blocks_none() {
    let lab = lab_with_hook("sm_90", "");
    let show = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
    for ignored in ["HUP", "PIPE"] {
        let line = format!("trap '' {ignored}; {show} > bare; ./hook {show} > hooked");
        Running::start(lab.program("sh").args(["-c", &line])).finish().expect(0);
        assert_eq!(lab.read("hooked"), lab.read("bare"), "{ignored}");
    }
}

#[test]
fn a_signal_reaches_the_command_once_whether_it_is_for_the_hook_or_its_group() {
    let lab = lab_with_hook("sm_90", "");
    lab.script(
        "t",
        "trap 'echo USR2 >> got' USR2; trap 'echo USR1 >> got' USR1; trap 'exit 7' TERM
        cut -d' ' -f4 /proc/$PPID/stat > front; while :; do sleep 0.01 & wait; done",
    );
    let running = Running::start(&mut hook(&lab, &["./t"]));
    let front = lab.await_line("front");
    let children = format!("/proc/{front}/task/{front}/children");
    wait_until("the hook to settle", || {
        fs::read_to_string(&children).unwrap().split_whitespace().count() == 2
    });
    // Stopped, the hook cannot pass it on so early that the two merge into one.
    kill(&front, Signal::STOP);
    running.signal(Signal::USR2);
    lab.await_line("got");
    kill(&front, Signal::CONT);
    kill(&front, Signal::USR1);
    wait_until("the second signal", || lab.read("got").contains("USR1"));
    kill(&front, Signal::TERM);
    running.finish().expect(7);
    assert_eq!(lab.read("got"), "USR2\nUSR1\n");
}

#[test]
fn whichever_process_is_killed_the_command_is_gone_before_the_gpu_is_free() {
    for victim in ["front", "group", "keeper"] {
        let lab = lab_with_hook("sm_90", "");
        let doomed = Running::start(&mut hook(&lab, &["sh", "-c", STUBBORN]));
        let pids = lab.await_line("pids");
        let keeper = pids.rsplit(' ').next().unwrap();
        let next = Running::start(&mut hook(&lab, &["sh", "-c", AFTER_STUBBORN]));
        await_tickets(&lab, 1);
        match victim {
            "front" => drop(doomed),
            "group" => doomed.signal(Signal::KILL),
            _ => {
                kill(keeper, Signal::KILL);
                doomed.finish().expect(125).says("was killed");
            }
        }
        next.finish().expect(0);
    }
}

#[test]
fn leftovers_are_killed_in_silence_but_not_the_callers_own_children() {
    let lab = lab_with_hook("sm_90", "");
    lab.script("t", "sleep 600 & echo $! > near; setsid sleep 600 & echo $! > far");
    let line = "sleep 600 & echo $! > callers; exec ./hook ./t";
    let ran = Running::start(lab.program("sh").args(["-c", line])).finish().expect(0);
    assert_eq!(ran.stdout + &ran.stderr, "");
    assert!(!exists(&lab.await_line("near")) && !exists(&lab.await_line("far")));
    let callers = lab.await_line("callers");
    let state = fs::read_to_string(format!("/proc/{callers}/stat")).unwrap();
    kill(&callers, Signal::KILL);
    assert!(state.contains("(sleep) S"), "{state}");
}

#[test]
fn the_timeout_starts_when_the_gpu_is_granted_and_ends_the_whole_tree() {
    let lab = Lab::new("sm_90");
    let held = lab.hold_gpu(0);
    let patient = lab.start("exec --timeout 1s true");
    await_tickets(&lab, 1);
    std::thread::sleep(std::time::Duration::from_millis(1200));
    held.unlock().unwrap();
    patient.finish().expect(0);

    lab.script("t", STUBBORN).script("after", AFTER_STUBBORN);
    lab.gpulane("exec --timeout 2s ./t").expect(124).says("timed out after 2s");
    lab.await_line("pids");
    lab.gpulane("exec --wait 1ms ./after").expect(0);
}

#[test]
fn its_own_failures_are_125_and_are_recorded_beside_the_hook() {
    let lab = lab_with_hook("sm_90:2,gfx942", "--arch sm_80");
    for (options, message) in [
        ("--arch sm_80 true", "asks for sm_80, but this host has 2 x sm_90, 1 x gfx942"),
        ("--gpus 3 true", "--gpus asks for 3"),
        ("--gpus 0 true", "--gpus"),
        ("--timeout 0s true", "--timeout"),
        ("--simulate nonsense true", "--simulate"),
        ("--frobnicate true", "--frobnicate"),
        ("", "COMMAND"),
        ("./missing", "./missing does not exist"),
        ("--loader cat ./missing", "./missing does not exist"),
    ] {
        lab.gpulane(&format!("exec {options}")).expect(125).says(message);
    }
    let _held = lab.hold_gpu(2);
    lab.gpulane("exec --arch gfx942 --wait 50ms true").expect(125).says("waited 50ms");
    let masked = Running::start(lab.command("exec true").env("CUDA_VISIBLE_DEVICES", ""));
    masked.finish().expect(125).says("hides 2 of 2");

    Running::start(&mut hook(&lab, &["true"])).finish().expect(125);
    assert!(lab.read("hook.faults").contains("asks for sm_80"));
    lab.gpulane("hook -o hook").expect(0);
    assert!(!lab.path("hook.faults").exists());
}

#[test]
fn calls_take_turns_on_every_gpu_and_in_sets() {
    let lab = lab_with_hook("sm_90:2,gfx942", "");
    lab.script("claim", CLAIM);
    let mut calls: Vec<_> = (0..9).map(|_| Running::start(&mut hook(&lab, &["./claim"]))).collect();
    calls.extend([lab.start("exec --gpus 2 ./claim"), lab.start("exec --gpus 2 ./claim")]);
    calls.into_iter().for_each(|call| _ = call.finish().expect(0));
    let pair = lab.gpulane("exec --gpus 2 printenv CUDA_VISIBLE_DEVICES").expect(0).stdout;
    assert_eq!(pair, format!("{},{}\n", id(&lab, 0), id(&lab, 1)));
}

#[test]
fn a_shared_gpu_fills_to_its_width_and_no_parallelism_takes_it_whole() {
    let lab = lab_with_hook("sm_90", "--share 3");
    lab.script("crowd", CROWD);
    lab.script("meet", "echo >> here; until test $(wc -l < here) = 3; do sleep 0.01; done");
    let alone = ["--no-parallelism", "./crowd", "1"];
    for (words, count) in [(&["./meet"][..], 3), (&["./crowd", "3"], 9)] {
        let mut calls: Vec<_> =
            (0..count).map(|_| Running::start(&mut hook(&lab, words))).collect();
        calls.extend((count > 3).then(|| Running::start(&mut hook(&lab, &alone))));
        calls.into_iter().for_each(|call| _ = call.finish().expect(0));
    }
}

#[test]
fn no_parallelism_reaches_only_loaders_that_know_it() {
    let lab = Lab::new("sm_90");
    lab.script("old/nvptx-loader", r#"echo "$@""#).script("new/llvm-gpu-loader", r#"echo "$@""#);
    std::os::unix::fs::symlink("llvm-gpu-loader", lab.path("new/nvptx-loader")).unwrap();
    lab.write("image", "");
    for (loader, kept) in [
        ("old/nvptx-loader", "--no-parallelism "),
        ("new/llvm-gpu-loader", ""),
        ("new/nvptx-loader", ""),
    ] {
        lab.gpulane(&format!("hook -o hook --loader {loader}")).expect(0);
        let words = ["--no-parallelism", "--threads", "2", "../image", "--no-parallelism"];
        let ran = Running::start(hook(&lab, &words).current_dir(lab.path("old"))).finish();
        assert_eq!(ran.expect(0).stdout, format!("{kept}--threads 2 ../image --no-parallelism\n"));
    }
}

/// The header of an AMDGPU code object (version 5) for the processor with this number.
fn amdgpu_image(processor: u8) -> Vec<u8> {
    let mut header = vec![0; 64];
    header[..9].copy_from_slice(b"\x7fELF\x02\x01\x01\x40\x03");
    (header[16], header[18], header[20], header[52]) = (3, 224, 1, 64);
    header[48] = processor;
    header
}

#[test]
fn the_images_device_code_chooses_the_gpu() {
    let lab = lab_with_hook("sm_90,gfx90a,gfx942", "--loader ./load");
    lab.script("load", "echo $ROCR_VISIBLE_DEVICES");
    lab.write("for-942", amdgpu_image(0x4c)).write("for-1100", amdgpu_image(0x41));
    let ran = Running::start(&mut hook(&lab, &["--threads", "2", "for-942"])).finish();
    assert_eq!(ran.expect(0).stdout.trim(), id(&lab, 2));
    let refused = Running::start(&mut hook(&lab, &["for-1100"])).finish().expect(125);
    refused.says("is built for gfx1100").says("1 x sm_90, 1 x gfx90a, 1 x gfx942");
}

#[test]
fn a_test_that_calls_exec_reuses_its_lane_with_no_variable_to_go_by() {
    let lab = lab_with_hook("sm_90:3", "");
    lab.script("claim", CLAIM);
    let bare = format!("env -i PATH=\"$PATH\" CUDA_VISIBLE_DEVICES=0 '{GPULANE}' exec");
    let same =
        format!("test $({bare} ./hook printenv CUDA_VISIBLE_DEVICES) = $CUDA_VISIBLE_DEVICES");
    let turns = format!(
        "{bare} ./claim & a=$!; ./hook ./claim & b=$!; ./hook ./claim && wait $a && wait $b"
    );
    let meet = "./hook sh -c 'echo >> here; until test $(wc -l < here) = 2; do sleep 0.01; done'";
    let both = format!("{meet} & {meet}; wait");
    let _first = lab.hold_gpu(0);
    lab.suite(
        "timeout = '60s'",
        &[
            ("same", &same, ""),
            ("turns", &turns, ""),
            ("both", &both, "gpus = 2"),
            ("more", "gpulane exec --gpus 2 true", ""),
        ],
    );
    let report = lab.run("", 1);
    assert_eq!(
        verdicts(&report),
        ["both passed passed", "more failed failed", "same passed passed", "turns passed passed"]
    );
    assert_eq!(result(&report, "more")["attempts"][0]["exit_code"], 125);
    lab.gpulane("logs 1 more").says("the lane that it was started in has 1 x sm_90");
}

#[test]
fn exec_inside_exec_takes_turns_and_cannot_have_more_than_the_outer_one() {
    let lab = Lab::new("sm_90,gfx942");
    lab.script("claim", CLAIM);
    lab.script("two", "gpulane exec ./claim & gpulane exec gpulane exec ./claim && wait $!");
    lab.gpulane("exec ./two").expect(0);
    lab.gpulane("exec --share 2 ./two").expect(0);
    lab.gpulane("exec --arch sm_90 gpulane exec --arch gfx942 true").expect(125).says("the lane");
    lab.gpulane("exec --share 2 gpulane exec --share 1 true").expect(125).says("shares one");
}

#[test]
fn a_hook_works_wherever_gpulane_is_installed_and_replaces_only_a_hook() {
    let lab = Lab::new("sm_90");
    for folder in ["with a 'space'".to_owned(), "long".repeat(60)] {
        let installed = lab.path(&folder).join("gpulane");
        fs::create_dir(lab.path(&folder)).unwrap();
        // By another process, so that no thread of ours holds it open when it runs.
        assert!(Command::new("cp").arg(GPULANE).arg(&installed).status().unwrap().success());
        let written = lab.program(&installed).args(["hook", "-o", "hook"]).status().unwrap();
        assert!(written.success());
        let output = hook(&lab, &["echo", "", "a"]).stdin(Stdio::null()).output().unwrap();
        assert_eq!((output.status.code(), &*output.stdout), (Some(0), &b" a\n"[..]));
    }
    lab.script("loader", "precious").gpulane("hook -o loader").expect(2).says("is not a hook");
    assert!(lab.read("loader").contains("precious"));
    lab.gpulane("hook -o hook --arch sm_91").expect(2).says("sm_90");
}

#[test]
fn the_driver_is_asked_once_for_each_mask() {
    let lab = lab_with_hook("", "");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../devices/tests/fakes/nvml.c");
    let mut cc = lab.program("cc");
    Running::start(cc.args(["-shared", "-fPIC", "-o", "libnvidia-ml.so.1", source]))
        .finish()
        .expect(0);
    let call = |mask: &str, driver_error: &str| {
        let mut call = hook(&lab, &["printenv", "CUDA_VISIBLE_DEVICES"]);
        call.env("LD_LIBRARY_PATH", lab.path("")).env("FAKE_GPUS", "90,90");
        call.env("CUDA_VISIBLE_DEVICES", mask).env("FAKE_NVML_INIT", driver_error);
        Running::start(&mut call).finish()
    };
    call("1", "9").expect(125).says("no GPU can be used");
    call("1", "0").expect(0).says("GPU-c0de0001");
    call("1", "9").expect(0).says("GPU-c0de0001");
    call("0", "9").expect(125);
}
