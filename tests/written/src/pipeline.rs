//! The profile of a DataLoader whose costs are chosen, on a machine with cores to spare.

use feedscope_profile::keys::{fact, number, text};
use feedscope_profile::{Class, Object, Reading, ThreadId, Wait};

use crate::{COMPOSE, FETCH, Job, MODEL, MS, NEXT, WORKER};

const LOADER: &str = "torch/utils/data/dataloader.py";

/// Times are in milliseconds, and for one batch.
#[derive(Debug, Clone, Copy)]
pub struct Pipeline {
    pub workers: usize,
    pub epochs: usize,
    pub batches: usize,
    pub persistent: bool,
    /// The trainer's own time.
    pub step: u64,
    /// The CPU time of the rows `Loader` and `Warp`.
    pub decode: u64,
    pub warp: u64,
    /// What a new worker takes to start.
    pub launch: u64,
}

impl Default for Pipeline {
    fn default() -> Self {
        Self {
            workers: 2,
            epochs: 1,
            batches: 120,
            persistent: false,
            step: 20,
            decode: 40,
            warp: 120,
            launch: 0,
        }
    }
}

/// What the job's own clock says, from its first batch to its last.
pub struct Truth {
    pub batches_per_second: f64,
    pub lost_share: f64,
}

impl Job {
    pub fn wait_until(&mut self, thread: ThreadId, time: u64, stack: &str) {
        if time > self.now(thread) {
            self.wait(thread, time - self.now(thread), Wait::Peer, stack);
        }
    }
}

impl Pipeline {
    pub fn play(&self) -> (Job, Truth) {
        let mut job = Job::new();
        job.fact(fact::CPUS, "64");
        job.fact(fact::EXACT_WAITS, "");
        let trainer = job.process(None);
        let class = job.builder.class(Class::default());
        let texts = [(text::DATASET.to_owned(), "Photos".to_owned())].into();
        let object =
            job.profile().objects.push(Object { thread: trainer, class, instance: 0, found: 0, texts });
        let read = |job: &mut Job, key: &str, value: usize| {
            let (time, name) = (job.now(trainer) * MS, job.builder.name(key));
            job.profile().readings.push(Reading { time, object, name, value: value as i64 });
        };
        for (key, value) in [(number::WORKERS, self.workers), (number::BATCH_SIZE, 8), (number::PREFETCH, 2)]
        {
            read(&mut job, key, value);
        }
        let (mut workers, mut arrivals) = (Vec::new(), Vec::new());
        for epoch in 0..self.epochs {
            job.run(trainer, 2, &format!("<module>@train.py;_get_iterator@{LOADER}"));
            if epoch == 0 || !self.persistent {
                workers = self.hire(&mut job, trainer, &workers);
            }
            read(&mut job, number::BATCHES, 0);
            // A worker is given a batch when the trainer takes the one that it made two before.
            let mut given = vec![job.now(trainer); 2 * self.workers];
            for batch in 0..self.batches {
                match workers.get(batch % self.workers.max(1)) {
                    Some(&worker) => {
                        job.wait_until(
                            worker,
                            given[batch],
                            &format!("{WORKER};get@multiprocessing/queues.py"),
                        );
                        self.make(&mut job, worker, FETCH);
                        job.wait_until(trainer, job.now(worker), NEXT);
                    }
                    None => self.make(
                        &mut job,
                        trainer,
                        &format!("{NEXT};fetch@torch/utils/data/_utils/fetch.py"),
                    ),
                }
                given.push(job.now(trainer));
                arrivals.push(job.now(trainer));
                read(&mut job, number::OUTSTANDING, (self.batches - 1 - batch).min(2 * self.workers));
                read(&mut job, number::BATCHES, batch + 1);
                job.wait(trainer, self.step, Wait::Sleep, &MODEL.replacen("train.py", "train.py+1", 1));
            }
        }
        job.profile().runs[feedscope_profile::RunId(0)].end = job.now(trainer) * MS;
        let (steps, time) =
            ((arrivals.len() - 1) as f64, (arrivals[arrivals.len() - 1] - arrivals[0]) as f64);
        (
            job,
            Truth {
                batches_per_second: 1e3 * steps / time,
                lost_share: 1.0 - steps * self.step as f64 / time,
            },
        )
    }

    /// Ends the `old` workers, and starts new ones.
    fn hire(&self, job: &mut Job, trainer: ThreadId, old: &[ThreadId]) -> Vec<ThreadId> {
        let now = job.now(trainer) * MS;
        old.iter().for_each(|&worker| job.profile().threads[worker].end = Some(now - MS));
        let worker = |_| {
            let worker = job.process(Some(trainer));
            job.clocks[worker.0 as usize] = now;
            job.profile().threads[worker].start = Some(now);
            job.run(worker, self.launch, &format!("{WORKER};_find_and_load@<frozen importlib._bootstrap>"));
            worker
        };
        (0..self.workers).map(worker).collect()
    }

    fn make(&self, job: &mut Job, thread: ThreadId, fetch: &str) {
        let item = format!("{fetch};__getitem__@mine.py=mine.Photos");
        job.run(thread, self.decode, &format!("{item};load@PIL/ImageFile.py;decode_mcu"));
        job.run(thread, self.warp, &format!("{item};{COMPOSE};__call__@mine.py+20=mine.Warp;remap"));
    }
}
