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

/// Those that ask a job to end.
pub const ENDING: [Signal; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];
/// The others that are meant for the job. Schedulers announce pre-emption with the user signals.
pub const PASSED_ON: [Signal; 5] = [SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGCONT];

/// The blocked signals of the front or the recorder, and the state to give back to the job.
pub struct Signals {
    fd: SignalFd,
    pub original_mask: SigSet,
    pub children_were_ignored: bool,
}

/// What a wait found.
pub struct Woken {
    pub signals: Vec<Signal>,
    pub readable: bool,
}

fn blocked() -> SigSet {
    ENDING.into_iter().chain(PASSED_ON).chain([SIGCHLD, SIGWINCH]).collect()
}

impl Signals {
    pub fn take_over() -> nix::Result<Self> {
        let original_mask = blocked().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let children_were_ignored = process::ignore(SIGCHLD, false);
        let fd = SignalFd::with_flags(&blocked(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { fd, original_mask, children_were_ignored })
    }

    /// A listener for a forked process, which would not be woken through its parent's.
    pub fn reopen(&self) -> nix::Result<Self> {
        let fd = SignalFd::with_flags(&blocked(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { fd, ..*self })
    }

    /// Waits for a signal, for something to read on `other`, or for `timeout`.
    pub fn wait(&self, other: Option<BorrowedFd>, timeout: Duration) -> Woken {
        let fds = std::iter::once(self.fd.as_fd()).chain(other);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let _ = ppoll(&mut fds, Some(timeout.into()), None);
        let signals =
            std::iter::from_fn(|| Signal::try_from(self.fd.read_signal().ok()??.ssi_signo as i32).ok());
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
            let is_it = |signal: &Signal| *signal as u8 == asked[0];
            // The kernel signals a group's members one after the other.
            let patience = if seen.iter().any(is_it) { 0 } else { 20 };
            seen.extend(signals.wait(None, Duration::from_millis(patience)).signals);
            front.write_all(&[seen.extract_if(.., |signal| is_it(signal)).count().min(1) as u8])?;
        }
        Ok(())
    }

    /// Whether the `signal` that we have just had went to the whole group.
    pub fn saw(&mut self, signal: Signal) -> bool {
        let mut answer = [signal as u8];
        let _ = self.0.set_read_timeout(Some(Duration::from_secs(5)));
        self.0.write_all(&answer).and_then(|()| self.0.read_exact(&mut answer)).is_ok() && answer == [1]
    }
}
