//! What `/proc` tells about processes and threads.

mod blocked;
mod maps;
mod tree;

use std::fs;
use std::io;

pub use blocked::{Activity, Blocked, activity};
pub use maps::{Mapping, maps};
pub use tree::{descendants, threads};

use crate::clock;

fn read_lossy(path: String) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}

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

/// A file of `Name: value` lines.
#[derive(Debug, Clone)]
pub struct Fields(String);

impl Fields {
    /// The `status` of the thread or process `tid`.
    pub fn status(tid: u32) -> io::Result<Self> {
        read_lossy(format!("/proc/{tid}/status")).map(Self)
    }

    /// The memory totals of `pid`. The kernel walks its page tables for this.
    pub fn memory(pid: u32) -> io::Result<Self> {
        read_lossy(format!("/proc/{pid}/smaps_rollup")).map(Self)
    }

    /// The words of the field `name`.
    pub fn words(&self, name: &str) -> impl Iterator<Item = &str> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().split_whitespace()
    }

    /// The first number of the field `name`.
    pub fn number(&self, name: &str) -> Option<u64> {
        self.words(name).next()?.parse().ok()
    }

    /// The field `name`, which is in kB, in bytes.
    pub fn bytes(&self, name: &str) -> Option<u64> {
        Some(self.number(name)? * 1024)
    }
}

/// The id by which the thread `tid` knows itself, in its own pid namespace.
pub fn inner_id(tid: u32) -> u32 {
    Fields::status(tid).ok().and_then(|status| status.words("NSpid").last()?.parse().ok()).unwrap_or(tid)
}

fn nul_separated(path: String) -> Vec<String> {
    read_lossy(path).unwrap_or_default().split_terminator('\0').map(str::to_owned).collect()
}

/// The command line of `pid`; empty once it has exited.
pub fn command_line(pid: u32) -> Vec<String> {
    nul_separated(format!("/proc/{pid}/cmdline"))
}

/// The environment that `pid` started with.
pub fn environment(pid: u32) -> Vec<(String, String)> {
    let split =
        |entry: &String| entry.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
    nul_separated(format!("/proc/{pid}/environ")).iter().filter_map(split).collect()
}

/// For how many nanoseconds the thread `tid` has run, and has waited for a core.
pub fn thread_times(tid: u32) -> Option<(u64, u64)> {
    let precise = || {
        let text = fs::read_to_string(format!("/proc/{tid}/schedstat")).ok()?;
        let mut numbers = text.split(' ').map(|number| number.parse::<u64>().ok());
        // A kernel that does not keep these prints zeroes.
        Some((numbers.next()??, numbers.next()??)).filter(|(ran, _)| *ran > 0)
    };
    precise().or_else(|| Some((Stat::of_thread(tid)?.cpu, 0)))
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
