//! Starts the job, and starts it again when a change needs that or the job has ended.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::anyhow;

use super::Experiment;
use crate::estimate::BASELINE;
use crate::protocol::{Loader, Setup};
use crate::run::Run;
use crate::session::{Session, Stop};
use crate::{Change, Progress, Settings};

/// A loader that gives fewer batches than this cannot be timed.
const LEAST_BATCHES: u64 = 8;

/// The run that is going on.
pub struct Current<'a> {
    pub session: Session<'a>,
    /// Its command and variables.
    launch: Change,
    /// Its loader, which another command may have set up differently.
    pub loader: Loader,
    /// Whether its last turn replayed batches.
    pub has_replayed: bool,
}

fn launch_of(change: &Change) -> Change {
    Change { env: change.env.clone(), against: change.against.clone(), ..Change::default() }
}

pub fn too_soon() -> Stop {
    Stop::Fatal(anyhow!(
        "the job ends too soon to be timed: it must train for a few seconds and a few dozen batches; give it more \
         steps or epochs"
    ))
}

fn no_loader() -> Stop {
    Stop::Fatal(anyhow!(
        "the job took no batch from a loader that feedscope knows, such as PyTorch's DataLoader. For a loader of \
         your own, describe it in a [[probe]] rule and pass --rules; or record the job before and after an edit, \
         and compare with `feedscope diff`"
    ))
}

impl Experiment<'_> {
    pub(super) fn end_run(&mut self) {
        self.protected.extend(self.current.take().into_iter().flat_map(|current| current.session.end()));
    }

    /// The mean seconds of the job's starts so far.
    pub(super) fn usual_start(&self) -> f64 {
        self.starting / f64::from(self.runs)
    }

    fn has_workers(&self, change: &Change) -> bool {
        self.loader.data_loader.is_some_and(|own| own.with(change.settings).workers > 0)
    }

    /// Whether the present run can give `row` a turn.
    pub(super) fn can_time_now(&self, row: usize) -> bool {
        let change = &self.rows[row].change;
        self.current.as_ref().is_some_and(|current| {
            // Workers would inherit the files and caches that loading in the trainer's process has left.
            let is_spoilt = current.session.changed.by_loading.is_some() && self.has_workers(change);
            // Runs differ among themselves, so each turn of another command or environment is a run.
            let is_used = change.needs_own_run() && current.session.turns > 0;
            current.launch == launch_of(change) && !is_spoilt && !is_used
        })
    }

    fn command(&self, change: &Change) -> Command {
        let mut command =
            Command::new(if change.against.is_some() { "sh".as_ref() } else { &*self.request.command[0] });
        match &change.against {
            Some(line) => command.args(["-c", line]),
            None => command.args(&self.request.command[1..]),
        };
        command.envs(&change.env);
        command
    }

    /// Sees to it that a run is waiting for a turn of `row`.
    pub(super) fn prepare(&mut self, row: usize) -> Result<(), Stop> {
        if self.can_time_now(row) {
            return Ok(());
        }
        let (change, mut setup) = (self.rows[row].change.clone(), self.setup.clone());
        setup.is_changed = change.needs_own_run();
        let own_workers = self.loader.data_loader.map(|own| own.workers);
        if own_workers == Some(0) && self.has_workers(&change) {
            setup.dataset = self.loader.name.rsplit_once('#').map(|(dataset, _)| dataset.into());
            setup.settings = Settings { workers: change.settings.workers, ..Settings::default() };
            setup.is_changed = true;
        }
        if change.against.is_some() {
            // Its dataset may have another name.
            setup.loader.clone_from(&self.request.loader);
        }
        let loader = match self.start(&change, &setup) {
            Err(Stop::Ended { error: None, .. }) if setup.loader.is_none() => {
                // It ended before any steps showed which loader trains.
                let seen = self.current.iter().flat_map(|current| &current.session.seen);
                let (name, batches) = seen.max_by_key(|(_, batches)| **batches).ok_or_else(no_loader)?;
                setup.loader = Some(name.clone()).filter(|_| *batches >= LEAST_BATCHES);
                if setup.loader.is_none() {
                    return Err(too_soon());
                }
                self.start(&change, &setup)
            }
            started => started,
        };
        let seen: Vec<_> =
            self.current.iter().flat_map(|current| current.session.seen.keys().cloned()).collect();
        let short = |name: &String| name.trim_end_matches("#1").to_owned();
        let mut loader = loader.map_err(|stop| match (stop, &setup.loader) {
            (Stop::NoLoader, _) => no_loader(),
            (Stop::Ended { error: None, .. }, _) if seen.is_empty() => no_loader(),
            (Stop::Ended { error: None, .. }, Some(name))
                if !seen.iter().any(|seen| short(seen) == short(name)) =>
            {
                let names: Vec<_> = seen.iter().map(short).collect();
                Stop::Fatal(anyhow!("the job has no loader named {name}; it has {}", names.join(", ")))
            }
            (Stop::Ended { error: None, .. }, _) => too_soon(),
            (stop, _) => stop,
        })?;
        // A run that began with other workers is not the job as it is.
        if setup.compares && (change.needs_own_run() || !setup.is_changed) {
            let owner = if change.needs_own_run() { row } else { BASELINE };
            self.rows[owner].first_batches.push(std::mem::take(&mut loader.first_batches));
            self.rows[owner].length = loader.data_loader.and_then(|loader| loader.length);
        }
        if self.loader.name.is_empty() {
            self.other_loaders = seen.iter().filter(|name| **name != loader.name).map(short).collect();
            self.setup.loader = setup.loader.or_else(|| (!loader.trains).then(|| loader.name.clone()));
            self.loader = loader;
            self.check_request()?;
        }
        Ok(())
    }

    fn start(&mut self, change: &Change, setup: &Setup) -> Result<Loader, Stop> {
        self.end_run();
        // Another command or environment may have to build or download something first.
        let has_started = !self.samples.is_empty() && !change.needs_own_run();
        let usual = has_started.then(|| Duration::from_secs_f64(self.usual_start()));
        self.runs += 1;
        (self.progress)(Progress::Starting { run: self.runs });
        let (began, free) = (Instant::now(), self.room.free());
        let run = Run::start(self.command(change), self.probe, setup)?;
        let session = Session::new(run, self.room, free, self.interrupted);
        let (launch, loader) = (launch_of(change), Loader::default());
        let current = self.current.insert(Current { session, launch, loader, has_replayed: false });
        let loader = current.session.loader(usual).inspect(|loader| current.loader = loader.clone());
        self.starting += began.elapsed().as_secs_f64();
        loader
    }
}
