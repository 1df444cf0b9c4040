//! Decides who trains, and who works for whom.
//!
//! The trainer is the thread that runs or dispatches the model. Only where no model runs is it the last
//! consumer of a loader. A thread that takes batches and hands them on is a worker, and so is one that works
//! on data while a trainer waits.

use feedscope_profile::keys::process;
use feedscope_profile::{FrameKind, FunctionId, ProcessId, Profile, RunId, StackId, Table, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::context::{Context, Starts};
use crate::input::{CallTree, Loop, Sign};
use crate::roles::{Seen, lineage};
use crate::rules::Duty;
use crate::tags::Tags;
use crate::thresholds::{FOLLOWS_MODEL, WORKER_BUSY, WORKER_DATA};
use crate::{Role, RowId, Traits};

/// Every thread's part in the job.
pub(crate) struct Roles {
    pub roles: Table<ThreadId, Role>,
    /// The trainer that each thread's process works for.
    pub serves: Table<ThreadId, Option<ThreadId>>,
    pub loops: Table<ThreadId, Loop>,
}

/// A thread's claim to be a trainer, weakest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    None,
    /// It gets batches by making them, or hands them on.
    Makes,
    /// It keeps the batches of a known loader, or waits for those of another thread.
    Takes,
    RunsModel,
    Trains,
    /// The user named its line.
    Named,
}

struct Threads<'a> {
    profile: &'a Profile,
    seen: &'a Table<ThreadId, Seen>,
    loops: &'a Table<ThreadId, Loop>,
    mains: Table<ProcessId, Option<ThreadId>>,
}

impl Roles {
    pub fn new(
        profile: &Profile,
        tags: &Tags,
        contexts: &Table<StackId, Context>,
        seen: &Table<ThreadId, Seen>,
        mut loops: Table<ThreadId, Loop>,
    ) -> Self {
        let threads = Threads { profile, seen, loops: &loops, mains: profile.main_threads() };
        let mut names_executors = profile.processes.map(|_| false);
        for (id, thread) in profile.threads.iter() {
            names_executors[thread.process] |= seen[id].is_models;
        }
        let mut roles: Table<ThreadId, Role> =
            seen.iter().map(|(id, _)| threads.by_rule(id, tags, &names_executors)).collect();
        for id in threads.trainers(&roles) {
            roles[id] = Role::Trainer;
        }
        threads.promote_parents_of_workers(&mut roles);
        let serves = threads.families(&roles);
        threads.add_workers(&serves, &mut roles);
        let mut fed = profile.threads.map(|_| false);
        for (id, _) in roles.iter().filter(|(_, role)| **role == Role::Worker) {
            serves[id].inspect(|&trainer| fed[trainer] |= seen[id].last_busy >= loops[trainer].trains_from);
        }
        name_unknown_pools(&threads, tags, contexts, &mut roles);
        for (id, role) in roles.iter() {
            // Any program blocks now and then. It is a wait for batches only if somebody makes them while it trains.
            let holds = |sign| fed[id] || !matches!(sign, Sign::FirstWait | Sign::Blocks);
            loops[id].inputs.retain(|input| *role == Role::Trainer && holds(input.sign));
        }
        Self { roles, serves, loops }
    }

    /// The lines at which pipelines start that no rule knows: where trainers ask, and where workers begin.
    pub fn starts(
        &self,
        profile: &Profile,
        tags: &Tags,
        tree: &CallTree,
        seen: &Table<ThreadId, Seen>,
    ) -> Starts {
        let mut starts = Starts::default();
        for input in self.loops.values().flat_map(|own| &own.inputs) {
            match input.getter {
                Some(getter) => starts.getters.insert(getter),
                None => starts.asking.insert((input.function, input.line)),
            };
        }
        let has_workers = |trainer| {
            self.roles.iter().any(|(id, role)| *role == Role::Worker && self.serves[id] == Some(trainer))
        };
        for (id, own) in self.loops.iter() {
            // Workers that it never waits for may only have prepared the data.
            let is_fed = own.inputs.iter().any(|input| input.waits) && has_workers(id);
            if !seen[id].takes_batches && !is_fed {
                starts
                    .making
                    .extend(own.inputs.iter().map(|input| ((input.function, input.line), input.computes())));
            }
        }
        starts.losses.extend(self.loops.values().flat_map(|own| &own.losses));
        let unruled = |id: ThreadId| self.roles[id] == Role::Worker && seen[id].role.is_none();
        if !profile.threads.iter().any(|(id, _)| unruled(id)) {
            return starts;
        }
        let (mut of_workers, mut of_others) = (FxHashSet::default(), FxHashSet::default());
        for sample in &profile.samples {
            match &self.roles[sample.thread] {
                _ if unruled(sample.thread) => of_workers.extend(tree.innermost[sample.stack]),
                Role::Trainer => of_others.extend(tree.innermost[sample.stack]),
                _ => {}
            }
        }
        let place = |id| (tree.line(id).function, tree.line(id).number);
        let shared: FxHashSet<(FunctionId, u32)> =
            of_others.into_iter().flat_map(|id| tree.outwards(id)).map(place).collect();
        for innermost in of_workers {
            let begins = |&id: &u32| {
                let line = tree.line(id);
                (tags.users[line.function] || tags.frames[line.frame].traits.contains(Traits::TASK))
                    && !shared.contains(&place(id))
            };
            starts.working.extend(tree.outwards(innermost).filter(begins).last().map(place));
        }
        starts
    }
}

impl Threads<'_> {
    /// `names_executors` has the processes in which the threads that run the model's graph are known by name.
    fn by_rule(&self, id: ThreadId, tags: &Tags, names_executors: &Table<ProcessId, bool>) -> Role {
        let (seen, thread) = (&self.seen[id], &self.profile.threads[id]);
        let is_native = !self.profile.is_main(id) && !seen.runs_python;
        match (seen.role, seen.pool) {
            (Some(Duty::Worker), _) => Role::Worker,
            (Some(Duty::Feeder), _) => Role::Feeder,
            (Some(Duty::PinMemory), _) => Role::PinMemory,
            _ if is_native && seen.in_device => Role::Device,
            _ if tags.has_device
                && !self.profile.is_main(id)
                && tags.names_thread(Traits::DEVICE, &thread.name) =>
            {
                Role::Device
            }
            _ if self.steps_for_main(id, tags) => Role::Device,
            (_, Some(pool)) if is_native => Role::Pool(tags.rule(pool).name.clone().unwrap_or_default()),
            _ if is_native && seen.runs_ops && !seen.is_models && names_executors[thread.process] => {
                Role::Worker
            }
            _ if seen.makes_batches && !seen.takes_batches => Role::Worker,
            _ => Role::Other,
        }
    }

    /// Whether it is an executor's thread, to which the main thread submits the steps on a known loader's batches.
    fn steps_for_main(&self, id: ThreadId, tags: &Tags) -> bool {
        let (seen, main) = (&self.seen[id], self.mains[self.profile.threads[id].process]);
        seen.runs_tasks
            && seen.trains
            && !seen.takes_batches
            && !self.loops[id].inputs.iter().any(|input| tags.users[input.function])
            && main.is_some_and(|main| {
                self.keeps_known_batches(main)
                    && !self.seen[main].runs_model_on_batches
                    && !self.seen[main].trains
            })
    }

    fn run_of(&self, id: ThreadId) -> RunId {
        self.profile.process_of(id).run
    }

    fn gets_batches(&self, id: ThreadId) -> bool {
        self.seen[id].takes_batches || !self.loops[id].inputs.is_empty()
    }

    fn waits(&self, id: ThreadId) -> bool {
        self.loops[id].inputs.iter().any(|input| input.waits)
    }

    fn keeps_known_batches(&self, id: ThreadId) -> bool {
        self.seen[id].takes_batches && !self.seen[id].hands_over
    }

    /// `has_device` says that a device's threads ran in its process.
    fn claim(&self, id: ThreadId, has_device: bool) -> Claim {
        let (seen, main) = (&self.seen[id], self.profile.is_main(id));
        // A transform may call the model's functions too, but then the result goes to another thread.
        let keeps = !seen.hands_over && !seen.runs_tasks;
        match () {
            _ if self.loops[id].inputs.iter().any(|input| input.sign == Sign::Named) => Claim::Named,
            _ if seen.trains && (main || seen.runs_python) => Claim::Trains,
            _ if keeps && (main || self.gets_batches(id)) && (seen.runs_model || has_device) => {
                Claim::RunsModel
            }
            _ if seen.runs_tasks && !seen.takes_batches => Claim::None,
            _ if self.keeps_known_batches(id) || self.waits(id) => Claim::Takes,
            _ if self.gets_batches(id) && (main || !seen.hands_over) => Claim::Makes,
            _ => Claim::None,
        }
    }

    /// The thread of each process that has the best claim, if no other process's is better.
    fn trainers(&self, roles: &Table<ThreadId, Role>) -> Vec<ThreadId> {
        let profile = self.profile;
        let (mut has_device, mut is_worker) =
            (profile.processes.map(|_| false), profile.processes.map(|_| false));
        for (id, thread) in profile.threads.iter() {
            has_device[thread.process] |= roles[id] == Role::Device && self.seen[id].running > 0.0;
            is_worker[thread.process] |= roles[id] == Role::Worker && profile.is_main(id);
        }
        let (mut best, mut of_runs) = (profile.processes.map(|_| None), profile.runs.map(|_| Claim::None));
        for (id, thread) in profile.threads.iter().filter(|(id, _)| roles[*id] == Role::Other) {
            let (claim, main) = (self.claim(id, has_device[thread.process]), profile.is_main(id));
            if claim > Claim::None && !is_worker[thread.process] {
                // Short of training, a main thread that gets batches gets them from the others.
                let order = (claim.max(Claim::RunsModel), main && self.gets_batches(id), claim, main);
                best[thread.process] = best[thread.process].max(Some((order, id)));
            }
        }
        let best = best.map(|best| best.map(|((_, _, claim, _), id)| (claim, id)));
        for &(claim, id) in best.values().flatten() {
            of_runs[self.run_of(id)] = of_runs[self.run_of(id)].max(claim);
        }
        let rank = |id: ThreadId| profile.process_of(id).facts.get(process::RANK);
        let is_trainer = |&(claim, id): &(Claim, ThreadId)| {
            let mut elders = lineage(profile, profile.threads[id].process).skip(1).filter_map(|id| best[id]);
            let awaited =
                elders.any(|(own, elder)| own >= claim && self.waits(elder) && rank(elder) == rank(id));
            claim >= Claim::Trains
                || (!awaited && (claim == of_runs[self.run_of(id)] || self.keeps_known_batches(id)))
        };
        best.values().flatten().copied().filter(is_trainer).map(|(_, id)| id).collect()
    }

    /// A trainer that never waits may never be sampled in its loader, but its workers give it away.
    fn promote_parents_of_workers(&self, roles: &mut Table<ThreadId, Role>) {
        let serves = self.families(roles);
        for (id, thread) in self.profile.threads.iter() {
            if self.seen[id].role == Some(Duty::Worker) && serves[id].is_none() {
                let parent = self.profile.processes[thread.process].parent;
                let process = parent.filter(|_| self.profile.is_main(id)).unwrap_or(thread.process);
                if let Some(main) = self.mains[process].filter(|&main| roles[main] == Role::Other) {
                    roles[main] = Role::Trainer;
                }
            }
        }
    }

    /// Each thread's trainer: that of its process or its nearest ancestor, or else its run's only one.
    fn families(&self, roles: &Table<ThreadId, Role>) -> Table<ThreadId, Option<ThreadId>> {
        let mut own = self.profile.processes.map(|_| None);
        let mut of_runs = self.profile.runs.map(|_| Vec::new());
        for (id, thread) in self.profile.threads.iter().filter(|(id, _)| roles[*id] == Role::Trainer) {
            own[thread.process] = Some(id);
            of_runs[self.run_of(id)].push(id);
        }
        let trainer = |(id, thread): (ThreadId, &feedscope_profile::Thread)| {
            let only = match of_runs[self.run_of(id)][..] {
                [only] => Some(only),
                _ => None,
            };
            lineage(self.profile, thread.process).find_map(|process| own[process]).or(only)
        };
        self.profile.threads.iter().map(trainer).collect()
    }

    /// Gives the role of worker to the threads that no rule knows.
    fn add_workers(&self, serves: &Table<ThreadId, Option<ThreadId>>, roles: &mut Table<ThreadId, Role>) {
        let mut ruled = self.profile.threads.map(|_| false);
        for (id, _) in self.seen.iter().filter(|(_, seen)| seen.role == Some(Duty::Worker)) {
            serves[id].inspect(|&trainer| ruled[trainer] = true);
        }
        let is_aside =
            |id: ThreadId| serves[id].is_some_and(|trainer| self.is_aside(id, trainer, ruled[trainer]));
        let candidates = || self.seen.iter().map(|(id, _)| id).filter(|id| !is_aside(*id));
        let mut fed = self.profile.threads.map(|_| false);
        for id in candidates() {
            if roles[id] == Role::Other && self.is_seen_to_feed(id, serves[id]) {
                roles[id] = Role::Worker;
            }
            if let Some(trainer) = serves[id].filter(|_| roles[id] == Role::Worker) {
                fed[trainer] = true;
            }
        }
        for (id, trainer) in candidates().filter_map(|id| Some((id, serves[id]?))) {
            if roles[id] == Role::Other && self.may_feed(id, trainer, ruled[trainer], fed[trainer]) {
                roles[id] = Role::Worker;
            }
        }
    }

    fn wants_batches(&self, trainer: ThreadId) -> bool {
        self.waits(trainer) || self.seen[trainer].marked || self.seen[trainer].calls_graph
    }

    /// Where the trainer makes a known loader's batches itself, or gets them from that loader's workers (`ruled`),
    /// another of its Python threads may handle data for other ends, such as a log or another model.
    fn is_aside(&self, id: ThreadId, trainer: ThreadId, ruled: bool) -> bool {
        let (own, trainers) = (&self.seen[id], &self.seen[trainer]);
        let takes_part = own.runs_tasks || own.hands_over || own.takes_batches || own.role.is_some();
        own.runs_python
            && (!takes_part || (own.trains && !own.hands_over))
            && self.profile.threads[id].process == self.profile.threads[trainer].process
            && trainers.takes_batches
            && (ruled || trainers.awaits < WORKER_DATA * trainers.total)
    }

    /// Whether the thread handles data or passes batches on, and somebody has use for them.
    fn is_seen_to_feed(&self, id: ThreadId, trainer: Option<ThreadId>) -> bool {
        let seen = &self.seen[id];
        let elsewhere = !self.profile.is_main(id) || self.profile.process_of(id).parent.is_some();
        // A main thread may prepare the data, start the trainer, and from then on only watch it.
        let born = trainer.filter(|_| !elsewhere).and_then(|trainer| self.profile.threads[trainer].start);
        let feeds = (seen.handles_data() && Some(seen.last_data) >= born)
            || seen.takes_batches
            || (seen.hands_over && seen.running > 0.0);
        // A trainer that keeps a producer waiting for room may never be seen to ask.
        let is_wanted = trainer.is_some_and(|trainer| self.wants_batches(trainer) || seen.awaits_room)
            || (elsewhere && seen.has_row && !seen.runs_model);
        feeds && is_wanted
    }

    /// Whether a busy thread of unknown work counts as a worker. It does only where no better one is known: `ruled`
    /// says that a rule names workers of the trainer, and `fed` that it has any.
    fn may_feed(&self, id: ThreadId, trainer: ThreadId, ruled: bool, fed: bool) -> bool {
        let (seen, trainers) = (&self.seen[id], &self.seen[trainer]);
        let works = if seen.runs_tasks {
            let main = self.mains[self.profile.threads[id].process];
            let in_worker = main.is_some_and(|main| self.seen[main].role.is_some());
            let follows_model = seen.awaits_model > FOLLOWS_MODEL * (seen.total - seen.paused);
            let makes_its_own = trainers.awaits < WORKER_DATA * trainers.fetching;
            seen.works && !follows_model && (in_worker || !(ruled || makes_its_own))
        } else {
            let lasts = seen.last_busy >= trainers.last_busy / 2;
            let busy = seen.runs_python && seen.total - seen.paused >= WORKER_BUSY * trainers.total;
            let runs = seen.running >= WORKER_BUSY * seen.total || seen.hands_over || seen.hands_out_work;
            !fed && busy && lasts && runs
        };
        works && self.wants_batches(trainer)
    }
}

/// A native thread that no rule knows, beside Python threads that preprocess, helps one of them. It is
/// named by the library that it runs most.
fn name_unknown_pools(
    &Threads { profile, seen, loops, .. }: &Threads,
    tags: &Tags,
    contexts: &Table<StackId, Context>,
    roles: &mut Table<ThreadId, Role>,
) {
    let mut hosts = profile.processes.map(|_| false);
    for (id, thread) in profile.threads.iter() {
        // What a generator of the user's runs has no row yet.
        let makes_its_own =
            roles[id] == Role::Trainer && !seen[id].takes_batches && !loops[id].inputs.is_empty();
        hosts[thread.process] |= roles[id] == Role::Worker || seen[id].data > 0.0 || makes_its_own;
    }
    let unknown = |id: ThreadId| {
        roles[id] == Role::Other
            && !seen[id].runs_python
            && !profile.is_main(id)
            && hosts[profile.threads[id].process]
    };
    let mut stacks = FxHashMap::<(ThreadId, StackId), u64>::default();
    for sample in profile.samples.iter().filter(|sample| unknown(sample.thread)) {
        *stacks.entry((sample.thread, sample.stack)).or_default() += 1;
    }
    let mut samples = std::collections::BTreeMap::<_, u64>::new();
    for ((thread, stack), count) in
        stacks.into_iter().filter(|((_, stack), _)| contexts[*stack].row != RowId::MODEL)
    {
        let telling =
            |&frame: &_| profile.function_of(frame).kind == FrameKind::Native && !tags.frames[frame].system;
        if let Some(library) =
            profile.walk(stack).filter(telling).last().and_then(|frame| profile.function_of(frame).library)
        {
            *samples.entry((thread, library)).or_default() += count;
        }
    }
    let mut ranked: Vec<_> =
        samples.into_iter().filter(|((thread, _), _)| !seen[*thread].runs_model).collect();
    ranked.sort_by_key(|(_, count)| *count);
    for ((thread, library), _) in ranked {
        let name = profile.libraries[library].name();
        roles[thread] = Role::Pool(name.split(['.', '-']).next().unwrap_or(name).to_owned());
    }
}
