//! Charges the work of a program, such as `ffmpeg`, to the transform that runs it and waits for its end.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use feedscope_profile::{EventKind, ProcessId, Profile, Sample, StackId, Table, ThreadId, Wait};

use crate::roles::{is_main, lineage};
use crate::thresholds::{JUST_THEN, NEAR};
use crate::{Attribution, Basis, Errand, Role};

/// A process without Python, or else the shell that has started it.
#[derive(Clone)]
struct Program {
    /// The Python thread that it comes from.
    caller: ThreadId,
    life: Range<u64>,
}

fn span(profile: &Profile, sample: &Sample) -> Range<u64> {
    let waits = matches!(profile.events[sample.event].kind, EventKind::Wait(_));
    sample.time..sample.time.saturating_add(if waits { sample.weight } else { 0 })
}

pub(crate) fn charge(profile: &Profile, attribution: &mut Attribution) {
    let programs = programs(profile, attribution);
    find_native_calls(profile, attribution, &programs);
    let calls =
        profile.samples.iter().filter(|sample| attribution.errand(sample.stack) == Some(Errand::Program));
    let calls: BTreeMap<_, _> = calls.map(|sample| ((sample.thread, sample.time), sample)).collect();
    // Short waits are seen only by chance, so no sample of the call need hold the time itself.
    let call_at = |caller: ThreadId, time: u64| {
        let around = [calls.range(..(caller, time)).next_back(), calls.range((caller, time)..).next()];
        let own = around.into_iter().flatten().map(|(_, call)| call).filter(|call| call.thread == caller);
        let distance = |span: Range<u64>| span.start.saturating_sub(time).max(time.saturating_sub(span.end));
        let nearest = own.map(|call| (distance(span(profile, call)), call.stack)).min();
        nearest.filter(|(distance, _)| *distance <= NEAR).map(|(_, stack)| stack)
    };
    for (index, sample) in profile.samples.iter().enumerate() {
        let Some(Program { caller, life }) = &programs[profile.threads[sample.thread].process] else {
            continue;
        };
        let call =
            call_at(*caller, life.start).and(call_at(*caller, life.end)).and(call_at(*caller, sample.time));
        if let Some(call) =
            call.filter(|&call| attribution.rows[attribution.contexts[call].row].preprocessing)
        {
            attribution.borrow(index, call, 0, Basis::Pool);
            attribution.roles[sample.thread] = Role::Program;
        }
    }
}

/// The programs that began and ended during the recording.
fn programs(profile: &Profile, attribution: &Attribution) -> Table<ProcessId, Option<Program>> {
    let (mut mains, mut has_python) = (profile.processes.map(|_| None), profile.processes.map(|_| false));
    for (id, thread) in profile.threads.iter() {
        mains[thread.process] = mains[thread.process].or(is_main(profile, id).then_some(id));
        has_python[thread.process] |= attribution.runs_python(id);
    }
    let program = |id: ProcessId| {
        let first = lineage(profile, id).take_while(|&id| !has_python[id]).last()?;
        let process = &profile.processes[first];
        let caller = profile.threads[mains[first]?].creator.or(mains[process.parent?])?;
        Some(Program { caller, life: process.start?..process.end? })
    };
    profile.processes.iter().map(|(id, _)| program(id)).collect()
}

/// `os.system` leaves no frame. A line of the user's runs programs if its waits mostly end as one of them does.
fn find_native_calls(
    profile: &Profile,
    attribution: &mut Attribution,
    programs: &Table<ProcessId, Option<Program>>,
) {
    let ends: BTreeSet<_> =
        programs.values().flatten().map(|program| (program.caller, program.life.end)).collect();
    let mut balance = BTreeMap::<StackId, i64>::new();
    for sample in &profile.samples {
        let context = &attribution.contexts[sample.stack];
        let is_users_line = context.users.is_some() && context.python == context.users;
        if profile.events[sample.event].kind == EventKind::Wait(Wait::Peer) && is_users_line {
            let end = span(profile, sample).end;
            let near = [end.saturating_sub(JUST_THEN), end.saturating_add(JUST_THEN)]
                .map(|time| (sample.thread, time));
            *balance.entry(sample.stack).or_default() +=
                if ends.range(near[0]..near[1]).next().is_some() { 1 } else { -1 };
        }
    }
    for (stack, _) in balance.into_iter().filter(|(_, balance)| *balance > 0) {
        attribution.contexts[stack].errand = Some(Errand::Program);
    }
}
