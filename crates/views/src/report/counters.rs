//! Counter events per row, and the rates that follow from them.

use std::collections::BTreeMap;

use feedscope_profile::{EventKind, Profile, keys};

use crate::metric::Metric;

/// Each rate's name, then the spellings of its numerator and of its denominator.
const RATES: [(&str, &[&str], &[&str]); 9] = [
    ("ipc", &["instructions"], CYCLES),
    ("cache_miss_rate", &["cache-misses"], &["cache-references"]),
    ("branch_miss_rate", &["branch-misses"], &["branches", "branch-instructions"]),
    ("l1d_miss_rate", &["L1-dcache-load-misses"], &["L1-dcache-loads"]),
    ("llc_miss_rate", &["LLC-load-misses"], &["LLC-loads"]),
    ("frontend_stall_rate", &["stalled-cycles-frontend", "idle-cycles-frontend"], CYCLES),
    ("backend_stall_rate", &["stalled-cycles-backend", "idle-cycles-backend"], CYCLES),
    ("cache_misses_per_instruction", &["cache-misses"], &["instructions"]),
    ("branch_misses_per_instruction", &["branch-misses"], &["instructions"]),
];
const CYCLES: &[&str] = &["cycles", "cpu-cycles"];

/// The counters to show beside `main`. Inclusive counts do not add up, so they are not among them.
pub(super) fn others(profile: &Profile, main: &Metric) -> Vec<Metric> {
    let counters = profile.events.values().filter(|event| event.kind == EventKind::Counter);
    counters
        .filter(|event| event.name != main.name && !event.name.ends_with(keys::event::INCLUSIVE))
        .map(|event| Metric::of(profile, event))
        .collect()
}

/// The rates whose two events `count` knows.
pub(super) fn rates(count: impl Fn(&str) -> Option<u64>) -> BTreeMap<&'static str, f64> {
    let find = |spellings: &[&str]| spellings.iter().find_map(|name| count(name));
    let rate = |&(name, above, below): &(&'static str, &[&str], &[&str])| {
        Some((name, find(above)? as f64 / find(below).filter(|&count| count > 0)? as f64))
    };
    RATES.iter().filter_map(rate).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_need_both_of_their_events() {
        let counts = BTreeMap::from([("cpu-cycles", 200), ("instructions", 300), ("branches", 0)]);
        assert_eq!(rates(|name| counts.get(name).copied()), BTreeMap::from([("ipc", 1.5)]));
    }
}
