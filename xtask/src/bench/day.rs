//! Writes the recording of a long run on a large machine, from the stacks of a short real one.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::Path;

use anyhow::{Context, Result};
use feedscope_profile::keys::{fact, number, process};
use feedscope_profile::recording::{DATA_FILE, Writer};
use feedscope_profile::{
    EventKind, FrameKind, Mark, MarkKind, Marked, Object, Process, Profile, Reading, RunId, Sample,
    StackNode, Table, Thread, ThreadId, Wait,
};

const SECOND: u64 = 1_000_000_000;
const RANKS: usize = 8;
const WORKERS: usize = 16;
/// A second has so many samples of each worker, as at the last level of the default rate, and so many batches.
const SAMPLES: u64 = 5;
const BATCHES: u64 = 10;
const EPOCH_SECONDS: u64 = 600;

struct Chance(u64);

impl Chance {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (((self.0 >> 32) * limit as u64) >> 32) as usize
    }
}

/// The trainers, each with its workers and a copy of the real loader's settings.
fn cast(real: &Profile, profile: &mut Profile) -> Result<Vec<(ThreadId, Vec<ThreadId>)>> {
    let object = real.objects.values().next().context("the real recording has no loader")?;
    let mut start = |parent: Option<ThreadId>, rank: usize| {
        let pid = 1000 + profile.threads.len() as u32;
        let parent = parent.map(|thread| profile.threads[thread].process);
        let facts = [(process::RANK, rank.to_string()), (process::PYTHON, "3.11".into())]
            .map(|(key, it)| (key.into(), it));
        let process =
            profile.processes.push(Process { pid, parent, facts: facts.into(), ..Process::default() });
        profile.threads.push(Thread { process, tid: pid, ..Thread::default() })
    };
    let rank = |rank| {
        let trainer = start(None, rank);
        (trainer, (0..WORKERS).map(|_| start(Some(trainer), rank)).collect())
    };
    let ranks: Vec<_> = (0..RANKS).map(rank).collect();
    for (thread, _) in &ranks {
        let object = profile.objects.push(Object { thread: *thread, found: 0, ..object.clone() });
        for kind in [MarkKind::Batch, MarkKind::Optimizer] {
            let mark =
                real.marks.iter().find(|mark| mark.kind == kind).context("the real job lacks marks")?;
            let mut marked =
                Marked { process: profile.threads[*thread].process, ..real.marked[mark.source].clone() };
            marked.numbers.entry(number::WORKERS.into()).and_modify(|workers| *workers = WORKERS as i64);
            profile.marked.push(marked);
        }
        for it in &real.readings {
            let value = match real.names[it.name].as_str() {
                number::WORKERS => WORKERS as i64,
                number::BATCH_SIZE | number::PREFETCH => it.value,
                _ => continue,
            };
            profile.readings.push(Reading { time: 0, object, value, ..*it });
        }
    }
    Ok(ranks)
}

/// Writes so many `seconds` of 128 busy workers into `dir`. Returns the number of samples and of stack nodes.
///
/// New stacks keep coming, ever more rarely: their number grows with the 0.6th power of the samples.
pub fn write(real: &Profile, seconds: u64, dir: &Path) -> Result<(u64, usize)> {
    let (processes, threads, objects, samples, readings, marked, marks) = Default::default();
    let mut profile =
        Profile { processes, threads, objects, samples, readings, marked, marks, ..real.clone() };
    profile.runs[RunId(0)].counters.clear();
    profile.runs[RunId(0)].facts.insert(fact::CPUS.into(), "128".into());
    let ranks = cast(real, &mut profile)?;
    let under = |sample: &Sample, name: &str| {
        real.walk(sample.stack).any(|frame| real.function_of(frame).name.ends_with(name))
    };
    let kind = |sample: &Sample| real.events[sample.event].kind;
    let work: Vec<_> =
        real.samples.iter().filter(|it| kind(it) == EventKind::Cpu && under(it, "fetch")).collect();
    let find = |wait: Wait, name: &str| {
        real.samples
            .iter()
            .find(|it| kind(it) == EventKind::Wait(wait) && under(it, name))
            .context("the real job lacks a kind of wait")
    };
    let (queued, waiting) = (find(Wait::Core, "fetch")?, find(Wait::Peer, "_next_data")?);
    let model = real.samples.iter().find(|it| under(it, "backward")).context("the real job has no model")?;
    let stepping = &Sample { stack: model.stack, ..*waiting };
    let natives: Vec<_> = real
        .frames
        .iter()
        .map(|(id, _)| id)
        .filter(|&id| real.function_of(id).kind == FrameKind::Native)
        .collect();
    let batches =
        real.names.iter().find(|(_, name)| *name == number::BATCHES).context("no batch was counted")?.0;

    fs::create_dir_all(dir)?;
    let mut writer = Writer::new(BufWriter::new(File::create(dir.join(DATA_FILE))?))?;
    let (mut chance, mut count, mut grown) = (Chance(1), 0, 0);
    for second in 0..seconds {
        for tick in 0..SAMPLES {
            for &thread in ranks.iter().flat_map(|(_, workers)| workers) {
                let time = second * SECOND + tick * (SECOND / SAMPLES) + chance.below(20_000) as u64 * 10_000;
                let mut sample =
                    Sample { time, thread, weight: SECOND / SAMPLES, ..*work[chance.below(work.len())] };
                count += 1;
                if tick == 0 && f64::from(grown) < 12.0 * (count as f64).powf(0.6) {
                    grown += 1;
                    sample.stack = grow(
                        &mut profile.stacks,
                        &sample,
                        [0; 3].map(|_| natives[chance.below(natives.len())]),
                    );
                }
                profile.samples.push(sample);
                if chance.below(10) == 0 {
                    profile.samples.push(Sample { event: queued.event, weight: 10_000_000, ..sample });
                }
            }
        }
        for (batch, (index, (thread, _))) in
            (0..BATCHES).flat_map(|batch| ranks.iter().enumerate().map(move |it| (batch, it)))
        {
            let (time, wait) =
                (second * SECOND + batch * (SECOND / BATCHES), (5000 + chance.below(2000) as u64) * 10_000);
            profile.samples.push(Sample { time, thread: *thread, weight: wait, ..*waiting });
            profile.samples.push(Sample {
                time: time + wait,
                thread: *thread,
                weight: SECOND / BATCHES - wait,
                ..*stepping
            });
            let (object, value) =
                (feedscope_profile::Id::new(index), (second % EPOCH_SECONDS * BATCHES + batch + 1) as i64);
            profile.readings.push(Reading { time: time + wait, object, name: batches, value });
            let [loader, optimizer] = [0, 1].map(|kind| feedscope_profile::Id::new(2 * index + kind));
            let (start, end) = (time, time + SECOND / BATCHES);
            let mark = Mark { thread: *thread, calls: 1, ..Mark::default() };
            let (epoch, number) = ((second / EPOCH_SECONDS) as u32, value as u64 - 1);
            profile.marks.push(Mark {
                start,
                end: start + wait,
                inside: wait,
                source: loader,
                epoch,
                number,
                ..mark
            });
            let (kind, number) = (MarkKind::Optimizer, second * BATCHES + batch);
            profile.marks.push(Mark { start: end, end, source: optimizer, kind, number, ..mark });
        }
        let run = &mut profile.runs[RunId(0)];
        (run.end, run.finished) = ((second + 1) * SECOND, second + 1 == seconds);
        writer.flush(&mut profile)?;
    }
    Ok((count, profile.stacks.len()))
}

fn grow(
    stacks: &mut Table<feedscope_profile::StackId, StackNode>,
    sample: &Sample,
    frames: [feedscope_profile::FrameId; 3],
) -> feedscope_profile::StackId {
    frames
        .into_iter()
        .fold(sample.stack, |parent, frame| stacks.push(StackNode { parent: Some(parent), frame }))
}
