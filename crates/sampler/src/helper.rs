//! A child process for calls that can hang or crash. Nothing ever waits long for it.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

/// The child. It is killed when this is dropped, or when the thread that started it ends.
#[derive(Debug)]
pub struct Helper(Option<Pid>);

impl Helper {
    /// Runs `work` in a child called `name`, and returns the other end of its socket. The caller must
    /// have one thread.
    pub fn start(name: &std::ffi::CStr, work: impl FnOnce(UnixStream)) -> io::Result<(Self, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        let (pid, ours) = crate::process::fork(ours, || {
            let _ = prctl::set_pdeathsig(Signal::SIGKILL);
            let _ = prctl::set_name(name);
            // Away from the terminal's signals, and a crash leaves no core in the user's directory.
            let _ = nix::unistd::setsid();
            let _ = nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_CORE, 0, 0);
            keep_only(&theirs);
            work(theirs);
            0
        })?;
        Ok((Self(Some(Pid::from_raw(pid as i32))), ours))
    }

    /// Collects the child if it has ended, and says whether it has.
    pub fn reap(&mut self) -> bool {
        self.0 = self.0.filter(|&pid| waitpid(pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive));
        self.0.is_none()
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        // A process that is stuck in a driver does not die even of SIGKILL, so the wait is short.
        for _ in 0..50 {
            self.reap();
            let Some(pid) = self.0 else { return };
            let _ = kill(pid, Signal::SIGKILL);
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Points every other descriptor at `/dev/null`. A stuck child must not hold the user's pipes open.
fn keep_only(socket: &UnixStream) {
    let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") else { return };
    for (descriptor, _) in crate::proc::open_files(std::process::id()) {
        if descriptor != socket.as_raw_fd() {
            // SAFETY: the descriptor stays open, so whatever owns it can still use and close it.
            unsafe { libc::dup2(null.as_raw_fd(), descriptor) };
        }
    }
}
