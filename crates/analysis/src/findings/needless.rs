//! Signs that work need not be done, whatever library does it: more is read or sent than a batch holds, or the
//! time goes on calls rather than on data.

use std::collections::{BTreeMap, BTreeSet};

use feedscope_attribute::{Row, TimeKind};
use feedscope_profile::{FrameId, FrameKind, Function, FunctionId};

use super::costs::Search;
use super::measure::{Test, most};
use super::{Examination, Topic};
use crate::ratio;
use crate::thresholds::{
    A_TENTH, BATCHED, CALL_SECONDS, DOMINANT, FAR_MORE, FEW, HOT, LARGE, LEAST_BATCH, LOOP_SECONDS,
    MANY_PATHS, MOST, NOTABLE, SMALL_ITEM, STRAY, WHOLE_ARRAYS,
};
use crate::timeline::Activity;
use crate::usage::{Entry, Slot};

/// A sign of needless work, with the figures that are its own.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs, reason = "each field is named in its variant's comment")]
pub enum Needless {
    /// Far more is read than a batch holds, from files of this `format` as `[[reader]]` names it.
    Reading { format: Option<String> },
    /// Far more is sent than a batch holds, since its tensors are views.
    Views,
    /// Each epoch makes the same items, which have so many `bytes` in all.
    Repeats { bytes: f64 },
    /// The transform called `fixed` draws nothing, but follows a `random` one. `cached` says that the dataset keeps
    /// the results of those before that.
    FixedAfterRandom { fixed: String, random: Option<String>, cached: bool },
    /// So many `batches` took so many `seconds` to come, and no step followed them.
    Skipping { batches: u64, seconds: f64 },
    /// A library takes so many `seconds` for each item, whatever its size.
    CallPerItem { seconds: f64 },
    /// A loop of the user's takes so many `seconds` for each item, or else each batch, in small operations.
    PythonLoop { seconds: f64, per_item: bool },
}

impl Needless {
    pub(super) fn id(&self) -> &'static str {
        match self {
            Self::Reading { .. } => "needless-reading",
            Self::Views => "view-transfer",
            Self::Repeats { .. } => "repeated-work",
            Self::FixedAfterRandom { .. } => "fixed-after-random",
            Self::Skipping { .. } => "skipped-batches",
            Self::CallPerItem { .. } => "call-per-item",
            Self::PythonLoop { .. } => "python-loop",
        }
    }
}

/// The format whose decoder must read a whole file, so that the advice on decoding is the one that fits.
const READ_WHOLE: &str = "picture";
/// The format whose readers take many indices in one call.
const TAKES_MANY: &str = "rows";

impl Search<'_> {
    pub(super) fn reading(&mut self) -> Option<()> {
        let case = self.case;
        let contents = case.loader.contents.as_ref()?;
        let needed = ratio(contents.bytes as f64, contents.read_bytes? as f64);
        (needed > 0.0 && needed <= 1.0 / FAR_MORE).then_some(())?;
        // Reading is all that a call does which was seen to read: it decodes and copies what it has read too.
        let frame_of = case.users_frames();
        let call =
            |entry: &Entry| Some((frame_of(entry)?, case.called(entry).filter(|_| entry.slot != Slot::Help)));
        let mut calls = BTreeMap::<_, (f64, f64)>::new();
        for (entry, time) in case.loader.usage.select(|entry| self.is_open(entry) && case.makes(entry)) {
            let (reading, all) = calls.entry(call(entry)).or_default();
            (*reading, *all) = (*reading + if case.reads(entry) { time } else { 0.0 }, *all + time);
        }
        calls.retain(|call, (reading, all)| call.is_some() && *reading >= STRAY * *all);
        let reads =
            |entry: &Entry| case.makes(entry) && (case.reads(entry) || calls.contains_key(&call(entry)));
        let formats = case.loader.usage.select(|entry| self.is_open(entry) && reads(entry));
        let format = most(formats.filter_map(|(entry, time)| Some((case.format(entry)?, time))));
        (format != Some(READ_WHOLE)).then_some(())?;
        let sign = Needless::Reading { format: format.map(str::to_owned) };
        self.check(&reads, LARGE * self.work, needed.max(A_TENTH), &|_| Topic::Needless(sign.clone()));
        Some(())
    }

    pub(super) fn views(&mut self) -> Option<()> {
        let case = self.case;
        let contents = case.loader.contents.as_ref()?;
        let needed = ratio(contents.bytes as f64, contents.storage_bytes as f64);
        let seen =
            case.loader.usage.total(|entry| entry.is_loading() && case.row_name(entry) == Row::TRANSFER);
        (needed <= 1.0 / FAR_MORE && seen >= NOTABLE * self.work).then_some(())?;
        // The clone costs a copy of the part too.
        let remains = (2.0 * needed).max(A_TENTH);
        self.check(&|entry| case.passes(entry), 0.0, remains, &|_| Topic::Needless(Needless::Views));
        Some(())
    }

    /// Looks at the function of the user's that has the most time, for calls whose own cost outweighs their work.
    pub(super) fn small_calls(&mut self) -> Option<()> {
        let (case, usage, times) = (self.case, &self.case.loader.usage, &self.case.loader.times);
        let frame_of = case.users_frames();
        let function = |entry: &Entry| frame_of(entry).map(|frame| case.profile.frames[frame].function);
        let open = || usage.select(|entry| self.is_open(entry) && case.makes(entry));
        let costliest = most(open().filter_map(|(entry, time)| Some((function(entry)?, time))))?;
        let inside = |entry: &Entry| case.makes(entry) && function(entry) == Some(costliest);
        let test = |entry: &Entry| self.is_open(entry) && inside(entry);
        let (seconds, shape) = (usage.total(test), case.shape(&test));
        let mostly = |part: Test| usage.total(|entry| test(entry) && part(entry)) > MOST * seconds;
        let is_flat = shape.as_ref().is_none_or(|shape| shape.hot < DOMINANT);
        let is_long_way = shape.as_ref().is_some_and(|shape| shape.paths >= MANY_PATHS)
            || mostly(&|entry| case.format(entry) == Some(TAKES_MANY));
        let each = |rate: Option<f64>| Some(ratio(seconds, rate? * times.run_seconds));
        let (for_item, for_batch) = (each(times.items_per_second), each(times.batches_per_second));
        let (sign, remains) = match for_item.or(for_batch).filter(|_| is_flat)? {
            _ if mostly(&|entry| matches!(entry.activity, Activity::Io | Activity::Asleep)) => return None,
            each if each >= LOOP_SECONDS
                && shape.as_ref().is_some_and(Shape::is_loop)
                && mostly(&|entry| entry.slot != Slot::Help && case.called(entry).is_none()) =>
            {
                (Needless::PythonLoop { seconds: each, per_item: for_item.is_some() }, WHOLE_ARRAYS)
            }
            each if each <= CALL_SECONDS && is_long_way && case.is_called_per_item(&test) => {
                (Needless::CallPerItem { seconds: each }, BATCHED)
            }
            _ => return None,
        };
        self.check(&inside, DOMINANT * self.work, remains, &|_| Topic::Needless(sign.clone()));
        Some(())
    }
}

/// How some CPU time is spread over code. Work on data stays in a few inner loops, and the cost of calls does not.
#[derive(Debug)]
struct Shape {
    /// The share in the functions that stand out, the interpreter's own loop aside.
    hot: f64,
    /// The share in that loop.
    bytecode: f64,
    /// The share under native functions that Python calls, other than the one which has the most.
    other_calls: f64,
    /// The number of equally costly stacks that would be spread as widely.
    paths: f64,
}

impl Shape {
    /// Whether Python code runs between the calls, or they are of several kinds. One long call shows neither.
    fn is_loop(&self) -> bool {
        self.bytecode >= HOT || (self.other_calls >= LARGE && self.paths >= MANY_PATHS)
    }
}

impl Examination<'_> {
    fn frames(&self, entry: &Entry) -> impl Iterator<Item = FrameId> {
        [entry.stack, entry.under].into_iter().flatten().flat_map(|stack| self.profile.walk(stack))
    }

    /// The format of the outermost reader, which is the one that the user has called.
    fn format(&self, entry: &Entry) -> Option<&str> {
        self.frames(entry).filter_map(|frame| self.attribution.format_read(frame)).last()
    }

    fn reads(&self, entry: &Entry) -> bool {
        // Without privileges, a system call is only seen as time in the kernel.
        let leaf = self.frames(entry).next().map(|frame| self.profile.function_of(frame));
        let is_unseen =
            leaf.is_some_and(|leaf| leaf.name == Function::KERNEL) && self.called(entry).is_none();
        entry.activity == Activity::Io || is_unseen || self.format(entry).is_some()
    }

    /// The function outside the interpreter that the innermost Python frame calls. `path` starts with the leaf.
    fn called_by_python(&self, path: &[FunctionId]) -> Option<FunctionId> {
        let functions = &self.profile.functions;
        let python = path.iter().position(|&id| functions[id].kind == FrameKind::Python)?;
        let interpreter = path[python..].iter().find_map(|&id| functions[id].library);
        path[..python].iter().copied().rfind(|&id| functions[id].library != interpreter)
    }

    /// `None` without enough samples that have native frames.
    fn shape(&self, test: Test) -> Option<Shape> {
        let profile = self.profile;
        let (mut leaves, mut paths) =
            (BTreeMap::<FunctionId, f64>::new(), BTreeMap::<Vec<FunctionId>, f64>::new());
        let (mut all, mut bytecode, mut calls) = (0.0, 0.0, BTreeMap::<FunctionId, f64>::new());
        let running = |entry: &Entry| entry.activity == Activity::Running && entry.kind != TimeKind::Unknown;
        for (entry, time) in self.loader.usage.select(|entry| test(entry) && running(entry)) {
            let functions = profile.walk(entry.stack?).map(|frame| profile.frames[frame]);
            let functions = functions.filter(|frame| !frame.inlined).map(|frame| frame.function);
            let path: Vec<_> =
                functions.filter(|&id| profile.functions[id].kind != FrameKind::Kernel).collect();
            let Some(&leaf) = path.first() else { continue };
            // A Python frame is a leaf where the interpreter's loop runs it.
            let is_python = profile.functions[leaf].kind == FrameKind::Python;
            match is_python && entry.kind == TimeKind::Interpreter {
                true => bytecode += time,
                false => *leaves.entry(leaf).or_default() += time,
            }
            if let Some(called) = self.called_by_python(&path) {
                *calls.entry(called).or_default() += time;
            }
            *paths.entry(path).or_default() += time;
            all += time;
        }
        (paths.len() >= FEW).then(|| Shape {
            hot: leaves.values().filter(|time| **time >= HOT * all).sum::<f64>() / all,
            bytecode: bytecode / all,
            other_calls: (calls.values().sum::<f64>() - calls.values().copied().fold(0.0, f64::max)) / all,
            paths: all * all / paths.values().map(|time| time * time).sum::<f64>(),
        })
    }

    /// Whether a DataLoader asks its dataset for each small item of a large batch, and one line then runs through
    /// much of a library.
    fn is_called_per_item(&self, test: Test) -> bool {
        let (loader, frame_of) = (self.loader, self.users_frames());
        let size = loader.settings.as_ref().and_then(|settings| settings.batch_size).unwrap_or(0) as f64;
        let is_small = loader.contents.as_ref().is_some_and(|contents| {
            contents.bytes.max(contents.read_bytes.unwrap_or(0)) as f64 <= SMALL_ITEM * size
        });
        let in_one = |entry: &Entry| {
            let own = self
                .frames(entry)
                .filter(|frame| self.attribution.is_users(self.profile.frames[*frame].function));
            let names: BTreeSet<_> =
                own.filter_map(|frame| self.profile.function_of(frame).name.rsplit('.').next()).collect();
            // A transform's calls cannot be joined without sharing its random draws.
            let transforms =
                entry.python_stack().is_some_and(|stack| self.attribution.nesting(stack).len() > 1);
            (names.contains("__getitem__") && !names.contains("__getitems__") && !transforms)
                || entry.slot == Slot::Help
        };
        let line = crate::heaviest(loader.usage.select(test).map(|(entry, time)| (frame_of(entry), time)));
        let whole = loader.usage.total(test);
        size >= LEAST_BATCH
            && is_small
            && loader.kind.as_ref().is_some_and(|kind| kind.is_torch())
            && line.is_some_and(|(_, time)| time > MOST * whole)
            && loader.usage.total(|entry| test(entry) && in_one(entry)) > MOST * whole
            && loader.usage.total(|entry| test(entry) && entry.slot == Slot::Make && in_one(entry)) > 0.0
    }
}
