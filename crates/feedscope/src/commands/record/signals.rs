//! Signals as data, and whether the job got one too.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use feedscope_sampler::process;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// A signal that has come.
#[derive(Debug, Clone, Copy)]
pub struct Received {
    pub number: i32,
    /// The process that sent it, or zero for the kernel.
    pub sender: u32,
    /// What `sigqueue` sent with it.
    pub value: Option<u64>,
}

impl Received {
    pub fn is_any_of(self, signals: &[Signal]) -> bool {
        signals.iter().any(|&signal| signal as i32 == self.number)
    }

    /// Whether it asks a job to end.
    pub fn is_ending(self) -> bool {
        self.is_any_of(&[SIGINT, SIGTERM, SIGHUP, SIGQUIT])
    }

    pub fn pass_to(self, pid: u32) {
        process::signal(pid, self.number, self.value);
    }
}

/// The blocked signals of the front or the recorder, and the state to give back to the job.
pub struct Signals {
    fd: SignalFd,
    pub original_mask: SigSet,
    pub children_were_ignored: bool,
}

/// What a wait found.
pub struct Woken {
    pub signals: Vec<Received>,
    pub readable: bool,
}

impl Signals {
    /// Blocks every signal: a scheduler may warn the job with any. A real fault of ours still ends us.
    pub fn take_over() -> nix::Result<Self> {
        let original_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let children_were_ignored = process::ignore(SIGCHLD, false);
        let fd = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { fd, original_mask, children_were_ignored })
    }

    /// A listener for a forked process, which would not be woken through its parent's.
    pub fn reopen(&self) -> nix::Result<Self> {
        let fd = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { fd, ..*self })
    }

    /// Waits for a signal, for something to read on `other`, or for `timeout`.
    pub fn wait(&self, other: Option<BorrowedFd>, timeout: Duration) -> Woken {
        let fds = std::iter::once(self.fd.as_fd()).chain(other);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let _ = ppoll(&mut fds, Some(timeout.into()), None);
        let signals = std::iter::from_fn(|| self.fd.read_signal().ok()?).map(|info| Received {
            number: info.ssi_signo as i32,
            sender: info.ssi_pid,
            value: (info.ssi_code == nix::libc::SI_QUEUE).then_some(info.ssi_ptr),
        });
        Woken { signals: signals.collect(), readable: fds.get(1).and_then(PollFd::any).unwrap_or(false) }
    }
}

/// Stops this process as Ctrl-Z would have, until it is continued.
pub fn suspend() {
    let stop = SigSet::from(SIGTSTP);
    let _ = nix::sys::signal::raise(SIGTSTP);
    let _ = stop.thread_unblock();
    let _ = stop.thread_block();
}

/// An idle process in our process group, which tells a signal to the group from one to us alone.
///
/// The first kind has reached the job already. Passing it on would make one Ctrl-C two.
pub struct Witness(UnixStream);

impl Witness {
    pub fn new(signals: &Signals) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let (_, ours) = process::fork(ours, || Self::testify(signals, theirs).map_or(1, |()| 0))?;
        Ok(Self(ours))
    }

    fn testify(signals: &Signals, mut front: UnixStream) -> io::Result<()> {
        // Under another name, `pkill feedscope` counts as a signal to the front alone.
        nix::sys::prctl::set_name(c"signal-witness")?;
        let signals = signals.reopen()?;
        let (mut seen, mut asked) = (Vec::new(), [0]);
        while front.read_exact(&mut asked).is_ok() {
            let is_it = |signal: &Received| signal.number as u8 == asked[0];
            // The kernel signals a group's members one after the other.
            let patience = if seen.iter().any(is_it) { 0 } else { 20 };
            seen.extend(signals.wait(None, Duration::from_millis(patience)).signals);
            // Real-time signals queue up, and the others merge.
            let most = if i32::from(asked[0]) >= nix::libc::SIGRTMIN() { 1 } else { usize::MAX };
            front
                .write_all(&[seen.extract_if(.., |signal| is_it(signal)).take(most).count().min(1) as u8])?;
        }
        Ok(())
    }

    /// Whether the `signal` that we have just had went to the whole group.
    pub fn saw(&mut self, signal: Received) -> bool {
        let mut answer = [signal.number as u8];
        let _ = self.0.set_read_timeout(Some(Duration::from_secs(5)));
        self.0.write_all(&answer).and_then(|()| self.0.read_exact(&mut answer)).is_ok() && answer == [1]
    }
}
