//! Talks to one run of the job: waits for its loader, gives orders, and watches its memory meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::protocol::{Changed, Loader, Message, Order, Read, Readings, Timed, Turn};
use crate::room::{Footprint, Free, Room, cpu_seconds};
use crate::run::{Event, Run};

/// A job that gives no batch for this long after its start is given up.
const START_UP: Duration = Duration::from_secs(30 * 60);
/// One that has started before gets this long, and so many times what that took: its first workers may hang.
const START_AGAIN: (Duration, u32) = (Duration::from_secs(10), 5);

/// Why an order was not carried out. The run is of no more use.
#[derive(Debug)]
pub enum Stop {
    /// The user has asked us to stop.
    Interrupted,
    /// The time is up.
    Late,
    /// The job has come to its end, with this error if it had one. `after_skip` says that a save had been skipped.
    Ended { error: Option<String>, after_skip: bool },
    /// The loader has raised an exception or hangs, or memory is running out.
    Failed(String),
    /// The job steps without any loader that we know.
    NoLoader,
    /// The wrong loader was chosen.
    Misled,
    /// Nothing can be tried.
    Fatal(anyhow::Error),
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Fatal(error)
    }
}

/// What bounds a wait for the job.
#[derive(Clone, Copy)]
pub struct Limits {
    pub deadline: Option<Instant>,
    /// For how long the job may give no batch.
    pub silence: Duration,
}

/// A turn's result, with what was seen of it from outside.
#[derive(Debug, Clone, Default)]
pub struct Measured {
    pub timed: Timed,
    pub footprint: Footprint,
    /// The CPU seconds of the whole job, for each of the leader's batches.
    pub cpu_per_batch: f64,
}

pub struct Session<'a> {
    run: Run,
    room: &'a Room,
    interrupted: &'a AtomicBool,
    /// What was free before the job started.
    pub at_start: Free,
    /// The peers that have chosen their loader. The first leads.
    ranks: Vec<usize>,
    is_alone: bool,
    /// The last order for all ranks, which one that is late still gets.
    current: Option<Turn>,
    last: Timed,
    /// The last exception of a process that had chosen no loader.
    error: Option<String>,
    /// The batches of each loader, before one was chosen.
    pub seen: BTreeMap<String, u64>,
    pub changed: Changed,
    pub turns: u32,
}

impl<'a> Session<'a> {
    pub fn new(run: Run, room: &'a Room, at_start: Free, interrupted: &'a AtomicBool) -> Self {
        Self {
            run,
            room,
            interrupted,
            at_start,
            ranks: Vec::new(),
            is_alone: true,
            current: None,
            last: Timed::default(),
            error: None,
            seen: BTreeMap::new(),
            changed: Changed::default(),
            turns: 0,
        }
    }

    pub fn ranks(&self) -> u32 {
        self.ranks.len() as u32
    }

    pub fn end(mut self) -> BTreeSet<PathBuf> {
        self.run.end()
    }

    /// Waits until the job has chosen its loader. `usual` is how long its start has taken before.
    pub fn loader(&mut self, usual: Option<Duration>) -> Result<Loader, Stop> {
        let silence = usual.map_or(START_UP, |usual| (START_AGAIN.0 + START_AGAIN.1 * usual).min(START_UP));
        loop {
            if let Some(Message::Chosen(loader)) = self.answer(Limits { deadline: None, silence }, None)? {
                self.changed = loader.changed.clone();
                (self.last.position, self.last.per_update) = (loader.position, 1);
                self.is_alone = loader.ranks == 1;
                return Ok(*loader);
            }
        }
    }

    /// `look_after` is when to measure memory, for a turn whose workers have gone by its end.
    pub fn turn(
        &mut self,
        mut turn: Turn,
        limits: Limits,
        look_after: Option<f64>,
    ) -> Result<Measured, Stop> {
        // Other ranks must have the order before they reach that batch. After whole epochs they wait for it.
        let are_waiting = (self.is_alone && self.ranks.len() == 1)
            || self.current.as_ref().is_some_and(|last| last.epochs > 0);
        turn.at = self.last.position + if are_waiting { 0 } else { 2 * self.last.per_update + 2 };
        for &rank in self.ranks.iter().rev() {
            self.run.send(rank, &Order::Turn(turn.clone()));
        }
        self.current = Some(turn);
        let (cpu, mut halfway) = (cpu_seconds(), Footprint::default());
        let mut look_at = look_after.map(|seconds| Instant::now() + Duration::from_secs_f64(seconds));
        let timed = loop {
            match self.answer(limits, look_at.take())? {
                Some(Message::Timed(timed)) => break timed,
                Some(_) => {}
                None => halfway = self.footprint(),
            }
        };
        let batches = timed.position.saturating_sub(self.last.position).max(1);
        let cpu_per_batch = (cpu_seconds() - cpu).max(0.0) / batches as f64;
        let footprint = std::cmp::max_by_key(halfway, self.footprint(), |footprint| footprint.total);
        (self.last, self.changed, self.turns) = (timed.clone(), timed.changed.clone(), self.turns + 1);
        log::debug!("{timed:?}, {footprint:?}, {cpu_per_batch:.4} CPU seconds a batch");
        Ok(Measured { timed, footprint, cpu_per_batch })
    }

    /// The inner error is the loader's exception, which the run survives.
    pub fn read(&mut self, read: Read, limits: Limits) -> Result<Result<Readings, String>, Stop> {
        self.run.send(self.ranks[0], &Order::Read(read));
        loop {
            match self.answer(limits, None)? {
                Some(Message::Read(readings)) => return Ok(Ok(readings)),
                Some(Message::Unread { reason }) => return Ok(Err(reason)),
                _ => {}
            }
        }
    }

    fn footprint(&self) -> Footprint {
        let trainers: Vec<_> = self.ranks.iter().map(|&rank| self.run.pid_of(rank)).collect();
        Footprint::now(&trainers, self.at_start.shared.saturating_sub(self.room.free().shared))
    }

    /// The leader's next answer, or `None` if `wake_at` comes first.
    fn answer(&mut self, limits: Limits, wake_at: Option<Instant>) -> Result<Option<Message>, Stop> {
        let mut heard = Instant::now();
        loop {
            let event = self.run.next()?;
            let now = Instant::now();
            if matches!(event, Some(Event::Said(..))) {
                heard = now;
            }
            if let Some(message) = event.map(|event| self.handle(event)).transpose()?.flatten() {
                return Ok(Some(message));
            }
            if self.interrupted.load(Ordering::Relaxed) {
                return Err(Stop::Interrupted);
            }
            self.watch_memory()?;
            if now - heard > limits.silence {
                return Err(Stop::Failed(format!("no batch came for {} s", limits.silence.as_secs())));
            }
            if limits.deadline.is_some_and(|deadline| now > deadline) {
                return Err(Stop::Late);
            }
            if wake_at.is_some_and(|wake_at| now > wake_at) {
                return Ok(None);
            }
        }
    }

    /// Ends a run that has left a twentieth or less of what was free at its start.
    fn watch_memory(&self) -> Result<(), Stop> {
        let free = self.room.free();
        let scarce = match () {
            () if free.memory < self.at_start.memory / 20 => "memory",
            () if free.shared < self.at_start.shared / 20 => "/dev/shm",
            () => return Ok(()),
        };
        Err(Stop::Failed(format!("it was ended before {scarce} ran out")))
    }

    fn handle(&mut self, event: Event) -> Result<Option<Message>, Stop> {
        let ended = |error| Err(Stop::Ended { error, after_skip: false });
        let failure = |status: std::process::ExitStatus| (!status.success()).then(|| status.to_string());
        let (peer, message) = match event {
            Event::Said(peer, message) => (peer, message),
            Event::Left(peer) if self.ranks.contains(&peer) => {
                return ended(self.run.status().and_then(failure));
            }
            Event::Left(_) => return Ok(None),
            Event::Ended(status) => {
                return ended(failure(status).map(|text| self.error.take().unwrap_or(text)));
            }
            Event::Stranger => {
                return Err(Stop::Fatal(anyhow::anyhow!(
                    "the command hands the job to another program, such as a scheduler, where its files cannot \
                     be guarded: put `feedscope try` inside that, as in `srun feedscope try -- python train.py`"
                )));
            }
        };
        match message {
            Message::Alive {} => {}
            Message::Seen { name, batches } => _ = self.seen.insert(name, batches),
            Message::NoLoader {} if self.seen.is_empty() => return Err(Stop::NoLoader),
            Message::NoLoader {} => {}
            Message::Misled {} => return Err(Stop::Misled),
            Message::Failed { reason } => return Err(Stop::Failed(reason)),
            Message::Ended { reason, .. } if !self.ranks.contains(&peer) => self.error = reason,
            Message::Ended { reason, has_skipped } => {
                return Err(Stop::Ended { error: reason, after_skip: has_skipped });
            }
            Message::Chosen(_) => {
                let leads = self.ranks.is_empty();
                self.ranks.push(peer);
                self.run.send(peer, &Order::Role { leads });
                if let Some(turn) = self.current.clone() {
                    self.run.send(peer, &Order::Turn(turn));
                }
                return Ok(leads.then_some(message));
            }
            Message::Timed(_) | Message::Read(_) | Message::Unread { .. } => return Ok(Some(message)),
        }
        Ok(None)
    }
}
