//! Fills in what a sample could not show from samples that did.

use std::hash::{Hash, Hasher};

use feedscope_profile::{
    EventId, EventKind, FrameId, FrameKind, Function, Profile, PythonRead, Sample, StackId, Table, ThreadId,
    WalkEnd,
};
use rustc_hash::{FxHashMap, FxHasher};

use crate::context::Zone;
use crate::thresholds::FAULTS_PER_SECOND;
use crate::{Attribution, Basis, Label, Phase, Role, Row, RowId, TimeKind, Traits};

/// Which verified samples may stand in for an unverified one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Likeness<'a> {
    /// Those with the same native frames.
    Native(EventId, u64),
    /// One thread's samples in the kernel, during start-up or else.
    Thread(ThreadId, bool),
    /// The same of all threads in one role.
    Role(&'a Role, bool),
}

/// Verified stacks, dealt out in proportion to their weights.
#[derive(Default)]
struct Donors {
    weights: FxHashMap<StackId, u64>,
    /// The stacks, a row's together, with running totals of weight.
    deck: Vec<(StackId, u128)>,
    dealt: u64,
}

impl Donors {
    fn deal(&mut self, attribution: &Attribution) -> Option<StackId> {
        if self.deck.is_empty() {
            self.deck = self.weights.iter().map(|(&stack, &weight)| (stack, weight.into())).collect();
            self.deck.sort_unstable_by_key(|&(stack, _)| (attribution.contexts[stack].row, stack));
            for index in 1..self.deck.len() {
                self.deck[index].1 += self.deck[index - 1].1;
            }
        }
        let (_, total) = *self.deck.last()?;
        // Multiples of the golden ratio spread evenly over [0, 1) however few are taken.
        self.dealt = self.dealt.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let point = (total * u128::from(self.dealt >> 32)) >> 32;
        self.deck.get(self.deck.partition_point(|&(_, sum)| sum <= point)).map(|&(stack, _)| stack)
    }
}

/// A hash of each stack's native functions in user space, or zero where it has none.
fn native_keys(profile: &Profile) -> Table<StackId, u64> {
    let mut keys = Table::<StackId, u64>::default();
    for node in profile.stacks.values() {
        let outer = node.parent.map_or(0, |parent| keys[parent]);
        let function = profile.frames[node.frame].function;
        keys.push(if profile.functions[function].kind == FrameKind::Native {
            mix(outer, function)
        } else {
            outer
        });
    }
    keys
}

/// The innermost node of `stack` that is not in the kernel.
fn user_part(profile: &Profile, stack: StackId) -> Option<StackId> {
    profile.nodes(stack).find(|&id| !in_kernel(profile, id))
}

/// A hash of two values that is never zero.
pub(crate) fn mix(key: u64, value: impl Hash) -> u64 {
    let mut hasher = FxHasher::default();
    (key, value).hash(&mut hasher);
    hasher.finish() | 1
}

fn in_kernel(profile: &Profile, stack: StackId) -> bool {
    profile.function_of(profile.stacks[stack].frame).kind == FrameKind::Kernel
}

/// Gives rows to the samples whose Python frames were missed.
pub(crate) fn unverified(profile: &Profile, attribution: &mut Attribution) {
    let roles = attribution.roles.clone();
    let wanted = |sample: &Sample| {
        sample.python == PythonRead::Unverified
            && !matches!(roles[sample.thread], Role::Pool(_) | Role::Device)
    };
    let missed: Vec<usize> =
        (0..profile.samples.len()).filter(|&index| wanted(&profile.samples[index])).collect();
    if missed.is_empty() {
        return;
    }
    let keys = native_keys(profile);
    let main = profile.main_event().unwrap_or_default();
    let starting = after_start_up_samples(profile, attribution);
    let by_thread = |index: usize| {
        let (sample, starting) = (&profile.samples[index], starting[index]);
        [Likeness::Thread(sample.thread, starting), Likeness::Role(&roles[sample.thread], starting)]
            .map(|likeness| in_kernel(profile, sample.stack).then_some(likeness))
    };
    let likenesses = |index: usize| match keys[profile.samples[index].stack] {
        0 => by_thread(index),
        key => [profile.samples[index].event, main].map(|event| Some(Likeness::Native(event, key))),
    };

    let mut donors = FxHashMap::<Likeness, Donors>::default();
    for likeness in missed.iter().flat_map(|&index| likenesses(index)).flatten() {
        donors.entry(likeness).or_default();
    }
    for (index, sample) in profile.samples.iter().enumerate() {
        if sample.python != PythonRead::Verified
            || matches!(profile.events[sample.event].kind, EventKind::Wait(_))
        {
            continue;
        }
        let native = Some(Likeness::Native(sample.event, keys[sample.stack]));
        for likeness in by_thread(index).iter().chain([&native]).flatten() {
            if let Some(donors) = donors.get_mut(likeness) {
                let weight = donors.weights.entry(sample.stack).or_default();
                *weight = weight.saturating_add(sample.weight);
            }
        }
    }
    for index in missed {
        let sample = &profile.samples[index];
        match likenesses(index).iter().flatten().find_map(|like| donors.get_mut(like)?.deal(attribution)) {
            Some(donor) => {
                // Named kernel frames are the sample's own; all others are the donor's.
                let (under, skip) = match user_part(profile, sample.stack).zip(user_part(profile, donor)) {
                    Some((own, donor)) => (donor, attribution.contexts[own].depth),
                    None => (donor, u16::MAX),
                };
                attribution.borrow(index, under, skip, Basis::Inferred);
                attribution.labels[index].phase = attribution.contexts[donor].phase;
            }
            None => without_donor(attribution, index, &roles[sample.thread]),
        }
    }
    amid_start_up(profile, attribution);
}

/// For each sample, whether its thread was last seen starting up.
fn after_start_up_samples(profile: &Profile, attribution: &Attribution) -> Vec<bool> {
    let mut starting = profile.threads.map(|_| false);
    let each = |(sample, label): (&Sample, &Label)| {
        if sample.python == PythonRead::Verified {
            // Starting an epoch is too short for that, and takes turns with other work.
            starting[sample.thread] = label.row == RowId::START_UP && label.phase == Phase::None;
        }
        starting[sample.thread]
    };
    profile.samples.iter().zip(&attribution.labels).map(each).collect()
}

/// The stacks of imports seldom repeat, but start-up lasts: what lies between two of its samples is
/// start-up too. No step of a pipeline is long enough for that to hold.
fn amid_start_up(profile: &Profile, attribution: &mut Attribution) {
    let mut gaps: Table<ThreadId, Option<Vec<usize>>> = profile.threads.map(|_| None);
    for (index, sample) in profile.samples.iter().enumerate() {
        let (label, gap) = (attribution.labels[index], &mut gaps[sample.thread]);
        match (label.basis, label.row) {
            (Basis::None, _) => gap.iter_mut().for_each(|gap| gap.push(index)),
            (Basis::Seen, RowId::START_UP) => {
                for index in gap.replace(Vec::new()).unwrap_or_default() {
                    (attribution.labels[index].row, attribution.labels[index].basis) =
                        (RowId::START_UP, Basis::Inferred);
                }
            }
            (Basis::Seen, _) => *gap = None,
            _ => {}
        }
    }
}

/// A wait, or a tick in the kernel, has no native frames. Where its line runs mostly in a row that a
/// native frame starts, as a decoder's does, it is of that row too. The decoder's threads count for the
/// line that waits for them.
pub(crate) fn native_rows(profile: &Profile, attribution: &mut Attribution) {
    let contexts = &attribution.contexts;
    let mut lines = FxHashMap::<(FrameId, RowId), u128>::default();
    let mut totals = FxHashMap::<FrameId, u128>::default();
    for (sample, label) in profile.samples.iter().zip(&attribution.labels) {
        let context = &contexts[sample.stack];
        let waiter = label.under.filter(|_| label.basis == Basis::Pool && context.zone == Zone::Whole);
        let is_walked =
            sample.end != WalkEnd::NotWalked && profile.events[sample.event].kind == EventKind::Cpu;
        let Some(line) = contexts[waiter.unwrap_or(sample.stack)].python.filter(|_| is_walked) else {
            continue;
        };
        *totals.entry(line).or_default() += u128::from(sample.weight);
        if context.native_row && attribution.rows[context.row].preprocessing {
            *lines.entry((line, context.row)).or_default() += u128::from(sample.weight);
        }
    }
    let rows: FxHashMap<_, _> =
        lines.into_iter().filter(|((line, _), time)| 2 * time > totals[line]).map(|(key, _)| key).collect();
    for (sample, label) in profile.samples.iter().zip(&mut attribution.labels) {
        let context = &contexts[label.under.unwrap_or(sample.stack)];
        let row = context.python.and_then(|line| rows.get(&line));
        if let Some(&row) = row.filter(|_| sample.end == WalkEnd::NotWalked && context.waiting.is_none()) {
            (label.row, label.entry) = (row, context.depth - 1);
        }
    }
}

/// The samples of one op, without those of the parts that it leaves to a pool.
struct OpSamples {
    /// Those as a step of a pipeline.
    steps: f64,
    all: f64,
    /// The fraction of a pool's sample that steps have still to get.
    owed: f64,
}

/// An op is a step on a worker's thread, and the model's on any other that runs a graph. The parts that ops leave to a
/// pool are divided as those ops are. A device's threads run nothing but the model.
pub(crate) fn ops_of_the_model(profile: &Profile, attribution: &mut Attribution) {
    let Attribution { roles, labels, contexts, seen, rows, .. } = attribution;
    let is_step = |sample: &Sample, label: &Label| {
        // The model's own threads pass for workers if its graph decodes too.
        let is_layer = seen[sample.thread].is_models && contexts[sample.stack].traits.contains(Traits::LAYER);
        (roles[sample.thread] == Role::Worker && !is_layer) || label.phase == Phase::Batch
    };
    let runs_op = |sample: &Sample| contexts[sample.stack].traits.contains(Traits::EXECUTOR);
    // Starting from a half rounds to the nearest sample.
    let mut counts = rows.map(|_| OpSamples { steps: 0.0, all: 0.0, owed: 0.5 });
    for (sample, label) in profile.samples.iter().zip(&*labels) {
        let OpSamples { steps, all, .. } = &mut counts[label.row];
        *steps += f64::from(u8::from(is_step(sample, label)));
        *all += f64::from(u8::from(is_step(sample, label) || runs_op(sample)));
    }
    for (sample, label) in profile.samples.iter().zip(labels) {
        let mut is_models = roles[sample.thread] == Role::Device && label.row != RowId::START_UP;
        if contexts[sample.stack].loose_op && !is_step(sample, label) {
            let OpSamples { steps, all, owed } = &mut counts[label.row];
            *owed += if runs_op(sample) { 0.0 } else { *steps / f64::max(*all, 1.0) };
            is_models |= *owed < 1.0;
            *owed = owed.fract();
            if !runs_op(sample) && 0.0 < *steps && steps < all {
                label.basis = Basis::AmbiguousPool;
            }
        }
        label.row = if is_models { RowId::MODEL } else { label.row };
    }
}

/// Once the interpreter is shutting down there are no Python frames, and kernel ticks have no stack at all.
pub(crate) fn shutdown(profile: &Profile, attribution: &mut Attribution) {
    let mut ending = profile.threads.map(|_| false);
    for (sample, label) in profile.samples.iter().zip(&mut attribution.labels) {
        let blind = attribution.contexts[sample.stack].python.is_none();
        match label.row {
            RowId::SHUTDOWN => ending[sample.thread] = true,
            _ if !blind => ending[sample.thread] = false,
            _ if ending[sample.thread] => {
                *label = Label {
                    row: RowId::SHUTDOWN,
                    kind: label.kind,
                    basis: Basis::Inferred,
                    ..Label::default()
                };
            }
            _ => {}
        }
    }
}

/// Native frames or the thread's role may still settle the row.
fn without_donor(attribution: &mut Attribution, index: usize, role: &Role) {
    if attribution.labels[index].row != RowId::OTHER {
        return;
    }
    let row = match role {
        Role::Feeder => attribution.transfer,
        Role::PinMemory => attribution.row_named(Row::PIN_MEMORY),
        _ => None,
    };
    let label = &mut attribution.labels[index];
    (label.row, label.basis) = row.map_or((RowId::UNATTRIBUTED, Basis::None), |row| (row, Basis::Inferred));
}

/// The event that counts page faults, if it was sampled.
pub fn fault_event(profile: &Profile) -> Option<EventId> {
    let named = |name: &str| matches!(name, "page-faults" | "faults" | "minor-faults");
    profile
        .events
        .iter()
        .find(|(_, event)| event.kind == EventKind::Counter && named(&event.name))
        .map(|(id, _)| id)
}

/// Marks bare `[kernel]` time as page faults on the Python lines that fault often enough to explain it.
pub(crate) fn page_faults(profile: &Profile, attribution: &mut Attribution) {
    let Some(event) = fault_event(profile) else { return };
    let contexts = &attribution.contexts;
    let is_bare = |sample: &Sample| {
        profile.events[sample.event].kind == EventKind::Cpu
            && profile.function_of(profile.stacks[sample.stack].frame).name == Function::KERNEL
    };
    let mut lines = FxHashMap::<FrameId, (u128, u128)>::default();
    for (sample, label) in profile.samples.iter().zip(&attribution.labels) {
        let Some(line) = contexts[label.under.unwrap_or(sample.stack)].python else { continue };
        if sample.event == event {
            lines.entry(line).or_default().0 += u128::from(sample.weight);
        } else if label.kind == TimeKind::Kernel && is_bare(sample) {
            lines.entry(line).or_default().1 += u128::from(sample.weight);
        }
    }
    for (sample, label) in profile.samples.iter().zip(&mut attribution.labels) {
        if label.kind == TimeKind::Kernel && is_bare(sample) {
            let line = contexts[label.under.unwrap_or(sample.stack)].python.and_then(|line| lines.get(&line));
            if line.is_some_and(|(faults, time)| faults * 1_000_000_000 >= time * FAULTS_PER_SECOND) {
                label.kind = TimeKind::PageFault;
            }
        }
    }
}
