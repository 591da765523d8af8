use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;
use std::{env, fs};

use gpulane_devices::Gpu;
use gpulane_devices::health::{Probe, ProbeSettings, probe};
use gpulane_devices::locks::LockFolder;
use serde_json::json;
use tempfile::TempDir;

use crate::host::{Host, card, process_folder};
use crate::warm::{eventually, is_running};

const SHORT_TIMEOUT: (&str, &str) = ("TIMEOUT_MS", "1500");
const AMD: (&str, &str) = ("AMD", "1");

/// The stand-in for gpulane: it probes `gpu`, or an AMD GPU, and prints the answer.
pub fn main(gpu: &Gpu) {
    let amd = json!({
        "id": "GPU-00ab-0000-03-00.0", "arch": "gfx942", "name": "", "memory_mib": 0, "simulated": false,
        "address": {"Rocr": {"index": 0, "uuid": "GPU-00ab", "beside_nvidia": false}},
    });
    let amd: Gpu = serde_json::from_value(amd).unwrap();
    let timeout_ms = env::var("TIMEOUT_MS").map_or(60_000, |ms| ms.parse().unwrap());
    let settings = ProbeSettings {
        command: env::var("COMMAND").ok(),
        timeout: Duration::from_millis(timeout_ms),
    };
    let locks = LockFolder::open(Path::new("locks")).unwrap();
    let probed = probe(if env::var("AMD").is_ok() { &amd } else { gpu }, &locks, &settings);
    println!("{}", serde_json::to_string(&probed).unwrap());
}

struct Bench {
    host: Host,
    folder: TempDir,
}

impl Bench {
    fn new() -> Self {
        Self { host: Host::new("90,90"), folder: TempDir::new().unwrap() }
    }

    fn start(&self, variables: &[(&str, &str)]) -> Child {
        let mut command = self.host.command(env::current_exe().unwrap(), variables);
        command.arg("__probe-last-gpu").env("PATH", env::var("PATH").unwrap());
        command.current_dir(&self.folder).stdout(Stdio::piped()).spawn().unwrap()
    }

    #[track_caller]
    fn expect(&self, variables: &[(&str, &str)], kind: &str, words: &str) {
        let shown = format!("{:?}", answer(self.start(variables)));
        assert!(shown.starts_with(kind) && shown.contains(words), "{variables:?} gave {shown}");
    }

    fn await_pid(&self, file: &str) -> u32 {
        let read = || fs::read_to_string(self.folder.path().join(file)).unwrap_or_default();
        eventually(file, || read().ends_with('\n'));
        read().trim().parse().unwrap()
    }
}

fn answer(owner: Child) -> Probe {
    serde_json::from_slice(&owner.wait_with_output().unwrap().stdout).unwrap()
}

pub fn cuda_is_probed_in_a_pinned_child_and_each_fault_is_told_apart() {
    let bench = Bench::new();
    bench.expect(&[], "Healthy", "");
    let [(pid, mask)] = &bench.host.cuda_inits()[..] else { panic!("not one cuInit") };
    assert_eq!((mask, process_folder(*pid).exists()), (&card(1), false));
    for (fault, kind, words) in [
        ("wrong", "Sick", "wrong answer in 1 of"),
        ("crash", "Sick", "crashed"),
        ("cuCtxSynchronize=214", "Sick", "uncorrectable memory error"),
        ("cuLaunchKernel=999", "Sick", "cuLaunchKernel returned error 999"),
        ("cuDevicePrimaryCtxRetain=46", "Busy", "busy or unavailable"),
        ("cuMemAlloc_v2=2", "Busy", "out of memory"),
        ("cuModuleLoadData=221", "Impossible", "PTX"),
    ] {
        bench.expect(&[("FAKE_PROBE", fault)], kind, words);
    }
    bench.expect(&[("FAKE_CUDA_INIT", "34")], "Impossible", "stub");
}

pub fn hip_is_probed_with_or_without_its_compiler() {
    let bench = Bench::new();
    let (no_compiler, wrong) = (("FAKE_NO_HIPRTC", "1"), ("FAKE_PROBE", "wrong"));
    bench.expect(&[AMD], "Healthy", "");
    bench.expect(&[AMD, wrong], "Sick", "a kernel gave a wrong answer");
    bench.expect(&[AMD, no_compiler], "Healthy", "");
    bench.expect(&[AMD, no_compiler, wrong], "Sick", "filling memory gave a wrong answer");
    bench.expect(&[AMD, ("FAKE_PROBE", "hipDeviceSynchronize=719")], "Sick", "719");
    bench.expect(&[AMD, ("FAKE_PROBE", "hipMalloc=2")], "Busy", "out of memory");
    bench.expect(&[AMD, ("FAKE_PROBE", "hipInit=100")], "Impossible", "may not support");
    assert_eq!(bench.host.cuda_inits(), []);
}

pub fn the_sites_command_is_pinned_and_cannot_overrule_a_wrong_answer() {
    let bench = Bench::new();
    let shows_masks =
        r#"echo first; echo "on $CUDA_VISIBLE_DEVICES[$CUDA_MPS_PIPE_DIRECTORY]" >&2; exit 3"#;
    let own_mps = ("CUDA_MPS_PIPE_DIRECTORY", "/tmp/gpulane-mps-1");
    bench.expect(&[("COMMAND", shows_masks), own_mps], "Sick", &format!("3): on {}[]", card(1)));
    bench.expect(&[("COMMAND", "exit 75")], "Busy", "");
    bench.expect(&[("COMMAND", "./misspelt")], "Impossible", "misspelt");
    bench.expect(&[("COMMAND", "true"), ("FAKE_PROBE", "wrong")], "Sick", "wrong answer");
    bench.expect(&[("COMMAND", "true"), ("FAKE_CUDA_INIT", "34")], "Healthy", "");

    bench.expect(&[("COMMAND", "sleep 600 & echo $! > left")], "Healthy", "");
    assert!(!process_folder(bench.await_pid("left")).exists());
}

pub fn a_probe_that_hangs_is_killed_and_the_next_one_runs() {
    let bench = Bench::new();
    bench.expect(&[("FAKE_PROBE", "hang"), SHORT_TIMEOUT], "Sick", "within 1s 500ms");
    assert!(bench.host.cuda_inits().iter().all(|(pid, _)| !process_folder(*pid).exists()));
    bench.expect(&[("COMMAND", "sleep 600"), SHORT_TIMEOUT], "Sick", "did not finish");
    bench.expect(&[], "Healthy", "");
}

pub fn a_probe_ends_with_a_killed_owner() {
    let bench = Bench::new();
    let mut owner = bench.start(&[("COMMAND", "sleep 600 & echo $! > left; wait")]);
    let left = bench.await_pid("left");
    owner.kill().unwrap();
    owner.wait().unwrap();
    eventually("the command's child ends", || !is_running(left));
}

pub fn probes_take_turns_and_none_starts_behind_one_that_will_not_die() {
    let bench = Bench::new();
    let claim = [("COMMAND", "mkdir claim && sleep 0.2 && rmdir claim")];
    let owners = [(); 3].map(|()| bench.start(&claim));
    assert_eq!(owners.map(answer), [(); 3].map(|()| Probe::Healthy));

    // What the keeper of a process that outlives SIGKILL leaves: its turn, held past its time.
    let turn = bench.folder.path().join(format!("locks/health/{}.probe", card(1)));
    fs::write(&turn, format!("{:020}\n", 1)).unwrap();
    let turn = fs::File::open(turn).unwrap();
    turn.lock().unwrap();
    bench.expect(&[], "Sick", "an earlier probe hung");
    assert_eq!(bench.host.cuda_inits().len(), 3);
    turn.unlock().unwrap();
    bench.expect(&[], "Healthy", "");
}
