//! Checking an answer, and ending as `gpulane --probe-command` expects.

use std::process::ExitCode;
use std::time::SystemTime;

/// `EX_TEMPFAIL`.
const BUSY_STATUS: u8 = 75;

#[derive(Debug)]
pub enum Fault {
    /// Another process has the GPU, or its memory.
    Busy(String),
    Sick(String),
}

/// Differs from probe to probe, so that what an earlier one left in memory does not pass.
pub fn fresh_seed() -> u32 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos() | 1
}

pub fn check(words: &[u32], expected: impl Fn(u32) -> u32) -> Result<(), Fault> {
    match words.iter().zip(0..).filter(|&(&word, index)| word != expected(index)).count() {
        0 => Ok(()),
        wrong => Err(Fault::Sick(format!("a wrong answer in {wrong} of {} places", words.len()))),
    }
}

pub fn report(outcome: Result<(), Fault>) -> ExitCode {
    let (line, status) = match outcome {
        Ok(()) => ("the GPU gave the right answer".to_owned(), ExitCode::SUCCESS),
        Err(Fault::Busy(why)) => (why, BUSY_STATUS.into()),
        Err(Fault::Sick(why)) => (why, ExitCode::FAILURE),
    };
    println!("{line}");
    status
}
