//! Sorts the threads that work for a trainer into its loaders, and each loader's into stages.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use feedscope_attribute::{Attribution, Phase, Role};
use feedscope_profile::{FunctionId, ProcessId, Profile, ThreadId};

use crate::ledger::Activity;
use crate::trainer::History;
use crate::{common, extent, heaviest, length, ratio};

/// A thread's part in its loader.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Post {
    /// It is of the stage that does most of the work.
    Worker,
    /// It is of the busiest other stage, such as a prefetching or a pinning thread.
    Relay,
    /// It belongs to a thread pool.
    Helper,
    /// It only needs some CPU, as a feeder does.
    Side,
}

/// Threads that do the same work.
#[derive(Debug, Clone, Default)]
pub(crate) struct Stage {
    pub threads: Vec<ThreadId>,
    /// The most that were alive at one time and did any of the work.
    pub working: usize,
    /// The most that were alive at one time.
    pub alive: usize,
    /// The share of the selected time for which the busiest of them worked.
    pub busy: f64,
    /// The most processes that they were in at one time.
    pub processes: usize,
    /// How many times they were started, each time after earlier ones had ended.
    pub waves: usize,
    /// Whether they are threads of the trainer's own process.
    pub in_trainer: bool,
    /// Whether they are a known loader's, which hands each a batch in turn.
    pub ruled: bool,
    pub pins: bool,
}

/// The threads of one loader.
#[derive(Debug, Clone, Default)]
pub(crate) struct Crew {
    pub workers: Option<Stage>,
    pub relay: Option<Stage>,
    pub posts: BTreeMap<ThreadId, Post>,
}

/// What one thread did for the trainer.
#[derive(Default)]
struct Work {
    /// Seconds of work, by the loader whose turn it was.
    by_loader: BTreeMap<usize, f64>,
    /// The same by the outermost function of the user's.
    by_entry: BTreeMap<Option<FunctionId>, f64>,
    /// The same in the selected time.
    selected: f64,
}

/// The crew of each of the trainer's loaders. `samples` are those of the threads that serve it.
pub(crate) fn of_loaders(
    profile: &Profile,
    attribution: &Attribution,
    history: &History,
    samples: &[u32],
    run: &Range<u64>,
) -> Vec<Crew> {
    let mut work = BTreeMap::<ThreadId, Work>::new();
    let mut entries = rustc_hash::FxHashMap::default();
    for &index in samples {
        let (sample, label) = (&profile.samples[index as usize], &attribution.labels[index as usize]);
        let Some(span) = extent(profile, sample) else { continue };
        let it = work.entry(sample.thread).or_default();
        let feeds = label.phase == Phase::Fetch || attribution.rows[label.row].preprocessing;
        if feeds && Activity::of(profile, attribution, sample, label, &|| false) != Activity::Idle {
            *it.by_loader.entry(history.at(span.end).map_or(0, |piece| piece.loader)).or_default() +=
                length(&span);
            let entry = entries.entry(sample.stack).or_insert_with(|| {
                let own = profile
                    .frames_of(sample.stack)
                    .into_iter()
                    .skip(attribution.inherited_frames(sample.stack));
                own.map(|frame| profile.frames[frame].function)
                    .find(|&function| attribution.is_users(function))
            });
            *it.by_entry.entry(*entry).or_default() += length(&span);
            it.selected += length(&common(&span, run));
        }
    }
    let home = profile.threads[history.thread].process;
    let busiest = |threads: &mut dyn Iterator<Item = &Work>| {
        heaviest(threads.flat_map(|it| it.by_loader.clone())).map(|it| it.0)
    };
    let mut by_process = BTreeMap::<ProcessId, Vec<&Work>>::new();
    work.iter().for_each(|(&id, it)| by_process.entry(profile.threads[id].process).or_default().push(it));
    let loader_of = |id: ThreadId| {
        let (thread, process) = (&profile.threads[id], profile.process_of(id));
        let by_pid = history
            .supplies
            .iter()
            .position(|it| it.as_ref().is_some_and(|it| it.worker_pids.contains(&process.pid)));
        let by_work = match thread.process == home {
            true => busiest(&mut [&work[&id]].into_iter()),
            false => busiest(&mut by_process[&thread.process].iter().copied()),
        };
        let by_birth = || Some(history.at(thread.start.or(process.start)?)?.loader);
        by_pid.or(by_work).or_else(by_birth).unwrap_or(0).min(history.supplies.len() - 1)
    };

    let mut crews = vec![Crew::default(); history.supplies.len()];
    let mut stages = vec![BTreeMap::<_, Vec<ThreadId>>::new(); crews.len()];
    for (&id, it) in &work {
        let (loader, role) = (loader_of(id), &attribution.roles[id]);
        crews[loader].posts.insert(id, if matches!(role, Role::Pool(_)) { Post::Helper } else { Post::Side });
        if matches!(role, Role::Worker | Role::PinMemory) {
            let ruled = attribution.is_loaders_worker(id);
            let is_main = profile.threads[id].tid == profile.process_of(id).pid;
            // A pool's processes and a library's threads take whatever task comes next.
            let entry = heaviest(it.by_entry.clone())
                .and_then(|it| it.0)
                .filter(|_| !ruled && !attribution.runs_tasks(id));
            let key = (ruled, *role == Role::PinMemory, profile.threads[id].process == home, is_main, entry);
            stages[loader].entry(key).or_default().push(id);
        }
    }
    for (crew, stages) in crews.iter_mut().zip(stages) {
        let busy = |stage: &Stage| stage.threads.iter().map(|id| work[id].selected).sum::<f64>();
        let stage =
            |((ruled, pins, in_trainer, ..), threads): ((bool, bool, bool, bool, _), Vec<ThreadId>)| {
                let most = threads.iter().map(|id| work[id].selected).fold(0.0, f64::max);
                let working: Vec<_> =
                    threads.iter().copied().filter(|id| work[id].selected > 0.1 * most).collect();
                let (alive, processes, waves) = census(profile, &threads, run);
                Stage {
                    working: census(profile, &working, run).0.max(1),
                    busy: ratio(most, length(run)),
                    alive,
                    processes,
                    waves,
                    in_trainer,
                    ruled,
                    pins,
                    threads,
                }
            };
        let mut stages: Vec<Stage> = stages.into_iter().map(stage).filter(|it| it.alive > 0).collect();
        // Threads inside a known loader's workers help those, however much they do.
        let inside = |it: &Stage, all: &[Stage]| {
            !it.ruled && !it.in_trainer && all.iter().any(|other| other.ruled && !other.in_trainer)
        };
        let (helpers, own): (Vec<_>, Vec<_>) = stages.iter().cloned().partition(|it| inside(it, &stages));
        stages = own;
        let main = (0..stages.len()).filter(|&at| !stages[at].pins).max_by(|&a, &b| {
            let rank = |it: &Stage| busy(it) + if it.ruled { busy(it) + 0.05 * length(run) } else { 0.0 };
            rank(&stages[a]).total_cmp(&rank(&stages[b]))
        });
        crew.workers = main.map(|at| stages.swap_remove(at));
        let load = |it: &Stage| busy(it) / it.working as f64;
        crew.relay = stages.into_iter().max_by(|a, b| load(a).total_cmp(&load(b)));
        let posted = [
            (crew.workers.as_slice(), Post::Worker),
            (crew.relay.as_slice(), Post::Relay),
            (&helpers[..], Post::Helper),
        ];
        for (stages, post) in posted {
            crew.posts.extend(stages.iter().flat_map(|stage| &stage.threads).map(|&id| (id, post)));
        }
    }
    crews
}

/// Of the `threads` that lived `during` some time: the most alive at once, the most processes that those
/// were in, and the number of waves in which they came.
fn census(profile: &Profile, threads: &[ThreadId], during: &Range<u64>) -> (usize, usize, usize) {
    let mut changes = Vec::new();
    for &id in threads {
        let (thread, process) = (&profile.threads[id], profile.process_of(id));
        let life =
            thread.start.or(process.start).unwrap_or(0)..thread.end.or(process.end).unwrap_or(u64::MAX);
        // A worker that has no data ends at once, perhaps before the first batch has come.
        let born_just_before = life.start < during.start && during.start - life.start < 1_000_000_000;
        if !life.is_empty() && life.start < during.end && (during.start < life.end || born_just_before) {
            changes.extend([(life.start, true, id), (life.end, false, id)]);
        }
    }
    changes.sort_unstable();
    let (mut alive, mut most, mut processes, mut waves) = (BTreeSet::new(), 0, 0, 0);
    for (_, born, id) in changes {
        if !born {
            alive.remove(&id);
            continue;
        }
        waves += usize::from(alive.is_empty());
        alive.insert(id);
        if alive.len() >= most {
            most = alive.len();
            processes = alive.iter().map(|&id| profile.threads[id].process).collect::<BTreeSet<_>>().len();
        }
    }
    (most, processes, waves)
}
