//! What each finding saw, and what to type. The words of causes that rules know are in the rules.

use feedscope_analysis::{Culprit, Diagnosis, Finding, Loader, Pattern, ProcessMemory, Site, Topic};
use feedscope_attribute::{Row, TimeKind};
use feedscope_profile::FunctionId;

use super::{cores, counted, share, step, times, worker_setting};
use crate::units::{duration, mebibytes};
use crate::{Naming, Scope};

/// A finding's evidence and its advice.
pub(crate) fn words(scope: &Scope, diagnosis: &Diagnosis, finding: &Finding) -> (String, String) {
    if let Topic::Memory { pattern, process, others } = finding.topic {
        return growth(&diagnosis.memory.processes[process], pattern, others);
    }
    let Ok(loader) = diagnosis.loader(finding.loader.as_deref()) else { return Default::default() };
    let (evidence, advice) = Case { scope, finding, loader }.words();
    let trainer = &diagnosis.trainers[0];
    let rank = trainer.rank.filter(|_| diagnosis.trainers.len() > 1).map(|rank| format!("Rank {rank}: "));
    let which = (trainer.loaders.len() > 1).then(|| format!("{}: ", loader.name));
    (rank.into_iter().chain(which).chain([evidence]).collect(), advice)
}

struct Case<'a> {
    scope: &'a Scope<'a>,
    finding: &'a Finding,
    loader: &'a Loader,
}

type Words = (String, String);

impl Case<'_> {
    fn row(&self) -> &str {
        match self.finding.row {
            Some(row) if self.scope.attribution.rows[row].name == Row::LOADER => "The dataset's own code",
            Some(row) => step(self.scope.attribution, row),
            None => "The loader",
        }
    }

    fn place(&self) -> String {
        self.finding.site.as_ref().map_or("the loader".into(), Site::short)
    }

    fn whole(&self) -> &str {
        if self.finding.in_step { "the trainer's time" } else { "the loader's work" }
    }

    /// The cause's share, and of what.
    fn part(&self) -> String {
        format!("{} of {}", share(self.finding.share), self.whole())
    }

    fn workers(&self) -> String {
        counted(self.loader.times.workers, "worker")
    }

    fn name(&self, function: Option<FunctionId>) -> Option<String> {
        function.map(|id| Naming::Short.function(&self.scope.profile.functions[id]))
    }

    /// What is true of any cost: its line, its functions, and its kind of time.
    fn facts(&self) -> String {
        let kind = self.finding.kind.and_then(|kind| match kind {
            TimeKind::Interpreter => Some("in Python's interpreter"),
            TimeKind::Native => Some("computing in native code"),
            TimeKind::Copy => Some("copying memory"),
            TimeKind::Allocation | TimeKind::PageFault => Some("getting and freeing memory"),
            TimeKind::Kernel => Some("in the kernel"),
            TimeKind::Gc => Some("collecting garbage"),
            TimeKind::Spin => Some("spinning"),
            TimeKind::Unknown => None,
        });
        let functions: Vec<_> =
            [self.finding.python, self.finding.native].into_iter().filter_map(|id| self.name(id)).collect();
        let within = if functions.is_empty() {
            String::new()
        } else {
            format!(", in {}", functions.join(" and its native "))
        };
        let kind = kind.map(|kind| format!(" Its CPU time is mostly spent {kind}.")).unwrap_or_default();
        format!("The largest part is under {}{within}.{kind}", self.place())
    }

    /// What halving `what` would gain, and ending it if that is clearly more.
    fn halving(&self, what: &str) -> String {
        let half = self.finding.speedup.unwrap_or(1.0);
        let all = self
            .finding
            .max_gain
            .map(|gain| 1.0 / (1.0 - gain))
            .filter(|all| (1.05 * half..20.0).contains(all));
        let all = all.map(|all| format!(", and removing it {}", times(all))).unwrap_or_default();
        format!("Halving {what} would make the job {} as fast{all}.", times(half))
    }

    fn with_workers(&self, count: usize) -> String {
        let now = self.loader.times.workers;
        match worker_setting(self.loader) {
            Some(setting) => format!("{setting}={count} where it has {now} now"),
            None => format!("{} where it has {now} now", counted(count, "worker")),
        }
    }

    fn words(&self) -> Words {
        let Loader { times: clock, workforce, cpus, settings, .. } = self.loader;
        let (percent, part, row, place) = (share(self.finding.share), self.part(), self.row(), self.place());
        let (workers, is_torch) =
            (self.workers(), self.loader.kind.as_ref().is_some_and(|it| it.name == "DataLoader"));
        match &self.finding.topic {
            Topic::Known(cause) => (self.fill(&cause.evidence), self.fill(&cause.advice)),
            Topic::TooFewWorkers { workers: count } => (
                match clock.workers {
                    0 => format!("The trainer makes its own batches, which takes {percent} of its time."),
                    _ => format!("{workers} had work {} of the time, and more could run.", share(workforce.busy)),
                },
                format!("Give the loader {}.", self.with_workers(*count)),
            ),
            Topic::NoPrefetch { workers } => (
                format!("No batch is made while the trainer runs its step, so it waits {percent} of the time."),
                match (clock.workers, workers) {
                    (0, 1) => "Make batches ahead: fill a queue.Queue(maxsize=2) from a thread, and take them from there.".into(),
                    (0, _) => format!("Make batches ahead in {workers} processes, as DataLoader(dataset, num_workers={workers}) does."),
                    _ => "Submit the next batch to the workers before the step, and take its result after.".into(),
                },
            ),
            Topic::TooFewShards => (
                format!("{} of {workers} had no data for most of the time.", workforce.exhausted),
                format!("Split the data into {} shards of equal size, or a multiple of that, so that each worker gets one.", clock.workers),
            ),
            Topic::Gil => (
                format!("{} waited for the GIL {percent} of their working time.", counted(clock.workers, "worker thread")),
                format!("Use processes, as ProcessPoolExecutor({0}) or DataLoader(num_workers={0}) do, or leave the work of {place} to a library that releases the GIL.", clock.workers),
            ),
            Topic::WorkerRestarts => (
                format!("Workers were started {} times. That, and the wait for each first batch, took {percent} of the time.", workforce.waves),
                match settings.as_ref().and_then(|it| it.persistent_workers) {
                    Some(true) => "Build the DataLoader once, outside the loop over epochs, so that its persistent workers live on.",
                    _ if is_torch => "Pass persistent_workers=True to the DataLoader, and build it once, outside the loop over epochs.",
                    _ => "Start the workers once, outside the loop over epochs.",
                }
                .into(),
            ),
            Topic::ShortEpochs { batches } => (
                format!("Each of {} epochs has about {batches:.0} batches, and starts with an empty queue. That took {percent} of the time.", clock.epochs),
                match is_torch {
                    true => "Chain the epochs into one pass: sampler=RandomSampler(dataset, num_samples=epochs * len(dataset)).",
                    false => "Chain the epochs into one pass, by repeating the data inside the loader.",
                }
                .into(),
            ),
            Topic::NewIterator => (
                format!("A new iterator was made {} times, and gave one batch each time. That took {percent} of the time.", clock.epochs),
                "Call batches = iter(loader) once before the loop, and next(batches) in it.".into(),
            ),
            Topic::OrderedDelivery { unordered, prefetch } => (
                format!("{workers} stood idle {percent} of the time, while the trainer waited behind slow batches."),
                match unordered {
                    true => "Pass in_order=False to the DataLoader, if the order of batches may vary.".into(),
                    false => format!("Pass prefetch_factor={prefetch}, or spread the slow items evenly over the batches."),
                },
            ),
            Topic::LimitedCpus { cores: all } => self.limited(*all),
            Topic::BusyMachine { used } => (
                format!("Workers waited for a core {percent} of their working time, while the job got only {used:.1} of its {}.", cores(cpus.usable().unwrap_or(0.0))),
                "Other processes take the CPUs: find them with top, or give the job cores of its own.".into(),
            ),
            Topic::CompetingPools { pools, spinning } => self.competing(pools, *spinning),
            Topic::SlowSampler => (
                format!("The sampler took {part}. The trainer runs it, so workers cannot help. {}", self.facts()),
                format!("Do the work of {place} once for an epoch, or for many batches in one vectorised call, and yield from the result."),
            ),
            Topic::HugeSampler { seconds } => (
                format!("The sampler took {} at the start of each epoch, before any worker had an index.", duration(*seconds)),
                "Draw indices as they are needed: sampler=RandomSampler(dataset, replacement=True) does, in place of shuffling all.".into(),
            ),
            Topic::BatchTransfer { seconds, copying } => (
                format!("Passing batches to the trainer took {part}{}.", each(*seconds, " of CPU")),
                match (copying, seconds) {
                    _ if !is_torch => "Each batch is pickled through a pipe. Return a few arrays rather than many small objects, and keep pictures as uint8.",
                    (true, _) => "Send fewer bytes: keep pictures as uint8, and convert them after they have crossed.",
                    (false, Some(_)) => "Return fewer, larger tensors: torch.stack or torch.cat them in collate_fn. Each crosses as a file of its own.",
                    (false, None) => "Each tensor crosses as a file of its own. If a batch has many, torch.stack them in collate_fn; if not, raise batch_size.",
                }
                .into(),
            ),
            Topic::SlowStorage => (
                format!("Waiting for files, pipes or sockets took {part}, mostly under {place}."),
                "Copy the data to a local disk, or pack small files into shards that are read from start to end.".into(),
            ),
            Topic::AllocatorChurn { unseen } => (
                match unseen {
                    true => format!(
                        "The kernel took {part}, mostly under {place}. Its functions could not be seen, but there that \
                         usually means page faults; record --memory would tell."
                    ),
                    false => format!("Getting fresh pages from the kernel and giving them back took {part}, mostly under {place}."),
                },
                // MALLOC_MMAP_THRESHOLD_ cannot be raised above 32 MiB, and so would not help with larger blocks.
                "Reuse the buffers, or have the allocator keep freed memory: run with MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4294967296.".into(),
            ),
            Topic::LateShrink { shrink } => (
                format!("{row} took {part}, and runs before {shrink}."),
                format!("If {shrink} makes the data smaller, put it first; the result may differ a little. {}", self.halving("that time")),
            ),
            Topic::CostlyStep => (format!("{row} took {part}. {}", self.facts()), self.halving("that time")),
            Topic::BlockedStep => (
                format!("{row} slept or waited for a lock for {part}, mostly under {place}."),
                format!("No faster CPU shortens that: look at what {place} waits for. {}", self.halving("the wait")),
            ),
            Topic::SpreadCost { steps } => (
                format!("None of {steps} steps stands out: the costliest, {row}, took {part}."),
                format!("Tuning one gains little. Drop some, apply them to whole batches, or add cores. {}", self.halving("their total")),
            ),
            Topic::InLoop { workers: count } => (
                format!("The training loop itself runs {} on the CPU, for {percent} of its time.", self.in_loop()),
                match *count == clock.workers {
                    true => format!("Move {place} into the dataset or collate_fn, where the workers run it beside the step."),
                    false => format!("Move {place} into the dataset or collate_fn, and give the loader {}.", self.with_workers(*count)),
                },
            ),
            Topic::Overhead { seconds } => (
                format!("Asking for batches and passing them on took {part}{}. More workers do not shorten that.", each(*seconds, "")),
                match settings.as_ref().and_then(|it| it.batch_size) {
                    Some(size) => format!("Larger batches need less of it for each item: pass batch_size={} where it is {size} now.", size.saturating_mul(2)),
                    None => format!("Larger batches need less of it for each item. {}", self.halving("it")),
                },
            ),
            Topic::UnexplainedWait => (
                format!("The trainer waited {percent} of its time at {place}, and no work that was recorded accounts for it."),
                format!("If another program makes the batches, record that too; else see report --by line. {}", self.halving("the wait")),
            ),
            Topic::Gpu(topic) => super::gpu::finding(*topic, self.finding, self.loader),
            Topic::Memory { .. } => Default::default(),
        }
    }

    /// The step that the loop runs, or its function where it has no row.
    fn in_loop(&self) -> String {
        let named = self.finding.row.is_some_and(|row| self.scope.attribution.rows[row].preprocessing);
        self.name(self.finding.native.or(self.finding.python))
            .filter(|_| !named)
            .unwrap_or_else(|| self.row().to_owned())
    }

    /// `all` is the job's part of the machine.
    fn limited(&self, all: f64) -> Words {
        let cpus = &self.loader.cpus;
        let queued = format!(
            "{} waited for a core {} of their working time",
            self.workers(),
            share(self.finding.share)
        );
        match cpus.quota.filter(|quota| cpus.affinity.is_none_or(|mask| *quota < mask)) {
            Some(quota) => (
                format!("The job's cgroup allows {} and was throttled for {} of the run. {queued}.", cores(quota), share(cpus.throttled)),
                format!("Raise the CPU limit to {}: docker's --cpus, or resources.limits.cpu in Kubernetes.", cores(cpus.online.unwrap_or(all))),
            ),
            None => (
                format!("The job may run on only {} of {}, and {queued}.", cpus.affinity.unwrap_or(0.0), cores(cpus.online.unwrap_or(all))),
                "Widen the CPU affinity: look at taskset, the launcher's binding (--cpus-per-task, --cpu-bind), \
                 OMP_PROC_BIND and KMP_AFFINITY, which workers inherit.".into(),
            ),
        }
    }

    fn competing(&self, pools: &[(String, Option<String>)], spinning: f64) -> Words {
        let names: Vec<_> = pools.iter().map(|(name, _)| name.as_str()).collect();
        let setting = |(name, it): &(String, Option<String>)| {
            it.clone().unwrap_or_else(|| format!("the thread setting of {name}"))
        };
        let settings: Vec<_> = pools.iter().map(setting).collect();
        let (part, workers) = (share(self.finding.share), self.workers());
        (
            format!(
                "Pool threads ({}) took {part} of the CPU time beside {workers}, and {} of all was spinning.",
                names.join(", "),
                share(spinning)
            ),
            format!("Give each library one thread where it runs beside workers: {}.", settings.join("; ")),
        )
    }

    /// A rule's text with its placeholders filled, in one pass so that the job's names stay as they are.
    fn fill(&self, text: &str) -> String {
        let batch_size = self.loader.settings.as_ref().and_then(|it| it.batch_size);
        let value = |name: &str| match name {
            "share" => Some(share(self.finding.share)),
            "row" => Some(self.row().to_owned()),
            "where" => Some(self.place()),
            "whole" => Some(self.whole().to_owned()),
            "function" => Some(
                self.name(self.finding.native.or(self.finding.python))
                    .unwrap_or("code that was not seen".into()),
            ),
            "workers" => Some(self.loader.times.workers.to_string()),
            "batch_size" => Some(batch_size.map_or("batch_size".into(), |size| size.to_string())),
            _ => None,
        };
        let mut parts = text.split('{');
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |out, part| {
            match part.split_once('}').and_then(|(name, rest)| Some(value(name)? + rest)) {
                Some(filled) => out + &filled,
                None => out + "{" + part,
            }
        })
    }
}

/// The time for each batch, as the end of a sentence.
fn each(seconds: Option<f64>, what: &str) -> String {
    seconds.map(|seconds| format!(": {}{what} for each", duration(seconds))).unwrap_or_default()
}

fn growth(worst: &ProcessMemory, pattern: Pattern, others: usize) -> Words {
    let (what, advice) = match pattern {
        Pattern::CopyOnWrite => (
            "steadily copied pages that it shared with its parent",
            "Reading a Python object writes its reference count, so each forked worker copies what it reads. Keep \
             large lists in a NumPy array, a tensor or an Arrow table. The growth ends once every page is copied.",
        ),
        _ => (
            "grew steadily",
            "Find what keeps the memory that this code fills: a list, a cache without a bound, or a tensor that \
             still holds its graph.",
        ),
    };
    let who = if worst.role == "other" { "process" } else { &worst.role };
    let rate = mebibytes(worst.growth_bytes_per_minute);
    let mut evidence = format!("The {who} with pid {} {what}: {rate} a minute", worst.pid);
    if let Some(bytes) = worst.growth_bytes_per_batch {
        evidence += &format!(", or {} a batch", mebibytes(bytes));
    }
    evidence += &if others == 0 { ".".to_owned() } else { format!(", as did {others} more.") };
    if let Some(Culprit { row, place, .. }) = &worst.culprit {
        evidence += &format!(" The page faults that best match this are under {row}, in {place}.");
    }
    (evidence, advice.to_owned())
}
