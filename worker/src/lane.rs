//! The worker's end of a supervisor.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::process::Stdio;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::oneshot;

use crate::supervisor::{Execution, GUARD, Launch, ToSupervisor, frame, send_start};

/// gpulane's own settings that can hold a secret. No test may see them.
const SECRETS: [&str; 3] = ["GPULANE_TOKEN", "GPULANE_TOKEN_FILE", "GPULANE_DATABASE"];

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
        for secret in SECRETS {
            command.env_remove(secret);
        }
        Ok(Self { process: command.spawn()?, socket: BufReader::new(UnixStream::from_std(ours)?) })
    }

    /// Returns once the test's processes are gone, also after an error: the supervisor has then
    /// died, and cannot be used again.
    pub async fn run(
        &mut self,
        launch: Launch,
        locks: &[BorrowedFd<'_>],
        cancel: oneshot::Receiver<()>,
    ) -> io::Result<Execution> {
        let request = frame(&ToSupervisor::Run(Box::new(launch)))?;
        let socket = self.socket.get_ref();
        let sent = socket.async_io(Interest::WRITABLE, || send_start(socket, &request, locks));
        let sent = sent.await?;
        self.socket.write_all(&request[sent..]).await?;

        // One byte, because a longer read would be lost if the cancellation came first.
        let mut length = [0; 4];
        length[0] = tokio::select! {
            first = self.socket.read_u8() => first?,
            _ = cancel => {
                self.socket.write_all(&frame(&ToSupervisor::Cancel)?).await?;
                self.socket.read_u8().await?
            }
        };
        self.socket.read_exact(&mut length[1..]).await?;
        let mut reply = vec![0; u32::from_le_bytes(length) as usize];
        self.socket.read_exact(&mut reply).await?;
        Ok(serde_json::from_slice(&reply)?)
    }

    /// Tells an idle supervisor to end. The result can be awaited to reap it.
    pub fn dismiss(self) -> Child {
        self.process
    }
}
