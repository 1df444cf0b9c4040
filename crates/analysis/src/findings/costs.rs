//! Findings about what the work costs: known causes first, and then what is true of the costliest code.

use std::collections::BTreeSet;

use feedscope_attribute::{Cause, During, ModelLine, Row, RowId, TimeKind};
use feedscope_profile::{FrameKind, Function};

use super::measure::{Test, most};
use super::{Examination, Finding, Passing, Topic};
use crate::loader::is_in_loop;
use crate::model::Change;
use crate::thresholds::{
    A_QUARTER, A_TENTH, COPYING, DOMINANT, FEW_TENSORS, HALF, LARGE, LITTLE, MOST, NOTABLE, ONE_BATCH,
    SAMPLERS_TURN, SMALL_TENSOR,
};
use crate::timeline::Activity;
use crate::usage::{Entry, Slot};
use crate::{Limit, ratio};

/// Looks for one cost after another, each in the time that none before it has explained.
pub(super) struct Search<'a> {
    pub case: &'a Examination<'a>,
    findings: Vec<Finding>,
    explained: BTreeSet<Entry>,
    /// The seconds of all the loader's work.
    pub work: f64,
}

impl Search<'_> {
    pub fn is_open(&self, entry: &Entry) -> bool {
        entry.is_loading() && !self.explained.contains(entry)
    }

    /// Adds a finding if `test` has `least` seconds.
    pub fn check(&mut self, test: Test, least: f64, remains: f64, topic: &dyn Fn(Test) -> Topic) {
        let open = |entry: &Entry| self.is_open(entry) && test(entry);
        let usage = &self.case.loader.usage;
        if usage.total(open) >= least.max(f64::MIN_POSITIVE) {
            let finding = self.case.cost(topic(&open), &open, remains);
            let entries: Vec<_> = usage.select(open).map(|(entry, _)| *entry).collect();
            self.findings.push(finding);
            self.explained.extend(entries);
        }
    }

    /// The same for the row that has the most of `test`, if that dominates.
    fn check_row(&mut self, test: Test, topic: &dyn Fn(Test) -> Topic) {
        let open = self.case.loader.usage.select(|entry| self.is_open(entry) && test(entry));
        let row = most(open.map(|(entry, time)| (entry.row, time)));
        self.check(&|entry| test(entry) && Some(entry.row) == row, DOMINANT * self.work, HALF, topic);
    }

    fn sampler(&mut self) {
        let (case, loader) = (self.case, self.case.loader);
        let (model, least) = (&loader.fit.model, NOTABLE * loader.times.run_seconds);
        let samples = |entry: &Entry| case.row_name(entry) == Row::SAMPLER;
        let each_batch = |entry: &Entry| samples(entry) && entry.slot != Slot::Turn;
        let own = case.site(&each_batch) != loader.site;
        self.check(&each_batch, least, if own { LITTLE } else { HALF }, &|_| Topic::SlowSampler { own });
        // Freeing the last epoch's indices is the sampler's cost too, and has no frame of it.
        let frees = |entry: &Entry| entry.row == RowId::OTHER && entry.activity == Activity::Running;
        let topic = |test: Test| Topic::HugeSampler {
            seconds: loader.usage.total(test) / (model.epochs - 1.0).max(1.0),
        };
        if model.sampler.1 >= SAMPLERS_TURN && model.batches >= ONE_BATCH {
            self.check(
                &|entry| entry.slot == Slot::Turn && (samples(entry) || frees(entry)),
                least,
                LITTLE,
                &topic,
            );
        }
    }

    fn transfer(&mut self) {
        let (case, usage) = (self.case, &self.case.loader.usage);
        // Waits are left out: they are as long for one tensor whenever its worker is slow to answer.
        let seconds = case.per_batch(&|entry| {
            entry.is_loading() && entry.activity == Activity::Running && case.row_name(entry) == Row::TRANSFER
        });
        let bulk =
            |entry: &Entry| matches!(entry.kind, TimeKind::Copy | TimeKind::PageFault | TimeKind::Allocation);
        let passes = |entry: &Entry| case.passes(entry);
        let copying = usage.total(|entry| passes(entry) && bulk(entry)) > COPYING * usage.total(passes);
        let cure = match &case.loader.contents {
            None if copying => Some(Passing::FewerBytes),
            None => Some(Passing::FewerArrays),
            Some(batch) if batch.arrays > 2 && batch.bytes / batch.arrays < SMALL_TENSOR => {
                Some(Passing::FewerArrays)
            }
            Some(batch) => batch.has_float_pictures().then_some(Passing::FewerBytes),
        };
        let remains = match cure {
            Some(Passing::FewerArrays) => A_TENTH,
            Some(Passing::FewerBytes) => A_QUARTER,
            None => HALF,
        };
        let seen = usage.total(|entry| entry.is_loading() && case.row_name(entry) == Row::TRANSFER);
        if seen >= NOTABLE * self.work && seconds.is_none_or(|seconds| seconds >= FEW_TENSORS) {
            let least = (LARGE * self.work).min(NOTABLE * case.loader.times.run_seconds);
            self.check(&passes, least, remains, &|_| Topic::BatchTransfer { seconds, cure });
        }
    }

    fn known(&mut self, wanted: impl Fn(&Cause) -> bool) {
        self.findings.extend(self.case.known(During::Loading, wanted, &mut self.explained));
    }

    fn waits(&mut self) {
        let case = self.case;
        self.check(
            &|entry| case.makes(entry) && entry.activity == Activity::Io,
            LARGE * self.work,
            LITTLE,
            &|_| Topic::SlowStorage,
        );
        self.check_row(&|entry| case.makes(entry) && entry.activity.is_blocked(), &|_| Topic::BlockedStep);
    }

    fn computing(&mut self) {
        let (case, usage) = (self.case, &self.case.loader.usage);
        let computes = |entry: &Entry| {
            case.makes(entry) && entry.activity == Activity::Running && entry.kind != TimeKind::Spin
        };
        let leaf = |entry: &Entry| {
            entry.stack.map(|stack| case.profile.function_of(case.profile.stacks[stack].frame))
        };
        // Reading files and sharing batches need the kernel for other reasons than memory.
        let unseen = |entry: &Entry| {
            entry.kind == TimeKind::Kernel
                && leaf(entry).is_some_and(|leaf| leaf.name == Function::KERNEL)
                && ![Row::LOADER, Row::COLLATION].contains(&case.row_name(entry))
        };
        // No setting of the allocator makes its own work on small blocks cheaper.
        let maps = |entry: &Entry| {
            entry.kind == TimeKind::Allocation
                && leaf(entry).is_some_and(|leaf| leaf.kind == FrameKind::Kernel)
        };
        let churns = |entry: &Entry| {
            computes(entry) && (entry.kind == TimeKind::PageFault || maps(entry) || unseen(entry))
        };
        let has_threads = case.loader.worker_use.threads || case.loader.threads_each > 1;
        let topic = |test: Test| Topic::AllocatorChurn {
            unseen: usage.is_mostly(test, unseen),
            in_threads: has_threads || usage.is_mostly(test, |entry| entry.slot == Slot::Help),
        };
        self.check(&churns, LARGE * self.work, A_TENTH, &topic);
        self.check_row(&|entry| computes(entry) && case.attribution.rows[entry.row].preprocessing, &|test| {
            case.costly(test)
        });
    }
}

impl Examination<'_> {
    /// What slows the trainer's own step, whether or not the loader keeps up.
    pub(super) fn in_the_step(&self) -> Vec<Finding> {
        let mut explained = BTreeSet::new();
        let mut findings = self.known(During::Step, |_| true, &mut explained);
        // A transform that is one of the model's layers has no line that could be moved.
        let lines = &self.attribution.loops[self.diagnosis.trainers[0].thread].model;
        let is_layer = |stack| {
            let frame = self.attribution.users_frame(stack).map(|frame| &self.profile.frames[frame]);
            self.attribution.is_in_framework(stack)
                && frame.and_then(|frame| lines.get(&(frame.function, frame.line)))
                    > Some(&ModelLine::Outside)
        };
        let test = |entry: &Entry| {
            is_in_loop(self.attribution, entry)
                && !explained.contains(entry)
                && !entry.python_stack().is_some_and(is_layer)
        };
        if self.loader.usage.total(test) >= NOTABLE * self.loader.times.run_seconds {
            let cut = |entry: &Entry| f64::from(u8::from(test(entry)));
            let moved = Change { cut: Some(&cut), moves_to_workers: true, ..self.change() };
            let workers = self.diagnosis.best_workers(&moved).0.max(self.loader.times.workers);
            let speedup = Some(self.diagnosis.speedup(&Change { workers: Some(workers), ..moved }));
            findings.push(Finding { speedup, ..self.cost(Topic::InLoop { workers }, &test, 0.0) });
        }
        findings
    }

    pub(super) fn in_the_costs(&self) -> Vec<Finding> {
        let work = self.loader.usage.total(Entry::is_loading);
        let mut search = Search { case: self, findings: Vec::new(), explained: BTreeSet::new(), work };
        // A cure that removes work goes before one that only makes it cheaper, as for decoding.
        search.known(|cause| cause.remains < HALF);
        search.reading();
        search.known(|cause| cause.remains >= HALF);
        search.views();
        search.fixed_after_random();
        search.small_calls();
        search.sampler();
        search.transfer();
        search.waits();
        search.computing();
        search.findings
    }

    /// For a starved job with no other finding: what is true of its costs, and what halving them would gain.
    pub(super) fn first_step(&self) -> Finding {
        let usage = &self.loader.usage;
        let steps = |entry: &Entry| {
            entry.is_loading() && self.makes(entry) && self.attribution.rows[entry.row].preprocessing
        };
        let overhead = |entry: &Entry| entry.is_loading() && !steps(entry);
        let row = most(usage.select(steps).map(|(entry, time)| (entry.row, time)));
        let in_row = |entry: &Entry| steps(entry) && Some(entry.row) == row;
        let (costliest, all) = (usage.total(in_row), usage.total(steps));
        let making = if costliest < DOMINANT * all {
            let rows: BTreeSet<_> = usage.select(steps).map(|(entry, _)| entry.row).collect();
            let share = ratio(costliest, usage.total(Entry::is_loading));
            Finding { share, ..self.cost(Topic::SpreadCost { steps: rows.len() }, &steps, HALF) }
        } else if usage.total(|entry| in_row(entry) && entry.activity.is_blocked()) > MOST * costliest {
            self.cost(Topic::BlockedStep, &in_row, HALF)
        } else {
            self.cost(self.costly(&in_row), &in_row, HALF)
        };
        let passing = self.cost(Topic::Overhead { seconds: self.per_batch(&overhead) }, &overhead, HALF);
        // Larger batches shorten neither a library's overhead under a line of the dataset's, nor the work of a line
        // that makes the batch itself.
        let is_the_lines = |entry: &Entry| {
            entry.activity == Activity::Running
                && matches!(entry.slot, Slot::Serial | Slot::Turn)
                && self.row_name(entry) != Row::TRANSFER
                && entry.stack.is_some_and(|stack| self.attribution.loader_kind(stack).is_none())
        };
        let in_overhead = usage.total(overhead);
        let makes_it = usage.total(|entry| overhead(entry) && is_the_lines(entry)) > MOST * in_overhead;
        let passing = match passing.site == self.loader.site && !makes_it {
            true => passing,
            false => Finding { topic: Topic::CostlyStep, ..passing },
        };
        // A model that does not fit may blame the little overhead that was seen for workers that were not.
        let is_modelled = self.diagnosis.modelled(Some(&self.loader.name)).is_ok();
        let is_sure = is_modelled || in_overhead >= MOST * self.loader.times.lost_seconds;
        let best = if is_sure && passing.speedup > making.speedup { passing } else { making };
        // Were the wait itself halved, the job would gain this. Work that gives little of it is not its cause.
        let (lost, halved) = (self.lost_share(), 1.0 / (1.0 - HALF * self.lost_share()));
        if best.speedup >= Some(1.0 + NOTABLE * (halved - 1.0)) {
            return best;
        }
        if !is_modelled && self.loader.times.limit == Some(Limit::Workers) {
            return Finding { speedup: Some(halved), ..best };
        }
        let unexplained = self.worth(Topic::UnexplainedWait, lost, halved);
        Finding { max_gain: Some(lost), lines: self.loading_lines(), ..unexplained }
    }

    /// Whether `entry` is work on passing batches to the trainer.
    pub(super) fn passes(&self, entry: &Entry) -> bool {
        self.row_name(entry) == Row::TRANSFER || (entry.slot == Slot::Serial && entry.row == RowId::OTHER)
    }

    fn costly(&self, test: Test) -> Topic {
        self.later_shrink(test).map_or(Topic::CostlyStep, |shrink| Topic::LateShrink { shrink })
    }

    /// Whether `entry` is work on the items, rather than on passing them around.
    pub(super) fn makes(&self, entry: &Entry) -> bool {
        matches!(entry.slot, Slot::Make | Slot::Help | Slot::Stall | Slot::Relay)
            && self.row_name(entry) != Row::TRANSFER
    }

    /// The seconds of `test` for each batch, if batches were counted.
    fn per_batch(&self, test: Test) -> Option<f64> {
        self.loader
            .times
            .batches_per_second
            .map(|_| self.loader.usage.total(test) / self.loader.fit.model.steps())
    }
}
