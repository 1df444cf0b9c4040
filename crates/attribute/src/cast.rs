//! Decides who trains, and who works for whom.
//!
//! The trainer is the last consumer of batches. A thread that takes batches and hands them on is a
//! worker, whatever it calls, and so is one that works on data while a trainer waits for it.

use feedscope_profile::{FrameKind, FunctionId, ProcessId, Profile, RunId, StackId, Table, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::context::{Context, Marks};
use crate::loops::{CallTree, Doubt, Found, Loop, Obstacle, Sign, StepSign};
use crate::roles::{Seen, is_main, lineage};
use crate::rules::Duty;
use crate::tags::Tags;
use crate::{Role, RowId};

/// Every thread's part in the job.
pub(crate) struct Cast {
    pub roles: Table<ThreadId, Role>,
    /// The trainer that each thread's process works for.
    pub serves: Table<ThreadId, Option<ThreadId>>,
    /// The trainers' loops.
    pub loops: Vec<Loop>,
    pub doubts: Vec<Doubt>,
}

struct Casting<'a> {
    profile: &'a Profile,
    seen: &'a Table<ThreadId, Seen>,
    mains: Table<ProcessId, Option<ThreadId>>,
    /// The best loop of each thread that has one.
    loops: FxHashMap<ThreadId, &'a Loop>,
}

impl Cast {
    pub fn new(
        profile: &Profile,
        tags: &Tags,
        contexts: &Table<StackId, Context>,
        seen: &Table<ThreadId, Seen>,
        found: &Found,
    ) -> Self {
        let mut casting =
            Casting { profile, seen, mains: profile.processes.map(|_| None), loops: FxHashMap::default() };
        for (id, thread) in profile.threads.iter().filter(|(id, _)| is_main(profile, *id)) {
            casting.mains[thread.process] = Some(id);
        }
        for it in &found.loops {
            let best = casting.loops.entry(it.thread).or_insert(it);
            if (it.sign, it.step) > (best.sign, best.step) {
                *best = it;
            }
        }
        let mut roles: Table<ThreadId, Role> = seen.iter().map(|(id, _)| casting.by_rule(id, tags)).collect();
        for id in casting.trainers(&found.doubts) {
            roles[id] = Role::Trainer;
        }
        casting.promote_parents_of_workers(&mut roles);
        let serves = casting.families(&roles);
        let fed = casting.add_workers(&serves, &mut roles);
        name_unknown_pools(profile, tags, contexts, seen, &mut roles);

        let trains = |thread: ThreadId| roles[thread] == Role::Trainer;
        let (loops, unfed): (Vec<_>, Vec<_>) = found
            .loops
            .iter()
            .filter(|it| trains(it.thread))
            .partition(|it| !it.needs_workers || fed[it.thread]);
        let unfed = unfed.iter().map(|it| Doubt {
            thread: it.thread,
            function: it.function,
            obstacle: Obstacle::Thin,
            step: it.step,
        });
        let others =
            found.doubts.iter().copied().filter(|it| matches!(roles[it.thread], Role::Trainer | Role::Other));
        Self {
            doubts: unfed.chain(others).collect(),
            loops: loops.into_iter().cloned().collect(),
            roles,
            serves,
        }
    }

    /// The lines at which pipelines start that no rule knows: where trainers ask, and where workers begin.
    pub fn marks(
        &self,
        profile: &Profile,
        tags: &Tags,
        tree: &CallTree,
        seen: &Table<ThreadId, Seen>,
    ) -> Marks {
        let asking = self.loops.iter().flat_map(|it| it.asks.iter().map(|&line| (it.function, line)));
        let mut marks = Marks { asking: asking.collect(), ..Marks::default() };
        let unruled = |id: ThreadId| self.roles[id] == Role::Worker && seen[id].role.is_none();
        if !profile.threads.iter().any(|(id, _)| unruled(id)) {
            return marks;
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
                (tags.users[line.function] || tags.frames[line.frame].task) && !shared.contains(&place(id))
            };
            marks.working.extend(tree.outwards(innermost).filter(begins).last().map(place));
        }
        marks
    }
}

impl Casting<'_> {
    fn by_rule(&self, id: ThreadId, tags: &Tags) -> Role {
        let seen = &self.seen[id];
        match (seen.role, seen.pool) {
            (Some(Duty::Worker), _) => Role::Worker,
            (Some(Duty::Feeder), _) => Role::Feeder,
            (Some(Duty::PinMemory), _) => Role::PinMemory,
            (_, Some(pool)) if !is_main(self.profile, id) && !seen.runs_python => {
                Role::Pool(tags.rule(pool).name.clone().unwrap_or_default())
            }
            _ if seen.makes_batches && !seen.takes_batches => Role::Worker,
            _ => Role::Other,
        }
    }

    fn run_of(&self, id: ThreadId) -> RunId {
        self.profile.process_of(id).run
    }

    fn consumes(&self, id: ThreadId) -> bool {
        let seen = &self.seen[id];
        seen.role.is_none() && (seen.takes_batches || self.loops.contains_key(&id))
    }

    /// The threads that take batches and hand them to nobody, and main threads that run the model.
    fn trainers(&self, doubts: &[Doubt]) -> Vec<ThreadId> {
        let all = || self.seen.iter().filter(|(_, seen)| seen.role.is_none());
        let mut trainers: Vec<_> = all()
            .filter(|&(id, seen)| {
                (self.consumes(id) || (seen.runs_model && is_main(self.profile, id))) && !self.is_stage(id)
            })
            .map(|(id, _)| id)
            .collect();
        // A producer that is no relative of its trainer has a loop too, but neither steps nor waits as that does.
        let rank = |id: ThreadId| self.loops.get(&id).map(|it| (it.step.max(StepSign::Busy), it.receives));
        let mut best = self.profile.runs.map(|_| None);
        for &id in &trainers {
            best[self.run_of(id)] = best[self.run_of(id)].max(rank(id));
        }
        for doubt in doubts.iter().filter(|it| {
            it.step == StepSign::Model || (it.step == StepSign::Asleep && it.obstacle == Obstacle::Thin)
        }) {
            let best = &mut best[self.run_of(doubt.thread)];
            *best = (*best).max(Some((doubt.step, false)));
        }
        trainers.retain(|&id| {
            let seen = &self.seen[id];
            let certain = seen.runs_model || (seen.takes_batches && !seen.hands_over);
            certain
                || self
                    .loops
                    .get(&id)
                    .is_none_or(|it| it.sign == Sign::Named || rank(id) == best[self.run_of(id)])
        });
        trainers
    }

    /// Whether a thread that takes batches does so for another.
    fn is_stage(&self, id: ThreadId) -> bool {
        let (seen, process) = (&self.seen[id], self.profile.threads[id].process);
        let own = self.loops.get(&id);
        if own.is_some_and(|it| it.sign == Sign::Named) {
            return false;
        }
        let trains = |id: ThreadId| self.consumes(id) || self.seen[id].runs_model;
        if let Some(main) = self.mains[process].filter(|&main| main != id) {
            let only_waits = self.seen[main].paused >= 0.8 * self.seen[main].total && !trains(main);
            if trains(main) || self.seen[main].role.is_some() || !(seen.runs_model || only_waits) {
                return !seen.runs_model || self.seen[main].runs_model || self.seen[main].role.is_some();
            }
        }
        let waits_for_it = |main: ThreadId| {
            let waits = self.loops.get(&main).is_some_and(|it| it.receives && it.step > StepSign::None);
            self.seen[main].role.is_some() || (waits && (self.seen[main].runs_model || !seen.runs_model))
        };
        let mut elders = lineage(self.profile, process).skip(1).filter_map(|id| self.mains[id]);
        elders.any(waits_for_it) || (seen.runs_tasks && !seen.runs_model && !seen.takes_batches)
    }

    /// A trainer that never waits may never be sampled in its loader, but its workers give it away.
    fn promote_parents_of_workers(&self, roles: &mut Table<ThreadId, Role>) {
        let serves = self.families(roles);
        for (id, thread) in self.profile.threads.iter() {
            if self.seen[id].role == Some(Duty::Worker) && serves[id].is_none() {
                let parent = self.profile.processes[thread.process].parent;
                let process = parent.filter(|_| is_main(self.profile, id)).unwrap_or(thread.process);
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
            if own[thread.process].is_none_or(|other| self.consumes(id) && !self.consumes(other)) {
                own[thread.process] = Some(id);
            }
            of_runs[self.run_of(id)].push(id);
        }
        let trainer = |(id, thread): (ThreadId, &feedscope_profile::Thread)| match roles[id] {
            Role::Trainer => Some(id),
            _ => lineage(self.profile, thread.process).find_map(|process| own[process]).or(
                match of_runs[self.run_of(id)][..] {
                    [only] => Some(only),
                    _ => None,
                },
            ),
        };
        self.profile.threads.iter().map(trainer).collect()
    }

    /// Gives the role of worker to the threads that no rule knows, and says which trainers have any.
    fn add_workers(
        &self,
        serves: &Table<ThreadId, Option<ThreadId>>,
        roles: &mut Table<ThreadId, Role>,
    ) -> Table<ThreadId, bool> {
        let waits = |trainer: ThreadId| self.loops.get(&trainer).is_some_and(|it| it.receives);
        let mut fed = self.profile.threads.map(|_| false);
        let mut ruled = self.profile.threads.map(|_| false);
        for (id, seen) in self.seen.iter() {
            let elsewhere = !is_main(self.profile, id) || self.profile.process_of(id).parent.is_some();
            let sure = seen.data > 0.05 * seen.running
                || seen.takes_batches
                || (seen.hands_over && seen.running > 0.0);
            let wanted = serves[id].is_some_and(waits);
            if roles[id] == Role::Other && sure && (wanted || (elsewhere && seen.has_row && !seen.runs_model))
            {
                roles[id] = Role::Worker;
            }
            if let Some(trainer) = serves[id].filter(|_| roles[id] == Role::Worker) {
                fed[trainer] = true;
                ruled[trainer] |= seen.role.is_some();
            }
        }
        // What these do is unknown, so they count only for a trainer that waits for something else than
        // the workers of a known loader.
        let sure = fed.clone();
        for (id, seen) in self.seen.iter() {
            let Some(trainer) = serves[id].filter(|&trainer| waits(trainer) && roles[id] == Role::Other)
            else {
                continue;
            };
            let in_worker = self.mains[self.profile.threads[id].process]
                .is_some_and(|main| self.seen[main].role.is_some());
            let lasts = seen.last_busy >= self.seen[trainer].last_busy / 2;
            let busy = seen.runs_python && seen.total - seen.paused >= 0.1 * self.seen[trainer].total;
            let works = match seen.runs_tasks {
                true => seen.spells > 0 && (in_worker || !ruled[trainer]),
                false => {
                    !sure[trainer] && busy && lasts && (seen.running >= 0.1 * seen.total || seen.hands_over)
                }
            };
            if works {
                (roles[id], fed[trainer]) = (Role::Worker, true);
            }
        }
        fed
    }
}

/// A native thread that no rule knows, beside Python threads that preprocess, helps one of them. It is
/// named by the library that it runs most.
fn name_unknown_pools(
    profile: &Profile,
    tags: &Tags,
    contexts: &Table<StackId, Context>,
    seen: &Table<ThreadId, Seen>,
    roles: &mut Table<ThreadId, Role>,
) {
    let mut hosts = profile.processes.map(|_| false);
    for (id, thread) in profile.threads.iter() {
        hosts[thread.process] |= roles[id] == Role::Worker || seen[id].data > 0.0;
    }
    let unknown = |id: ThreadId| {
        roles[id] == Role::Other
            && !seen[id].runs_python
            && !is_main(profile, id)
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
