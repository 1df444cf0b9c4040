//! What each finding saw, and which advice it gets. The words of causes that rules know are in the rules.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use feedscope_analysis::{
    Culprit, Diagnosis, Finding, Loader, Needless, Passing, Pattern, ProcessMemory, Site, Topic,
};
use feedscope_attribute::{Cause, Row, Setting, TimeKind};
use feedscope_profile::FunctionId;

use super::advice::{ADVICE, Advice, Template, fill};
use super::{ceiling, cores, counted, loader_advice, needless, row_name, share};
use crate::names::{file_name, package};
use crate::units::{bytes, duration, mebibytes};
use crate::{Naming, Scope};

/// The cause that a framework's own cache cures.
const DECODING: &str = "decoding";

static TITLES: LazyLock<BTreeMap<String, String>> =
    LazyLock::new(|| toml::from_str(include_str!("titles.toml")).expect("titles.toml holds texts"));

/// What a finding says to do, in a few words.
pub(crate) fn action(topic: &Topic) -> String {
    let title = match topic {
        _ if !topic.has_cure() => return "No cure is known".into(),
        Topic::Known(cause) => cause.title.as_ref(),
        _ => TITLES.get(topic.id()),
    };
    title.cloned().unwrap_or_else(|| format!("Fix {}", topic.id()))
}

/// A finding's evidence and its advice.
pub(crate) fn words(scope: &Scope, diagnosis: &Diagnosis, finding: &Finding) -> (String, Advice) {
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

type Words = (String, Advice);

impl Case<'_> {
    fn row(&self) -> &str {
        match self.finding.row {
            Some(row) if self.scope.attribution.rows[row].name == Row::LOADER => "The dataset's own code",
            Some(row) => row_name(self.scope.attribution, row),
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

    /// Advice that says that no cure is known, with the finding's line and the most that one could gain.
    fn uncured(&self, advice: &Template) -> Advice {
        let most = ceiling(self.finding.max_gain)
            .map(|most| format!("Without this cost, the job would be at most {most} as fast."));
        let most = most.unwrap_or("This recording cannot tell what one would gain.".into());
        advice.with(&[("where", &self.place()), ("ceiling", &most)])
    }

    fn passing(&self, seconds: Option<f64>, cure: Option<Passing>) -> Words {
        let Loader { contents, settings, .. } = self.loader;
        let batch = contents.as_ref().map(|batch| {
            let (size, arrays) = (bytes(batch.bytes as f64), counted(batch.arrays as usize, "array"));
            format!(" A batch has {size} in {arrays} ({}).", needless::layout(batch)).replace(" ()", "")
        });
        // Pinning copies a view out of its storage, before the probe sees it.
        let pins = settings.as_ref().is_some_and(|settings| settings.pin_memory == Some(true));
        let advice = match cure {
            None => self.uncured(&ADVICE.no_cure),
            Some(_)
                if !loader_advice::is_torch(self.loader)
                    && (contents.is_none() || cure == Some(Passing::FewerArrays)) =>
            {
                ADVICE.fewer_objects.text()
            }
            Some(Passing::FewerBytes) => ADVICE.fewer_bytes.text(),
            Some(Passing::FewerArrays) => ADVICE.fewer_tensors.text(),
        };
        let may_be_views = loader_advice::is_torch(self.loader)
            && (pins || contents.is_none())
            && cure != Some(Passing::FewerArrays);
        (
            format!(
                "Passing batches to the trainer took {}{}.{}",
                self.part(),
                each(seconds, " of CPU"),
                batch.unwrap_or_default()
            ),
            advice.then(may_be_views.then(|| ADVICE.clone_views.text())),
        )
    }

    fn words(&self) -> Words {
        let Loader { times: clock, worker_use, cpus, settings, .. } = self.loader;
        let (percent, part, row, place) = (share(self.finding.share), self.part(), self.row(), self.place());
        let workers = self.workers();
        match &self.finding.topic {
            Topic::Known(cause) => self.known(cause),
            Topic::Needless(sign) => needless::finding(sign, self.loader, &part, &place),
            Topic::TooFewWorkers { workers: count, persistent } => (
                match clock.workers {
                    0 if self.finding.is_to_be_tried() => format!(
                        "The trainer makes its own batches, which takes {percent} of its time. Workers may help, but \
                         starting them and passing batches could cost as much. So measure the gain before you keep them."
                    ),
                    0 => format!("The trainer makes its own batches, which takes {percent} of its time."),
                    _ if loader_advice::present_workers(self.loader) == 0 => format!(
                        "The loader has no workers, and the one thread that runs it had work {} of the time.",
                        share(worker_use.busy)
                    ),
                    count if let Some(stage) = worker_use.stage => {
                        let (stage, items) =
                            (row_name(self.scope.attribution, stage), counted(count, "item"));
                        format!("The stage {stage} takes {items} at a time, and could take more.")
                    }
                    _ => format!(
                        "{workers} had work {} of the time, and more could run.",
                        share(worker_use.busy)
                    ),
                },
                loader_advice::more_workers(self.loader, *count)
                    .then(persistent.then(|| loader_advice::keep_workers(self.loader))),
            ),
            Topic::NoPrefetch { workers } => (
                format!(
                    "No batch is made while the trainer runs its step, so it waits {percent} of the time.{}",
                    self.loader
                        .library_site
                        .as_ref()
                        .filter(|_| self.loader.sign.is_some())
                        .map(|site| in_a_library("loop", site))
                        .unwrap_or_default()
                ),
                loader_advice::work_ahead(self.loader, *workers),
            ),
            Topic::ShortQueue { burst, prefetch } => (
                format!(
                    "The trainer takes {burst} batches in a row before it steps on them, which is more than the queue \
                     holds. So it waits {percent} of the time, while {workers} had work {} of it.",
                    share(worker_use.busy)
                ),
                loader_advice::deeper_queue(self.loader, *prefetch).unwrap_or_default(),
            ),
            Topic::TooFewShards => (
                format!("{} of {workers} had no data for most of the time.", worker_use.exhausted),
                ADVICE.more_shards.with(&[("count", &clock.workers.to_string())]),
            ),
            Topic::Gil { workers, in_step } => {
                let threads = counted(clock.workers, "worker thread");
                let evidence = match in_step {
                    true => format!(
                        "The step waited for the GIL {percent} of the time, beside {threads}. Most of that work is under {place}."
                    ),
                    false => format!(
                        "{threads} waited for the GIL {percent} of their working time. Most of their work is under {place}."
                    ),
                };
                (evidence, loader_advice::escape_the_gil(self.loader, *workers))
            }
            Topic::WorkerRestarts => (
                format!(
                    "Workers were started {} times. That, and the wait for each first batch, took {percent} of the time.",
                    worker_use.waves
                ),
                loader_advice::keep_workers(self.loader),
            ),
            Topic::ShortEpochs { batches, prefetch } => (
                match clock.batches_per_second {
                    Some(_) => format!(
                        "Each of {} epochs has about {batches:.0} batches, and starts with an empty queue. That took {percent} of the time.",
                        clock.epochs
                    ),
                    None => format!(
                        "Each of at least {} epochs starts with an empty queue. That took {percent} of the time.",
                        clock.epochs
                    ),
                },
                loader_advice::one_pass(self.loader)
                    .then(prefetch.and_then(|prefetch| loader_advice::deeper_queue(self.loader, prefetch))),
            ),
            Topic::NewIterator => (
                format!(
                    "A new iterator was made {} times, and gave one batch each time. That took {percent} of the time.",
                    clock.epochs
                ),
                ADVICE.one_iterator.text(),
            ),
            Topic::OrderedDelivery { unordered, prefetch } => (
                format!(
                    "{workers} stood idle {percent} of the time, while the trainer waited behind slow batches."
                ),
                Advice::default().then(loader_advice::deeper_queue(self.loader, *prefetch)).then(
                    unordered.then(|| {
                        ADVICE.unordered.with(&[(
                            "unordered",
                            &loader_advice::typed(self.loader, Setting::InOrder, "False"),
                        )])
                    }),
                ),
            ),
            Topic::LimitedCpus { cores: all } => self.limited(*all),
            Topic::BusyMachine { used } => (
                format!(
                    "Workers waited for a core {percent} of their working time, while the job got only {used:.1} of its {}.",
                    cores(cpus.usable().unwrap_or(0.0))
                ),
                ADVICE.free_the_machine.text(),
            ),
            Topic::CompetingPools { pools, spinning } => self.competing(pools, *spinning),
            Topic::SlowSampler { own: false } => {
                (format!("A library's sampler took {part}. {}", self.facts()), self.uncured(&ADVICE.no_cure))
            }
            Topic::SlowSampler { own: true } => (
                format!(
                    "The sampler took {part}. The trainer runs it, so workers cannot help. {}",
                    self.facts()
                ),
                ADVICE.sample_less_often.with(&[("where", &place)]),
            ),
            Topic::HugeSampler { seconds } => (
                format!(
                    "The sampler took {} at the start of each epoch, before any worker had an index.",
                    duration(*seconds)
                ),
                loader_advice::lazy_sampler(self.loader),
            ),
            Topic::BatchTransfer { seconds, cure } => self.passing(*seconds, *cure),
            Topic::SlowStorage => (
                format!("Waiting for files, pipes or sockets took {part}, mostly under {place}."),
                ADVICE.local_storage.text(),
            ),
            Topic::AllocatorChurn { unseen, in_threads } => (
                match unseen {
                    true => format!(
                        "The kernel took {part}, mostly under {place}. Its functions could not be seen, but there that \
                         usually means page faults; record --memory would tell."
                    ),
                    false => format!(
                        "Getting fresh pages from the kernel and giving them back took {part}, mostly under {place}."
                    ),
                },
                ADVICE.keep_freed_memory.with(&[("variables", &allocator_settings(*in_threads).join(" "))]),
            ),
            Topic::LateShrink { shrink } => (
                format!("{row} took {part}, and runs before {shrink}."),
                ADVICE.shrink_first.with(&[("row", row), ("shrink", shrink)]),
            ),
            Topic::CostlyStep => {
                (format!("{row} took {part}. {}", self.facts()), self.uncured(&ADVICE.no_cure))
            }
            Topic::BlockedStep => (
                format!("{row} slept or waited for a lock for {part}, mostly under {place}."),
                self.uncured(&ADVICE.find_the_wait),
            ),
            Topic::SpreadCost { steps } => (
                format!("None of {steps} steps stands out: the costliest, {row}, took {part}."),
                self.uncured(&ADVICE.no_cure),
            ),
            Topic::InLoop { workers: count } => (
                format!(
                    "The training loop itself runs {} on the CPU, for {percent} of its time.",
                    self.in_loop()
                ),
                loader_advice::move_to_workers(self.loader, &place, *count),
            ),
            Topic::Overhead { seconds } => (
                format!(
                    "Asking for batches and passing them on took {part}{}. More workers do not shorten that.",
                    each(*seconds, "")
                ),
                match settings
                    .as_ref()
                    .and_then(|settings| settings.batch_size)
                    .filter(|_| loader_advice::is_torch(self.loader))
                {
                    Some(size) => ADVICE.fetch_two_batches.with(&[
                        ("size", &size.to_string()),
                        ("double", &size.saturating_mul(2).to_string()),
                    ]),
                    None => ADVICE.pass_batches_together.text(),
                },
            ),
            Topic::UnexplainedWait => (
                format!(
                    "The trainer waited {percent} of its time at {place}, and no work that was recorded accounts for it."
                ),
                self.uncured(&ADVICE.record_the_source),
            ),
            Topic::Gpu(topic) => super::gpu::finding(*topic, self.finding, self.loader, self.scope.profile),
            Topic::Memory { .. } => Default::default(),
        }
    }

    /// The step that the loop runs, or its function where it has no row.
    fn in_loop(&self) -> String {
        let row = self.finding.row.map(|row| &self.scope.attribution.rows[row]);
        let named = row.is_some_and(|row| row.preprocessing && row.name != Row::LOADER);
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
                format!(
                    "The job's cgroup allows {} and was throttled for {} of the run. {queued}.",
                    cores(quota),
                    share(cpus.throttled)
                ),
                ADVICE.raise_quota.with(&[("cores", &cores(cpus.online.unwrap_or(all)))]),
            ),
            None => (
                format!(
                    "The job may run on only {} of {}, and {queued}.",
                    cpus.affinity.unwrap_or(0.0),
                    cores(cpus.online.unwrap_or(all))
                ),
                ADVICE.widen_affinity.text(),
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
            ADVICE.one_thread_each.with(&[("settings", &settings.join("; "))]),
        )
    }

    /// A rule's texts, with their placeholders filled.
    fn known(&self, cause: &Cause) -> Words {
        let batch_size = self.loader.settings.as_ref().and_then(|settings| settings.batch_size);
        let function = self.name(self.finding.native.or(self.finding.python));
        let caller = self.finding.caller.as_ref().map(|site| in_a_library("call", site));
        let values: [(&str, &str); 8] = [
            ("caller", &caller.unwrap_or_default()),
            ("share", &share(self.finding.share)),
            ("row", self.row()),
            ("where", &self.place()),
            ("whole", self.whole()),
            ("function", function.as_deref().unwrap_or("code that was not seen")),
            ("workers", &self.loader.times.workers.to_string()),
            ("batch_size", &batch_size.map_or("batch_size".into(), |size| size.to_string())),
        ];
        let advice = Advice::of_cause(cause, loader_advice::is_stream(self.loader), &values);
        let cache = loader_advice::cache_setting(self.loader).filter(|_| cause.id == DECODING);
        (fill(&cause.evidence, &values), cache.unwrap_or(advice))
    }
}

/// The time for each batch, as the end of a sentence.
fn each(seconds: Option<f64>, what: &str) -> String {
    seconds.map(|seconds| format!(": {}{what} for each", duration(seconds))).unwrap_or_default()
}

fn growth(worst: &ProcessMemory, pattern: Pattern, others: usize) -> Words {
    let (what, advice) = match pattern {
        Pattern::CopyOnWrite => {
            ("steadily copied pages that it shared with its parent", &ADVICE.pack_objects)
        }
        _ => ("grew steadily", &ADVICE.find_the_leak),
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
    (evidence, advice.text())
}

/// The variables with which glibc keeps freed memory. MALLOC_MMAP_THRESHOLD_ cannot be raised above 32 MiB, and so would
/// not help with larger blocks. Other threads than the main one have arenas that obey neither of the first two.
pub(super) fn allocator_settings(in_threads: bool) -> Vec<&'static str> {
    let mut settings = vec!["MALLOC_MMAP_MAX_=0", "MALLOC_TRIM_THRESHOLD_=4294967296"];
    settings.extend(in_threads.then_some("MALLOC_ARENA_MAX=1"));
    settings
}

/// What the finding's gain takes for granted, and no recording shows.
pub(crate) fn provided(diagnosis: &Diagnosis, finding: &Finding) -> Option<String> {
    match &finding.topic {
        Topic::Known(cause) => cause.provided.clone(),
        Topic::AllocatorChurn { .. } => Some("the pages are not those of a mapped file".into()),
        Topic::SlowStorage => Some("the files are not on one now".into()),
        Topic::Needless(Needless::PythonLoop { .. }) => Some("no round needs the result of another".into()),
        Topic::Needless(Needless::CallPerItem { .. }) => {
            Some("the library takes many indices at once".into())
        }
        Topic::NoPrefetch { workers: 1 } => {
            let loader = diagnosis.loader(finding.loader.as_deref()).ok()?;
            let is_first_thread = loader.times.workers == 0 && !loader.owner.has_operators();
            is_first_thread.then(|| "its native calls free the GIL".into())
        }
        _ => None,
    }
}

/// A further sentence, where the `part` of the job that advice would change stands at a library's `site`.
fn in_a_library(part: &str, Site { file, line }: &Site) -> String {
    format!(" The {part} is not in your code, but in {}, at {}:{line}.", package(file), file_name(file))
}
