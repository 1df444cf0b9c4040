//! The attributes of our events, and opening them.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use perf_event_open_sys::bindings::*;

use super::{Access, Config, Counter};
use crate::barrier::Barrier;

/// ax, bx, cx, dx, si, di, bp, sp and ip, then r8 to r15.
const REGISTERS: u64 = 0x00ff_01ff;

/// The fields that every record carries.
const IDENTITY: u64 = (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME) as u64;

fn base(kind: u32, config: u64, access: Access) -> perf_event_attr {
    let mut attr =
        perf_event_attr { type_: kind, config, clockid: libc::CLOCK_MONOTONIC, ..Default::default() };
    attr.size = size_of::<perf_event_attr>() as u32;
    attr.set_use_clockid(1);
    attr.set_exclude_kernel((access == Access::User).into());
    attr.set_exclude_hv(1);
    attr
}

/// An event that measures nothing.
pub(super) fn dummy() -> perf_event_attr {
    let mut attr = base(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into(), Access::User);
    attr.set_disabled(1);
    attr
}

/// An event that only reports its thread's changes of name.
pub(super) fn renames() -> perf_event_attr {
    let mut attr = base(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into(), Access::User);
    attr.sample_type = IDENTITY;
    attr.set_sample_id_all(1);
    attr.set_comm(1);
    attr
}

/// An event that only reports its thread's switches, and signals its ring after each `bytes` of them.
pub(super) fn switches(bytes: u32) -> perf_event_attr {
    let mut attr = base(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into(), Access::User);
    attr.set_context_switch(1);
    attr.set_watermark(1);
    attr.__bindgen_anon_2.wakeup_watermark = bytes;
    attr
}

/// An event whose samples have the layout that `record::parse` expects.
pub(super) fn sampling(counter: &Counter, config: &Config, on_exec: bool) -> perf_event_attr {
    let mut attr = base(counter.kind, counter.config, config.access);
    attr.__bindgen_anon_1.sample_period = counter.period;
    attr.__bindgen_anon_2.wakeup_events = 1;
    attr.sample_type =
        IDENTITY | (PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER) as u64;
    attr.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING as u64;
    attr.sample_regs_user = REGISTERS;
    attr.sample_stack_user = config.stack_bytes;
    attr.set_exclude_callchain_user(1);
    attr.set_exclude_callchain_kernel((config.access == Access::User).into());
    attr.set_sample_id_all(1);
    attr.set_inherit(1);
    attr.set_disabled(on_exec.into());
    attr.set_enable_on_exec(on_exec.into());
    attr
}

/// The CPU clock, which also reports mappings, forks, execs, exits and switches.
pub(super) fn clock(config: &Config, on_exec: bool) -> perf_event_attr {
    let mut attr = sampling(&Counter::clock(config.period), config, on_exec);
    attr.set_mmap(1);
    attr.set_mmap2(1);
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_task(1);
    attr.set_context_switch(1);
    attr
}

/// Opens an event on the thread `tid` (zero: the caller) while it is on `cpu` (`None`: any).
pub(super) fn open(mut attr: perf_event_attr, tid: u32, cpu: Option<u32>) -> nix::Result<OwnedFd> {
    let (cpu, flags) = (cpu.map_or(-1, |cpu| cpu as i32), PERF_FLAG_FD_CLOEXEC.into());
    // SAFETY: `attr` is initialised and states its own size.
    let fd = Errno::result(unsafe {
        perf_event_open_sys::perf_event_open(&mut attr, tid as i32, cpu, -1, flags)
    })?;
    // SAFETY: the descriptor is new, and ours alone.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Makes `event` write into the ring of the event `ring`.
pub(super) fn redirect(event: &OwnedFd, ring: RawFd) -> nix::Result<()> {
    // SAFETY: the request takes a descriptor by value, and the kernel checks it.
    Errno::result(unsafe { perf_event_open_sys::ioctls::SET_OUTPUT(event.as_raw_fd(), ring) }).map(drop)
}

/// Finds out what perf events may see, by trying one on ourselves.
pub fn probe() -> Result<Access, Barrier> {
    let attempt = |access| probe_counter(&Counter::clock(1_000_000), access).map(|()| access);
    attempt(Access::Kernel).or_else(|_| attempt(Access::User)).map_err(Barrier::of_perf)
}

/// Finds out whether this machine can sample `counter`.
pub fn probe_counter(counter: &Counter, access: Access) -> nix::Result<()> {
    let config = Config { period: counter.period, counters: Vec::new(), access, stack_bytes: 8 };
    open(sampling(counter, &config, true), 0, None).map(drop)
}

/// Whether the machine lets us use the CPU's performance monitoring unit.
pub fn has_hardware_counters(access: Access) -> bool {
    open(base(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES.into(), access), 0, None).is_ok()
}

/// Makes the thread `tid` keep its own sampling clock.
///
/// Threads that inherited the same events trade them on a context switch, to save work, and the
/// clock's phase goes along. Switches follow samples, so threads that share a CPU would be sampled
/// most just one period into whichever step they stopped before. Attaching any event to a thread,
/// however briefly, ends that for good.
pub fn separate_clock(tid: u32) {
    let _ = open(dummy(), tid, None);
}
