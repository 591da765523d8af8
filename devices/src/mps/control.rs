//! Commands to a control daemon. They start no thread, since `gpulane exec` forks.

use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::folder::{Folder, LOGS, PIPES};

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A conversation with one daemon, all of which must be over by a deadline.
pub(super) struct Control<'a> {
    folder: &'a Folder,
    deadline: Instant,
}

impl<'a> Control<'a> {
    pub fn within(patience: Duration, folder: &'a Folder) -> Self {
        Self { folder, deadline: Instant::now() + patience }
    }

    /// The pause before asking again. Fails once the time is up.
    pub fn pause(&self) -> io::Result<()> {
        self.time_left().map(|left| std::thread::sleep(left.min(POLL_INTERVAL)))
    }

    pub fn servers(&self) -> io::Result<Vec<i32>> {
        self.pids("get_server_list")
    }

    /// Each as the pids of its server and itself.
    pub fn clients(&self) -> io::Result<Vec<(i32, i32)>> {
        let mut all = Vec::new();
        for server in self.servers()? {
            let clients = self.pids(&format!("get_client_list {server}"))?;
            all.extend(clients.into_iter().map(|client| (server, client)));
        }
        Ok(all)
    }

    /// Ends their work on the GPU, but not their processes.
    pub fn terminate_clients(&self, is_chosen: impl Fn(i32) -> bool) -> io::Result<()> {
        for (server, client) in self.clients()?.into_iter().filter(|&(_, pid)| is_chosen(pid)) {
            // One that has just gone by itself must not spare the rest.
            let _ = self.ask(&format!("terminate_client {server} {client}"));
        }
        Ok(())
    }

    pub fn ask(&self, request: &str) -> io::Result<String> {
        self.time_left()?;
        let (input, mut writer) = io::pipe()?;
        writeln!(writer, "{request}")?;
        drop(writer);
        let (output, writer) = io::pipe()?;
        let mut child = Command::new(self.folder.program()?)
            .envs([(PIPES, self.folder.path()), (LOGS, self.folder.path())])
            // Out of reach of Ctrl-C, which is when clients must be terminated.
            .process_group(0)
            .stdin(input)
            .stdout(writer)
            .stderr(Stdio::null())
            .spawn()?;
        let answer = self.read_to_end(output).inspect_err(|_| _ = child.kill());
        let (status, answer) = (child.wait()?, answer?);
        if !status.success() {
            return Err(io::Error::other(format!("the MPS daemon refused `{request}`: {status}")));
        }
        Ok(answer.trim().to_owned())
    }

    fn pids(&self, request: &str) -> io::Result<Vec<i32>> {
        Ok(self.ask(request)?.lines().filter_map(|line| line.trim().parse().ok()).collect())
    }

    fn read_to_end(&self, mut pipe: PipeReader) -> io::Result<String> {
        let (mut answer, mut buffer) = (Vec::new(), [0; 1024]);
        loop {
            let left = Timespec::try_from(self.time_left()?).map_err(io::Error::other)?;
            match poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&left)) {
                Ok(0) | Err(Errno::INTR) => continue,
                ready => ready?,
            };
            match pipe.read(&mut buffer)? {
                0 => return Ok(String::from_utf8_lossy(&answer).into_owned()),
                count => answer.extend(&buffer[..count]),
            }
        }
    }

    fn time_left(&self) -> io::Result<Duration> {
        let left = self.deadline.checked_duration_since(Instant::now());
        left.ok_or_else(|| io::Error::new(ErrorKind::TimedOut, "MPS was not ready in time"))
    }
}
