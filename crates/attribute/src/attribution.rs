//! Labels every sample of a profile.

use feedscope_profile::{
    EventKind, FrameId, FunctionId, ProcessId, Profile, Sample, Source, StackId, Table, ThreadId, WalkEnd,
};

use crate::place::{self, Nesting, Place, RowBook};
use crate::roles::{self, Seen};
use crate::tags::{Tag, Tags};
use crate::{Basis, Label, Phase, Role, Row, RowId, Rules, TimeKind, infer, pools, release, truncated};

/// Choices that change the rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Options {
    /// Give each instance of a class its own row, named by its place in its containers: `Resize[3.0]`.
    pub instances: bool,
}

/// Whose time each sample is.
#[derive(Debug, Clone)]
pub struct Attribution {
    /// The rows. Some may have no samples.
    pub rows: Table<RowId, Row>,
    /// Each thread's role.
    pub roles: Table<ThreadId, Role>,
    /// One label for each of [`Profile::samples`].
    pub labels: Vec<Label>,
    pub(crate) process_roles: Table<ProcessId, Role>,
    pub(crate) places: Table<StackId, Place>,
    pub(crate) tags: Table<FrameId, Tag>,
    pub(crate) seen: Table<ThreadId, Seen>,
    pub(crate) rules: Rules,
    pub(crate) transfer: Option<RowId>,
    nestings: Vec<Nesting>,
    plumbing: Table<FunctionId, bool>,
}

/// Gives every sample a row, and every thread a role.
pub fn attribute(profile: &Profile, rules: &Rules, options: &Options) -> Attribution {
    let tags = Tags::new(profile, rules);
    let mut book = RowBook::new(options.instances);
    let mut places = place::places(profile, &tags, &mut book);
    let operators = place::name_imported_steps(profile, &mut places, &mut book);
    let mut rows = book.finish();
    for row in operators {
        rows[row].preprocessing = false;
    }
    let transfer = rows.iter().find(|(_, row)| row.name == Row::TRANSFER).map(|(id, _)| id);
    let seen = roles::observe(profile, &places, &rows);
    let roles = roles::of_threads(profile, &seen, &tags);
    let mut plumbing = profile.functions.map(|_| false);
    for (id, frame) in profile.frames.iter() {
        plumbing[frame.function] |= tags.frames[id].plumbing;
    }
    let mut attribution = Attribution {
        labels: profile.samples.iter().map(|sample| label(profile, sample, &places[sample.stack])).collect(),
        process_roles: roles::of_processes(profile, &roles),
        transfer,
        rules: rules.clone(),
        nestings: book.nestings,
        tags: tags.frames,
        rows,
        roles,
        places,
        seen,
        plumbing,
    };
    truncated::mend(profile, &mut attribution);
    release::mark(profile, &mut attribution);
    infer::unverified(profile, &mut attribution);
    infer::page_faults(profile, &mut attribution);
    pools::charge(profile, &mut attribution);
    attribution
}

/// The label that a sample's own stack gives it.
fn label(profile: &Profile, sample: &Sample, place: &Place) -> Label {
    let python_only = || {
        sample.end == WalkEnd::NotWalked
            || profile.runs[profile.process_of(sample.thread).run].source != Source::Perf
    };
    let kind = match place.kind {
        _ if sample.spinning => TimeKind::Spin,
        TimeKind::Interpreter if python_only() => TimeKind::Unknown,
        kind => kind,
    };
    // A feeder that waits for a batch to pass on is not transferring one.
    let idle = place.phase == Phase::Idle && matches!(profile.events[sample.event].kind, EventKind::Wait(_));
    let row = if idle { RowId::OTHER } else { place.row };
    Label { row, entry: place.entry, under: None, skip: 0, kind, basis: Basis::Seen, phase: place.phase }
}

impl Attribution {
    /// Whether merged views should fold this interpreter or dispatcher function away.
    pub fn is_plumbing(&self, function: FunctionId) -> bool {
        self.plumbing[function]
    }

    /// `trainer`, `worker` or `other`.
    pub fn process_role(&self, process: ProcessId) -> &str {
        self.process_roles[process].name()
    }

    /// The row called `name`.
    pub fn row_named(&self, name: &str) -> Option<RowId> {
        self.rows.iter().find(|(_, row)| row.name == name).map(|(id, _)| id)
    }

    /// How many outer frames of `stack` come before its thread's own loop. In a forked worker they
    /// are the trainer's.
    pub fn inherited_frames(&self, stack: StackId) -> usize {
        self.places[stack].own.into()
    }

    /// Whether `stack` holds nothing but the system's code for starting a thread.
    pub fn is_thread_start(&self, stack: StackId) -> bool {
        self.places[stack].root == self.places[stack].depth
    }

    /// The containers around a sample's row, the row itself and the transforms inside it, outermost
    /// first. `stack` is the label's `under`, or else the sample's own.
    pub fn nesting(&self, stack: StackId) -> Vec<&str> {
        let path = std::iter::successors(Some(self.places[stack].nesting), |&id| {
            Some(self.nestings[id as usize].parent)
        });
        let mut names: Vec<_> =
            path.take_while(|&id| id != 0).map(|id| self.nestings[id as usize].name.as_str()).collect();
        names.reverse();
        names
    }

    /// The rule-given name of the instruction-set path that `frame` belongs to, such as `MKL AVX2`.
    pub fn dispatch_path(&self, frame: FrameId) -> Option<&str> {
        self.rules.list[self.tags[frame].dispatch? as usize].name.as_deref()
    }

    /// Gives sample `index` the row that the stack `donor` has.
    pub(crate) fn borrow(&mut self, index: usize, donor: StackId, skip: u16, basis: Basis) {
        let place = &self.places[donor];
        let label = &mut self.labels[index];
        *label = Label { row: place.row, entry: place.entry, under: Some(donor), skip, basis, ..*label };
    }
}
