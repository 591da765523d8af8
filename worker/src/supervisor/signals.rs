//! Hearing of a child's end in `poll`. Unlike a pidfd, this covers orphans and old kernels.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

pub(super) struct ChildSignals(UnixStream);

impl ChildSignals {
    pub fn install() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        // The others are caught so that `pkill gpulane` leaves the lane to end with its worker.
        // Ignoring them would be inherited by tests.
        for signal in [SIGCHLD, SIGHUP, SIGINT, SIGTERM] {
            signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
        }
        Ok(Self(reader))
    }

    /// Waits for a signal, for input on one of `others`, or for `longest`. Says which of `others`
    /// can be read.
    pub fn wait<const N: usize>(&self, others: [BorrowedFd; N], longest: Duration) -> [bool; N] {
        let fds = others.into_iter().chain([self.0.as_fd()]);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        // An interruption is one more early return, and callers look again anyway.
        let _ = poll(&mut fds, Timespec::try_from(longest).ok().as_ref());
        if !fds[N].revents().is_empty() {
            let _ = (&self.0).read(&mut [0; 64]);
        }
        std::array::from_fn(|index| !fds[index].revents().is_empty())
    }
}
