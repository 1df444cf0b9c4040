//! The `stat` file of a process or thread.

use super::text::read_lossy;
use crate::clock;

/// The fields of a `stat` file that we use.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stat {
    /// The name.
    pub name: String,
    /// `R`, `S`, `D`, `T`, `Z`, …
    pub state: char,
    /// The parent's pid.
    pub parent: u32,
    /// Its own CPU time in nanoseconds, in steps of 10 ms.
    pub cpu: u64,
    /// The CPU time of the children that it has waited for.
    pub children_cpu: u64,
    /// The number of its threads.
    pub threads: u64,
    /// When it started, in ticks since boot. With the pid, this identifies it.
    pub started: u64,
    /// Where its code and its stack begin, which a fork keeps and an exec changes. `None` if we may not know.
    pub layout: Option<(u64, u64)>,
    /// The CPU that it is on, waits for, or last ran on.
    pub processor: Option<u32>,
}

impl Stat {
    /// The process `pid` as a whole.
    pub fn of(pid: u32) -> Option<Self> {
        Self::parse(&read_lossy(format!("/proc/{pid}/stat")).ok()?)
    }

    /// The thread `tid` alone.
    pub fn of_thread(tid: u32) -> Option<Self> {
        Self::parse(&read_lossy(format!("/proc/{tid}/task/{tid}/stat")).ok()?)
    }

    fn parse(text: &str) -> Option<Self> {
        // The name can hold spaces and parentheses.
        let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<_> = rest.split(' ').collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        Some(Self {
            name: name.to_owned(),
            state: fields[0].chars().next()?,
            parent: number(1)? as u32,
            cpu: clock::from_ticks(number(11)? + number(12)?),
            children_cpu: clock::from_ticks(number(13)? + number(14)?),
            threads: number(17)?,
            started: number(19)?,
            layout: number(23).zip(number(25)).filter(|&(code, stack)| code > 1 && stack > 0),
            processor: number(36).map(|cpu| cpu as u32),
        })
    }

    /// Whether the whole process has exited. Its main thread alone can be a zombie.
    pub fn has_exited(&self) -> bool {
        matches!(self.state, 'Z' | 'X') && self.threads <= 1
    }
}

/// Whether the process `pid` is there and has not exited.
pub fn is_alive(pid: u32) -> bool {
    Stat::of(pid).is_some_and(|stat| !stat.has_exited())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_shift_the_fields_of_stat() {
        let stat = Stat::parse("7 (a) R (b) S 3 7 7 0 -1 0 0 0 0 0 10 5 2 1 20 0 4 0 999 0").unwrap();
        assert_eq!((stat.name.as_str(), stat.state, stat.parent), ("a) R (b", 'S', 3));
        assert_eq!(
            (stat.cpu, stat.children_cpu, stat.threads, stat.started),
            (150_000_000, 30_000_000, 4, 999)
        );
    }
}
