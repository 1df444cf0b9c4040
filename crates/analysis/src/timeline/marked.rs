//! Steps from the probe's marks.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_profile::keys::number;
use feedscope_profile::{Mark, MarkKind, Marked, MarkedId, Profile, SpanKind};

use super::sampled::{Instances, asking_lines, site_of};
use super::{Call, Evidence, Settings, Source, Step, Timeline};
use crate::thresholds::{FEW, OWN_BATCH, UNREAD};
use crate::{Subject, heaviest, length, ratio, seconds, sum};

/// The waits of a trace, as marks. Their sources are only numbers.
pub(super) fn traced(profile: &Profile) -> impl Iterator<Item = Mark> {
    profile.spans.iter().filter(|span| span.kind == SpanKind::Wait).map(|span| {
        let (loader, epoch) = span.batch.as_ref().map_or((0, 0), |batch| (batch.loader, batch.epoch));
        Mark {
            start: span.start,
            end: span.start.saturating_add(span.duration),
            inside: span.duration.saturating_mul(1 + u64::from(span.extra)),
            thread: span.thread,
            source: MarkedId(loader),
            epoch,
            calls: span.extra.saturating_add(1),
            ..Mark::default()
        }
    })
}

fn marked<'a>(subject: Subject<'a>, id: MarkedId) -> Option<&'a Marked> {
    subject.profile.marked.values().nth(id.0 as usize)
}

/// Keras can run several steps in one call.
fn batches_per_mark(subject: Subject, id: MarkedId) -> u64 {
    let batches = marked(subject, id).and_then(|marked| marked.numbers.get(number::BATCHES_PER_MARK));
    batches.map_or(1, |&batches| batches.max(1).unsigned_abs())
}

/// The loader that the probe calls `id`.
pub(super) fn source(subject: Subject, id: MarkedId) -> Source {
    let marked = marked(subject, id);
    Source {
        evidence: Evidence::Marked,
        is_counted: true,
        kind: marked.and_then(|marked| subject.attribution.loader_named(&marked.kind)),
        settings: marked.map(|marked| Settings::new(&marked.numbers, &marked.texts)),
        contents: marked.and_then(crate::Contents::of),
        ..Source::default()
    }
}

impl Timeline {
    /// Adds the loaders that the trainer's own `marks` tell of, and places its slices among them.
    pub(super) fn add_marks(&mut self, subject: Subject, marks: &[&Mark]) -> Instances {
        let around = |time: u64| {
            marks.get(marks.partition_point(|mark| mark.end < time)).filter(|mark| mark.start <= time)
        };
        let mut sources = BTreeMap::<MarkedId, (Range<u64>, Vec<_>)>::new();
        for mark in marks {
            sources.entry(mark.source).or_insert((mark.start..mark.end, Vec::new())).0.end = mark.end;
        }
        for slice in self.own.iter().filter(|slice| slice.asks()) {
            sources
                .entry(around(slice.time()).map_or(MarkedId(u32::MAX), |mark| mark.source))
                .and_modify(|(_, asks)| asks.push(slice));
        }
        let mut sources: Vec<_> = (sources.into_iter())
            .map(|(id, (life, asks))| {
                (id, life, Source { site: site_of(subject, asks), ..source(subject, id) })
            })
            .collect();
        sources.sort_by_key(|(_, life, _)| life.start);
        let mut ends = Vec::new();
        let loaders: BTreeMap<_, _> = sources
            .into_iter()
            .map(|(id, life, source)| (id, self.add_loader(source, life, &mut ends)))
            .collect();

        // Each epoch's index, and the number of the batch that is to come next in it.
        let mut epochs = BTreeMap::<(MarkedId, u32), (usize, Option<u64>)>::new();
        let mut steps = Vec::<Step>::with_capacity(marks.len());
        for mark in marks {
            let known = epochs.len();
            let (epoch, next) = epochs.entry((mark.source, mark.epoch)).or_insert((known, None));
            let (call, calls) = match mark.kind {
                MarkKind::EpochStart => (Call::Start, 0),
                MarkKind::EpochEnd => (Call::End, 0),
                MarkKind::Batch => (Call::Batch, u64::from(mark.calls)),
                _ => (Call::Batch, 0),
            };
            // Batches whose marks were lost are still counted, and taken to be like this one.
            let missing = next.filter(|_| calls > 0).map_or(0, |next| mark.number.saturating_sub(next));
            let start =
                steps.last().filter(|_| missing > 0).map_or(mark.start, |last| last.span.end.min(mark.start));
            *next = if calls > 0 { Some(mark.number.saturating_add(calls)) } else { *next };
            let (span, growth) = (start..mark.end, 1.0 + ratio(missing as f64, calls as f64));
            let waited = if missing > 0 {
                length(&span).min(growth * seconds(mark.inside))
            } else {
                seconds(mark.inside)
            };
            steps.push(Step {
                loader: loaders[&mark.source],
                epoch: *epoch,
                call,
                span,
                waited,
                lost: waited,
                gpu_busy: seconds(mark.gpu_busy),
                gpu_idle: seconds(mark.gpu_idle),
                batches: calls.saturating_add(missing).saturating_mul(batches_per_mark(subject, mark.source)),
                items: (growth * mark.items as f64) as u64,
                ..Step::default()
            });
        }
        self.failed = marks.last().is_some_and(|mark| mark.kind == MarkKind::Failure);
        self.add(steps);
        Instances::new()
    }

    /// Adds the steps of the optimizer that has the most.
    pub(super) fn add_updates(&mut self, marks: &[Mark]) {
        let steps = || marks.iter().filter(|mark| mark.kind == MarkKind::Optimizer);
        let busiest =
            heaviest(steps().map(|mark| (mark.source, f64::from(mark.calls)))).map(|(source, _)| source);
        self.updates = steps()
            .filter(|mark| Some(mark.source) == busiest)
            .map(|mark| (mark.end, mark.calls.into()))
            .collect();
    }

    /// Counts the batches of a loop that has no loader object by its backward passes.
    pub(super) fn count_passes(&mut self, subject: Subject, marks: &[Mark]) {
        let passes: Vec<_> = marks.iter().filter(|mark| mark.kind == MarkKind::Backward).collect();
        let asked = passes.iter().filter_map(|pass| Some((self.step_before(pass.end)?.loader, 1.0)));
        let Some((loader, _)) = heaviest(asked).filter(|(loader, _)| !self.loaders[*loader].is_counted)
        else {
            return;
        };
        // Batches that are asked for at another line may have no backward pass.
        // Lines with no model between them make the same batch.
        let model = &subject.attribution.loops[self.thread].model;
        let place = |(function, line)| (function, model.range((function, 0)..(function, line)).count());
        let lines =
            asking_lines(subject, self.own.iter().filter(|slice| slice.asks() && slice.loader == loader));
        let lines: Vec<_> = lines.into_iter().map(|(line, time)| (place(line), time)).collect();
        let (all, updates) = (
            lines.iter().map(|(_, time)| time).sum::<f64>(),
            sum(self.updates.iter().map(|(_, count)| *count)) as f64,
        );
        if updates == 0.0 || heaviest(lines).is_some_and(|(_, time)| time < (1.0 - UNREAD) * all) {
            return;
        }
        // Several backward passes for one update may each have a batch of their own, or share one. The places in
        // that cycle at which the trainer is seen to ask tell which, if it is seen often enough.
        let each = passes.iter().map(|pass| f64::from(pass.calls)).sum::<f64>() / updates;
        let cycle = each.round().max(1.0) as usize;
        // The last update's passes may be cut short. An optimizer that searches along a line has no cycle at all.
        let is_regular = (each / cycle as f64 - 1.0).abs() <= UNREAD.max(1.0 / updates);
        if !is_regular || (cycle > 1 && passes.iter().any(|pass| pass.calls > 1)) {
            return;
        }
        let mut asking = vec![0.0; cycle];
        let sightings = self.steps.iter().filter(|step| step.loader == loader && step.waited > 0.0);
        for step in sightings.clone() {
            asking[passes.partition_point(|pass| pass.end < step.span.end) % cycle] += step.waited;
        }
        if cycle > 1 && sightings.count() < FEW * cycle {
            return;
        }
        let most = asking.iter().copied().fold(0.0, f64::max);
        let counts = passes.iter().enumerate().filter(|(at, _)| asking[at % cycle] >= OWN_BATCH * most);
        // Whatever was read of its own count is incomplete.
        self.steps.iter_mut().filter(|step| step.loader == loader).for_each(|step| step.batches = 0);
        let step = |(_, pass): (_, &&Mark)| Step::count(loader, pass.end, pass.calls.into());
        self.add(counts.map(step).collect::<Vec<_>>());
        self.loaders[loader].is_counted = true;
    }
}

impl Step {
    /// Something else than the loader's own call shows that so many `batches` had come by `time`.
    pub(super) fn count(loader: usize, time: u64, batches: u64) -> Self {
        Self { loader, call: Call::Part, span: time..time, batches, ..Self::default() }
    }
}
