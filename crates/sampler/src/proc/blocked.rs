//! What a thread that is off the CPU waits in.

use std::io::Read;
use std::os::unix::fs::FileTypeExt;

use super::Stat;

/// Whether a thread wants a CPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    /// It runs, or waits for a core.
    Runnable,
    /// It is blocked.
    Blocked(Blocked),
}

/// What a blocked thread waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blocked {
    /// A file, or a page of one.
    File,
    /// The futex at this address.
    Futex(u64),
    /// Another process, or a terminal.
    Peer,
    /// The end of a sleep.
    Sleep,
    /// Something else.
    Other,
}

/// What the thread `tid` is doing now; `None` if it has gone.
pub fn activity(tid: u32) -> Option<Activity> {
    let mut buffer = [0; 256];
    match std::fs::File::open(format!("/proc/{tid}/syscall")).and_then(|mut file| file.read(&mut buffer)) {
        Ok(length) => parse(str::from_utf8(&buffer[..length]).ok()?, |fd| is_file(tid, fd)),
        // Sandboxes have no such file.
        Err(_) => Stat::of_thread(tid).map(|stat| match stat.state {
            'R' => Activity::Runnable,
            'D' => Activity::Blocked(Blocked::File),
            _ => Activity::Blocked(Blocked::Other),
        }),
    }
}

/// Whether `fd` is something with a path, other than a terminal.
fn is_file(tid: u32, fd: u64) -> bool {
    // The link is read, not followed: a stat on a slow network mount would hold the reader up.
    let Ok(target) = std::fs::read_link(format!("/proc/{tid}/fd/{fd}")) else { return false };
    match target.starts_with("/dev") {
        true => target.metadata().is_ok_and(|found| !found.file_type().is_char_device()),
        false => target.is_absolute(),
    }
}

fn parse(text: &str, is_file: impl FnOnce(u64) -> bool) -> Option<Activity> {
    use libc::*;
    if text.starts_with("running") {
        return Some(Activity::Runnable);
    }
    let mut words = text.split(' ');
    let call: i64 = words.next()?.parse().ok()?;
    let first = u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
    #[allow(non_upper_case_globals)]
    let blocked = match call {
        // Blocked outside any system call: in a page fault.
        -1 => Blocked::File,
        SYS_futex => Blocked::Futex(first),
        SYS_read | SYS_readv | SYS_write | SYS_writev => match is_file(first) {
            true => Blocked::File,
            false => Blocked::Peer,
        },
        SYS_open | SYS_openat | SYS_openat2 | SYS_close | SYS_pread64 | SYS_preadv | SYS_preadv2
        | SYS_pwrite64 | SYS_pwritev | SYS_stat | SYS_lstat | SYS_fstat | SYS_newfstatat | SYS_statx
        | SYS_access | SYS_getdents64 | SYS_lseek | SYS_fsync | SYS_fdatasync | SYS_readahead
        | SYS_sendfile | SYS_io_getevents | SYS_io_uring_enter => Blocked::File,
        // Sleeping through a select on no descriptors is what Python did before 3.11.
        SYS_select | SYS_pselect6 if first == 0 => Blocked::Sleep,
        SYS_nanosleep | SYS_clock_nanosleep | SYS_pause => Blocked::Sleep,
        SYS_poll | SYS_ppoll | SYS_select | SYS_pselect6 | SYS_epoll_wait | SYS_epoll_pwait
        | SYS_epoll_pwait2 | SYS_accept | SYS_accept4 | SYS_connect | SYS_recvfrom | SYS_recvmsg
        | SYS_sendto | SYS_sendmsg | SYS_wait4 | SYS_waitid => Blocked::Peer,
        _ => Blocked::Other,
    };
    Some(Activity::Blocked(blocked))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_told_apart() {
        let blocked = |text, file| match parse(text, |_| file) {
            Some(Activity::Blocked(blocked)) => blocked,
            other => panic!("{other:?}"),
        };
        assert_eq!(parse("running\n", |_| true), Some(Activity::Runnable));
        assert_eq!(blocked("202 0x7f10 0x89 0x0", false), Blocked::Futex(0x7f10));
        assert_eq!(blocked("0 0x3 0x7f 0x10", true), Blocked::File);
        assert_eq!(blocked("0 0x3 0x7f 0x10", false), Blocked::Peer);
        assert_eq!(blocked("-1 0x7ffe 0x4010\n", false), Blocked::File);
        assert_eq!(blocked("270 0x0 0x0 0x0", false), Blocked::Sleep);
    }
}
