//! One loader of one trainer: its times, its workers, and the model that is fitted to them.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_attribute::{LoaderKind, Phase, RowId, Sign};
use feedscope_profile::ThreadId;
use serde::Serialize;

use crate::crew::Crew;
use crate::ledger::{Activity, Books, Entry, Ledger, Slot};
use crate::model::{Fit, Observed, fit};
use crate::trainer::{Epoch, Supply};
use crate::{Cpus, Limit, Settings, Site, common, heaviest, length, overlap, ratio};

/// Where a trainer's time went, from the run's first batch to its last.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Times {
    /// The share of wall time, from each epoch's first batch to its last, spent getting batches.
    /// `None` where no trainer was seen with a loader.
    pub wait_share: Option<f64>,
    /// From the start of each epoch to its first batch.
    pub startup_seconds: f64,
    /// From the end of each epoch's last step until its workers have stopped.
    pub shutdown_seconds: f64,
    /// The numerator of `wait_share`.
    pub wait_seconds: f64,
    /// Its denominator.
    pub steady_seconds: f64,
    /// The passes over a loader that could be told apart.
    pub epochs: usize,
    /// The most workers that one loader used at a time.
    pub workers: usize,
    /// The share of the run spent getting batches, the starts and ends of epochs included.
    pub lost_share: Option<f64>,
    /// The numerator of `lost_share`.
    pub lost_seconds: f64,
    /// Its denominator.
    pub run_seconds: f64,
    /// The share of the run of which we cannot say what the trainer did.
    pub unexplained_share: Option<f64>,
    /// The share of the run in which the trainer transforms data in its own step.
    pub in_loop_share: Option<f64>,
    /// `None` where batches could not be counted.
    pub batches_per_second: Option<f64>,
    /// `None` also where the batch size is unknown.
    pub items_per_second: Option<f64>,
    /// The part of `lost_share` in which queued kernels kept the GPU busy. `None` without the GPU's figures.
    pub hidden_share: Option<f64>,
    /// What holds the job back.
    pub limit: Option<Limit>,
}

impl Times {
    /// The part of `lost_share` that held the job up.
    pub fn starved_share(&self) -> f64 {
        (self.lost_share.unwrap_or(0.0) - self.hidden_share.unwrap_or(0.0)).max(0.0)
    }

    /// The part of `lost_seconds` that lies between epochs.
    pub fn between_seconds(&self) -> f64 {
        (self.lost_seconds - self.wait_seconds).max(0.0)
    }
}

/// What a loader's workers did while the trainer waited or stepped.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Workforce {
    /// How many of them had no data for most of the time.
    pub exhausted: usize,
    /// Whether they are threads of the trainer's process.
    pub threads: bool,
    /// How many times they were started.
    pub waves: usize,
    /// The share of their time for which those with data had work.
    pub busy: f64,
    /// The row that took the most of their working time, or of the trainer's if it has no workers.
    pub costliest: Option<RowId>,
    /// That row's share of that time.
    pub costliest_share: f64,
    /// The share of that row's time that was off the CPU: on IO, asleep or on a lock.
    pub costliest_blocked: f64,
}

/// One loader, as one trainer used it in the selected time.
#[derive(Debug, Clone)]
pub struct Loader {
    /// What `--loader` calls it.
    pub name: String,
    /// The library's loader that it is, if a rule knows it.
    pub kind: Option<LoaderKind>,
    /// The line of the user's code that asks it for batches.
    pub site: Option<Site>,
    /// Why that line was taken, where no rule knows the loader.
    pub sign: Option<Sign>,
    /// Its settings, where they were read.
    pub settings: Option<Settings>,
    /// The trainer's time in its turn.
    pub times: Times,
    /// Its workers.
    pub workforce: Workforce,
    /// The CPUs that they may use.
    pub cpus: Cpus,
    /// The GPU in its turn, where that has figures.
    pub gpu: Option<crate::Idle>,
    pub(crate) index: usize,
    pub(crate) turn: usize,
    pub(crate) ledger: Ledger,
    pub(crate) fit: Fit,
    /// How many threads each worker has.
    pub(crate) threads_each: usize,
}

impl Loader {
    /// `window` is the selected time, which may hold the first epoch's start too.
    pub(crate) fn new(
        books: &Books,
        index: usize,
        supply: &Supply,
        crew: &Crew,
        cpus: Cpus,
        window: &Range<u64>,
    ) -> Option<Self> {
        let run = books.run;
        let epochs: Vec<_> = supply
            .epochs
            .iter()
            .filter(|it| it.steady.start <= run.end && run.start <= it.steady.end)
            .collect();
        let ledger = books.ledger(index, supply, crew);
        let mut times = times(books, index, supply, &ledger, window);
        if epochs.is_empty() && times.lost_seconds == 0.0 || times.run_seconds == 0.0 {
            return None;
        }
        let alone = books.history.supplies.iter().flatten().all(|other| other.turn == supply.turn);
        let rate = rate(&epochs, run, times.run_seconds, alone);
        let batch_size = supply.settings.as_ref().and_then(|it| it.batch_size);
        let (workers, working, threads_each) = count_workers(supply, crew, run);
        (times.epochs, times.workers) = (epochs.len().max(1), workers);
        (times.batches_per_second, times.items_per_second) =
            (rate, rate.zip(batch_size).map(|(rate, size)| rate * size as f64));

        let one_by_one = |pair: &[(u64, i64)]| {
            (pair[1].1 - 1 == pair[0].1 && run.contains(&pair[0].0)).then(|| length(&(pair[0].0..pair[1].0)))
        };
        let intervals: Option<Vec<_>> =
            epochs.iter().flat_map(|it| it.arrivals.windows(2)).map(one_by_one).collect();
        let fit = fit(&Observed {
            attribution: books.attribution,
            ledger: &ledger,
            crew,
            cpus: &cpus,
            settings: supply.settings.as_ref(),
            workers: working * threads_each,
            seconds: times.run_seconds,
            epochs: times.epochs,
            batches: rate.filter(|rate| *rate > 0.0).map(|rate| rate * times.run_seconds + 1.0),
            intervals: &intervals.unwrap_or_default(),
            cold: epochs.iter().all(|it| it.started && run.start <= it.steady.start),
            drained: 2 * epochs.iter().filter(|it| it.drained && it.steady.end <= run.end).count()
                >= epochs.len().max(1),
        });
        times.limit = Some(fit.model.limit(times.lost_share));
        let (kind, site, sign) = identify(books, index);
        Some(Self {
            name: String::new(),
            kind,
            site,
            sign,
            settings: supply.settings.clone(),
            workforce: workforce(books, &ledger, crew, workers - working),
            times,
            cpus,
            gpu: None,
            index,
            turn: supply.turn,
            ledger,
            fit,
            threads_each,
        })
    }

    /// The CPU seconds of each preprocessing row, and how many batches' work they are, if that is known.
    pub(crate) fn row_costs(&self) -> Option<(BTreeMap<RowId, f64>, f64)> {
        self.times.batches_per_second.filter(|rate| *rate > 0.0)?;
        let (mut rows, steps) = (BTreeMap::new(), self.fit.model.steps());
        for (entry, time) in self.ledger.select(|it| it.activity == Activity::Running) {
            // Workers run ahead of the trainer, so their time is that of another number of batches.
            let ahead = matches!(entry.slot, Slot::Make | Slot::Help | Slot::Relay | Slot::Side);
            *rows.entry(entry.row).or_default() += if ahead { time * steps / self.fit.made } else { time };
        }
        Some((rows, steps))
    }
}

/// Whether `entry` is the trainer transforming data in its own step.
pub(crate) fn is_in_loop(attribution: &feedscope_attribute::Attribution, entry: &Entry) -> bool {
    let stack = entry.python_stack().filter(|&stack| attribution.asking_part(stack).is_none());
    entry.slot == Slot::Step
        && entry.activity != Activity::Idle
        && stack.is_some_and(|stack| attribution.handles_data(stack))
}

fn times(books: &Books, index: usize, supply: &Supply, ledger: &Ledger, window: &Range<u64>) -> Times {
    let steady: Vec<_> = supply.epochs.iter().map(|epoch| common(&epoch.steady, books.run)).collect();
    let whole: Vec<_> = supply.epochs.iter().map(|epoch| epoch.steady.clone()).collect();
    let (mut times, mut unexplained) = (Times::default(), 0.0);
    for piece in books.history.pieces.iter().filter(|piece| piece.turn == supply.turn) {
        let (in_run, inside) = (length(&common(&piece.span, books.run)), overlap(&steady, &piece.span));
        let lost = if piece.loader == index { piece.lost.unwrap_or(0.0) } else { 0.0 };
        let at_edge = matches!(piece.phase, Phase::Starting | Phase::Stopping);
        times.run_seconds += in_run;
        times.lost_seconds += lost * in_run;
        times.steady_seconds += inside;
        times.wait_seconds += if at_edge { 0.0 } else { lost * inside };
        unexplained += if piece.lost.is_none() { in_run } else { 0.0 };
        if piece.phase != Phase::None {
            let selected = common(&piece.span, window);
            let outside =
                lost * (length(&selected) - if at_edge { 0.0 } else { overlap(&whole, &selected) }).max(0.0);
            let starts = piece.phase != Phase::Stopping
                && whole.last().is_some_and(|last| piece.span.start < last.start);
            *if starts || piece.phase == Phase::Starting {
                &mut times.startup_seconds
            } else {
                &mut times.shutdown_seconds
            } += outside;
        }
    }
    // Time that no sample covers, as after lost records. A little is only the last sample's remainder.
    if books.history.supplies.iter().flatten().all(|other| other.turn == supply.turn) {
        let missing = length(books.run) - times.run_seconds;
        if missing > 0.05 + 0.02 * times.run_seconds {
            (unexplained, times.run_seconds) = (unexplained + missing, length(books.run));
        }
    }
    let share = |seconds: f64| Some(ratio(seconds, times.run_seconds).min(1.0));
    Times {
        wait_share: Some(ratio(times.wait_seconds, times.steady_seconds).min(1.0)),
        lost_share: share(times.lost_seconds),
        unexplained_share: share(unexplained),
        in_loop_share: share(ledger.total(|entry| is_in_loop(books.attribution, entry))),
        ..times
    }
}

/// Batches a second in `run`, of which `seconds` were this loader's turn: all of it, if it is `alone`.
fn rate(epochs: &[&Epoch], run: &Range<u64>, seconds: f64, alone: bool) -> Option<f64> {
    let mut arrivals = Vec::new();
    for epoch in epochs {
        let counts = &epoch.arrivals;
        let from_nothing = counts.first().filter(|(time, _)| {
            epoch.started && (!alone || *time <= epoch.steady.start.saturating_add(250_000_000))
        });
        let first =
            counts.first().map(|&(time, count)| (time, if from_nothing.is_some() { count } else { 1 }));
        arrivals.extend(
            first
                .into_iter()
                .chain(counts.windows(2).map(|pair| (pair[1].0, pair[1].1.saturating_sub(pair[0].1)))),
        );
    }
    if arrivals.is_empty()
        || epochs.iter().any(|it| it.arrivals.is_empty() && length(&it.steady) > 0.05 * seconds)
    {
        return None;
    }
    // A step is seen to begin a moment after its batch has come.
    arrivals.retain(|(time, _)| (run.start..=run.end.saturating_add(2_000_000)).contains(time));
    let count = |arrivals: &[(u64, i64)]| arrivals.iter().map(|(_, count)| *count as f64).sum::<f64>();
    Some(match &arrivals[..] {
        // From one arrival to another no batch is cut in two.
        [first, rest @ .., last] if alone && length(&(first.0..last.0)) >= 0.75 * seconds => {
            (count(rest) + last.1 as f64) / length(&(first.0..last.0))
        }
        all => (count(all) - f64::from(u8::from(epochs[0].steady.start == run.start))).max(0.0) / seconds,
    })
}

/// The loader's workers, how many of them had data, and how many threads each has.
fn count_workers(supply: &Supply, crew: &Crew, run: &Range<u64>) -> (usize, usize, usize) {
    let set = supply
        .settings
        .as_ref()
        .and_then(|it| usize::try_from(it.num_workers?).ok())
        .map(|count| count.min(4096));
    let Some(stage) = &crew.workers else { return (set.unwrap_or(0), set.unwrap_or(0), 1) };
    if !stage.ruled {
        let processes =
            if stage.in_trainer { stage.working } else { stage.processes.min(stage.working).max(1) };
        return (processes, processes, (stage.working / processes).max(1));
    }
    let workers = set.filter(|&count| count > 0).unwrap_or(stage.alive);
    let mut active = supply.active_workers.clone();
    active.sort_unstable();
    let ends = active.iter().skip(1).map(|(time, _)| *time).chain([u64::MAX]);
    let spells = active
        .iter()
        .zip(ends)
        .filter(|((_, count), _)| *count > 0)
        .map(|(&(time, count), end)| (count, length(&common(&(time..end), run))));
    // Where the loader does not say, a worker that did next to nothing while the others worked had no data.
    let working = heaviest(spells)
        .map_or(if stage.busy >= 0.2 { stage.working } else { workers }, |(count, _)| count as usize);
    (workers, working.clamp(1, workers), 1)
}

fn workforce(books: &Books, ledger: &Ledger, crew: &Crew, exhausted: usize) -> Workforce {
    let makes = |it: &Entry| it.is_loading() && matches!(it.slot, Slot::Make | Slot::Help);
    let named = ledger.select(makes).filter(|(it, _)| books.attribution.rows[it.row].preprocessing);
    let (costliest, time) = heaviest(named.map(|(it, time)| (it.row, time))).unzip();
    let working = ledger.total(|it| it.slot == Slot::Make);
    Workforce {
        exhausted,
        threads: crew.workers.as_ref().is_some_and(|stage| stage.in_trainer),
        waves: crew.workers.as_ref().map_or(0, |stage| stage.waves),
        busy: ratio(working, working + ledger.total(|it| it.slot == Slot::Rest)),
        costliest,
        costliest_share: ratio(time.unwrap_or(0.0), ledger.total(makes)),
        costliest_blocked: ratio(
            ledger.total(|it| makes(it) && Some(it.row) == costliest && it.activity.is_blocked()),
            time.unwrap_or(0.0),
        ),
    }
}

/// The kind of loader that the trainer asks, the line at which it does, and why that line was taken.
fn identify(books: &Books, index: usize) -> (Option<LoaderKind>, Option<Site>, Option<Sign>) {
    let (profile, attribution, thread): (_, _, ThreadId) =
        (books.profile, books.attribution, books.history.thread);
    let mut stacks = BTreeMap::new();
    for piece in books.history.pieces.iter().filter(|it| it.loader == index && it.phase != Phase::None) {
        // Starting an epoch may be another line's work.
        let weight = if piece.phase == Phase::Batch { 1.0 } else { 1e-6 };
        *stacks.entry(piece.stack).or_insert(0.0) += weight;
    }
    let stacks = || stacks.iter().filter_map(|(stack, weight)| Some(((*stack)?, *weight)));
    let kinds = stacks().filter_map(|(stack, weight)| Some((attribution.loader_kind(stack)?, weight)));
    let kind = heaviest(kinds).map(|(kind, _)| kind);
    let lines = stacks().filter_map(|(stack, weight)| {
        Some((attribution.users_frame(attribution.asking_part(stack).unwrap_or(stack))?, weight))
    });
    let frame = heaviest(lines).map(|(frame, _)| frame);
    let mut loops = attribution.loops.iter().filter(|it| it.thread == thread);
    let own = loops
        .clone()
        .find(|it| frame.is_some_and(|frame| profile.frames[frame].function == it.function))
        .or(loops.next());
    let unseen = own
        .filter(|it| attribution.is_users(it.function))
        .and_then(|it| Some(Site::new(profile, it.function, *it.asks.first()?)));
    let site = frame.map(|frame| Site::of(profile, frame)).or(unseen);
    (kind, site, own.map(|it| it.sign).filter(|sign| *sign != Sign::Rule))
}
