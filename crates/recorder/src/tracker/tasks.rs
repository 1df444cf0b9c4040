//! The job's processes and threads as of the item that the tracker has reached.

use std::sync::Arc;

use feedscope_profile::{Process, ProcessId, Thread, ThreadId, keys};
use feedscope_sampler::proc::Mapping;
use log::{debug, info};
use rustc_hash::FxHashMap;

use super::launch_facts;
use super::runtime::Runtime;
use super::waits::Waits;
use crate::fact::Fact;
use crate::native::{Space, Walker};
use crate::python::{Discovery, PythonStack};
use crate::shared::Shared;

pub struct ProcessState {
    id: ProcessId,
    entry: Process,
    pub space: Space,
    pub python: Discovery,
    /// When a broken walk may next have its mappings read again.
    pub maps_due: u64,
    threads: usize,
}

pub struct ThreadState {
    pub id: ThreadId,
    pub entry: Thread,
    pid: u32,
    pub waits: Waits<PythonStack>,
    pub runtime: Runtime,
    /// Whether it has ever had Python frames. Only such threads' blocked time is recorded.
    pub runs_python: bool,
}

/// Keeps the tree up to date, and announces each change in [`Tasks::facts`].
pub struct Tasks {
    shared: Arc<Shared>,
    pub walker: Walker,
    pub processes: FxHashMap<u32, ProcessState>,
    pub threads: FxHashMap<u32, ThreadState>,
    pub facts: Vec<Fact>,
    process_count: u32,
    thread_count: u32,
}

impl Tasks {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            walker: Walker::new(shared.host.clone()),
            shared,
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            facts: Vec::new(),
            process_count: 0,
            thread_count: 0,
        }
    }

    /// Makes sure that the thread is known, taking from the host what no record has told.
    pub fn adopt(&mut self, pid: u32, tid: u32) {
        if self.threads.get(&tid).is_some_and(|thread| thread.pid == pid) {
            return;
        }
        if !self.processes.contains_key(&pid) {
            let parent = self
                .shared
                .host
                .process(pid)
                .and_then(|stat| self.processes.get(&stat.parent))
                .map(|parent| parent.id);
            let entry = Process { pid, parent, ..Process::default() };
            self.add_process(entry, Space::default(), Discovery::default());
            self.describe(pid, None);
            self.reread_maps(pid);
        }
        let name = self.shared.host.thread(tid).map(|stat| stat.name).unwrap_or_default();
        self.add_thread(pid, Thread { tid, name, ..Thread::default() });
    }

    fn add_process(&mut self, entry: Process, space: Space, python: Discovery) {
        let (id, pid) = (ProcessId(self.process_count), entry.pid);
        self.process_count += 1;
        self.facts.push(Fact::Process(id, entry.clone()));
        self.processes.insert(pid, ProcessState { id, entry, space, python, maps_due: 0, threads: 0 });
        self.shared.processes.set(pid, ());
    }

    fn add_thread(&mut self, pid: u32, entry: Thread) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let (id, entry) = (ThreadId(self.thread_count), Thread { process: process.id, ..entry });
        process.threads += 1;
        self.shared.threads.set(entry.tid, ());
        self.thread_count += 1;
        self.facts.push(Fact::Thread(id, entry.clone()));
        self.threads.insert(
            entry.tid,
            ThreadState {
                id,
                entry,
                pid,
                waits: Waits::default(),
                runtime: Runtime::default(),
                runs_python: false,
            },
        );
    }

    /// The thread `creator` of `parent` made the thread `tid` of `pid`; some thread of it, unless that `is_sure`.
    pub fn fork(&mut self, time: u64, (parent, creator): (u32, u32), (pid, tid): (u32, u32), is_sure: bool) {
        let (Some(from), Some(creator)) = (self.processes.get(&parent), self.threads.get(&creator)) else {
            return;
        };
        // Two events of one thread both report its forks.
        let began = self.threads.get(&tid).and_then(|known| known.entry.start);
        if began.is_some_and(|began| began.abs_diff(time) < 10 * crate::MS) {
            return;
        }
        let (name, creator) = (creator.entry.name.clone(), is_sure.then_some(creator.id));
        if pid != parent {
            let entry = Process { pid, parent: Some(from.id), start: Some(time), ..from.entry.clone() };
            self.add_process(entry, from.space.clone(), from.python.clone());
            self.shared.interpreters.inherit(parent, pid);
        }
        self.add_thread(pid, Thread { tid, name, creator, start: Some(time), ..Thread::default() });
    }

    pub fn exec(&mut self, time: u64, pid: u32, name: String) {
        // An exec ends all other threads. If it was not the main thread that called it, the caller takes
        // over the pid as its id, and the kernel writes no exit record for its old one.
        let others = self.threads.iter().filter(|(tid, thread)| thread.pid == pid && **tid != pid);
        for tid in others.map(|(tid, _)| *tid).collect::<Vec<_>>() {
            self.exit(time, tid);
        }
        let Some(process) = self.processes.get_mut(&pid) else { return };
        (process.space, process.python) = (Space::default(), Discovery::default());
        process.entry.facts.remove(keys::process::PYTHON);
        self.shared.interpreters.remove(pid);
        self.shared.stack_ends.remove(pid);
        self.describe(pid, Some(&name));
        self.rename(pid, name);
    }

    /// Reads the command line and environment of `pid`, or makes do with `name` if it has gone.
    fn describe(&mut self, pid: u32, name: Option<&str>) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let command = self.shared.host.command_line(pid);
        process.entry.command =
            if command.is_empty() { name.into_iter().map(str::to_owned).collect() } else { command };
        debug!("process {pid} runs {:?}", process.entry.command.first().map_or("", String::as_str));
        process.entry.facts.extend(launch_facts::from_environment(&self.shared.host.environment(pid)));
        self.facts.push(Fact::Process(process.id, process.entry.clone()));
    }

    pub fn rename(&mut self, tid: u32, name: String) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.entry.name = name;
            self.facts.push(Fact::Thread(thread.id, thread.entry.clone()));
        }
    }

    /// A recording's threads come after their creators, which ids that have been reused may not.
    pub fn set_creator(&mut self, tid: u32, creator: u32) {
        let creator = self.threads.get(&creator).map(|creator| creator.id);
        if let Some(thread) = self.threads.get_mut(&tid)
            && thread.entry.creator.is_none()
            && creator.is_some_and(|creator| creator.0 < thread.id.0)
        {
            thread.entry.creator = creator;
            self.facts.push(Fact::Thread(thread.id, thread.entry.clone()));
        }
    }

    pub fn map(&mut self, pid: u32, mapping: &Mapping) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        if let Some((image, bias)) = self.walker.map(&mut process.space, pid, mapping) {
            process.python.offer(&image, bias);
        }
    }

    pub fn reread_maps(&mut self, pid: u32) {
        let mappings = self
            .shared
            .host
            .mappings(pid)
            .inspect_err(|error| info!("process {pid}: its mappings could not be read: {error}"));
        for mapping in mappings.unwrap_or_default() {
            self.map(pid, &mapping);
        }
    }

    /// Looks for an interpreter in each process that has mapped a candidate.
    pub fn find_interpreters(&mut self) {
        for (&pid, process) in &mut self.processes {
            match process.python.resolve(pid, &self.shared.interpreters) {
                Ok(Some(version)) => {
                    process.entry.facts.insert(keys::process::PYTHON.to_owned(), version);
                    self.facts.push(Fact::Process(process.id, process.entry.clone()));
                }
                Ok(None) => {}
                Err(warning) => self.facts.push(Fact::Warning(warning)),
            }
        }
    }

    pub fn exit(&mut self, time: u64, tid: u32) {
        let Some(ThreadState { id, entry, pid, .. }) = self.threads.remove(&tid) else { return };
        self.facts.push(Fact::Thread(id, Thread { end: Some(time), ..entry }));
        self.shared.stack_ends.remove(tid);
        self.shared.threads.remove(tid);
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.threads = process.threads.saturating_sub(1);
        if process.threads == 0 {
            self.facts.push(Fact::Process(process.id, Process { end: Some(time), ..process.entry.clone() }));
            self.processes.remove(&pid);
            self.shared.processes.remove(pid);
            self.shared.interpreters.remove(pid);
        }
    }
}
