//! Stops one thread of the job for a moment.
//!
//! A thread is seized for one sample only, so between samples its signals, forks and debuggers are its own
//! business. Three rules hold meanwhile:
//!
//! - No stop is ever consumed by a wait. The kernel then still holds the signal, if any, that the thread was
//!   about to get, and delivers it should we be killed.
//! - A call that fails with `EINTR` only because of the stop is restarted.
//! - The exit status of our own child is left for [`reap`](crate::process::reap).
//!
//! A stop is still not harmless. Inside a system call it acts as a pending signal does: a long read or write
//! returns a short count, and some calls start again from the beginning.

use std::marker::PhantomData;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, sigaction};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

use crate::barrier::Barrier;
use crate::machine::kernel_setting;
use crate::proc::Stat;
use crate::process::{Event, peek};

/// Ends a wait of ours, which can have no timeout of its own.
const ALARM: Signal = Signal::SIGVTALRM;
/// The kernel's own code for "restart this call, unless a signal's handler runs first".
const ERESTARTNOHAND: i64 = 514;
/// All of the kernel's codes for "restart this call".
const RESTARTS: std::ops::RangeInclusive<i64> = -516..=-512;
const OWN_TRACEES: i32 = libc::__WALL | libc::__WNOTHREAD | libc::WSTOPPED;

/// Makes a request that takes no pointer.
fn request(request: libc::c_uint, tid: u32, address: usize, data: usize) -> nix::Result<()> {
    // SAFETY: every caller's request takes both arguments as numbers.
    Errno::result(unsafe { libc::ptrace(request, tid as libc::pid_t, address, data) }).map(drop)
}

/// Finds out whether we may use ptrace at all. A single process can still refuse.
pub fn probe() -> Result<(), Barrier> {
    // No thread has the id zero, so this tells only whether the call gets through.
    let seized = request(libc::PTRACE_SEIZE, 0, 0, 0);
    let waited = peek(OWN_TRACEES | libc::WNOHANG);
    match (seized, waited, kernel_setting("yama/ptrace_scope")) {
        (_, _, Some(3)) => Err(Barrier::Yama(3)),
        (_, _, Some(2)) if !nix::unistd::geteuid().is_root() => Err(Barrier::Yama(2)),
        (Err(Errno::ESRCH), Ok(_) | Err(Errno::ECHILD), _) => Ok(()),
        _ => Err(Barrier::NoPtrace),
    }
}

/// The calling thread's right to stop others. When that thread ends, the kernel lets all of them go.
pub struct Tracer {
    alarm: Timer,
    bound_to_thread: PhantomData<*const ()>,
}

/// What became of the threads that were asked to stop.
#[expect(clippy::large_enum_variant, reason = "it is returned and matched at once, never stored")]
pub enum Outcome {
    /// One has stopped. After an exec, its id is its pid.
    Stopped(Stopped),
    /// This one has ended.
    Gone(u32),
    /// Nothing yet.
    Pending,
    /// We hold no thread.
    NoneLeft,
}

extern "C" fn do_nothing(_: libc::c_int) {}

impl Tracer {
    /// Prepares the calling thread, which must have no children.
    pub fn new() -> nix::Result<Self> {
        let action = |handler, flags| SigAction::new(handler, flags, SigSet::empty());
        // SAFETY: one handler does nothing, and the other is the default.
        unsafe {
            sigaction(ALARM, &action(SigHandler::Handler(do_nothing), SaFlags::empty()))?;
            // Otherwise each stop would wake the main thread too.
            sigaction(Signal::SIGCHLD, &action(SigHandler::SigDfl, SaFlags::SA_NOCLDSTOP))?;
        }
        SigSet::from(ALARM).thread_unblock()?;
        let thread_id = nix::unistd::gettid().as_raw();
        let event = SigEvent::new(SigevNotify::SigevThreadId { signal: ALARM, thread_id, si_value: 0 });
        Ok(Self { alarm: Timer::new(ClockId::CLOCK_MONOTONIC, event)?, bound_to_thread: PhantomData })
    }

    /// Asks the thread `tid` of `pid` to stop, which it does on its next return to user space.
    ///
    /// No other thread of `pid` may be held: an exec would wait for us to collect that one, while this call
    /// waits for the exec.
    pub fn interrupt(&self, pid: u32, tid: u32) -> nix::Result<()> {
        request(libc::PTRACE_SEIZE, tid, 0, 0)?;
        // It may have taken over its pid in an exec. If it has died instead, a wait will tell.
        let _ = request(libc::PTRACE_INTERRUPT, tid, 0, 0)
            .or_else(|_| request(libc::PTRACE_INTERRUPT, pid, 0, 0));
        Ok(())
    }

    /// Waits for at most `patience`, which may be zero, for a thread to stop or end.
    pub fn next(&mut self, patience: Duration) -> Outcome {
        // The alarm repeats, in case it first rings before the wait has begun.
        let repeating = Expiration::IntervalDelayed(patience.into(), Duration::from_millis(1).into());
        let blocks = !patience.is_zero() && self.alarm.set(repeating, TimerSetTimeFlags::empty()).is_ok();
        let event = peek(OWN_TRACEES | if blocks { 0 } else { libc::WNOHANG });
        if blocks {
            let _ = self.alarm.set(Expiration::OneShot(Duration::ZERO.into()), TimerSetTimeFlags::empty());
        }
        match event {
            Ok(Some(Event::Stopped(tid, status))) => Outcome::Stopped(Stopped::new(tid, status)),
            Ok(Some(Event::Ended(tid))) => {
                let is_own_child = Stat::of(tid).is_some_and(|stat| stat.parent == std::process::id())
                    && crate::proc::Fields::status(tid).is_ok_and(|it| it.number("Tgid") == Some(tid.into()));
                if is_own_child {
                    // It will be reported again until the main thread has collected it.
                    std::thread::sleep(patience.min(Duration::from_micros(200)));
                } else {
                    // SAFETY: a null pointer asks for no status. This hands the thread to its real parent.
                    unsafe { libc::waitpid(tid as i32, std::ptr::null_mut(), OWN_TRACEES | libc::WNOHANG) };
                }
                Outcome::Gone(tid)
            }
            Ok(None) | Err(Errno::EINTR) => Outcome::Pending,
            Err(_) => Outcome::NoneLeft,
        }
    }
}

/// A thread that stands still until this is dropped.
pub struct Stopped {
    /// Its id.
    pub tid: u32,
    /// The signal that it was about to get, or zero.
    signal: i32,
    registers: Option<libc::user_regs_struct>,
    bound_to_thread: PhantomData<*const ()>,
}

impl Stopped {
    fn new(tid: u32, status: i32) -> Self {
        /// The code segment of a 64-bit program. Others number their calls differently.
        const LONG_MODE: u64 = 0x33;
        let mut registers = std::mem::MaybeUninit::<libc::user_regs_struct>::uninit();
        // SAFETY: the request fills the whole structure if it succeeds, and only then is that read.
        let registers = unsafe {
            let result =
                libc::ptrace(libc::PTRACE_GETREGS, tid as libc::pid_t, 0usize, registers.as_mut_ptr());
            (result == 0).then(|| registers.assume_init())
        };
        let signal = if status >> 8 == 0 { status } else { 0 };
        let stopped = Self {
            tid,
            signal,
            registers: registers.filter(|it| it.cs == LONG_MODE),
            bound_to_thread: PhantomData,
        };
        // `epoll_wait` and a few others give up at any stop. `close` has done its work even if it fails.
        let gave_up = |it: &libc::user_regs_struct| {
            it.rax as i64 == -i64::from(libc::EINTR) && it.orig_rax as i64 != libc::SYS_close
        };
        if stopped.is_in_call() && stopped.registers.as_ref().is_some_and(gave_up) {
            let rax = std::mem::offset_of!(libc::user_regs_struct, rax);
            let _ = request(libc::PTRACE_POKEUSER, tid, rax, -ERESTARTNOHAND as usize);
        }
        stopped
    }

    /// Whether it is on its way out of a system call.
    pub fn is_in_call(&self) -> bool {
        self.registers.is_some_and(|registers| registers.orig_rax as i64 >= 0)
    }

    /// Whether that call was interrupted, and so will be made again.
    pub fn interrupted_a_call(&self) -> bool {
        let result = self.registers.map_or(0, |registers| registers.rax as i64);
        self.is_in_call() && (result == -i64::from(libc::EINTR) || RESTARTS.contains(&result))
    }

    /// ax, bx, cx, dx, si, di, bp, sp, ip, then r8 to r15; `None` for a 32-bit or a dying thread.
    #[rustfmt::skip]
    pub fn registers(&self) -> Option<[u64; 17]> {
        self.registers.map(|r| [
            r.rax, r.rbx, r.rcx, r.rdx, r.rsi, r.rdi, r.rbp, r.rsp, r.rip,
            r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15,
        ])
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // This fails only if it has been killed, and then a later wait reports its end.
        let _ = request(libc::PTRACE_DETACH, self.tid, 0, self.signal as usize);
    }
}
