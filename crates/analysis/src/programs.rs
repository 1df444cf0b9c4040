//! Finds work that a loop hands to JAX's or TensorFlow's threads ahead of its step, such as augmentation.
//!
//! No stack of those threads says which program they run, and handing one over is too quick to be sampled. But each is
//! compiled when it is first called, and that takes long enough.

use std::collections::BTreeSet;

use feedscope_attribute::{Role, RowId, Traits};
use feedscope_profile::{FrameId, FrameKind};

use crate::timeline::{Activity, Call, Evidence, Slice, Timeline, asking_lines};
use crate::{Site, Subject, common, heaviest, length, ratio};

/// The line that compiles most of them, between the asking for a batch and the step on it.
pub(crate) fn before_the_step(subject: Subject, timeline: &Timeline) -> Option<Site> {
    let Subject { profile, attribution, .. } = subject;
    // Work that keeps a GPU busy cannot be why it idles.
    if !profile.gpus.is_empty() {
        return None;
    }
    let is_wanted = |slice: &&Slice| slice.is_seen && !attribution.is_under(slice.stack, Traits::LIGHT);
    let callers = |slice: &Slice| {
        let frames =
            attribution.compiled_from(slice.python_stack()).into_iter().flat_map(|it| profile.walk(it));
        frames.filter(|&frame| {
            profile.function_of(frame).kind == FrameKind::Python
                && !attribution.frame_is(frame, Traits::TENSORS)
        })
    };
    // The loop may be a library's. The lines of any other, such as a wrapper of `jit`, do not tell programs apart.
    let input = attribution.loops[timeline.thread].inputs.last();
    let is_own = |frame: &FrameId| {
        attribution.is_users(profile.frames[*frame].function)
            || input.is_some_and(|it| profile.functions[it.function].file == profile.function_of(*frame).file)
    };
    let with_line = |slice| Some((slice, Site::of(profile, callers(slice).find(is_own)?)));
    // Another thread has the trainer's device, and one that mostly waits for it may not be known for a worker. What it
    // or a dataset hands over may be for the batches.
    let home = profile.threads[timeline.thread].process;
    let feeds = |slice: &&Slice| {
        matches!(attribution.roles[slice.thread], Role::Worker | Role::Other)
            && profile.threads[slice.thread].process == home
    };
    let in_the_loader = timeline.own.iter().filter(|slice| {
        attribution.fetches(slice.stack) && attribution.is_under(slice.stack, Traits::RUNTIME)
    });
    let for_batches = timeline.others.iter().filter(feeds).chain(in_the_loader);
    let any_line = |slice| callers(slice).find(is_own).or_else(|| callers(slice).next());
    if let Some(frame) = for_batches.filter(is_wanted).find_map(any_line) {
        return Some(Site::of(profile, frame));
    }

    let compiled: Vec<_> = timeline.own.iter().filter(is_wanted).filter_map(with_line).collect();
    let traces_the_model =
        compiled.iter().filter(|(slice, _)| attribution.is_under(slice.stack, Traits::STEP));
    let mut steps: BTreeSet<_> = traces_the_model.map(|(_, line)| line).collect();
    // Only marks say when the first batch came. Otherwise the loop is what stands below the line that asks.
    let asks = timeline.own.iter().filter(|slice| slice.asks() && timeline.run.contains(&slice.time()));
    let known = input.map(|input| (input.function, input.line));
    let asking = heaviest(asking_lines(subject, asks)).map(|(line, _)| line).or(known);
    // A count is read too late to tell, so without that line anything may be in the loop.
    let is_counted = timeline.loaders.iter().any(|loader| loader.evidence == Evidence::Counted);
    let stands_in_the_loop = |slice: &Slice| {
        let mut frames = profile.walk(slice.stack).map(|frame| &profile.frames[frame]);
        slice.asks()
            || asking.map_or(is_counted, |(function, line)| {
                frames.any(|frame| frame.function == function && frame.line > line)
            })
    };
    // The run begins after the steps that compile.
    let early_since = |since: u64| {
        let early = compiled.iter().filter(|(slice, _)| slice.time() < timeline.run.start);
        early.filter(move |(slice, _)| slice.time() > since || stands_in_the_loop(slice))
    };
    // A small model may be traced between two samples. It is then the program whose result the job awaited before its
    // first batch, to warm it up, or else the last one: whatever makes its data comes before it.
    if steps.is_empty() {
        let awaits = |slice: &&Slice| slice.label.row == RowId::MODEL && slice.activity == Activity::Lock;
        let awaited = timeline.own.iter().filter(awaits).rfind(|slice| slice.time() < timeline.extent.start);
        let warmed = compiled.iter().rfind(|(slice, _)| Some(slice.time()) < awaited.map(Slice::time));
        steps.insert(&warmed.or_else(|| early_since(timeline.extent.start).next_back())?.1);
    }
    let step = early_since(timeline.extent.start).rfind(|(_, line)| steps.contains(line));
    let stepped = step.map_or(timeline.run.start, |(slice, _)| slice.time());
    // An earlier batch may have served to build the model.
    let batch = timeline.steps.iter().rfind(|step| step.call == Call::Batch && step.span.end < stepped);
    let ahead = early_since(batch.map_or(stepped, |step| step.span.end));
    let ahead = ahead.filter(|(slice, line)| slice.time() < stepped && !steps.contains(line));
    heaviest(ahead.map(|(slice, line)| (line, length(&slice.span)))).map(|(line, _)| line.clone())
}

/// The share of the run in which the code that makes batches was blocked while the device worked, and its line that was so
/// for longest. That counts as the step's time, but the code may have waited for a program of its own.
pub(crate) fn awaited_by_the_loader(subject: Subject, timeline: &Timeline) -> Option<(f64, Site)> {
    let Subject { profile, attribution, .. } = subject;
    // A trainer that is far ahead is held up in whichever operation it hands over next.
    let awaits = |slice: &&Slice| {
        slice.asks()
            && matches!(slice.activity, Activity::Lock | Activity::Helpers)
            && attribution.rows[slice.label.row].preprocessing
            && !attribution.is_under(slice.stack, Traits::LIGHT)
    };
    let forgiven = |slice: &Slice| {
        let span = common(&slice.span, &timeline.run);
        Some((attribution.users_frame(slice.stack)?, timeline.device_work(&span)))
    };
    let waits: Vec<_> = timeline.own.iter().filter(awaits).filter_map(forgiven).collect();
    let share = ratio(waits.iter().map(|(_, seconds)| seconds).sum(), length(&timeline.run));
    let (frame, _) = heaviest(waits).filter(|_| share > 0.0)?;
    Some((share, Site::of(profile, frame)))
}
