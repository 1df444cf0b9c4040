//! Steps that are handed to other threads, as JAX and TensorFlow hand them on a CPU.
//!
//! Input then costs the time in which those threads do not work: they have no batch, or loading has their cores.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_attribute::{Attribution, Phase, RowId, TimeKind, Traits};

use super::queries::during;
use super::{Activity, Call, Slice, Step, Timeline};
use crate::thresholds::{DEVICE_IDLE, FEW, MOST, PLACED_WAIT, WARM_UP};
use crate::workers::is_making;
use crate::{Cpus, Subject, common, length, ratio, whole};

/// Takes up to `most` seconds of `credit`. One sample stands for more time than a short wait has, so what is left
/// goes to the next.
fn take(credit: &mut f64, most: f64) -> f64 {
    let taken = credit.min(most);
    *credit -= taken;
    taken
}

/// The seconds of `slices` that were spent on a CPU.
fn running<'a>(slices: impl Iterator<Item = &'a Slice>) -> f64 {
    slices.filter(|slice| slice.activity == Activity::Running).map(|slice| length(&slice.span)).sum()
}

/// Whether the trainer may be waiting for its device.
fn awaits(slice: &Slice) -> bool {
    slice.activity == Activity::Lock && !slice.mostly_asks()
}

/// Whether it is such a wait, and so long that a poller's delay at its ends does not matter.
fn is_placed(slice: &Slice) -> bool {
    awaits(slice) && slice.is_long_wait() && length(&slice.span) >= PLACED_WAIT
}

impl Timeline {
    /// The trainer's waits for a graph, which may be getting its own batches.
    pub(crate) fn waits_in_a_graph(&self, attribution: &Attribution) -> impl Iterator<Item = &Slice> {
        self.own.iter().filter(|slice| {
            slice.activity == Activity::Lock && attribution.is_under(slice.stack, Traits::GRAPH)
        })
    }

    /// Whether the trainer ever waits for a graph.
    pub(crate) fn has_a_graph(&self, attribution: &Attribution) -> bool {
        self.waits_in_a_graph(attribution).next().is_some()
    }

    /// The waits for a batch, the longest first, if only a graph asks for them. One call of it may run many steps. So
    /// they are the gaps in the device's work that were lost to input, and in which a step would have been sampled.
    pub(crate) fn waits_between_steps(&self, attribution: &Attribution) -> Option<Vec<Range<u64>>> {
        if !self.has_a_graph(attribution) || self.own.iter().any(|slice| slice.label.phase == Phase::Batch) {
            return None;
        }
        let worked = self.device.iter().map(|(time, _)| *time).filter(|time| self.run.contains(time));
        let edges: Vec<_> = [self.run.start].into_iter().chain(worked).chain([self.run.end]).collect();
        let seen_per_second = ratio((edges.len() - 2) as f64, length(&self.run));
        let is_a_wait = |gap: &Range<u64>| {
            let later = &self.steps[self.steps.partition_point(|step| step.span.end <= gap.start)..];
            let within = later.iter().take_while(|step| step.span.start < gap.end);
            let lost: f64 = within.map(|step| step.lost.min(length(&common(&step.span, gap)))).sum();
            seen_per_second * length(gap) >= FEW as f64 && lost >= MOST * length(gap)
        };
        let mut gaps: Vec<_> = edges.windows(2).map(|pair| pair[0]..pair[1]).filter(is_a_wait).collect();
        gaps.sort_by_key(|gap| Reverse(gap.end - gap.start));
        Some(gaps)
    }

    pub(crate) fn add_device(&mut self, subject: Subject) {
        let Subject { profile, attribution, .. } = subject;
        let works = self.others.iter().filter(|slice| slice.on_device && slice.label.kind != TimeKind::Spin);
        let mut works: Vec<_> = works.filter(|slice| slice.activity.is_runnable()).collect();
        // With a GPU, these threads idle while it works.
        let home = profile.threads[self.thread].process;
        let has_gpu = profile.gpus.values().any(|gpu| gpu.processes.contains(&home))
            || works.iter().any(|slice| attribution.gpu_call(slice.stack).is_some());
        if (works.is_empty() && !self.has_a_graph(attribution)) || has_gpu {
            return;
        }
        // Threads that work side by side keep one device busy.
        let (any, each) = super::at_work(works.iter().copied());
        let part = ratio(any, each);
        works.sort_by_key(|slice| slice.time());
        let makers = || self.others.iter().filter(|slice| is_making(attribution, slice));
        let runnable = makers().filter(|slice| slice.activity.is_runnable());
        let [runnable, at_work] = [runnable.collect::<Vec<_>>(), makers().collect()].map(|mut slices| {
            slices.sort_by_key(|slice| slice.time());
            slices.iter().map(|slice| (slice.time(), length(&slice.span))).collect::<Vec<_>>()
        });
        let queued = |slice: &Slice| if slice.activity == Activity::Core { length(&slice.span) } else { 0.0 };
        let cores = Cpus::new(profile, &(self.thread, 0..0), &[], &[]).usable();
        let all_queued: f64 = works.iter().map(|slice| queued(slice)).sum();
        let ran = each - all_queued;
        // Threads that are woken for nothing queue as well. So the trainer's own making of batches is blamed only as far
        // as the device is short of cores.
        let own = running(self.own.iter().filter(|slice| slice.input > Some(MOST)));
        let own = own.min(all_queued * ratio(all_queued, ran));
        // With more threads than cores, they would queue behind each other anyway.
        let avoidable = each - ratio(ran, part * cores.unwrap_or(f64::INFINITY));
        // Nothing can have kept them from a core for longer than it ran.
        let blamed = ratio((running(makers()) + own).min(avoidable), all_queued).clamp(0.0, 1.0);
        let held: Vec<_> = works.iter().map(|slice| (slice.time(), part * blamed * queued(slice))).collect();
        self.device = works
            .iter()
            .zip(&held)
            .map(|(slice, (time, held))| (*time, part * length(&slice.span) - held))
            .collect();
        if self.loaders.is_empty() {
            return;
        }

        let (mut worked, mut kept, mut steps) = (0.0, 0.0, Vec::new());
        let exact = profile.run_of(self.thread).has_exact_waits();
        let (mut beside, in_waits) = self.beside_own_samples(exact);
        for step in &mut self.steps {
            worked += match step.is_sampled() {
                true => beside.remove(&step.span.end).unwrap_or(0.0),
                false => during(&self.device, &step.span),
            };
            step.lost = step.waited - take(&mut worked, step.waited);
        }
        let (mut made, spare_cores) = (0.0, cores.map_or(0.0, |cores| (cores - 1.0).max(0.0)));
        worked = 0.0;
        let waits = |slice: &Slice| match slice.activity {
            Activity::Lock | Activity::Idle => slice.is_own_work(),
            activity => activity == Activity::Gil,
        };
        for slice in self.own.iter_mut().filter(|slice| waits(slice) && slice.input < Some(MOST)) {
            let (span, loader, time) = (slice.span.clone(), slice.loader, length(&slice.span));
            // While the trainer waits, a device may idle for a batch that its graph gets, or because workers have the GIL
            // or every core. The rest of its idling is its own.
            let for_workers =
                attribution.is_under(slice.stack, Traits::GRAPH) || slice.activity == Activity::Gil;
            let lost = if for_workers || slice.label.row == RowId::MODEL {
                worked += if exact || is_placed(slice) || !attribution.is_under(slice.stack, Traits::GRAPH) {
                    during(&self.device, &span)
                } else {
                    in_waits * time
                };
                made += match for_workers {
                    true => during(&at_work, &span),
                    false => (during(&runnable, &span) - spare_cores * time).max(0.0),
                };
                take(&mut made, time).min(time - take(&mut worked, time))
            } else {
                kept += during(&held, &span);
                take(&mut kept, time)
            };
            slice.input = Some(ratio(lost, time));
            steps.push(Step { loader, call: Call::Part, span, waited: lost, lost, ..Step::default() });
        }
        self.add(steps);
    }

    /// The device's work beside each of the trainer's samples, by the time at which that sample ends, and the part of the
    /// untimed waits for it in which it worked. `exact` says that long waits were timed, and not polled.
    ///
    /// The span of a sample may reach back over the trainer's waits for the device. But what that did in those is theirs.
    fn beside_own_samples(&self, exact: bool) -> (BTreeMap<u64, f64>, f64) {
        let (timed, rest): (Vec<_>, Vec<_>) =
            self.own.iter().partition(|slice| (exact && slice.is_long_wait()) || is_placed(slice));
        let (awaited, rest): (Vec<_>, Vec<_>) = rest.into_iter().partition(|slice| awaits(slice));
        let next = |slices: &[&Slice], time: u64| {
            slices.get(slices.partition_point(|slice| slice.span.end < time)).map(|slice| slice.span.clone())
        };
        // The first steps may wait for the compiler instead. A loader that was never seen has only its two ends.
        let arrivals = || {
            self.steps.iter().filter(|step| step.call == Call::Batch).map(|step| step.span.end..step.span.end)
        };
        let in_use = whole(arrivals().skip(WARM_UP)).or_else(|| whole(arrivals())).unwrap_or_default();
        let (mut beside, mut unplaced, mut worked) = (BTreeMap::new(), Vec::new(), 0.0);
        for &(time, seconds) in &self.device {
            match next(&timed, time).filter(|wait| wait.start < time) {
                Some(wait) => *beside.entry(wait.end).or_default() += seconds,
                None => {
                    unplaced.extend(next(&rest, time).map(|span| (span.end, seconds)));
                    worked += if in_use.contains(&time) { seconds } else { 0.0 };
                }
            }
        }
        // Of the other waits for the device, only the sum is known.
        let awaited = awaited.iter().map(|slice| length(&common(&slice.span, &in_use))).sum();
        let part = 1.0 - ratio(awaited, worked).min(1.0);
        // A poller notices work only at its next look, so the order of its samples says little.
        if !exact {
            unplaced = rest.iter().map(|slice| (slice.span.end, self.device_work(&slice.span))).collect();
            unplaced.dedup_by_key(|(end, _)| *end);
        }
        for (end, seconds) in unplaced {
            *beside.entry(end).or_default() += part * seconds;
        }
        (beside, ratio(worked, awaited).min(1.0))
    }

    /// A trainer may be many steps ahead of its device. The run then lasts until that has begun the last.
    pub(super) fn follow_the_device(&mut self, attribution: &Attribution) {
        // Once the trainer compiles or imports again, its device has other work.
        let is_other =
            |slice: &Slice| slice.label.row == RowId::START_UP || attribution.is_compiling(slice.stack);
        let next = self.own.iter().find(|slice| slice.span.start > self.run.end && is_other(slice));
        let after = self.run.end.saturating_add(1)..next.map_or(u64::MAX, |slice| slice.span.start);
        let later = self.device.iter().map(|(time, _)| *time).filter(|time| after.contains(time));
        let done = later.fold(self.run.end, |done, time| if time - done < DEVICE_IDLE { time } else { done });
        let batches: f64 = self.steps.iter().map(|step| step.batches as f64).sum();
        let step = ratio(self.device_work(&(self.run.start..done)), batches);
        if batches > 0.0 {
            self.run.end = self.run.end.max(done.saturating_sub((1e9 * step) as u64));
            self.extent.end = self.extent.end.max(done);
        }
    }
}
