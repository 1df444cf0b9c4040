//! Scheduling of our own threads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

/// Room for 8,192 CPUs, the kernel's limit; libc's own set ends at 1,024.
type Mask = [u64; 128];

/// The kernel's `struct sched_attr`, first version.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    size: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    runtime: u64,
    deadline: u64,
    period: u64,
}

const SIZE: u32 = size_of::<Attributes>() as u32;
/// The shortest slice that the kernel grants.
const SLICE_NS: u64 = 100_000;

fn check(result: i64) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Confines the calling thread to `cpus`.
pub fn pin(cpus: &[u32]) -> io::Result<()> {
    let mut mask: Mask = [0; _];
    for &cpu in cpus {
        if let Some(word) = mask.get_mut(cpu as usize / 64) {
            *word |= 1 << (cpu % 64);
        }
    }
    // SAFETY: the pointer and the size describe `mask`.
    check(unsafe { libc::syscall(libc::SYS_sched_setaffinity, 0, size_of::<Mask>(), mask.as_ptr()) })
}

/// The CPUs on which the thread `tid` may run. Zero means the caller.
pub fn affinity(tid: u32) -> io::Result<Vec<u32>> {
    let mut mask: Mask = [0; _];
    // SAFETY: the pointer and the size describe `mask`.
    check(unsafe { libc::syscall(libc::SYS_sched_getaffinity, tid, size_of::<Mask>(), mask.as_mut_ptr()) })?;
    let words = (0u32..).zip(mask).filter(|(_, word)| *word != 0);
    Ok(words
        .flat_map(|(at, word)| (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| at * 64 + bit))
        .collect())
}

fn attributes() -> io::Result<Attributes> {
    let mut attributes = Attributes::default();
    // SAFETY: the kernel writes at most SIZE bytes, the size of `attributes`.
    check(unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, SIZE, 0) })?;
    Ok(attributes)
}

fn set(attributes: &Attributes) -> io::Result<()> {
    // SAFETY: the kernel reads `attributes.size` bytes, which every caller sets to SIZE.
    check(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const *attributes, 0) })
}

/// Makes the calling thread run as soon as it wakes, as far as we may, and says whether that worked.
///
/// With privileges it takes the lowest real-time priority. Without, it asks for a short slice, which
/// Linux 6.12 and later honour.
pub fn wake_promptly() -> bool {
    let _ = nix::sys::prctl::set_timerslack(1);
    let realtime =
        Attributes { size: SIZE, policy: libc::SCHED_FIFO as u32, priority: 1, ..Attributes::default() };
    let short_slice = || {
        let nice = attributes()?.nice;
        set(&Attributes { size: SIZE, nice, runtime: SLICE_NS, ..Attributes::default() })?;
        attributes().map(|granted| granted.runtime == SLICE_NS)
    };
    set(&realtime).is_ok() || short_slice().unwrap_or(false)
}

/// The CPU that the calling thread is on.
pub fn current_cpu() -> Option<u32> {
    nix::sched::sched_getcpu().ok().map(|cpu| cpu as u32)
}

/// Whether a woken thread of ours takes a busy CPU at once. Where the kernel promises nothing, it is tried
/// against a thread that spins, for some tens of milliseconds. `None` if no thread can be started.
pub fn can_preempt() -> Option<bool> {
    const NAP: Duration = Duration::from_millis(3);
    const LATE: Duration = Duration::from_micros(400);
    let is_late = |_: &u32| {
        let began = Instant::now();
        thread::sleep(NAP);
        began.elapsed() > NAP + LATE
    };
    let trial = move || {
        if wake_promptly() {
            return Some(true);
        }
        pin(&[current_cpu()?]).ok()?;
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            let spin = || {
                while !done.load(Ordering::Relaxed) {
                    std::hint::spin_loop();
                }
            };
            thread::Builder::new().spawn_scoped(scope, spin).ok()?;
            let is_often_late = (0..12).filter(is_late).nth(3).is_some();
            done.store(true, Ordering::Relaxed);
            Some(!is_often_late)
        })
    };
    thread::Builder::new().spawn(trial).ok()?.join().ok()?
}
