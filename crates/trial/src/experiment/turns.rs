//! Gives one change one turn, whatever goes wrong on the way.

use std::time::{Duration, Instant};

use anyhow::anyhow;

use super::Experiment;
use super::launch::too_soon;
use crate::Progress;
use crate::check::Reader;
use crate::estimate::{BASELINE, Sample};
use crate::protocol::{DataLoader, Turn};
use crate::schedule::{self, SHORT_EPOCH};
use crate::session::{Limits, Measured, Stop};

/// A job that ends sooner than a turn gets shorter turns, down to this many seconds.
const SHORTEST_TURN: f64 = 0.1;
const MEBIBYTE: u64 = 1 << 20;

impl Experiment<'_> {
    fn left(&self) -> f64 {
        (self.request.seconds - self.spent).max(0.0)
    }

    fn limits(&self) -> Limits {
        let slowest = self.rows.iter().map(|row| row.cost.total).fold(self.pace.period, f64::max);
        let silence = match self.samples.is_empty() {
            true => self.request.seconds,
            // Spawned workers take about as long to start as the job did.
            false => 10.0 + 30.0 * slowest + 2.0 * (self.pace.between.unwrap_or(0.0) + self.usual_start()),
        };
        let deadline = Instant::now() + Duration::from_secs_f64(self.left());
        Limits { deadline: Some(deadline), silence: Duration::from_secs_f64(silence) }
    }

    /// Runs `work`, and counts its time as spent.
    fn spend<T>(&mut self, work: impl FnOnce(&mut Self, Limits) -> Result<T, Stop>) -> Result<T, Stop> {
        let (began, limits) = (Instant::now(), self.limits());
        let result = work(self, limits);
        self.spent += began.elapsed().as_secs_f64();
        result
    }

    fn order(&mut self, turn: &Turn, look_after: Option<f64>) -> Result<Measured, Stop> {
        let measured = self.spend(|this, limits| {
            let current = this.current.as_mut().ok_or(Stop::Late)?;
            current.has_replayed = turn.replayed > 0;
            current.session.turn(turn.clone(), limits, look_after)
        })?;
        self.evidence.note(&measured.timed);
        Ok(measured)
    }

    /// Runs `work` in a run that suits `row`, and again in a new one if the job ends meanwhile.
    fn persist<T>(&mut self, row: usize, work: impl Fn(&mut Self) -> Result<T, Stop>) -> Result<T, Stop> {
        loop {
            if self.left() < self.length {
                return Err(Stop::Late);
            }
            let is_new = !self.can_time_now(row);
            let stop = match self.prepare(row).and_then(|()| work(self)) {
                Ok(result) => return Ok(result),
                Err(stop) => stop,
            };
            self.end_run();
            match stop {
                // It may have wanted to read the checkpoint back. Its files are guarded all the same.
                Stop::Ended { error: Some(_), after_skip: true } => self.setup.skips_saves = false,
                Stop::Ended { .. } if !is_new => {}
                Stop::Ended { error: None, .. } if self.length > SHORTEST_TURN => {
                    self.length = (self.length / 3.0).max(SHORTEST_TURN);
                }
                Stop::Ended { error: None, .. } => return Err(too_soon()),
                stop => return Err(stop),
            }
        }
    }

    /// Lets the job run as it is, to warm up and to show its pace and its epochs.
    pub(super) fn first_look(&mut self) -> Result<(), Stop> {
        self.persist(BASELINE, |this| {
            let (mut seconds, mut waited, mut batches) = (0.0, 0.0, 0.0);
            this.pace.epoch = this.loader.data_loader.and_then(|own| own.length);
            loop {
                let timed = match this.order(&schedule::first_look(this.length / 2.0), None) {
                    // It has no second epoch.
                    Err(Stop::Ended { error: None, .. }) if batches > 0.0 => {
                        this.end_run();
                        return Ok(());
                    }
                    measured => measured?.timed,
                };
                (seconds, waited) = (seconds + timed.seconds, waited + timed.waited);
                batches += timed.batches as f64;
                (this.pace.period, this.pace.wait) = (seconds / batches, waited / batches);
                this.ranks = this.current.as_ref().map_or(1, |current| current.session.ranks());
                if let Some(&(batches, between)) = timed.epochs.last() {
                    (this.pace.epoch, this.pace.between) = (Some(batches.max(1)), Some(between));
                }
                let short = SHORT_EPOCH * this.length;
                let is_long = this.pace.epoch_seconds().is_some_and(|epoch| epoch > short);
                if this.pace.between.is_some() || is_long || seconds > short {
                    return Ok(());
                }
            }
        })?;
        if self.loader.local_ranks == 0 && self.ranks < self.loader.ranks {
            let (here, all) = (self.ranks, self.loader.ranks);
            return Err(anyhow!(
                "only {here} of the job's {all} ranks load batches here: try it on one machine"
            )
            .into());
        }
        Ok(())
    }

    /// Why `row` cannot be run, as far as that is known beforehand.
    fn obstacle(&self, row: usize) -> Option<String> {
        let change = &self.rows[row].change;
        let own = self.loader.data_loader?;
        let (asked, changed) = (change.settings, own.with(change.settings));
        if changed.workers == 0 && (asked.prefetch.is_some() || asked.persistent == Some(true)) {
            return Some("it needs workers: add --workers".into());
        }
        if asked.pin_memory == Some(true) && !own.can_pin {
            return Some("PyTorch pins memory only for an accelerator, and the job has none".into());
        }
        let ranks = u64::from(self.ranks);
        let queue = |loader: DataLoader| {
            let batches = (u64::from(loader.workers) * u64::from(loader.prefetch))
                .min(self.pace.epoch.unwrap_or(u64::MAX));
            (batches + 1) * self.loader.batch_bytes * ranks
        };
        let free = self.current.as_ref().map_or_else(|| self.room.free(), |current| current.session.at_start);
        let worker = self.rows.iter().map(|row| row.footprint.worker).max().unwrap_or(0);
        let more_workers = u64::from(changed.workers.saturating_sub(own.workers)) * ranks * worker;
        let memory =
            self.rows[BASELINE].footprint.total + more_workers + queue(changed).saturating_sub(queue(own));
        let needs = [("/dev/shm", queue(changed), free.shared), ("memory", memory, free.memory)];
        let grows = changed.workers > own.workers || queue(changed) > queue(own);
        let (what, needed, free) =
            needs.into_iter().find(|&(_, needed, free)| grows && needed > free / 10 * 9)?;
        Some(format!(
            "it would need about {} MiB of {what}, and {} MiB are free",
            needed / MEBIBYTE,
            free / MEBIBYTE
        ))
    }

    fn check_data(&mut self, row: usize) -> Result<(), Stop> {
        let Some(own) = self.loader.data_loader else { return Ok(()) };
        let changed = own.with(self.rows[row].change.settings);
        let (seconds, longest) = (self.length, self.request.seconds / 8.0);
        let longest = if self.pace.epoch_seconds().is_some_and(|epoch| epoch > 2.0 * longest) {
            seconds
        } else {
            longest
        };
        self.spend(|this, limits| {
            let session = &mut this.current.as_mut().ok_or(Stop::Late)?.session;
            this.evidence.gather(&mut Reader { session, limits, own, seconds, longest }, changed)
        })?;
        self.pace.epoch = self.pace.epoch.or(self.evidence.epoch(own));
        Ok(())
    }

    fn one_turn(&mut self, row: usize) -> Result<(), Stop> {
        self.check_data(row)?;
        let change = &self.rows[row].change;
        let current = self.current.as_ref().ok_or(Stop::Late)?;
        let loader = current.loader.clone();
        let turn = schedule::turn(change, &loader, self.pace, self.length, current.has_replayed);
        // Measuring memory slows the job, so within a turn it is done once.
        let halfway = self.pace.epoch_seconds().map(|epoch| epoch / f64::from(turn.workers.max(1)) / 2.0);
        let look_after = halfway.filter(|_| turn.epochs > 0 && self.rows[row].footprint.total == 0);
        let Measured { timed, footprint, cpu_per_batch } = self.order(&turn, look_after)?;
        if let (None, Some(epoch), Some(&(_, between))) =
            (self.pace.between, self.pace.epoch, timed.epochs.last())
        {
            // The first epoch has ended, so the earlier turns get their share of the time until the next.
            self.pace.between = Some(between);
            self.samples.iter_mut().for_each(|sample| sample.seconds += between / epoch as f64);
        }
        let cost = schedule::cost(&turn, &timed, &loader, self.pace);
        let known = &mut self.rows[row];
        (known.cost, known.cpu_per_batch) = (cost, cpu_per_batch);
        known.footprint.total = known.footprint.total.max(footprint.total);
        known.footprint.worker = known.footprint.worker.max(footprint.worker);
        known.footprint.has_pools |= footprint.has_pools;
        self.samples.push(Sample { trial: row, seconds: cost.total });
        let result = Ok(f64::from(self.ranks) / cost.total);
        (self.progress)(Progress::Turn { change: &self.rows[row].change, result, seconds: self.spent });
        Ok(())
    }

    /// Persistent workers are safe only if the dataset is seen to stay the same from one epoch to the next.
    fn await_next_epoch(&mut self, row: usize) -> Result<(), Stop> {
        let (Some(own), Some(epoch)) = (self.loader.data_loader, self.pace.epoch) else { return Ok(()) };
        let Self { rows, evidence, .. } = &self;
        let (change, seconds) = (&rows[row].change, epoch as f64 * rows[row].cost.total);
        let is_needed =
            own.with(change.settings).persistent && !own.persistent && evidence.epochs_compared == 0;
        let is_first = self.samples.iter().filter(|sample| sample.trial == row).count() == 1;
        if is_needed && is_first && 2.0 * seconds < self.left() / 2.0 {
            match self.order(&Turn { epochs: 1, ..Turn::default() }, None) {
                Err(Stop::Ended { .. }) => self.end_run(),
                other => drop(other?),
            }
        }
        Ok(())
    }

    /// A change that fails gets its reason, and the trials go on.
    pub(super) fn time(&mut self, row: usize) -> Result<(), Stop> {
        let is_first = row != BASELINE && self.gain(row).is_none();
        let result = match is_first.then(|| self.obstacle(row)).flatten() {
            Some(reason) => Err(Stop::Failed(reason)),
            None => self.persist(row, |this| this.one_turn(row).and_then(|()| this.await_next_epoch(row))),
        };
        let reason = match result {
            Err(Stop::Failed(reason) | Stop::Ended { error: Some(reason), .. }) if row != BASELINE => reason,
            Err(Stop::Fatal(error)) if row != BASELINE => format!("{error:#}"),
            other => return other,
        };
        (self.progress)(Progress::Turn {
            change: &self.rows[row].change,
            result: Err(&reason),
            seconds: self.spent,
        });
        self.rows[row].failure = Some(reason);
        Ok(())
    }
}
