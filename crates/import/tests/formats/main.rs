//! Each format's figures, and what becomes of files that are not as their tool wrote them.

mod callgrind;
mod damaged;
mod folded;
mod lotus;
mod memscope;
mod perf_script;

use std::collections::BTreeMap;
use std::path::Path;

use feedscope_import::{Error, Options, from_reader};
use feedscope_profile::Profile;

const FOLDED: &str = include_str!("../fixtures/stacks.folded");
const PERF_SCRIPT: &str = include_str!("../fixtures/perf-script.txt");
const CALLGRIND: &str = include_str!("../fixtures/callgrind.out");
const COUNTS: &str = include_str!("../fixtures/counts.json");
const LOTUS: &str = include_str!("../fixtures/lotus/log_worker_pid_11");
const MEMSCOPE: &str = include_str!("../fixtures/memscope.csv");

fn import_with(text: impl AsRef<[u8]>, options: &Options) -> Result<Profile, Error> {
    from_reader(Path::new("input"), text.as_ref(), options)
}

#[track_caller]
fn import(text: impl AsRef<[u8]>) -> Profile {
    import_with(text, &Options::default()).unwrap()
}

fn selecting(run: &str) -> Options {
    Options { select: Some(run.into()), ..Options::default() }
}

/// Asserts that `text` is refused at `line`, for a cause that includes `words`.
#[track_caller]
fn assert_refused(text: impl AsRef<[u8]>, line: Option<u64>, words: &str) {
    let error = import_with(text, &Options::default()).unwrap_err();
    assert!(error.line == line && error.cause.contains(words), "{error}");
}

/// The weight of each stack in `event`, by its names from the outermost.
fn weights(profile: &Profile, event: &str) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for sample in profile.samples.iter().filter(|sample| profile.events[sample.event].name == event) {
        let frames = profile.frames_of(sample.stack);
        let names: Vec<_> = frames.iter().map(|&frame| profile.function_of(frame).name.as_str()).collect();
        *sums.entry(names.join(";")).or_default() += sample.weight;
    }
    sums
}

#[track_caller]
fn assert_weights(profile: &Profile, event: &str, expected: &[(&str, u64)]) {
    assert_eq!(
        weights(profile, event),
        expected.iter().map(|&(name, weight)| (name.into(), weight)).collect()
    );
}

fn warnings(profile: &Profile) -> String {
    profile.runs.values().flat_map(|run| run.warnings.clone()).collect()
}
