//! The course of the trials: a first look at the job, one turn for each change, and more for those that matter.

mod launch;
mod turns;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use anyhow::{Result, anyhow, bail};
use feedscope_attribute::{Framework, Setting};
use feedscope_profile::hook::Hook;
use feedscope_recorder::probe::Probe;
use feedscope_sampler::machine::Quota;

use self::launch::Current;
use crate::check::Evidence;
use crate::estimate::{self, BASELINE, Gain, Sample};
use crate::protocol::{Loader, Reading, Setup};
use crate::room::{Footprint, Room};
use crate::rules::Rules;
use crate::schedule::{Cost, Pace};
use crate::search::{NEARLY, Space, THREADS, Tried};
use crate::session::Stop;
use crate::{Baseline, Change, Data, Outcome, Progress, Settings, Trial, Verdict, data};

/// A change gets at least so many turns before its range is trusted.
const LEAST_TURNS: usize = 3;
/// A range that reaches no further than this to either side needs no more turns.
const PRECISE: f64 = 0.035;
/// How many of the changes that the search has tried are timed again.
const FINALISTS: usize = 3;

/// What to try.
#[derive(Debug, Clone)]
pub struct Request {
    /// The job.
    pub command: Vec<OsString>,
    /// With none, the search chooses them.
    pub changes: Vec<Change>,
    /// The loader's name. By default it is the one that feeds the training steps.
    pub loader: Option<String>,
    /// The most time for turns and checks. Starting the job comes on top.
    pub seconds: f64,
    /// The seconds of a turn. By default they follow from `seconds`.
    pub turn: Option<f64>,
    /// The most turns that one change gets.
    pub most_turns: usize,
}

/// A change, and what is known of it so far.
#[derive(Default)]
struct Row {
    change: Change,
    failure: Option<String>,
    /// Of its last turn.
    cost: Cost,
    cpu_per_batch: f64,
    footprint: Footprint,
    /// The first batches of its runs.
    first_batches: Vec<Reading>,
    /// The batches of an epoch, in a run of its own.
    length: Option<u64>,
}

struct Experiment<'a> {
    request: &'a Request,
    probe: &'a Probe,
    room: &'a Room,
    interrupted: &'a AtomicBool,
    progress: &'a dyn Fn(Progress),
    /// What the next run is told.
    setup: Setup,
    current: Option<Current<'a>>,
    loader: Loader,
    other_loaders: Vec<String>,
    ranks: u32,
    pace: Pace,
    /// The seconds of a turn.
    length: f64,
    rows: Vec<Row>,
    samples: Vec<Sample>,
    evidence: Evidence,
    protected: BTreeSet<PathBuf>,
    runs: u32,
    /// The seconds in turns and checks, and those in starting the job.
    spent: f64,
    starting: f64,
    skipped_threads: bool,
}

/// Runs the trials, until they are done or `interrupted` is set. The calling process must have no children.
pub fn conduct(
    request: &Request,
    hooks: &[Hook],
    interrupted: &AtomicBool,
    progress: &dyn Fn(Progress),
) -> Result<Outcome> {
    nix::sys::prctl::set_child_subreaper(true)?;
    let rules = Rules::new(Path::new(""));
    let modules: Vec<_> = rules.guards.iter().map(|guard| guard.module.as_str()).collect();
    let (probe, room) = (Probe::for_trials(hooks, &modules)?, Room::new());
    let mut needs_steps = false;
    loop {
        let count = if request.changes.is_empty() { 7 } else { request.changes.len() + 1 };
        let mut experiment = Experiment {
            request,
            probe: &probe,
            room: &room,
            interrupted,
            progress,
            setup: Setup {
                loader: request.loader.clone(),
                needs_steps,
                compares: request.changes.iter().any(Change::needs_own_run),
                skips_saves: true,
                ..Setup::default()
            },
            current: None,
            loader: Loader::default(),
            other_loaders: Vec::new(),
            ranks: 1,
            pace: Pace::default(),
            length: request.turn.unwrap_or((request.seconds / (9 * count) as f64).clamp(0.2, 2.0)),
            rows: vec![Row::default()],
            samples: Vec::new(),
            evidence: Evidence::default(),
            protected: BTreeSet::new(),
            runs: 0,
            spent: 0.0,
            starting: 0.0,
            skipped_threads: false,
        };
        let stop = experiment.run().err();
        experiment.end_run();
        match stop {
            Some(Stop::Misled) if !needs_steps => needs_steps = true,
            stop => return experiment.conclude(stop),
        }
    }
}

impl Experiment<'_> {
    fn run(&mut self) -> Result<(), Stop> {
        self.rows.extend(
            self.request.changes.iter().map(|change| Row { change: change.clone(), ..Row::default() }),
        );
        self.first_look()?;
        self.time(BASELINE)?;
        if self.request.changes.is_empty() {
            self.search()?;
        }
        self.confirm()
    }

    /// Refuses what cannot be done with the job's loader.
    fn check_request(&self) -> Result<()> {
        let Loader { kind, name, ranks, local_ranks, .. } = &self.loader;
        let (name, changes) = (name.trim_end_matches("#1"), &self.request.changes);
        if (1..*ranks).contains(local_ranks) {
            bail!(
                "the job has {ranks} ranks, and only {local_ranks} are on this machine: try it on one machine"
            );
        }
        let sets = changes.is_empty() || changes.iter().any(|change| change.settings != Settings::default());
        if sets && self.loader.data_loader.is_none() {
            let loader = match self.framework() {
                Some(framework) if kind == "DataLoader" => &framework.name,
                _ => kind,
            };
            bail!(
                "the loader {name} is {loader}'s, and only the settings of PyTorch's DataLoader can be changed from \
                 outside: edit a copy of the job and give it to --against, or use --env or --free-input"
            );
        }
        Ok(())
    }

    fn framework(&self) -> Option<&'static Framework> {
        let files: Vec<_> = self.loader.files.iter().map(String::as_str).collect();
        Framework::of(&self.loader.kind, &files)
    }

    fn gain(&self, row: usize) -> Option<Gain> {
        estimate::gain(&self.samples, row)
    }

    fn verdict(&self, row: usize) -> Verdict {
        let Row { change, first_batches, length, .. } = &self.rows[row];
        if change.free_input {
            return Data::Different.because("a few batches are replayed, which only measures the ceiling");
        }
        let own = self.loader.data_loader;
        let mut found = own.map_or(Vec::new(), |own| self.evidence.verdicts(own, own.with(change.settings)));
        if let Some((new, old)) = length.zip(own.and_then(|own| own.length)).filter(|(new, old)| new != old) {
            found.push(Data::Different.because(format!("an epoch has {new} batches, and had {old}")));
        }
        if change.needs_own_run() {
            found.push(match first_batches.first() {
                Some(changed) => data::by_runs(&self.rows[BASELINE].first_batches, changed),
                None => Data::Unknown.because("it was not checked"),
            });
        }
        let Some(worst) = found.iter().map(|verdict| verdict.data).max() else {
            return Data::Same.because("these settings change neither which items come nor who makes them");
        };
        let told = found.iter().filter(|verdict| worst.is_safe() || verdict.data == worst);
        worst.because(told.map(|verdict| verdict.reason.as_str()).collect::<Vec<_>>().join("; "))
    }

    fn is_usable(&self, row: usize) -> bool {
        self.rows[row].failure.is_none() && self.verdict(row).data.is_safe()
    }

    fn tried(&self) -> Vec<Tried> {
        let tried = |(at, row): (usize, &Row)| Tried {
            change: row.change.clone(),
            is_usable: self.is_usable(at),
            speedup: self.gain(at).filter(|_| at != BASELINE).map_or(1.0, |gain| gain.speedup),
            seconds: row.cost.total,
            start: row.cost.start,
            wait: row.cost.wait,
            cpu: row.cpu_per_batch,
            has_pools: row.footprint.has_pools,
        };
        self.rows.iter().enumerate().map(tried).collect()
    }

    fn search(&mut self) -> Result<(), Stop> {
        let Some(own) = self.loader.data_loader else { return Ok(()) };
        let framework = self.framework();
        let can_type =
            |setting| framework.is_none_or(|framework| framework.typed(setting, "", None).is_some());
        // Ranks may each be bound to CPUs of their own.
        let machine = std::thread::available_parallelism().map_or(1, usize::from) as u32;
        let cpus = f64::from((self.loader.cpus * self.ranks).min(machine.max(self.loader.cpus)));
        let mut space = Space {
            own,
            cores: Quota::of(std::process::id()).map_or(cpus, |quota| quota.cores.min(cpus)),
            ranks: self.ranks,
            prefetch: can_type(Setting::Prefetch),
            pin_memory: own.can_pin && can_type(Setting::PinMemory),
            persistent: !own.spans_epochs && can_type(Setting::Persistent),
            threads: std::env::var_os(THREADS).is_none_or(|count| count != "1"),
        };
        // The rest of the time is for the finalists.
        while let Some(change) = space.next(&self.tried()).filter(|_| self.spent < 0.6 * self.request.seconds)
        {
            let runs = 2 * LEAST_TURNS as u32;
            if change.needs_own_run() && f64::from(runs) * self.usual_start() > self.request.seconds {
                (space.threads, self.skipped_threads) = (false, true);
                continue;
            }
            let needs_runs = change.needs_own_run() && self.rows[BASELINE].first_batches.len() < 2;
            self.setup.compares |= needs_runs;
            self.rows.push(Row { change, ..Row::default() });
            if needs_runs {
                self.end_run();
                self.time(BASELINE)?;
            }
            self.time(self.rows.len() - 1)?;
            if needs_runs || (self.rows.len() % 3 == 1 && self.can_time_now(BASELINE)) {
                self.time(BASELINE)?;
            }
        }
        Ok(())
    }

    /// The changes that need another turn.
    fn unsettled(&self) -> Vec<usize> {
        let mut rows: Vec<_> = (1..self.rows.len()).filter(|&row| self.rows[row].failure.is_none()).collect();
        let speedup = |row: usize| self.gain(row).map_or(0.0, |gain| gain.speedup);
        if self.request.changes.is_empty() {
            rows.retain(|&row| self.is_usable(row));
            rows.sort_by(|&a, &b| speedup(b).total_cmp(&speedup(a)));
            let top = rows.first().map_or(0.0, |&row| speedup(row));
            let may_win = |gain: Gain| gain.speedup > 1.0 + NEARLY / 2.0 && gain.high > (1.0 - NEARLY) * top;
            rows.retain(|&row| self.gain(row).is_some_and(may_win));
            // Those that are nearly as fast as the top come first, and the cheapest first among them.
            let workers = |row: usize| {
                self.loader.data_loader.map(|own| own.with(self.rows[row].change.settings).workers)
            };
            let others = 1.min(rows.len())..;
            rows[others].sort_by_key(|&row| {
                if speedup(row) < (1.0 - 2.0 * NEARLY) * top { (1, None) } else { (0, workers(row)) }
            });
            rows.truncate(FINALISTS);
        }
        // Starting the job over and over may take about as long as the turns.
        let can_wait = self.starting < self.request.seconds;
        rows.retain(|&row| {
            self.gain(row).is_none_or(|gain| {
                let matters = self.rows[row].change.free_input || self.verdict(row).data != Data::Different;
                let is_worth_more = matters && can_wait && gain.error() > PRECISE;
                gain.turns < self.request.most_turns && (gain.turns < LEAST_TURNS || is_worth_more)
            })
        });
        // A replay follows the baseline, whose workers it leaves idle.
        rows.sort_by_key(|&row| (!self.rows[row].change.free_input, self.rows[row].change.needs_own_run()));
        rows
    }

    /// Times the changes that matter in rounds, with the baseline between them.
    fn confirm(&mut self) -> Result<(), Stop> {
        loop {
            let rows = self.unsettled();
            if rows.is_empty() {
                return Ok(());
            }
            for group in rows.chunks(4) {
                let before = self.samples.len();
                group.iter().try_for_each(|&row| self.time(row))?;
                if self.samples.len() > before {
                    self.time(BASELINE)?;
                }
            }
        }
    }

    fn conclude(self, stop: Option<Stop>) -> Result<Outcome> {
        let interrupted = matches!(stop, Some(Stop::Interrupted));
        let failure = match stop {
            None | Some(Stop::Interrupted | Stop::Late) => None,
            Some(Stop::Fatal(error)) if self.samples.len() < 2 => return Err(error),
            Some(Stop::Fatal(error)) => Some(format!("{error:#}")),
            Some(Stop::Failed(reason) | Stop::Ended { error: Some(reason), .. }) => Some(reason),
            Some(_) => Some("it ends before a turn does".into()),
        };
        if self.samples.is_empty() && !interrupted {
            return Err(match failure {
                Some(reason) => anyhow!("the job fails without any change: {reason}"),
                None => {
                    anyhow!("{} s were too short to time the job once: raise --seconds", self.request.seconds)
                }
            });
        }
        let ranks = f64::from(self.ranks);
        let rate = estimate::rate(&self.samples, BASELINE).map(|rate| rate * ranks);
        let memory = |row: usize| Some(self.rows[row].footprint.total).filter(|bytes| *bytes > 0);
        let turns = |row: usize| self.samples.iter().filter(|sample| sample.trial == row).count();
        let trial = |row: usize| {
            let Row { change, failure, .. } = &self.rows[row];
            let gain = self.gain(row).filter(|_| failure.is_none());
            let unreached = if interrupted {
                "it was interrupted before its turn"
            } else {
                "the time ran out before its turn"
            };
            let verdict = match self.verdict(row) {
                verdict if gain.is_none() && verdict.data.is_safe() => {
                    Data::Unknown.because("it did not run")
                }
                verdict => verdict,
            };
            Trial {
                change: change.clone(),
                speedup: gain.map(|gain| gain.speedup),
                low: gain.map(|gain| gain.low),
                high: gain.map(|gain| gain.high),
                batches_per_second: gain.zip(rate).map(|(gain, rate)| gain.speedup * rate),
                data: verdict.data,
                checked: verdict.reason,
                peak_memory_bytes: memory(row),
                turns: turns(row),
                failure: failure.clone().or_else(|| gain.is_none().then(|| unreached.into())),
            }
        };
        Ok(Outcome {
            loader: self.loader.name.trim_end_matches("#1").into(),
            framework: self.framework(),
            trains: self.loader.trains,
            other_loaders: self.other_loaders.clone(),
            ranks: self.ranks,
            baseline: Baseline {
                workers: self.loader.data_loader.map(|own| own.workers),
                batches_per_second: rate,
                peak_memory_bytes: memory(BASELINE),
                turns: turns(BASELINE),
            },
            trials: (1..self.rows.len()).map(trial).collect(),
            counts_between_epochs: self.pace.between.is_some(),
            skipped_threads: self.skipped_threads,
            protected: self.protected.iter().cloned().collect(),
            seconds: self.spent,
            runs: self.runs,
            interrupted,
            failure,
        })
    }
}
