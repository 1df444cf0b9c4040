//! Labels every sample of a profile.

use feedscope_profile::{
    EventKind, FrameId, FunctionId, ProcessId, Profile, Sample, Source, StackId, Table, ThreadId, Wait,
    WalkEnd,
};

use crate::context::{self, Context, Nesting, RowBook, Starts, Zone};
use crate::gpu::{self, GpuContext};
use crate::input::{self, CallTree};
use crate::roles::{self, Seen};
use crate::tags::{Tag, Tags};
use crate::trainers::Roles;
use crate::{
    Basis, Label, Loop, Phase, Role, Row, RowId, Rules, TimeKind, errands, handed, infer, pools, truncated,
};

/// Choices that change the rows.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Options {
    /// Give each instance of a class its own row, named by its place in its containers: `Resize[3.0]`.
    pub instances: bool,
    /// The file and line that get a batch, as the user says.
    pub next_batch: Option<(String, u32)>,
}

impl Options {
    /// The function and line that [`Options::next_batch`] names, if `profile` shows them to run.
    pub fn named_line(&self, profile: &Profile) -> Option<(FunctionId, u32)> {
        let (file, line) = self.next_batch.as_ref()?;
        Some((input::locate(profile, file, *line)?, *line))
    }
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
    /// The trainer that each thread works for, or stands beside. A trainer's is itself.
    pub serves: Table<ThreadId, Option<ThreadId>>,
    /// Each thread's loop. Only a trainer's has lines that get batches.
    pub loops: Table<ThreadId, Loop>,
    /// The file and line of each rule of the user's that matches nothing.
    pub unused_rules: Vec<(String, usize)>,
    pub(crate) users: Table<FunctionId, bool>,
    pub(crate) process_roles: Table<ProcessId, Role>,
    pub(crate) contexts: Table<StackId, Context>,
    pub(crate) gpu: Table<StackId, GpuContext>,
    pub(crate) tags: Table<FrameId, Tag>,
    pub(crate) seen: Table<ThreadId, Seen>,
    pub(crate) rules: Rules,
    /// The row `Transfer`, if there is one.
    pub transfer: Option<RowId>,
    nestings: Vec<Nesting>,
    plumbing: Table<FunctionId, bool>,
}

/// Gives every sample a row, and every thread a role.
pub fn attribute(profile: &Profile, rules: &Rules, options: &Options) -> Attribution {
    let tags = Tags::new(profile, rules);
    let mut book = RowBook::new(options.instances);
    let mut contexts = context::of_stacks(profile, &tags, &Starts::default(), &mut book);
    let seen = roles::observe(profile, &tags, &contexts);
    let tree = CallTree::new(profile, &tags);
    let loops = input::find(profile, &tags, &contexts, &seen, &tree, options.named_line(profile));
    let roles = Roles::new(profile, &tags, &contexts, &seen, loops);
    // Rules alone have said who does what. Now the loops and workers that were found get their rows.
    let starts = roles.starts(profile, &tags, &tree, &seen);
    if !starts.is_empty() {
        book = RowBook::new(options.instances);
        contexts = context::of_stacks(profile, &tags, &starts, &mut book);
        context::makers::name(profile, &tags, &starts, &mut contexts, &mut book);
    }
    let operators = context::name_imported_steps(profile, &mut contexts, &mut book);
    let mut rows = book.finish();
    for row in operators {
        rows[row].preprocessing = false;
    }
    let transfer = rows.iter().find(|(_, row)| row.name == Row::TRANSFER).map(|(id, _)| id);
    let Roles { mut roles, serves, loops } = roles;
    // A thread that runs the same code as workers is one too.
    for sample in profile.samples.iter().filter(|sample| contexts[sample.stack].working) {
        if roles[sample.thread] == Role::Other {
            roles[sample.thread] = Role::Worker;
        }
    }
    let mut plumbing = profile.functions.map(|_| false);
    for (id, frame) in profile.frames.iter() {
        plumbing[frame.function] |= tags.frames[id].plumbing;
    }
    let mut attribution = Attribution {
        labels: profile
            .samples
            .iter()
            .map(|sample| label(profile, sample, &contexts[sample.stack]))
            .collect(),
        process_roles: Table::default(),
        transfer,
        rules: rules.clone(),
        nestings: book.nestings,
        gpu: Table::default(),
        unused_rules: tags.unused(),
        tags: tags.frames,
        users: tags.users,
        serves,
        loops,
        rows,
        roles,
        contexts,
        seen,
        plumbing,
    };
    truncated::mend(profile, &mut attribution);
    infer::unverified(profile, &mut attribution);
    infer::ops_of_the_model(profile, &mut attribution);
    infer::shutdown(profile, &mut attribution);
    infer::page_faults(profile, &mut attribution);
    pools::charge(profile, &mut attribution);
    handed::charge(profile, &mut attribution);
    infer::native_rows(profile, &mut attribution);
    errands::charge(profile, &mut attribution);
    attribution.process_roles = roles::of_processes(profile, &attribution.roles);
    gpu::relabel(profile, &mut attribution);
    attribution
}

/// The label that a sample's own stack gives it.
fn label(profile: &Profile, sample: &Sample, context: &Context) -> Label {
    let python_only = || {
        sample.end == WalkEnd::NotWalked || matches!(profile.run_of(sample.thread).source, Source::Import(_))
    };
    let kind = match context.kind {
        _ if sample.spinning => TimeKind::Spin,
        TimeKind::Interpreter if python_only() => TimeKind::Unknown,
        kind => kind,
    };
    // Waiting for a batch, for work or for room in a queue is no part of a step.
    let blocked = matches!(profile.events[sample.event].kind, EventKind::Wait(wait) if wait != Wait::Core);
    let waits = blocked && context.zone == Zone::Free && (context.idles() || context.presumed_row);
    let phase = if waits && context.phase == Phase::Fetch { Phase::Idle } else { context.phase };
    let idle = phase == Phase::Idle && matches!(profile.events[sample.event].kind, EventKind::Wait(_));
    let row = if waits || idle { RowId::OTHER } else { context.row };
    Label { row, entry: context.entry, under: None, skip: 0, kind, basis: Basis::Seen, phase }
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
        self.contexts[stack].own.into()
    }

    /// Whether `stack` holds nothing but the system's code for starting a thread.
    pub fn is_thread_start(&self, stack: StackId) -> bool {
        self.contexts[stack].root == self.contexts[stack].depth
    }

    /// The containers around a sample's row, the row itself and the transforms inside it, outermost
    /// first. `stack` is the label's `under`, or else the sample's own.
    pub fn nesting(&self, stack: StackId) -> Vec<&str> {
        let path = std::iter::successors(Some(self.contexts[stack].nesting), |&id| {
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
        let context = &self.contexts[donor];
        let label = &mut self.labels[index];
        *label = Label { row: context.row, entry: context.entry, under: Some(donor), skip, basis, ..*label };
    }
}
