//! The calls that only the C library offers. They rely on this process having a single thread.
#![expect(unsafe_code, reason = "fork and signal masks")]

use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, DumpableBehavior, Pid, Signal};

const FORWARDED: [Signal; 9] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::ABORT,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::TERM,
    Signal::WINCH,
];

static CALLER_IGNORES_PIPE: AtomicBool = AtomicBool::new(false);

/// Runs before `main`, where Rust starts to ignore SIGPIPE whatever the caller chose.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_PIPE: extern "C" fn() = note_pipe;

extern "C" fn note_pipe() {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only reads, and zeroes are a valid action.
    let action = unsafe {
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), action.as_mut_ptr());
        action.assume_init()
    };
    CALLER_IGNORES_PIPE.store(action.sa_sigaction == libc::SIG_IGN, Ordering::Relaxed);
}

/// Signals as things to read. They are blocked, not handled, so that the command inherits every
/// disposition as it was: under `nohup` it must still ignore SIGHUP.
pub(super) struct Signals {
    queue: File,
    blocked_before: libc::sigset_t,
}

fn set_of(signals: impl IntoIterator<Item = i32>) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: `sigemptyset` initialises the set, and `sigaddset` checks the number.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(set.as_mut_ptr(), signal));
        set.assume_init()
    }
}

impl Signals {
    /// A forked child reads its own signals from the same value.
    pub fn block() -> io::Result<Self> {
        let set = set_of(FORWARDED.map(Signal::as_raw).into_iter().chain([libc::SIGCHLD]));
        let mut blocked_before = set_of([]);
        // SAFETY: the sets are initialised, no handler is installed, and the descriptor is new.
        unsafe {
            // While it is ignored, the kernel throws away the statuses of children.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_BLOCK, &set, &mut blocked_before);
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(Self { queue: File::from_raw_fd(fd), blocked_before }),
            }
        }
    }

    /// Waits for a signal, a child's end, input on `other`, or `longest`. Returns the signals to
    /// forward, and whether `other` can be read.
    pub fn wait(
        &self,
        other: Option<BorrowedFd>,
        longest: Option<Duration>,
    ) -> (Vec<Signal>, bool) {
        let fds = [self.queue.as_fd()].into_iter().chain(other);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        // An interruption is one more early return, and callers look again anyway.
        let _ = poll(&mut fds, longest.and_then(|time| Timespec::try_from(time).ok()).as_ref());
        let mut signals = Vec::new();
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        while (&self.queue).read_exact(&mut record).is_ok() {
            let number = i32::from_ne_bytes([record[0], record[1], record[2], record[3]]);
            signals.extend(FORWARDED.into_iter().find(|signal| signal.as_raw() == number));
        }
        (signals, fds.get(1).is_some_and(|other| !other.revents().is_empty()))
    }

    /// The command starts with the mask that we started with, and cannot outlive this process.
    pub fn prepare(&self, command: &mut Command) {
        let mask = self.blocked_before;
        let in_child = move || {
            // SAFETY: the set is initialised.
            unsafe { libc::sigprocmask(libc::SIG_SETMASK, &mask, std::ptr::null_mut()) };
            if CALLER_IGNORES_PIPE.load(Ordering::Relaxed) {
                // SAFETY: no handler is installed.
                unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
            }
            Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
        };
        // SAFETY: the closure makes only system calls and allocates nothing.
        unsafe { command.pre_exec(in_child) };
    }
}

/// Runs `child` in a copy of this process, at a tenth of the cost of starting gpulane again.
pub(super) fn fork(child: impl FnOnce()) -> io::Result<Pid> {
    // SAFETY: no other thread is at work, so the copy finds no lock held.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            // The copy must never return into the parent's code.
            let panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).is_err();
            // SAFETY: it has no preconditions.
            unsafe { libc::_exit(panicked.into()) }
        }
        pid => Pid::from_raw(pid).ok_or_else(io::Error::last_os_error),
    }
}

/// Ends this process by `signal`. An exit code of 128 + N would not do: `not --crash` can tell.
pub(super) fn die_of(signal: i32) -> ! {
    // Our core file would replace the command's.
    let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    // SAFETY: the set is initialised, and no handler is installed.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &set_of([signal]), std::ptr::null_mut());
        libc::kill(libc::getpid(), signal);
    }
    // The first process of a container cannot be killed from inside.
    std::process::exit(128 + signal)
}
