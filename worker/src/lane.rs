//! The worker's end of a supervisor.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::process::Stdio;
use std::time::Duration;

use gpulane_model::Log;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::watch;

use crate::supervisor::{
    Execution, FromSupervisor, GUARD, Launch, ToSupervisor, frame, send_start,
};

/// Most tests are over before the first peek, and so cost nothing.
const PEEK_EVERY: Duration = Duration::from_secs(1);

/// A job is cancelled by dropping the other end.
pub(crate) struct Cancel(pub watch::Receiver<()>);

impl Cancel {
    pub async fn requested(&mut self) {
        while self.0.changed().await.is_ok() {}
    }
}

/// It is reused from test to test, and ends when this is dropped.
pub(crate) struct Supervisor {
    socket: BufReader<UnixStream>,
    process: Child,
}

impl Supervisor {
    pub fn start() -> io::Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        // This path still works after an upgrade has replaced the binary.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("gpulane").arg(GUARD);
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { process: command.spawn()?, socket: BufReader::new(UnixStream::from_std(ours)?) })
    }

    /// Returns once the test's processes are gone, also after an error: the supervisor has then
    /// died, and cannot be used again.
    pub async fn run(
        &mut self,
        launch: Launch,
        locks: &[BorrowedFd<'_>],
        cancel: &mut Cancel,
        mut on_output: impl FnMut(u64, Log),
    ) -> io::Result<Execution> {
        let request = frame(&ToSupervisor::Run(Box::new(launch)))?;
        let socket = self.socket.get_ref();
        let sent = socket.async_io(Interest::WRITABLE, || send_start(socket, &request, locks));
        let sent = sent.await?;
        self.socket.write_all(&request[sent..]).await?;

        let (mut is_cancelling, mut is_peeking) = (false, false);
        loop {
            tokio::select! {
                // One byte, because a longer read would be lost if another branch came first.
                first = self.socket.read_u8() => match self.read_rest(first?).await? {
                    FromSupervisor::Ended(execution) => return Ok(execution),
                    FromSupervisor::Output { offset, log } => {
                        is_peeking = false;
                        on_output(offset, log);
                    }
                },
                () = cancel.requested(), if !is_cancelling => {
                    is_cancelling = true;
                    self.send(&ToSupervisor::Cancel).await;
                }
                () = tokio::time::sleep(PEEK_EVERY), if !is_cancelling && !is_peeking => {
                    is_peeking = true;
                    self.send(&ToSupervisor::Peek).await;
                }
            }
        }
    }

    /// If the supervisor has died, the next read says so.
    async fn send(&mut self, message: &ToSupervisor) {
        if let Ok(message) = frame(message) {
            let _ = self.socket.write_all(&message).await;
        }
    }

    async fn read_rest(&mut self, first: u8) -> io::Result<FromSupervisor> {
        let mut length = [first, 0, 0, 0];
        self.socket.read_exact(&mut length[1..]).await?;
        let mut message = vec![0; u32::from_le_bytes(length) as usize];
        self.socket.read_exact(&mut message).await?;
        Ok(serde_json::from_slice(&message)?)
    }

    /// Tells an idle supervisor to end. The result can be awaited to reap it.
    pub fn dismiss(self) -> Child {
        self.process
    }
}
