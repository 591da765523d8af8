//! The process above a probe. It never calls a driver, so it can always kill what did, and it
//! stays, holding the probe's turn, until all of that is gone.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::process::{Command, ExitCode, Stdio};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use gpulane_model::Vendor;
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::probe::{Order, answer, find_answer};
use super::process::Process;
use super::{Condition, Probe};
use crate::helper::{Helper, Role};
use crate::locks::LockFolder;
use crate::{amd, nvidia};

pub(crate) const PROBE_KEEPER: Role =
    Role { name: "__probe", main: || keep().unwrap_or(ExitCode::FAILURE) };

/// `EX_TEMPFAIL`, by which a site's command says that the GPU is busy.
const BUSY_STATUS: i32 = 75;
const MAX_LINE_BYTES: u64 = 400;
/// If a scheduler's signal to the whole job is what ended the probe, it ends the keeper within this
/// time, and the GPU is not blamed.
const SIGNAL_SPREAD: Duration = Duration::from_millis(200);

/// Taken for good once the answer is known, so that nothing starts after the clearing up.
static MAY_START: Mutex<()> = Mutex::new(());

fn keep() -> io::Result<ExitCode> {
    process::set_child_subreaper(Some(process::getpid()))?;
    let order: Order = serde_json::from_str(&std::env::args().nth(2).unwrap_or_default())?;
    let timeout = order.settings.timeout;
    let (sender, receiver) = mpsc::channel();
    let owner_left = sender.clone();
    thread::Builder::new().spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        let _ = owner_left.send(Probe::Impossible("the probe was abandoned".to_owned()));
    })?;
    thread::Builder::new().spawn(move || drop(sender.send(examine(&order))))?;
    let probe = receiver.recv_timeout(timeout).unwrap_or_else(|_| hung(timeout));
    std::mem::forget(MAY_START.lock());
    end_descendants();
    if matches!(probe, Probe::Sick(_)) {
        thread::sleep(SIGNAL_SPREAD);
    }
    Ok(answer(&probe))
}

fn hung(timeout: Duration) -> Probe {
    Probe::Sick(format!("the probe did not finish within {}", humantime::format_duration(timeout)))
}

fn examine(order: &Order) -> Probe {
    let cannot_run = |error| Probe::Impossible(format!("the probe could not be run: {error}"));
    match (run_kernel(order).unwrap_or_else(cannot_run), &order.settings.command) {
        (Probe::Healthy | Probe::Impossible(_), Some(command)) => {
            run_command(command).unwrap_or_else(cannot_run)
        }
        (probe, _) => probe,
    }
}

fn run_kernel(Order { gpu, locks, settings }: &Order) -> io::Result<Probe> {
    if gpu.simulated {
        return Ok(Condition::run_kernel(gpu, &LockFolder::open(locks).map_err(io::Error::other)?));
    }
    let role = match gpu.arch.vendor() {
        Vendor::Nvidia => &nvidia::CUDA_PROBE,
        Vendor::Amd => &amd::HIP_PROBE,
    };
    // It halves the time to create a context.
    let lean = [("CUDA_DEVICE_MAX_CONNECTIONS", Some("1".to_owned()))];
    match Helper::ask(role, &lean, settings.timeout) {
        Err(error) if error.kind() == ErrorKind::TimedOut => Ok(hung(settings.timeout)),
        output => Ok(find_answer(&output?)
            .unwrap_or_else(|| Probe::Sick("the probe crashed in the driver".to_owned()))),
    }
}

fn run_command(line: &str) -> io::Result<Probe> {
    let (reader, writer) = io::pipe()?;
    let mut shell = {
        let _permission = MAY_START.lock();
        let mut command = Command::new("/bin/sh");
        command.args(["-c", line]).stdin(Stdio::null());
        command.stdout(writer.try_clone()?).stderr(writer).spawn()?
    };
    let said = thread::Builder::new().spawn(|| last_line(reader))?;
    let status = shell.wait()?;
    // What it left running would keep the pipe open.
    end_descendants();
    let said = said.join().ok().flatten().map(|line| format!(": {line}")).unwrap_or_default();
    Ok(match status.code() {
        Some(0) => Probe::Healthy,
        Some(BUSY_STATUS) => Probe::Busy(format!("the probe command found it busy{said}")),
        // A misspelt command must not take every GPU out of service.
        Some(126 | 127) => Probe::Impossible(format!("the probe command could not start{said}")),
        _ => Probe::Sick(format!("the probe command failed ({status}){said}")),
    })
}

fn last_line(output: impl Read) -> Option<String> {
    let (mut output, mut last) = (BufReader::new(output), None);
    loop {
        let mut line = Vec::new();
        if !output.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|n| n > 0) {
            return last;
        }
        if !line.trim_ascii().is_empty() {
            last = Some(String::from_utf8_lossy(line.trim_ascii()).into_owned());
        }
    }
}

/// Only children are signalled, whose pids are ours until we reap them. As each dies, its own
/// children become ours.
fn end_descendants() {
    let mut pause = Duration::from_millis(1);
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => continue,
            Ok(None) => {}
            Err(_) => return,
        }
        let children = Process::all().filter(|process| process.parent == std::process::id());
        for child in children.filter_map(|child| Pid::from_raw(child.pid.cast_signed())) {
            let _ = process::kill_process(child, Signal::KILL);
        }
        thread::sleep(pause);
        pause = (pause * 5 / 4).min(Duration::from_secs(5));
    }
}
