//! The limits, assumptions and refusals of predictions.

use feedscope_analysis::{Assumption, Diagnosis, Limit, Refusal, Times};
use feedscope_attribute::Attribution;

use super::{cores, counted, figure, share, verdict};
use crate::Error;
use crate::units::duration;

/// `limit` as the object of "limited by".
pub(crate) fn limit(limit: Limit) -> &'static str {
    match limit {
        Limit::Trainer => "the training step",
        Limit::Gpu => "the GPU",
        Limit::NoWorkers => "having no workers",
        Limit::Workers => "the number of workers",
        Limit::Cores => "the cores",
        Limit::Gil => "the GIL",
        Limit::Lock => "a shared lock",
        Limit::Storage => "storage",
        Limit::Sampler => "the sampler",
        Limit::Transfer => "receiving batches",
        Limit::PinMemory => "pinning memory",
        Limit::Stage => "a thread between workers and trainer",
        Limit::Epochs => "the starts of epochs",
        Limit::Skipping => "skipped batches",
        Limit::Ordering => "waiting behind slow batches",
        Limit::NoPrefetch => "having no prefetching",
        Limit::Queue => "a short queue",
        Limit::Stalls => "a few long stalls",
        Limit::Contention => "workers that slow the step",
        Limit::Unexplained => "something unexplained",
    }
}

/// How the loader called `name` does before any change.
pub(crate) fn now(name: &str, times: &Times) -> String {
    let pace = times.batches_per_second.map(|rate| format!(" gives {} batches a second, and", figure(rate)));
    format!(
        "Now {name}, with {},{} costs the trainer {} of its time.",
        counted(times.workers, "worker"),
        pace.unwrap_or_default(),
        share(times.starved_share())
    )
}

pub(crate) fn assumption(assumption: Assumption) -> String {
    match assumption {
        Assumption::SameCosts => {
            "The training step and each item cost what they did, but for the change.".into()
        }
        Assumption::Cores(count) => format!("The trainer and its workers have {}.", cores(count)),
        Assumption::Hyperthreads(gain) => format!("A second hyperthread adds {} to a core.", share(gain)),
        Assumption::StorageScales => "What the workers wait for answers as quickly to more of them.".into(),
        Assumption::CheapTransfer => "Passing a batch between processes costs about a millisecond.".into(),
        Assumption::Shards(count) => format!("There is data for only {}.", counted(count, "worker")),
        Assumption::Gil(held) => {
            format!("Worker threads hold the GIL for {} of their CPU time.", share(held))
        }
        Assumption::Disturbed => "Other programs go on taking CPUs.".into(),
        Assumption::Gpu(busy) => {
            format!("The GPU's kernels take as long as they did: {} of the present time.", share(busy))
        }
        Assumption::InStep => "The ranks go on waiting for each other, and all are changed alike.".into(),
        Assumption::Uncounted => "Batches could not be counted, so filling the queue is left out.".into(),
    }
}

/// `asked` is the name that was given for the loader.
pub(crate) fn refusal(
    attribution: &Attribution,
    diagnosis: &Diagnosis,
    asked: Option<&str>,
    refusal: &Refusal,
) -> Error {
    let why = match *refusal {
        Refusal::UnknownLoader => {
            let names = diagnosis.trainers.iter().take(1).flat_map(|it| &it.loaders).map(|it| &it.name);
            return Error::unknown("loader", asked.unwrap_or_default(), names);
        }
        Refusal::NoLoader => diagnosis.undecided.as_ref().map_or(
            "no trainer was seen to take batches. Record while the job trains, or name the line that gets a batch \
             with --next-batch FILE:LINE"
                .into(),
            |it| format!("it is not clear where the job gets its batches. {}", verdict::undecided(it)),
        ),
        Refusal::TooShort(seconds) => format!(
            "only {} of training were recorded, or too few batches. Record five batches and a second, or more",
            duration(seconds)
        ),
        Refusal::NoCosts => {
            "the recording has the times of calls but no samples, so it does not say what needs a core. Make one \
             with `feedscope record`"
                .into()
        }
        Refusal::Misfit(off) => format!(
            "a simulation of this job is {} off its real time, so something that was not seen sets its \
             pace. Choose a steady part with --from and --to, and check that the workers were recorded too",
            share(off)
        ),
        Refusal::IdleRow(row) => format!(
            "{} took no time between the first batch and the last. `feedscope report` lists the rows that did",
            attribution.rows[row].name
        ),
        Refusal::NoRestarts => {
            "the workers were started only once, so the recording shows no restart to save. If they are not \
             persistent already, record two epochs or more"
                .into()
        }
        Refusal::NoWorkers => "the loader has no workers to keep. Add --workers N".into(),
    };
    Error::Unsupported(format!("cannot predict: {}", crate::text::plain(&why)))
}
