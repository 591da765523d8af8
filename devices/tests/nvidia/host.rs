//! A host with fake NVIDIA libraries.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use tempfile::{NamedTempFile, TempPath};

use crate::program::Seen;

/// Long enough for a fake on a loaded machine.
pub const SHORT_PATIENCE: (&str, &str) = ("PATIENCE_MS", "1500");

static LIBRARIES: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("devices-fakes");
    fs::create_dir_all(&folder).unwrap();
    for (source, library) in
        [("nvml.c", "libnvidia-ml.so.1"), ("cuda.c", "libcuda.so.1"), ("hip.c", "libamdhip64.so.7")]
    {
        // Another run of these tests may be loading the library.
        let fresh = NamedTempFile::new_in(&folder).unwrap().into_temp_path();
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o"]).arg(&fresh);
        cc.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fakes").join(source));
        assert!(cc.status().unwrap().success(), "{source} does not compile");
        fresh.persist(folder.join(library)).unwrap();
    }
    folder
});

/// A `PATH` that starts with the fake MPS.
pub fn path_with_mps() -> String {
    static FOLDER: LazyLock<&Path> = LazyLock::new(|| {
        let fresh = NamedTempFile::new_in(&*LIBRARIES).unwrap().into_temp_path();
        let mut cc = Command::new("cc");
        cc.arg("-o")
            .arg(&fresh)
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fakes/mps_control.c"));
        assert!(cc.status().unwrap().success(), "mps_control.c does not compile");
        fresh.persist(LIBRARIES.join("nvidia-cuda-mps-control")).unwrap();
        &LIBRARIES
    });
    format!("{}:{}", FOLDER.display(), env::var("PATH").unwrap())
}

pub struct Host {
    gpus: &'static str,
    cuda_log: TempPath,
}

impl Host {
    /// `gpus` is as `FAKE_GPUS` in `fakes/host.h`.
    pub fn new(gpus: &'static str) -> Self {
        Self { gpus, cuda_log: NamedTempFile::new().unwrap().into_temp_path() }
    }

    pub fn command(&self, program: impl AsRef<OsStr>, variables: &[(&str, &str)]) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("LD_LIBRARY_PATH", &*LIBRARIES);
        command.env("FAKE_GPUS", self.gpus).env("FAKE_CUDA_LOG", &self.cuda_log);
        command.envs(variables.iter().copied());
        command
    }

    pub fn list(&self, variables: &[(&str, &str)]) -> Seen {
        let mut command = self.command(env::current_exe().unwrap(), variables);
        let output = command.arg("__list").stderr(Stdio::inherit()).output().unwrap();
        assert!(output.status.success(), "{}", output.status);
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// The process and the mask of each `cuInit` so far.
    pub fn cuda_inits(&self) -> Vec<(u32, String)> {
        let call = |line: &str| {
            let (pid, mask) = line.split_once(' ').unwrap();
            (pid.parse().unwrap(), mask.to_owned())
        };
        fs::read_to_string(&self.cuda_log).unwrap().lines().map(call).collect()
    }
}

impl Seen {
    pub fn ids(&self) -> Vec<&str> {
        self.gpus.iter().map(|gpu| gpu.id.as_str()).collect()
    }
}

pub fn card(position: u32) -> String {
    format!("GPU-c0de{position:04x}-0000-4000-8000-000000000000")
}

pub fn instance(position: u32, number: u32) -> String {
    format!("MIG-c0de{position:04x}-{number:04x}-4000-8000-000000000000")
}

pub fn process_folder(pid: u32) -> PathBuf {
    PathBuf::from(format!("/proc/{pid}"))
}
