//! Findings about what the work costs: known causes first, and then what is true of the costliest code.

use std::collections::BTreeSet;

use feedscope_attribute::{During, Row, RowId, TimeKind};
use feedscope_profile::{FrameKind, Function};

use super::measure::{Test, most};
use super::{Examination, Finding, Topic};
use crate::ledger::{Activity, Entry, Slot};
use crate::loader::is_in_loop;
use crate::model::Change;
use crate::ratio;

/// A step that takes this share of the loader's work dominates it.
const DOMINANT: f64 = 1.0 / 3.0;
/// Waiting or overhead of this share of the loader's work is worth removing.
const LARGE: f64 = 0.25;
/// So is this share of the trainer's own time.
const NOTABLE: f64 = 0.10;
/// What is left of a cost for which no cure is known: its gain is given as if it were halved.
const HALF: f64 = 0.5;
/// What is left of a cost that its cure all but ends.
const LITTLE: f64 = 0.02;
/// A batch of a few small tensors is passed on with fewer CPU seconds than this.
const FEW_TENSORS: f64 = 0.002;

/// Looks for one cost after another, each in the time that none before it has explained.
struct Search<'a> {
    it: &'a Examination<'a>,
    findings: Vec<Finding>,
    explained: BTreeSet<Entry>,
    /// The seconds of all the loader's work.
    work: f64,
}

impl Search<'_> {
    fn is_open(&self, entry: &Entry) -> bool {
        entry.is_loading() && !self.explained.contains(entry)
    }

    /// Adds a finding if `test` has `least` seconds.
    fn check(&mut self, test: Test, least: f64, remains: f64, topic: &dyn Fn(Test) -> Topic) {
        let open = |entry: &Entry| self.is_open(entry) && test(entry);
        let ledger = &self.it.loader.ledger;
        if ledger.total(open) >= least.max(f64::MIN_POSITIVE) {
            let finding = self.it.cost(topic(&open), &open, remains);
            let entries: Vec<_> = ledger.select(open).map(|(entry, _)| *entry).collect();
            self.findings.push(finding);
            self.explained.extend(entries);
        }
    }

    /// The same for the row that has the most of `test`, if that dominates.
    fn check_row(&mut self, test: Test, topic: &dyn Fn(Test) -> Topic) {
        let open = self.it.loader.ledger.select(|entry| self.is_open(entry) && test(entry));
        let row = most(open.map(|(entry, time)| (entry.row, time)));
        self.check(&|entry| test(entry) && Some(entry.row) == row, DOMINANT * self.work, HALF, topic);
    }

    fn sampler(&mut self) {
        let (it, loader) = (self.it, self.it.loader);
        let (model, least) = (&loader.fit.model, NOTABLE * loader.times.run_seconds);
        let samples = |entry: &Entry| it.row_name(entry) == Row::SAMPLER;
        self.check(&|entry| samples(entry) && entry.slot != Slot::Turn, least, LITTLE, &|_| {
            Topic::SlowSampler
        });
        // Freeing the last epoch's indices is the sampler's cost too, and has no frame of it.
        let frees = |entry: &Entry| entry.row == RowId::OTHER && entry.activity == Activity::Running;
        let topic = |test: Test| Topic::HugeSampler {
            seconds: loader.ledger.total(test) / (model.epochs - 1.0).max(1.0),
        };
        if model.sampler.1 >= 0.3 && model.batches >= 1.5 {
            self.check(
                &|entry| entry.slot == Slot::Turn && (samples(entry) || frees(entry)),
                least,
                LITTLE,
                &topic,
            );
        }
    }

    fn transfer(&mut self) {
        let (it, ledger) = (self.it, &self.it.loader.ledger);
        // Waits are left out: they are as long for one tensor whenever its worker is slow to answer.
        let seconds = it.per_batch(&|entry| {
            entry.is_loading() && entry.activity == Activity::Running && it.row_name(entry) == Row::TRANSFER
        });
        let bulk =
            |entry: &Entry| matches!(entry.kind, TimeKind::Copy | TimeKind::PageFault | TimeKind::Allocation);
        let topic = |test: Test| Topic::BatchTransfer {
            seconds,
            copying: ledger.total(|entry| test(entry) && bulk(entry)) > 0.4 * ledger.total(test),
        };
        let passes = |entry: &Entry| {
            it.row_name(entry) == Row::TRANSFER || (entry.slot == Slot::Serial && entry.row == RowId::OTHER)
        };
        let seen = ledger.total(|entry| entry.is_loading() && it.row_name(entry) == Row::TRANSFER);
        if seen >= NOTABLE * self.work && seconds.is_none_or(|seconds| seconds >= FEW_TENSORS) {
            self.check(&passes, (LARGE * self.work).min(NOTABLE * it.loader.times.run_seconds), 0.1, &topic);
        }
    }

    fn waits(&mut self) {
        let it = self.it;
        self.check(
            &|entry| it.makes(entry) && entry.activity == Activity::Io,
            LARGE * self.work,
            LITTLE,
            &|_| Topic::SlowStorage,
        );
        self.check_row(&|entry| it.makes(entry) && entry.activity.is_blocked(), &|_| Topic::BlockedStep);
    }

    fn computing(&mut self) {
        let (it, ledger) = (self.it, &self.it.loader.ledger);
        let computes = |entry: &Entry| {
            it.makes(entry) && entry.activity == Activity::Running && entry.kind != TimeKind::Spin
        };
        let leaf =
            |entry: &Entry| entry.stack.map(|stack| it.profile.function_of(it.profile.stacks[stack].frame));
        // Reading files and sharing batches need the kernel for other reasons than memory.
        let unseen = |entry: &Entry| {
            entry.kind == TimeKind::Kernel
                && leaf(entry).is_some_and(|leaf| leaf.name == Function::KERNEL)
                && ![Row::LOADER, Row::COLLATION].contains(&it.row_name(entry))
        };
        // No setting of the allocator makes its own work on small blocks cheaper.
        let maps = |entry: &Entry| {
            entry.kind == TimeKind::Allocation
                && leaf(entry).is_some_and(|leaf| leaf.kind == FrameKind::Kernel)
        };
        let churns = |entry: &Entry| {
            computes(entry) && (entry.kind == TimeKind::PageFault || maps(entry) || unseen(entry))
        };
        let topic = |test: Test| Topic::AllocatorChurn {
            unseen: ledger.total(|entry| test(entry) && unseen(entry)) > 0.5 * ledger.total(test),
        };
        self.check(&churns, LARGE * self.work, 0.1, &topic);
        self.check_row(&|entry| computes(entry) && it.attribution.rows[entry.row].preprocessing, &|test| {
            it.costly(test)
        });
    }
}

impl Examination<'_> {
    /// What slows the trainer's own step, whether or not the loader keeps up.
    pub(super) fn in_the_step(&self) -> Vec<Finding> {
        let (mut findings, explained) = self.known(During::Step);
        let test = |it: &Entry| is_in_loop(self.attribution, it) && !explained.contains(it);
        if self.loader.ledger.total(test) >= NOTABLE * self.loader.times.run_seconds {
            let cut = |it: &Entry| f64::from(u8::from(test(it)));
            let moved = Change { cut: Some(&cut), moves_to_workers: true, ..self.change() };
            let workers = self.diagnosis.best_workers(&moved).0.max(self.loader.times.workers);
            let speedup = Some(self.diagnosis.speedup(&Change { workers: Some(workers), ..moved }));
            findings.push(Finding { speedup, ..self.cost(Topic::InLoop { workers }, &test, 0.0) });
        }
        findings
    }

    pub(super) fn in_the_costs(&self) -> Vec<Finding> {
        let (findings, explained) = self.known(During::Loading);
        let mut search =
            Search { it: self, findings, explained, work: self.loader.ledger.total(Entry::is_loading) };
        search.sampler();
        search.transfer();
        search.waits();
        search.computing();
        search.findings
    }

    /// For a starved job with no other finding: what is true of its costs, and what halving them would gain.
    pub(super) fn first_step(&self) -> Finding {
        let ledger = &self.loader.ledger;
        let steps =
            |it: &Entry| it.is_loading() && self.makes(it) && self.attribution.rows[it.row].preprocessing;
        let overhead = |it: &Entry| it.is_loading() && !steps(it);
        let row = most(ledger.select(steps).map(|(it, time)| (it.row, time)));
        let in_row = |it: &Entry| steps(it) && Some(it.row) == row;
        let (costliest, all) = (ledger.total(in_row), ledger.total(steps));
        let making = if costliest < DOMINANT * all {
            let rows: BTreeSet<_> = ledger.select(steps).map(|(it, _)| it.row).collect();
            let share = ratio(costliest, ledger.total(Entry::is_loading));
            Finding { share, ..self.cost(Topic::SpreadCost { steps: rows.len() }, &steps, HALF) }
        } else if ledger.total(|it| in_row(it) && it.activity.is_blocked()) > 0.5 * costliest {
            self.cost(Topic::BlockedStep, &in_row, HALF)
        } else {
            self.cost(self.costly(&in_row), &in_row, HALF)
        };
        let passing = self.cost(Topic::Overhead { seconds: self.per_batch(&overhead) }, &overhead, HALF);
        let best = if passing.speedup > making.speedup { passing } else { making };
        // Were the wait itself halved, the job would gain this. Work that gives little of it is not its cause.
        let (lost, halved) = (self.lost_share(), 1.0 / (1.0 - HALF * self.lost_share()));
        match best.speedup >= Some(1.0 + 0.1 * (halved - 1.0)) {
            true => best,
            false => Finding { max_gain: Some(lost), ..self.worth(Topic::UnexplainedWait, lost, halved) },
        }
    }

    fn costly(&self, test: Test) -> Topic {
        self.later_shrink(test).map_or(Topic::CostlyStep, |shrink| Topic::LateShrink { shrink })
    }

    /// Whether `entry` is work on the items, rather than on passing them around.
    fn makes(&self, entry: &Entry) -> bool {
        matches!(entry.slot, Slot::Make | Slot::Help | Slot::Relay) && self.row_name(entry) != Row::TRANSFER
    }

    /// The seconds of `test` for each batch, if batches were counted.
    fn per_batch(&self, test: Test) -> Option<f64> {
        self.loader
            .times
            .batches_per_second
            .map(|_| self.loader.ledger.total(test) / self.loader.fit.model.steps())
    }
}
