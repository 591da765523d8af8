//! What a worker and a supervisor say over their socket: JSON, each message after its length.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use gpulane_model::{Checks, Log, Runner, limits};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::{Deserialize, Serialize};

use crate::exec::Enclosure;

/// A GPU's lock and a slot, for each GPU.
const ANCILLARY_BYTES: usize = rustix::cmsg_space!(ScmRights(2 * limits::GPUS_PER_TEST as usize));

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToSupervisor {
    /// The locks travel with it.
    Run(Box<Launch>),
    /// This and `Peek` are ignored if the test has already ended.
    Cancel,
    /// Asks for the latest output. Were it sent unasked, a stopped worker would block the
    /// supervisor, and with it the timeout.
    Peek,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromSupervisor {
    Output { offset: u64, log: Log },
    Ended(Execution),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub program: PathBuf,
    pub args: Vec<String>,
    pub cwd: PathBuf,
    /// Changes to the worker's own environment, in order. `None` removes a variable.
    pub env: Vec<(String, Option<String>)>,
    pub timeout_ms: u64,
    pub checks: Checks,
    /// The line, if the command was a string. `program` is the shell unless the line is so plain
    /// that a shell would only slow it down.
    pub shell_line: Option<String>,
    /// A program that must exist. A loader would exit 1 without it, just like a test that fails,
    /// and a pipeline might even pass.
    pub image: Option<PathBuf>,
    /// What a `gpulane exec` among its processes may use.
    pub enclosure: Option<Enclosure>,
    pub runner: Runner,
    /// What divides its output into [`Section`]s. The timeout is then for each of its cases.
    pub marker: Option<String>,
    /// Another process of the same job may follow, so the worker unlocks.
    pub keeps_locks: bool,
}

/// From the supervisor: the facts, without a judgement.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Execution {
    pub ending: Ending,
    pub duration_ms: u64,
    /// The names of processes that outlived the test and were killed.
    pub leaked: Vec<String>,
    /// Processes that outlived SIGKILL. The supervisor keeps the locks until they are gone.
    pub survivors: Vec<i32>,
    pub output_bytes: u64,
    pub log: Log,
    pub findings: Findings,
    /// The limit that applied at the end.
    pub timeout_ms: u64,
    pub sections: Vec<Section>,
}

/// The output and the time up to an event.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Section {
    pub output_bytes: u64,
    pub log: Log,
    pub duration_ms: u64,
    pub event: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Ending {
    NotStarted(String),
    Exited(i32),
    Signalled(i32),
    TimedOut,
    Cancelled,
}

/// What the checks saw in the whole output.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Findings {
    pub pass_matched: bool,
    pub fail_matched: bool,
    /// The line in which the fail pattern's match ends.
    pub failing_line: String,
    pub skip_matched: bool,
    /// The first line that is not the reference's.
    pub difference: Option<Difference>,
    pub expected_exit_code: i32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Difference {
    pub line: u64,
    pub expected: String,
    pub found: String,
}

/// How much of a line a note quotes.
pub(super) const QUOTED_BYTES: usize = 200;

impl Execution {
    pub fn not_started(reason: String) -> Self {
        Self {
            ending: Ending::NotStarted(reason),
            duration_ms: 0,
            leaked: Vec::new(),
            survivors: Vec::new(),
            output_bytes: 0,
            log: Log::default(),
            findings: Findings::default(),
            timeout_ms: 0,
            sections: Vec::new(),
        }
    }
}

pub(crate) fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 4];
    serde_json::to_writer(&mut bytes, message)?;
    let length = u32::try_from(bytes.len() - 4).map_err(io::Error::other)?;
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    Ok(bytes)
}

/// Sends as much of `frame` as fits, with the descriptors, and says how much that was.
pub(crate) fn send_start(socket: impl AsFd, frame: &[u8], fds: &[BorrowedFd]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() && !ancillary.push(SendAncillaryMessage::ScmRights(fds)) {
        return Err(io::Error::other("too many locks for one test"));
    }
    Ok(rustix::net::sendmsg(socket, &[IoSlice::new(frame)], &mut ancillary, SendFlags::NOSIGNAL)?)
}

/// Blocks for the next message. The descriptors are not close-on-exec, so the test inherits them.
pub(super) fn receive(mut socket: &UnixStream) -> io::Result<(ToSupervisor, Vec<OwnedFd>)> {
    let mut length = [0; 4];
    let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        let buffers = &mut [IoSliceMut::new(&mut length)];
        rustix::net::recvmsg(socket, buffers, &mut ancillary, RecvFlags::empty())
    })?;
    let mut fds = Vec::new();
    for message in ancillary.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            fds.extend(rights);
        }
    }
    socket.read_exact(&mut length[received.bytes..])?;
    let mut body = vec![0; u32::from_le_bytes(length) as usize];
    socket.read_exact(&mut body)?;
    Ok((serde_json::from_slice(&body)?, fds))
}
