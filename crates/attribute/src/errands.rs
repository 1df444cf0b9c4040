//! Charges the work of a program, such as `ffmpeg`, or of a thread to the transform that starts it and waits for it.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_profile::{EventKind, Profile, StackId, Table, Thread, ThreadId, Wait};

use crate::context::Context;
use crate::pools::{distance, span};
use crate::roles::lineage;
use crate::thresholds::{JUST_THEN, NEAR, OFTEN};
use crate::{Attribution, Basis, Errand, Role};

/// A thread that began and ended during the recording, and may have worked for a transform.
struct Helper {
    /// The Python thread that has started it, or its program.
    caller: ThreadId,
    life: Range<u64>,
    is_program: bool,
}

/// Whether a thread in `context` may be waiting for a program, or else for a thread of its own.
fn awaits(context: &Context, program: bool) -> bool {
    match context.errand {
        Some(errand) => program && errand != Errand::Reading,
        None => !program && context.fetches && context.waiting.is_some(),
    }
}

pub(crate) fn charge(profile: &Profile, attribution: &mut Attribution) {
    let helpers = helpers(profile, attribution);
    find_calls_without_frames(profile, attribution, &helpers);
    let calls = [false, true].map(|program| {
        let calls =
            profile.samples.iter().filter(|sample| awaits(&attribution.contexts[sample.stack], program));
        calls.map(|sample| ((sample.thread, sample.time), sample)).collect::<BTreeMap<_, _>>()
    });
    // Short waits are seen only by chance, so no sample of the call need hold the time itself.
    let call_at = |&Helper { caller, is_program, .. }: &Helper, time: u64| {
        let calls = &calls[usize::from(is_program)];
        let around = [calls.range(..(caller, time)).next_back(), calls.range((caller, time)..).next()];
        let own = around.into_iter().flatten().map(|(_, call)| call).filter(|call| call.thread == caller);
        let nearest = own.map(|call| (distance(&span(profile, call), time), call.stack)).min();
        nearest.filter(|(distance, _)| *distance <= NEAR).map(|(_, stack)| stack)
    };
    let is_awaited =
        |helper: &&Helper| call_at(helper, helper.life.start).and(call_at(helper, helper.life.end)).is_some();
    let awaited: Table<ThreadId, _> =
        helpers.values().map(|helper| helper.as_ref().filter(is_awaited)).collect();
    for (index, sample) in profile.samples.iter().enumerate() {
        let Some(helper) = awaited[sample.thread] else { continue };
        let has_row = |&call: &StackId| attribution.rows[attribution.contexts[call].row].preprocessing;
        let Some(call) = call_at(helper, sample.time).filter(has_row) else { continue };
        attribution.roles[sample.thread] = Role::Helper;
        // A thread's own frames may name a transform.
        if helper.is_program || !attribution.rows[attribution.labels[index].row].preprocessing {
            attribution.borrow(index, call, 0, Basis::Pool);
        }
    }
}

fn helpers(profile: &Profile, attribution: &Attribution) -> Table<ThreadId, Option<Helper>> {
    let (mains, mut has_python) = (profile.main_threads(), profile.processes.map(|_| false));
    for (id, thread) in profile.threads.iter() {
        has_python[thread.process] |= attribution.runs_python(id);
    }
    let helper = |(id, thread): (ThreadId, &Thread)| {
        // A shell may stand between a program and its caller.
        let Some(first) = lineage(profile, thread.process).take_while(|&id| !has_python[id]).last() else {
            let caller =
                thread.creator.filter(|_| attribution.roles[id] == Role::Other && !profile.is_main(id))?;
            let life = thread.start?..thread.end?;
            return (life.end.saturating_sub(life.start) < NEAR).then_some(Helper {
                caller,
                life,
                is_program: false,
            });
        };
        let process = &profile.processes[first];
        let caller = profile.threads[mains[first]?].creator.or(mains[process.parent?])?;
        Some(Helper { caller, life: process.start?..process.end?, is_program: true })
    };
    profile.threads.iter().map(helper).collect()
}

/// Neither `os.system` nor a read from a pipe has a frame. But in a thread that starts one program after another, a
/// transform waits for those if its waits mostly end while one lives. If they end as it does, it is run to its end.
fn find_calls_without_frames(
    profile: &Profile,
    attribution: &mut Attribution,
    helpers: &Table<ThreadId, Option<Helper>>,
) {
    let mut lives = profile.threads.map(|_| BTreeMap::new());
    for Helper { caller, life, .. } in helpers.values().flatten().filter(|helper| helper.is_program) {
        lives[*caller].insert(life.start, life.end);
    }
    let mut votes = BTreeMap::<StackId, Vec<Option<Errand>>>::new();
    for sample in profile.samples.iter().filter(|sample| lives[sample.thread].len() >= OFTEN as usize) {
        let context = &attribution.contexts[sample.stack];
        let is_unknown = context.makes_data() && context.waiting.is_none() && context.errand.is_none();
        if is_unknown && profile.events[sample.event].kind == EventKind::Wait(Wait::Peer) {
            let Range { start, end } = span(profile, sample);
            // By the end of the wait, the next program may have started.
            let ended =
                lives[sample.thread].range(..=start.midpoint(end)).next_back().map(|(_, ended)| *ended);
            votes.entry(sample.stack).or_default().push(match ended {
                Some(ended) if ended.abs_diff(end) < JUST_THEN => Some(Errand::Program),
                ended => (ended > Some(end)).then_some(Errand::Pipe),
            });
        }
    }
    // Of none, a program and a pipe, in that order, the middle vote counts.
    for (stack, mut votes) in votes {
        votes.sort_unstable();
        attribution.contexts[stack].errand = votes[votes.len() / 2];
    }
}
