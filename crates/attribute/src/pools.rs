//! Charges the work of pool threads to what started it.
//!
//! A pool thread's stack does not say for whom it works. But the thread that starts a parallel
//! region joins in, so its own samples pass through the same functions, and those have a row. Time
//! alone is a poor guide: steps are often far shorter than the sampling period.

use std::ops::Range;

use feedscope_profile::{
    EventKind, FrameKind, FunctionId, ProcessId, Profile, Sample, StackId, Table, ThreadId, Wait,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::context::Zone;
use crate::infer::mix;
use crate::thresholds::{CHAIN, JUST_THEN, NEAR, RIVAL, RIVALS};
use crate::{Attribution, Basis, Label, Phase, Role, RowId, TimeKind};

/// The key of every sample of a thread that may start work, whatever it does.
const ANYTHING: u64 = 0;
/// The key of those that have a row.
const IN_A_ROW: u64 = 2;
/// The key of those that are blocked in a step's native code, as a thread is that leaves its work to helpers.
const BLOCKED: u64 = 4;

/// Whose samples may have started a pool thread's work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Scope {
    Creator(ThreadId),
    Process(ProcessId),
}

/// A sample of a thread that may have started pool work.
#[derive(Debug, Clone)]
struct Start {
    span: Range<u64>,
    thread: ThreadId,
    /// Its stack, cut where the pool's frames would go on.
    under: StackId,
}

/// When `sample` was taken, or for a wait, how long that went on.
pub(crate) fn span(profile: &Profile, sample: &Sample) -> Range<u64> {
    let waits = matches!(profile.events[sample.event].kind, EventKind::Wait(_));
    sample.time..sample.time.saturating_add(if waits { sample.weight } else { 0 })
}

pub(crate) fn distance(span: &Range<u64>, time: u64) -> u64 {
    span.start.saturating_sub(time).max(time.saturating_sub(span.end))
}

/// What a pool thread's stack has in common with those of other threads.
#[derive(Debug, Clone, Copy)]
struct Work {
    /// Its first shared function.
    anchor: FunctionId,
    /// The frames before that.
    depth: u16,
    /// A hash of the functions from there on.
    chain: u64,
}

/// Starters' samples in time order, by scope and by what they were doing.
type Starts = FxHashMap<(Scope, u64), Vec<Start>>;

fn anchor_key(function: FunctionId) -> u64 {
    mix(1, function)
}

fn pool_key(name: Option<&str>) -> u64 {
    mix(2, name)
}

/// Relabels the samples of pool threads.
pub(crate) fn charge(profile: &Profile, attribution: &mut Attribution) {
    let scopes: Table<ThreadId, _> =
        profile.threads.iter().map(|(id, _)| scope(profile, attribution, id)).collect();
    let wanted: FxHashSet<Scope> = scopes.values().flatten().copied().collect();
    if wanted.is_empty() {
        return;
    }
    let serves: Table<ThreadId, Vec<Scope>> = (profile.threads.iter())
        .map(|(id, thread)| match attribution.roles[id] {
            Role::Pool(_) | Role::Device => Vec::new(),
            Role::Feeder | Role::PinMemory => Vec::from_iter(wanted.get(&Scope::Creator(id)).copied()),
            _ => [Scope::Creator(id), Scope::Process(thread.process)]
                .into_iter()
                .filter(|s| wanted.contains(s))
                .collect(),
        })
        .collect();
    let work = shared_work(profile, attribution, &scopes, &serves);
    let starts =
        starts(profile, attribution, &serves, &work.values().flatten().map(|work| work.anchor).collect());
    let pool_keys = attribution.roles.map(|role| pool_key(Some(role.name())));

    let mut yielding = profile.threads.map(|_| false);
    for (index, sample) in profile.samples.iter().enumerate() {
        let Some(scope) = scopes[sample.thread] else { continue };
        let event = profile.events[sample.event].kind;
        if matches!(event, EventKind::Wait(wait) if wait != Wait::Core) {
            attribution.labels[index].phase = Phase::Idle;
            continue;
        }
        // Without privileges the system call of a yielding loop is a bare `[kernel]` frame.
        let context = &attribution.contexts[sample.stack];
        if context.depth > 1 {
            yielding[sample.thread] = context.yields;
        } else if yielding[sample.thread] {
            attribution.labels[index].kind = TimeKind::Spin;
        }
        let root = context.root.min(context.depth - 1);
        // A decoder's threads, and those that run a part of an op, say for themselves what they do.
        if context.zone == Zone::Whole || context.loose_op {
            if attribution.labels[index].basis != Basis::AmbiguousPool {
                attribution.labels[index].basis = Basis::Pool;
            }
            // A decoder runs ahead of its caller, so only a caller that waits just then gives it a line.
            if !context.loose_op
                && let Some((list, at)) = nearest(&starts, scope, BLOCKED, sample.time, JUST_THEN)
            {
                draw_under(attribution, index, list[at].under, root);
            }
            continue;
        }
        let work = work[sample.stack].filter(|_| attribution.labels[index].kind != TimeKind::Spin);
        let spins = attribution.labels[index].kind == TimeKind::Spin;
        match starter(&starts, scope, sample.time, work, pool_keys[sample.thread], spins) {
            Some((list, at, depth)) => {
                let basis = if has_rival(attribution, list, at) { Basis::AmbiguousPool } else { Basis::Pool };
                attribution.borrow(index, list[at].under, depth.unwrap_or(root), basis);
            }
            None => {
                let label = &mut attribution.labels[index];
                *label = Label { row: RowId::UNATTRIBUTED, entry: 0, basis: Basis::None, ..*label };
            }
        }
    }
}

/// Draws sample `index`, without its `skip` outer frames, under the Python line `under`. Unlike
/// [`Attribution::borrow`], this leaves the sample its own row.
fn draw_under(attribution: &mut Attribution, index: usize, under: StackId, skip: u16) {
    let line = &attribution.contexts[under];
    let label = &mut attribution.labels[index];
    label.entry = if line.row == label.row { line.entry } else { line.depth - 1 };
    (label.under, label.skip) = (Some(under), skip);
}

fn rule_name(attribution: &Attribution, rule: u32) -> Option<&str> {
    attribution.rules.list[rule as usize].name.as_deref()
}

fn scope(profile: &Profile, attribution: &Attribution, thread: ThreadId) -> Option<Scope> {
    let is_pool = |id: ThreadId| matches!(attribution.roles[id], Role::Pool(_));
    let owned = attribution.seen[thread].pool.is_some_and(|rule| attribution.rules.list[rule as usize].owned);
    let creator = profile.threads[thread].creator.filter(|&id| owned && !is_pool(id));
    is_pool(thread).then(|| creator.map_or(Scope::Process(profile.threads[thread].process), Scope::Creator))
}

/// The native frames of `stack` that say something of its work, outermost first, each with its node.
fn telling_frames(
    profile: &Profile,
    attribution: &Attribution,
    stack: StackId,
) -> Vec<(StackId, FunctionId)> {
    let mut frames: Vec<_> = profile
        .nodes(stack)
        .map(|id| (id, profile.stacks[id].frame))
        .take_while(|&(_, frame)| profile.function_of(frame).kind != FrameKind::Python)
        .filter(|&(_, frame)| profile.function_of(frame).kind == FrameKind::Native)
        .filter(|&(_, frame)| !attribution.tags[frame].system && !profile.frames[frame].inlined)
        .map(|(id, frame)| (id, profile.frames[frame].function))
        .collect();
    frames.reverse();
    frames
}

fn chain(frames: &[(StackId, FunctionId)]) -> u64 {
    frames.iter().take(CHAIN).fold(3, |key, &(_, function)| mix(key, function))
}

/// What each stack of a pool thread shares with the stacks of possible starters.
fn shared_work(
    profile: &Profile,
    attribution: &Attribution,
    scopes: &Table<ThreadId, Option<Scope>>,
    serves: &Table<ThreadId, Vec<Scope>>,
) -> Table<StackId, Option<Work>> {
    let (mut on_pool, mut visited) = (profile.stacks.map(|_| false), profile.stacks.map(|_| false));
    let mut shared = profile.functions.map(|_| false);
    for sample in &profile.samples {
        on_pool[sample.stack] |= scopes[sample.thread].is_some();
        let mut node = Some(sample.stack).filter(|_| !serves[sample.thread].is_empty());
        while let Some(id) = node.filter(|&id| !visited[id]) {
            visited[id] = true;
            shared[profile.frames[profile.stacks[id].frame].function] = true;
            node = profile.stacks[id].parent;
        }
    }
    let work = |stack| {
        let frames = telling_frames(profile, attribution, stack);
        let at = frames.iter().position(|&(_, function)| shared[function])?;
        let (node, anchor) = frames[at];
        Some(Work { anchor, depth: attribution.contexts[node].depth - 1, chain: chain(&frames[at..]) })
    };
    on_pool.iter().map(|(stack, &on_pool)| if on_pool { work(stack) } else { None }).collect()
}

/// The keys under which a starter's `stack` is filed, each with the node to draw pool work under.
fn keys_of(
    profile: &Profile,
    attribution: &Attribution,
    stack: StackId,
    anchors: &FxHashSet<FunctionId>,
) -> Vec<(u64, StackId)> {
    let frames = telling_frames(profile, attribution, stack);
    let mut keys = Vec::new();
    let mut add = |key: u64, under: StackId| {
        if keys.iter().all(|&(known, _)| known != key) {
            keys.push((key, under));
        }
    };
    for (at, &(node, function)) in frames.iter().enumerate() {
        let parent = profile.stacks[node].parent.unwrap_or(node);
        if let Some(rule) = attribution.tags[profile.stacks[node].frame].pool {
            add(pool_key(rule_name(attribution, rule)), node);
        }
        if anchors.contains(&function) {
            add(anchor_key(function), parent);
            add(chain(&frames[at..]), parent);
        }
    }
    let mut nodes = profile.nodes(stack);
    let python = nodes.find(|&id| profile.function_of(profile.stacks[id].frame).kind == FrameKind::Python);
    add(ANYTHING, python.unwrap_or(stack));
    if attribution.contexts[stack].row != RowId::OTHER {
        add(IN_A_ROW, python.unwrap_or(stack));
        add(BLOCKED, python.unwrap_or(stack));
    }
    keys
}

fn starts(
    profile: &Profile,
    attribution: &Attribution,
    serves: &Table<ThreadId, Vec<Scope>>,
    anchors: &FxHashSet<FunctionId>,
) -> Starts {
    let mut starts = Starts::default();
    let mut keys = FxHashMap::<StackId, Vec<(u64, StackId)>>::default();
    for (sample, label) in profile.samples.iter().zip(&attribution.labels) {
        if serves[sample.thread].is_empty() || label.basis == Basis::None || label.phase == Phase::Idle {
            continue;
        }
        let (EventKind::Cpu | EventKind::Wait(Wait::Lock | Wait::Unknown)) =
            profile.events[sample.event].kind
        else {
            continue;
        };
        let (stack, span) = (label.under.unwrap_or(sample.stack), span(profile, sample));
        let (context, blocked) = (&attribution.contexts[stack], !span.is_empty());
        // Watchdogs and the like sleep on a lock for ever, and a wait that no look saw could be anywhere.
        let parked = label.row == RowId::OTHER && attribution.roles[sample.thread] == Role::Other;
        if blocked && (parked || context.waiting.is_some() || context.python.is_none()) {
            continue;
        }
        for &(key, under) in
            &*keys.entry(stack).or_insert_with(|| keys_of(profile, attribution, stack, anchors))
        {
            for &scope in serves[sample.thread].iter().filter(|_| blocked || key != BLOCKED) {
                let start = Start { span: span.clone(), thread: sample.thread, under };
                starts.entry((scope, key)).or_default().push(start);
            }
        }
    }
    for list in starts.values_mut() {
        list.sort_by_key(|start| start.span.start);
    }
    starts
}

/// The start under `key` that is nearest to `time`, if it is `within` so many nanoseconds: its list and its index.
fn nearest(starts: &Starts, scope: Scope, key: u64, time: u64, within: u64) -> Option<(&[Start], usize)> {
    let list = starts.get(&(scope, key))?.as_slice();
    let after = list.partition_point(|start| start.span.start <= time);
    let at = (after.saturating_sub(1)..list.len().min(after + 1))
        .min_by_key(|&at| distance(&list[at].span, time))?;
    (distance(&list[at].span, time) <= within).then_some((list, at))
}

/// The best start for a pool sample: its list, its index, and the frames that it replaces if they
/// are known.
fn starter(
    starts: &Starts,
    scope: Scope,
    time: u64,
    work: Option<Work>,
    pool: u64,
    spins: bool,
) -> Option<(&[Start], usize, Option<u16>)> {
    let nearest = |key: u64, depth: Option<u16>, within: u64| {
        nearest(starts, scope, key, time, within).map(|(list, at)| (list, at, depth))
    };
    let same_work = |within| {
        let work = work?;
        [work.chain, anchor_key(work.anchor)]
            .into_iter()
            .find_map(|key| nearest(key, Some(work.depth), within))
    };
    // A pool spins after the region that woke it, even where the starter has gone on to other things.
    let last_region = || {
        let list = starts.get(&(scope, pool))?.as_slice();
        let at = list.partition_point(|start| start.span.start <= time).checked_sub(1)?;
        Some((list, at, None))
    };
    same_work(RIVAL)
        .or_else(|| nearest(BLOCKED, None, RIVAL).filter(|_| !spins))
        .or_else(|| same_work(NEAR))
        .or_else(|| nearest(BLOCKED, None, NEAR).filter(|_| !spins))
        .or_else(|| same_work(u64::MAX))
        .or_else(|| last_region().filter(|(list, at, _)| distance(&list[*at].span, time) <= NEAR))
        .or_else(|| nearest(pool, None, RIVAL))
        .or_else(|| nearest(IN_A_ROW, None, RIVAL))
        .or_else(|| nearest(ANYTHING, None, u64::MAX))
}

/// Whether another thread was seen at the same work, in another row, at about the same time.
fn has_rival(attribution: &Attribution, list: &[Start], at: usize) -> bool {
    let chosen = &list[at];
    list[at.saturating_sub(RIVALS)..list.len().min(at + RIVALS + 1)].iter().any(|other| {
        other.thread != chosen.thread
            && distance(&other.span, chosen.span.start) <= RIVAL
            && attribution.contexts[other.under].row != attribution.contexts[chosen.under].row
    })
}
