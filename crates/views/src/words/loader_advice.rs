//! Fits advice on a loader's workers, epochs and sampler to what the recording shows of that loader.

use feedscope_analysis::{Loader, Settings};
use feedscope_attribute::{Framework, Setting};

use super::advice::{ADVICE, Advice};
use super::{counted, worker_setting};

/// How a loader gets its items.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    /// It is a DataLoader that hands each index to one worker.
    Indexed,
    /// Each worker would run an IterableDataset by itself.
    Stream,
    /// It is a DataLoader whose sampler was not read.
    Unread,
    /// It is another library's loader, or the job's own.
    Other,
}

fn sampler(loader: &Loader) -> Option<&str> {
    loader.owner.settings.as_ref()?.sampler.as_deref()
}

pub(super) fn is_torch(loader: &Loader) -> bool {
    loader.owner.kind.as_ref().is_some_and(|kind| kind.is_torch())
}

fn access(loader: &Loader) -> Access {
    match sampler(loader) {
        _ if loader.owner.kind.as_ref().is_some_and(|kind| kind.streams) => Access::Stream,
        _ if !is_torch(loader) => Access::Other,
        Some(Settings::SAMPLER_OF_STREAMS) => Access::Stream,
        Some(_) => Access::Indexed,
        None => Access::Unread,
    }
}

pub(super) fn has_indices(loader: &Loader) -> bool {
    access(loader) == Access::Indexed
}

pub(super) fn is_stream(loader: &Loader) -> bool {
    access(loader) == Access::Stream
}

/// The workers that `loader` was given. A thread that runs a DataLoader without workers is none of its own.
pub(crate) fn present_workers(loader: &Loader) -> usize {
    let set = loader.owner.settings.as_ref().and_then(|settings| settings.num_workers);
    let is_run_by_thread = set == Some(0) && (is_torch(loader) || sampler(loader).is_some());
    if is_run_by_thread { 0 } else { loader.times.workers }
}

fn own_words(loader: &Loader, setting: Setting, value: &str) -> Option<String> {
    loader.owner.framework?.typed(setting, value, loader.times.purpose).map(|text| format!("`{text}`"))
}

/// A DataLoader's `setting` in the words of the framework around it, or else in PyTorch's.
pub(super) fn typed(loader: &Loader, setting: Setting, value: &str) -> String {
    let pytorchs = || Some(format!("`{}`", Framework::of("DataLoader", &[])?.typed(setting, value, None)?));
    own_words(loader, setting, value).or_else(pytorchs).unwrap_or_default()
}

fn place(loader: &Loader) -> String {
    match (loader.owner.is_inner, loader.owner.framework) {
        (true, Some(framework)) => format!("the inner {}, and not the loader around it,", framework.loader),
        (true, None) => "the loader or pool inside the dataset, and not the one around it,".into(),
        (false, framework) => framework.map_or("the loader", |framework| &framework.place).into(),
    }
}

/// Whether the process that asks `loader` is one that may start no others.
pub(super) fn is_in_a_daemon(loader: &Loader) -> bool {
    loader.settings.as_ref().is_some_and(|settings| settings.daemonic == Some(true))
}

/// Whether `loader` makes its items with the GPU, which the workers that it would fork cannot use.
pub(super) fn needs_the_gpu(loader: &Loader) -> bool {
    is_torch(loader) && loader.worker_use.gpu_call.is_some()
}

/// What must come first, if the work that is to go to `loader`'s forked workers would hang there.
fn leave_the_runtime(loader: &Loader) -> Advice {
    if loader.worker_use.in_runtime > 0.0 { ADVICE.leave_the_runtime.text() } else { Advice::default() }
}

/// How to have `loader`'s workers do what the loop does at `place`, with this `count` of them.
pub(super) fn move_to_workers(loader: &Loader, place: &str, count: usize) -> Advice {
    let more = (count > loader.times.workers).then(|| set_workers(loader, count));
    leave_the_runtime(loader).then(ADVICE.move_to_workers.with(&[("where", place)])).then(more)
}

/// How to turn on the cache of the framework around `loader`, if it has one.
pub(super) fn cache_setting(loader: &Loader) -> Option<Advice> {
    Some(
        ADVICE
            .cache_setting
            .with(&[("cache", &own_words(loader, Setting::Cache, "")?), ("place", &place(loader))]),
    )
}

/// How to make each of `loader`'s items only once.
pub(super) fn keep_items(loader: &Loader) -> Advice {
    let persistent = typed(loader, Setting::Persistent, "True");
    let own =
        (loader.worker_use.waves > 1).then(|| ADVICE.keep_own_cache.with(&[("persistent", &persistent)]));
    if has_indices(loader) { ADVICE.keep_items.text().then(own) } else { ADVICE.keep_stream.text() }
}

/// How to resume without making the batches that were used already.
pub(super) fn skip(loader: &Loader) -> Advice {
    if has_batch_sampler(loader) { ADVICE.skip_by_index.text() } else { ADVICE.skip_in_stream.text() }
}

/// Without a batch size, it may have none.
fn has_batch_sampler(loader: &Loader) -> bool {
    has_indices(loader)
        && loader.owner.settings.as_ref().is_some_and(|settings| settings.batch_size.is_some())
}

/// How to give `loader` this `count` of workers.
pub(crate) fn more_workers(loader: &Loader, count: usize) -> Advice {
    let first = loader.would_fork_a_runtime().then(|| leave_the_runtime(loader));
    first.unwrap_or_default().then(set_workers(loader, count))
}

fn set_workers(loader: &Loader, count: usize) -> Advice {
    let room = super::incidents::room(loader.room, count);
    let which = if loader.worker_use.threads { Setting::Threads } else { Setting::Workers };
    let setting = own_words(loader, which, &count.to_string())
        .or_else(|| Some(format!("`{}={count}`", worker_setting(loader)?)))
        .unwrap_or_else(|| counted(count, "worker"));
    let (count, now) = (count.to_string(), present_workers(loader).to_string());
    let place = place(loader);
    let values = [("count", count.as_str()), ("now", &now), ("setting", &setting), ("place", &place)];
    // With two workers or more, the job has had to cope with copies of its dataset already.
    let renew = (loader.times.workers < 2).then(|| ADVICE.renew_in_workers.text());
    let stream = ADVICE.more_stream_workers.with(&values);
    let advice = match access(loader) {
        Access::Indexed => ADVICE.more_workers.with(&values).then(renew),
        Access::Stream => stream.then(renew),
        Access::Unread => ADVICE.more_workers_if_indexed.with(&values).then(stream).then(renew),
        Access::Other => ADVICE.more_other_workers.with(&values),
    };
    let first = is_in_a_daemon(loader).then(|| ADVICE.leave_the_daemon.text());
    let gpu = needs_the_gpu(loader).then(|| ADVICE.leave_the_gpu.text());
    first.unwrap_or_default().then(gpu).then(advice).then(room)
}

/// How to make the job's own batches in this `count` of processes.
fn processes(loader: &Loader, count: usize) -> Advice {
    leave_the_runtime(loader)
        .then(ADVICE.prefetch_in_processes.with(&[("count", &count.to_string())]))
        .then(ADVICE.renew_in_workers.text())
}

/// How to have so many `workers` make `loader`'s next batch during the step.
pub(super) fn work_ahead(loader: &Loader, workers: usize) -> Advice {
    match (loader.times.workers, workers) {
        _ if loader.owner.has_operators() => ADVICE.prefetch_in_pipeline.text(),
        (0, 2..) => processes(loader, workers),
        _ => ADVICE.prefetch_in_thread.text(),
    }
}

/// How to keep `loader`'s worker threads from queueing for the GIL.
pub(super) fn escape_the_gil(loader: &Loader, workers: usize) -> Advice {
    if loader.owner.has_operators() { ADVICE.use_operators.text() } else { processes(loader, workers) }
}

/// How to let `loader`'s workers outlive an epoch.
pub(crate) fn keep_workers(loader: &Loader) -> Advice {
    let persistent = loader.owner.settings.as_ref().and_then(|settings| settings.persistent_workers);
    let how = match is_torch(loader) && persistent != Some(true) {
        true => &ADVICE.persistent_workers,
        false => &ADVICE.start_workers_once,
    };
    ADVICE.share_epoch_state.text().then(
        how.with(&[("persistent", &typed(loader, Setting::Persistent, "True")), ("place", &place(loader))]),
    )
}

/// How to keep `loader`'s queue full from one epoch to the next.
pub(super) fn one_pass(loader: &Loader) -> Advice {
    if has_batch_sampler(loader) { ADVICE.chain_epochs.text() } else { ADVICE.repeat_in_loader.text() }
}

/// How to start an epoch without a list of all indices. Only a sampler of the very class is replaced.
pub(super) fn lazy_sampler(loader: &Loader) -> Advice {
    match sampler(loader) {
        Some("RandomSampler") => ADVICE.lazy_random_sampler.text(),
        Some("DistributedSampler") => ADVICE.lazy_distributed_sampler.text(),
        _ => ADVICE.lazy_indices.text(),
    }
}

/// How to let each worker be so many batches ahead, unless it may be already.
pub(crate) fn deeper_queue(loader: &Loader, prefetch: usize) -> Option<Advice> {
    let now = loader.owner.settings.as_ref().and_then(|settings| settings.prefetch_factor);
    let setting = typed(loader, Setting::Prefetch, &prefetch.to_string());
    (now < Some(prefetch as i64)).then(|| ADVICE.deeper_prefetch.with(&[("prefetch", &setting)]))
}
