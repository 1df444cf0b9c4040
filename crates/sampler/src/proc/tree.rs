//! The threads and descendants of a process.

use rustc_hash::FxHashMap;

use super::Stat;

fn numbered_entries(dir: &str) -> Vec<u32> {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The threads of `pid`; none if it has gone.
pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

/// A live thread of `pid`. Once the main thread has exited, only the others show the process's memory and files.
pub fn live_thread(pid: u32) -> u32 {
    let is_live = |tid: &u32| Stat::of_thread(*tid).is_some_and(|stat| !matches!(stat.state, 'Z' | 'X'));
    Some(pid).filter(is_live).or_else(|| threads(pid).into_iter().find(is_live)).unwrap_or(pid)
}

/// Every live process below `root`, parents first, each with its parent.
///
/// The calling process is left out, in case it is one of them.
pub fn descendants(root: u32) -> Vec<(u32, u32)> {
    let mut children = FxHashMap::<u32, Vec<u32>>::default();
    for pid in numbered_entries("/proc").into_iter().filter(|&pid| pid != std::process::id()) {
        if let Some(stat) = Stat::of(pid).filter(|stat| !stat.has_exited()) {
            children.entry(stat.parent).or_default().push(pid);
        }
    }
    let mut found = Vec::new();
    let mut parents = vec![root];
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            found.push((child, parent));
            parents.push(child);
        }
    }
    found
}
