//! Steps from the trainer's own samples: all of them for a loader without marks, and else what the marks leave out.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_attribute::{Attribution, InputLine, Phase, Purpose, Role, RowId, Sign, Waiting};
use feedscope_profile::{FrameKind, FunctionId, StackId};
use rustc_hash::FxHashMap;

use super::missed::Freeing;
use super::{Activity, Call, Evidence, Slice, Source, Step, Timeline, missed};
use crate::thresholds::{FEW, OFTEN_SEEN, STARVED, UNMARKED};
use crate::workers::is_making;
use crate::{Site, Subject, common, heaviest, hull, length, ratio, whole};

/// The loader that each of a process's numbered iterators belongs to.
pub(super) type Instances = BTreeMap<u16, usize>;

/// The line of the user's code at which each of `asks` asks for a batch, with its seconds.
pub(crate) fn asking_lines<'a>(
    subject: Subject,
    asks: impl IntoIterator<Item = &'a Slice>,
) -> Vec<((FunctionId, u32), f64)> {
    let Subject { profile, attribution, .. } = subject;
    // Starting and ending an epoch may be another line's work.
    let lines = asks.into_iter().filter(|slice| slice.label.phase == Phase::Batch).filter_map(|slice| {
        let frame = attribution.users_frame(attribution.asking_part(slice.stack).unwrap_or(slice.stack))?;
        Some(((profile.frames[frame].function, profile.frames[frame].line), length(&slice.span)))
    });
    lines.collect()
}

/// The one of those lines that has the most.
pub(super) fn site_of<'a>(subject: Subject, asks: impl IntoIterator<Item = &'a Slice>) -> Option<Site> {
    heaviest(asking_lines(subject, asks))
        .map(|((function, line), _)| Site::new(subject.profile, function, line))
}

/// Where a stack asks for a batch: the functions that lead to the line, and what is known of that line.
/// All lines of one call ask the same loader, unless marks or counts tell otherwise.
fn asker<'a>(
    subject: Subject,
    inputs: &'a [InputLine],
    stack: StackId,
) -> (Vec<FunctionId>, Option<&'a InputLine>) {
    let Subject { profile, attribution, .. } = subject;
    let Some(ask) = attribution.asking_part(stack) else { return (Vec::new(), None) };
    let frame = &profile.frames[attribution.python_frame(ask).unwrap_or(profile.stacks[ask].frame)];
    let functions = profile.walk(ask).map(|frame| profile.frames[frame].function);
    let input = inputs.iter().find(|input| (input.function, input.line) == (frame.function, frame.line));
    // A framework asks one loader in several places, but another in the functions that evaluate.
    let in_framework = input
        .is_some_and(|input| input.sign == Sign::Rule && !attribution.is_users(input.function))
        && attribution.purpose(ask) != Some(Purpose::Evaluation);
    let tells = |&function: &FunctionId| match in_framework {
        true => attribution.is_users(function),
        false => profile.functions[function].kind == FrameKind::Python,
    };
    (functions.filter(tells).collect(), input)
}

impl Source {
    /// Keeps the strongest sign among the lines that ask it.
    fn add_sign(&mut self, Subject { profile, attribution, .. }: Subject, input: &InputLine) {
        if Some(input.sign) > self.sign {
            self.sign = Some(input.sign);
            self.library_site = (!attribution.is_users(input.function))
                .then(|| Site::new(profile, input.function, input.line));
        }
    }
}

impl Timeline {
    pub(super) fn add_samples(&mut self, subject: Subject, instances: &Instances) {
        let known = self.loaders.len();
        let spans = self.identify(subject, instances);
        let is_marked = self.loaders.iter().any(|loader| loader.evidence == Evidence::Marked);
        let mut bounds: Vec<_> =
            (known..).zip(spans).flat_map(|(loader, span)| self.bounds(loader, span)).collect();
        if self.loaders.is_empty() {
            bounds = self.unseen_loader(subject);
        }
        let inputs = &subject.attribution.loops[self.thread].inputs;
        let last_mark = self.steps.last().map_or(0, |step| step.span.end);
        self.add(bounds);
        // A recording that ends while the trainer waits has that wait, though its batch never comes.
        let open = self
            .own
            .iter()
            .rfind(|slice| slice.is_seen)
            .filter(|slice| slice.asks() && slice.label.phase == Phase::Batch);
        let open =
            open.and_then(|open| Some((open, self.steps.iter().rfind(|step| step.loader == open.loader)?)));
        if let Some((open, last)) = open.filter(|(_, last)| last.call != Call::End) {
            let end = open.span.end.max(last.span.end);
            self.add([Step { loader: last.loader, epoch: last.epoch, span: end..end, ..Step::default() }]);
        }
        let arrivals =
            self.steps.iter().filter(|step| step.call == Call::Batch).map(|step| step.span.clone());
        let Some(during) = whole(arrivals) else { return };
        if is_marked {
            self.place_among_marks(inputs.is_empty(), &during);
        } else {
            missed::estimate(&mut self.own, &during);
        }
        // A sample's time may be too rough to tell whether it lies in a mark, so its stack decides. But a framework
        // may also wait for its loader where the probe does not look, and then far more is sampled than marked.
        let in_loader = |slice: &Slice| match slice.label.phase {
            Phase::Batch => subject.attribution.loader_kind(slice.stack).is_some(),
            phase => phase == Phase::Starting,
        };
        let sampled = self
            .own
            .iter()
            .filter(|slice| slice.mostly_asks() && in_loader(slice) && during.contains(&slice.time()));
        let unseen = sampled.map(|slice| length(&slice.span)).sum::<f64>()
            - self.steps.iter().map(|step| step.waited).sum::<f64>();
        let is_in_a_mark = |slice: &Slice| {
            let in_mark = self.step_around(slice.time()).is_some_and(|step| step.batches <= 1);
            let is_timed = slice.activity == Activity::Running || slice.mostly_asks();
            let covered = in_mark || !is_timed || (in_loader(slice) && unseen < UNMARKED * length(&during));
            self.loaders[slice.loader].evidence == Evidence::Marked && covered && slice.span.start < last_mark
        };
        let unmarked = self.own.iter().filter(|slice| slice.input > Some(0.0) && !is_in_a_mark(slice));
        let step = |slice: &Slice| {
            let call = match slice.label.phase {
                Phase::Starting => Call::Start,
                Phase::Stopping => Call::End,
                _ => Call::Part,
            };
            let (mut span, waited) = (slice.span.clone(), slice.input.unwrap_or(0.0) * length(&slice.span));
            // A poller's look at the loader's final stop reaches back over batches that marks have timed.
            if is_marked && call == Call::End && span.contains(&last_mark) {
                span.start = last_mark;
            }
            Step {
                loader: slice.loader,
                epoch: Step::SAMPLED,
                call,
                span,
                waited,
                lost: waited,
                is_sum: slice.is_sum,
                ..Step::default()
            }
        };
        self.add(unmarked.map(step).collect::<Vec<_>>());
    }

    /// Says which loader each slice asks, or last asked, and adds those that only samples show. Returns the time
    /// in which the loop of each new one ran.
    fn identify(&mut self, subject: Subject, instances: &Instances) -> Vec<Option<Range<u64>>> {
        let attribution = subject.attribution;
        let inputs = &attribution.loops[self.thread].inputs;
        let (mut askers, mut by_path) = (FxHashMap::default(), BTreeMap::new());
        let direct = |slice: &Slice| match instances.is_empty() {
            true => self.step_around(slice.time()).map(|step| step.loader),
            false => instances.get(&attribution.loader_instance(slice.stack)?).copied(),
        };
        let direct: Vec<_> = self.own.iter().map(|slice| direct(slice).filter(|_| slice.asks())).collect();
        for (slice, direct) in self.own.iter().zip(&direct).filter(|(slice, _)| slice.asks()) {
            let (path, _) = askers.entry(slice.stack).or_insert_with(|| asker(subject, inputs, slice.stack));
            by_path.extend(direct.map(|_| (path.clone(), None)));
        }
        let (known, mut spans, mut current) = (self.loaders.len(), Vec::<Option<Range<u64>>>::new(), (0, 0));
        let mut only_started = false;
        for (at, direct) in direct.into_iter().enumerate() {
            let slice = &self.own[at];
            let counted = self.step_before(slice.time()).map(|step| (step.span.end, step.loader));
            let mut asked = direct;
            if direct.is_none() && slice.asks() {
                let (path, input) = &askers[&slice.stack];
                // Around a loader that is known, wrappers and freeing the old batch have no identity of their own.
                let is_own = input.is_some_and(|input| input.sign != Sign::Rule) || known == 0;
                let begins = slice.label.phase == Phase::Batch || self.loaders.is_empty();
                if is_own
                    && begins
                    && (input.is_some() || self.loaders.is_empty())
                    && !by_path.contains_key(path)
                {
                    // A loader that has only been seen to start is the one that is asked next.
                    if !std::mem::replace(&mut only_started, slice.label.phase != Phase::Batch) {
                        self.loaders.push(Source::default());
                        spans.push(None);
                    }
                    by_path.insert(path.clone(), Some(self.loaders.len() - 1));
                }
                asked = by_path.get(path).copied().flatten().filter(|_| is_own);
                if let Some((loader, input)) = asked.zip(*input) {
                    let span = &mut spans[loader - known];
                    *span = Some(hull(span.as_ref().unwrap_or(&input.span), &input.span));
                    self.loaders[loader].add_sign(subject, input);
                }
                let next =
                    || self.steps.get(self.steps.partition_point(|step| step.span.end < slice.span.end));
                let next = next().filter(|_| slice.label.phase == Phase::Starting).map(|step| step.loader);
                asked = asked.or(next).or(counted.map(|(_, loader)| loader));
            }
            current = asked.map_or(current.max(counted.unwrap_or(current)), |loader| (slice.time(), loader));
            self.own[at].loader = current.1;
        }
        for (index, loader) in self.loaders.iter_mut().enumerate() {
            let asks = || self.own.iter().filter(|slice| slice.asks() && slice.loader == index);
            let kinds =
                asks().filter_map(|slice| Some((attribution.loader_kind(slice.stack)?, length(&slice.span))));
            loader.kind = loader.kind.take().or_else(|| heaviest(kinds).map(|(kind, _)| kind));
            loader.site = loader.site.take().or_else(|| site_of(subject, asks()));
            loader.sign = loader.sign.filter(|sign| *sign != Sign::Rule);
        }
        spans
    }

    /// The steps that begin and end each epoch of a loader that only samples show. Its loop ran during `span`.
    fn bounds(&self, loader: usize, span: Option<Range<u64>>) -> Vec<Step> {
        let is_ours = |slice: &Slice| slice.asks() && slice.loader == loader;
        let seen: Vec<_> = self.own.iter().filter(|slice| is_ours(slice) || slice.is_own_work()).collect();
        // Each stretch of getting batches with no step in it.
        let asks: Vec<_> = seen
            .chunk_by(|one, other| is_ours(one) == is_ours(other))
            .filter(|ask| is_ours(ask[0]))
            .collect();
        let (Some(first), Some(last)) = (asks.first(), asks.last()) else { return Vec::new() };
        // Where no line is known for it, the loop has run for as long as the model.
        let model = seen.iter().filter(|slice| slice.label.row == RowId::MODEL);
        let asked = hull(&first[0].span, &last[last.len() - 1].span);
        let span = span.unwrap_or_else(|| model.fold(asked, |all, slice| hull(&all, &slice.span)));
        let is_rare = asks.len() < OFTEN_SEEN;
        let starts_up = self
            .own
            .iter()
            .take_while(|slice| !is_ours(slice))
            .any(|slice| slice.label.row == RowId::START_UP);
        let (mut steps, mut epoch, mut is_open) = (Vec::new(), 0, false);
        let mut push =
            |epoch, call, time| steps.push(Step { loader, epoch, call, span: time..time, ..Step::default() });
        for (at, ask) in asks.iter().enumerate() {
            let restart = ask.iter().rposition(|slice| slice.label.phase == Phase::Starting);
            let stop = ask.iter().position(|slice| slice.label.phase == Phase::Stopping);
            // A loader that is seldom seen has been in use until it stopped, or started again.
            if is_rare && (stop.is_some() || (restart.is_some() && is_open)) {
                push(epoch, Call::Batch, ask[0].span.start);
            }
            stop.inspect(|_| push(epoch, Call::End, ask[0].span.start));
            is_open = stop.is_none() || stop < restart;
            let begins = restart.is_some() || (at == 0 && starts_up && span.start >= ask[0].span.start);
            if begins {
                epoch += 1;
                push(epoch, Call::Start, ask[restart.unwrap_or(0)].span.start);
            } else if at == 0 {
                push(epoch, Call::Batch, span.start.min(ask[0].span.start));
            }
            let rest = &ask[restart.unwrap_or(0)..];
            // Steps may be too short to be seen. Then the first batch had come when the first wait ended.
            let waits: Vec<_> = rest
                .iter()
                .filter(|slice| slice.is_long_wait() && slice.label.phase == Phase::Batch)
                .collect();
            if begins && is_rare && (waits.len() > FEW || asks.len() < FEW) {
                push(epoch, Call::Batch, waits.first().map_or(rest[0].span.end, |wait| wait.span.end));
            }
            if is_open {
                push(epoch, Call::Batch, rest[rest.len() - 1].span.end);
            }
        }
        if is_rare && last.iter().all(|slice| slice.label.phase != Phase::Stopping) {
            push(epoch, Call::Batch, span.end);
        }
        steps
    }

    /// A loader that is too cheap to be sampled is in use for as long as its loop runs, its workers live, or weights
    /// are updated.
    fn unseen_loader(&mut self, subject: Subject) -> Vec<Step> {
        let span_of =
            |slices: &mut dyn Iterator<Item = &Slice>| whole(slices.map(|slice| slice.span.clone()));
        let line = subject.attribution.loops[self.thread].inputs.first();
        let in_graph = self.has_a_graph(subject.attribution);
        let serves = |slice: &&Slice| {
            subject.attribution.is_loaders_worker(slice.thread)
                || (in_graph && is_making(subject.attribution, slice))
        };
        let served = span_of(&mut self.others.iter().filter(serves));
        // A loop that trains gets its batches somewhere. Where the model and chores leave no room, the line does not matter.
        let trains = |slice: &&Slice| subject.attribution.purpose(slice.stack) == Some(Purpose::Training);
        let updated = self.updates.first().zip(self.updates.last()).map(|(first, last)| first.0..last.0);
        // Workers may live on, or wait with a full queue, long after the training.
        let served = served.map(|served| match &updated {
            Some(updated) if self.updates.len() >= OFTEN_SEEN => common(&served, updated),
            _ => served,
        });
        let served = served.filter(|served| !served.is_empty());
        let is_chore = |slice: &Slice| {
            slice.label.row != RowId::MODEL && subject.attribution.chore(slice.python_stack()).is_some()
        };
        let trained = updated.or(span_of(&mut self.own.iter().filter(trains))).filter(|span| {
            self.in_model(span) + self.in_slices(span, is_chore) > (1.0 - STARVED) * length(span)
        });
        let working = span_of(&mut self.own.iter().filter(|slice| slice.is_own_work()));
        let Some(span) = line
            .map(|input| input.span.clone())
            .or(served)
            .or(trained)
            .or_else(|| self.beside_a_full_queue(subject.attribution))
            .zip(working)
            .map(|(served, working)| common(&served, &working))
        else {
            return Vec::new();
        };
        let site = line.filter(|input| subject.attribution.is_users(input.function));
        let site = site.map(|input| Site::new(subject.profile, input.function, input.line));
        let sign = line.map(|input| input.sign).filter(|sign| *sign != Sign::Rule);
        let kind = subject.attribution.loader_of_graphs().filter(|_| in_graph && line.is_none());
        self.loaders.push(Source { site, sign, kind, ..Source::default() });
        [span.start, span.end].map(|time| Step { span: time..time, ..Step::default() }).into()
    }

    /// The model's longest stretch without compiling, as far as workers waited for room in a queue then. They have a
    /// taker, even if that never waits for them.
    fn beside_a_full_queue(&self, attribution: &Attribution) -> Option<Range<u64>> {
        let hands_over = |slice: &&Slice| {
            attribution.waiting(slice.stack) == Some(Waiting::HandOver)
                && attribution.roles[slice.thread] == Role::Worker
        };
        let handing = whole(self.others.iter().filter(hands_over).map(|slice| slice.span.clone()))?;
        let in_model = |slices: &[Slice]| {
            whole(
                slices.iter().filter(|slice| slice.label.row == RowId::MODEL).map(|slice| slice.span.clone()),
            )
        };
        let stretches = self.own.split(|slice| attribution.is_compiling(slice.stack)).filter_map(in_model);
        Some(common(&stretches.max_by_key(|span| span.end - span.start)?, &handing))
    }

    /// Marks tell where a slice was whose stack does not, and any wait that was timed exactly. `blind` says that no
    /// stack was known to ask for a batch.
    fn place_among_marks(&mut self, blind: bool, during: &Range<u64>) {
        let freeing = Freeing::new(self, during);
        for at in 0..self.own.len() {
            let slice = &self.own[at];
            // One sample's stack says little of all the waiting for a core since the sample before.
            if slice.is_seen && slice.activity == Activity::Core && self.step_around(slice.time()).is_none() {
                self.own[at].input = Some(if during.contains(&slice.time()) { freeing.share() } else { 0.0 });
            } else if !slice.is_seen || (!slice.asks() && (blind || slice.is_long_wait())) {
                let part = |step: &Step| (step.loader, ratio(step.waited, length(&step.span)).min(1.0));
                let runs =
                    slice.activity == Activity::Running && !slice.is_seen && during.contains(&slice.time());
                let outside = match runs {
                    true => slice.input.unwrap_or_else(|| freeing.chance(self, slice)),
                    false => slice.mostly_asks().into(),
                };
                let (loader, input) = self.step_around(slice.time()).map_or((slice.loader, outside), part);
                (self.own[at].loader, self.own[at].input) = (loader, Some(input));
            }
        }
    }
}
