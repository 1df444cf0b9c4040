//! The causes of a slow loader, each with its threshold, evidence and remedy.

use serde::Serialize;

use super::evidence::{Evidence, RowUse};
use super::{STARVED, percent};
use crate::{Attribution, Row, ratio, seconds};

/// A step that takes this share of the loader's capacity dominates it.
const DOMINANT: f64 = 1.0 / 3.0;
/// Waiting or overhead of this share is worth removing.
const LARGE: f64 = 0.25;
/// Waste of this share is worth a setting.
const NOTABLE: f64 = 0.10;
/// Workers that have work for this share of their time are the limit.
pub(super) const BUSY: f64 = 0.80;

/// One thing to change.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Finding {
    /// A stable name, such as `slow-storage`.
    pub id: &'static str,
    /// What was measured.
    pub evidence: String,
    /// What to change, and what that can gain at most.
    pub advice: String,
    /// The share by which the change can shorten an epoch at most. `None` if it is not about time.
    pub max_gain: Option<f64>,
}

type Check = fn(&Attribution, &Evidence) -> Option<Finding>;

const WHEN_STARVED: [Check; 10] = [
    too_few_workers,
    competing_pools,
    costly_transform,
    decoding,
    slow_storage,
    batch_transfer,
    allocator_churn,
    limited_cpus,
    busy_machine,
    ordered_delivery,
];

/// Each cause once, for the trainer that has most to gain.
pub(super) fn of_trainers(attribution: &Attribution, trainers: &[Evidence]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for trainer in trainers {
        let checks = WHEN_STARVED.iter().filter(|_| trainer.wait_share() >= STARVED && trainer.cpu > 0.0);
        for mut finding in
            checks.filter_map(|check| check(attribution, trainer)).chain(worker_restarts(trainer))
        {
            if let Some(rank) = trainer.rank.filter(|_| trainers.len() > 1) {
                finding.evidence = format!("Rank {rank}: {}", finding.evidence);
            }
            findings.push(finding);
        }
    }
    findings.sort_by(|a, b| b.max_gain.unwrap_or(0.0).total_cmp(&a.max_gain.unwrap_or(0.0)));
    let mut known = std::collections::BTreeSet::new();
    findings.retain(|finding| known.insert(finding.id));
    findings
}

fn finding(id: &'static str, evidence: String, advice: &str, gain: f64) -> Option<Finding> {
    let advice = format!("{advice} That can shorten an epoch by at most {}.", percent(gain));
    Some(Finding { id, evidence, advice, max_gain: Some(gain) })
}

/// What removing `share` of the time of making a batch can gain. Workers run beside the trainer,
/// so theirs counts in full until it waits no more; without them only its own waiting shrinks.
fn gain(it: &Evidence, share: f64) -> f64 {
    if it.workers == 0 { it.wait_share() * share } else { it.wait_share().min(share) }
}

pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn too_few_workers(_: &Attribution, it: &Evidence) -> Option<Finding> {
    let (wait, usable) = (it.wait_share(), it.cpus.usable());
    let busy_workers = if it.workers == 0 { wait } else { it.workers as f64 * it.busy() };
    // A batch must be made in the time that the trainer now spends on its own work.
    let needed = ((busy_workers / (1.0 - wait).max(0.01)).ceil() as usize).max(it.workers + 1);
    let used = ratio(it.cpu, it.steady());
    let free = usable.map(|usable| (usable - used).min(it.cpus.idle.unwrap_or(usable)).max(0.0));
    let evidence = if it.workers == 0 {
        (it.making.total() >= 0.5 * seconds(it.epochs.waiting)).then(|| {
            format!("The trainer makes its own batches, which takes {} of its time.", percent(wait))
        })?
    } else {
        let free = free.filter(|&free| free >= 0.5 && it.busy() >= BUSY)?;
        (ratio(it.worker_time.core, it.worker_time.total()) < LARGE).then(|| {
            let (workers, busy) = (count(it.workers, "worker"), percent(it.busy()));
            format!("{workers} had work {busy} of the time, while {free:.1} cores were free.")
        })?
    };
    let mut advice = match wait < 0.99 {
        true => format!("Raise num_workers: about {needed} would feed this trainer"),
        false => {
            "Raise num_workers: this trainer takes batches as fast as any number can make them".to_owned()
        }
    };
    // More workers cannot make the same work take less CPU.
    let most = usable.map_or(wait, |usable| wait.min((1.0 - used / usable).max(0.0)));
    match usable.filter(|_| most < wait) {
        Some(usable) => advice += &format!(", but it has only {usable:.1} cores to run them on."),
        None => advice += ".",
    }
    finding("too-few-workers", evidence, &advice, most).filter(|_| most >= NOTABLE / 2.0)
}

fn competing_pools(_: &Attribution, it: &Evidence) -> Option<Finding> {
    let (cores, runnable) = (it.cpus.usable()?, ratio(it.cpu + it.core, it.steady()));
    let (spin, pooled) = (ratio(it.spin, it.cpu), ratio(it.pools.values().sum(), it.cpu));
    let wasteful = spin >= NOTABLE || ratio(it.pooled_preprocessing, it.cpu) >= NOTABLE;
    if it.workers == 0 || pooled < NOTABLE || runnable <= 1.1 * cores || !wasteful {
        return None;
    }
    let pools: Vec<_> =
        it.pools.iter().filter(|(_, time)| **time >= 0.02 * it.cpu).map(|(name, _)| name.as_str()).collect();
    let settings: Vec<_> = (pools.iter())
        .map(|&pool| match pool {
            "OpenBLAS" => "OPENBLAS_NUM_THREADS=1",
            "OpenCV" => "cv2.setNumThreads(0)",
            "rayon" => "RAYON_NUM_THREADS=1",
            "libgomp" | "libomp" => "OMP_NUM_THREADS=1 or torch.set_num_threads(1)",
            _ => "its own thread setting",
        })
        .collect();
    let evidence = format!(
        "{runnable:.1} threads wanted to run on {cores:.1} cores. Pool threads ({}) took {} of the CPU, and {} of it all was spinning.",
        pools.join(", "),
        percent(pooled),
        percent(spin),
    );
    let advice =
        format!("Give each library one thread where it runs beside workers ({}).", settings.join("; "));
    finding("competing-pools", evidence, &advice, it.wait_share())
}

fn is_stage(name: &str) -> bool {
    [Row::LOADER, Row::TRANSFER, Row::PIN_MEMORY].contains(&name)
}

/// The row with the most of `measure`.
pub(super) fn greatest<'a>(
    attribution: &'a Attribution,
    it: &Evidence,
    measure: impl Fn(&str, &RowUse) -> f64,
) -> Option<(&'a str, f64)> {
    let named = it.rows.iter().map(|(&id, row)| (attribution.rows[id].name.as_str(), row));
    named
        .map(|(name, row)| (name, measure(name, row)))
        .filter(|(_, time)| *time > 0.0)
        .max_by(|a, b| a.1.total_cmp(&b.1))
}

fn costly_transform(attribution: &Attribution, it: &Evidence) -> Option<Finding> {
    let (name, cpu) = greatest(attribution, it, |name, row| if is_stage(name) { 0.0 } else { row.cpu })?;
    let share = Some(it.cpu_load(cpu)).filter(|&share| share >= DOMINANT)?;
    let evidence =
        format!("{name} took {} of the preprocessing CPU.", percent(ratio(cpu, it.preprocessing_cpu())));
    let advice = format!("Shrink the data before {name}, cache its result, or run it on the GPU.");
    finding("costly-transform", evidence, &advice, gain(it, share))
}

fn decoding(attribution: &Attribution, it: &Evidence) -> Option<Finding> {
    let cpu = it.rows.get(&attribution.row_named(Row::LOADER)?)?.cpu;
    let share = Some(it.cpu_load(cpu)).filter(|&share| share >= DOMINANT)?;
    let evidence = format!(
        "Reading and decoding took {} of the preprocessing CPU.",
        percent(ratio(cpu, it.preprocessing_cpu()))
    );
    let advice = "Store the items nearer to the size that you train on, or decode at reduced size \
                  (Pillow's Image.draft, OpenCV's IMREAD_REDUCED_COLOR_2).";
    finding("decoding", evidence, advice, gain(it, share))
}

fn slow_storage(attribution: &Attribution, it: &Evidence) -> Option<Finding> {
    let share = Some(it.load(it.making.io)).filter(|&share| share >= LARGE)?;
    let (name, _) = greatest(attribution, it, |_, row| row.io)?;
    let evidence = format!(
        "{} of the time of making a batch was spent blocked on IO, mostly in {name}.",
        percent(ratio(it.making.io, it.making.total()))
    );
    let advice = "Copy the data to a local disk, or pack small files into shards. Blocked workers need no core, \
                  so more of them can hide the latency.";
    finding("slow-storage", evidence, advice, gain(it, share))
}

/// The first start-up is unavoidable. Later ones cost time however well the trainer is fed in between.
pub(super) fn worker_restarts(it: &Evidence) -> Option<Finding> {
    let turnover = seconds(it.epochs.startup) + seconds(it.epochs.shutdown);
    let avoidable = turnover * ratio(it.waves.checked_sub(1)? as f64, it.waves as f64);
    let share = Some(ratio(avoidable, turnover + it.steady())).filter(|&share| share >= NOTABLE)?;
    let evidence = format!(
        "Workers were started {} times. Starting and stopping them, with the wait for each first batch, took {turnover:.1} s.",
        it.waves
    );
    finding("worker-restarts", evidence, "Pass persistent_workers=True to the DataLoader.", share)
}

fn batch_transfer(attribution: &Attribution, it: &Evidence) -> Option<Finding> {
    let cpu = ratio(it.rows.get(&attribution.transfer?).map_or(0.0, |row| row.cpu), it.preprocessing_cpu());
    let receiving = ratio(it.receiving, it.steady());
    let holds_up = it.is_held_up_by_receiving();
    if !holds_up && it.cpu_load(cpu * it.preprocessing_cpu()) < LARGE {
        return None;
    }
    let evidence = format!(
        "Passing batches took {} of the preprocessing CPU, and {} of the trainer's time.",
        percent(cpu),
        percent(receiving)
    );
    let advice = "Return fewer, larger tensors: each one crosses to the trainer as a file descriptor of its own. \
                  Stack them in collate_fn, and keep images as uint8 until they have crossed.";
    finding(
        "batch-transfer",
        evidence,
        advice,
        it.wait_share().min(if holds_up { cpu + receiving } else { cpu }),
    )
}

fn allocator_churn(attribution: &Attribution, it: &Evidence) -> Option<Finding> {
    // Reading files and sharing batches need the kernel for other reasons than memory.
    let unseen = |name: &str, row: &RowUse| {
        if is_stage(name) || name == Row::COLLATION { 0.0 } else { row.unseen_kernel }
    };
    let churn =
        |name: &str, row: &RowUse| if name == Row::TRANSFER { 0.0 } else { row.memory + unseen(name, row) };
    let total = |part: &dyn Fn(&str, &RowUse) -> f64| -> f64 {
        it.rows.iter().map(|(&id, row)| part(&attribution.rows[id].name, row)).sum()
    };
    let share = Some(it.cpu_load(total(&churn))).filter(|&share| share >= LARGE)?;
    let (name, _) = greatest(attribution, it, churn)?;
    let part = percent(ratio(total(&churn), it.preprocessing_cpu()));
    let evidence = match total(&unseen) > 0.5 * total(&churn) {
        true => format!(
            "The kernel took {part} of the preprocessing CPU, mostly under {name}. Its functions could not be seen, \
             but under a transform that usually means page faults; record --memory would tell."
        ),
        false => {
            format!("Page faults and allocation took {part} of the preprocessing CPU, mostly under {name}.")
        }
    };
    let advice = "Reuse buffers, or let the allocator keep freed memory: MALLOC_TRIM_THRESHOLD_=1073741824 \
                  MALLOC_MMAP_THRESHOLD_=33554432, or preload jemalloc or tcmalloc.";
    finding("allocator-churn", evidence, advice, gain(it, share))
}

fn limited_cpus(_: &Attribution, it: &Evidence) -> Option<Finding> {
    let queued = ratio(it.making.core, it.making.total());
    if let Some(quota) = it.cpus.quota.filter(|_| it.cpus.throttled >= NOTABLE) {
        let evidence = format!(
            "The job's cgroup allows {quota:.1} cores, and was throttled for {} of the run.",
            percent(it.cpus.throttled)
        );
        let advice =
            "Raise the CPU limit, or size num_workers and the thread pools to it rather than to the machine.";
        return finding("limited-cpus", evidence, advice, it.wait_share());
    }
    let (online, affinity) = (it.cpus.online?, it.cpus.affinity?);
    if affinity >= online || affinity >= it.workers as f64 || queued < LARGE {
        return None;
    }
    let evidence = format!(
        "{} may run on only {affinity:.0} of this machine's {online:.0} CPUs, and waited for a core {} of their working time.",
        count(it.workers, "worker"),
        percent(queued)
    );
    let advice = "Widen the CPU affinity: look at taskset, the launcher's binding (--cpus-per-task, --cpu-bind), \
                  OMP_PROC_BIND and KMP_AFFINITY, which workers inherit.";
    finding("limited-cpus", evidence, advice, gain(it, queued))
}

fn busy_machine(attribution: &Attribution, it: &Evidence) -> Option<Finding> {
    let (queued, used) = (ratio(it.making.core, it.making.total()), ratio(it.cpu, it.steady()));
    let usable = it.cpus.usable()?;
    if it.load(it.making.core) < LARGE || used > 0.75 * usable || limited_cpus(attribution, it).is_some() {
        return None;
    }
    let evidence = format!(
        "{} of the time of making a batch was spent waiting for a core, while this trainer and its workers got \
         only {used:.1} of their {usable:.1} cores.",
        percent(queued)
    );
    let advice = "Other processes take the CPUs: find them with top, or give the job cores of its own.";
    finding("busy-machine", evidence, advice, gain(it, queued))
}

fn ordered_delivery(_: &Attribution, it: &Evidence) -> Option<Finding> {
    let idle_workers = ratio(it.idle_in_stalls, it.stalled);
    let idle = ratio(idle_workers, it.workers as f64);
    // With nobody at work the cause lies elsewhere.
    let one_works = it.workers as f64 - idle_workers >= 0.7;
    if it.workers < 2 || ratio(it.stalled, it.steady()) < STARVED || idle < LARGE || !one_works {
        return None;
    }
    let evidence = format!(
        "While the trainer waited for its next batch, {idle_workers:.1} of {} stood idle.",
        count(it.workers, "worker")
    );
    let advice = "Pass in_order=False to the DataLoader, raise prefetch_factor, or spread the slow items evenly \
                  (record --trace lists the slowest batches).";
    finding("ordered-delivery", evidence, advice, it.wait_share().min(1.0 - it.busy()))
}
