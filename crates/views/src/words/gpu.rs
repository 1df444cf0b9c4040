//! What is said about the GPU.

use feedscope_analysis::{Diagnosis, Finding, GpuTopic, Loader, STARVED, Site, Trainer};

use super::advice::{ADVICE, Advice};
use super::{UNKNOWN_GAIN, share, times};

/// Less hidden waiting than this is not worth a word.
const HIDDEN: f64 = 0.03;

/// The sentence that opens the verdict on `trainer`.
pub(crate) fn opening(diagnosis: &Diagnosis, trainer: &Trainer) -> Option<String> {
    let idle = trainer.gpu.as_ref()?.idle?;
    let whose = match trainer.rank.filter(|_| diagnosis.trainers.len() > 1) {
        Some(rank) => format!("The GPU of rank {rank}"),
        None if diagnosis.gpus.len() > 1 && diagnosis.trainers.len() == 1 => "The busiest GPU".into(),
        None => "The GPU".into(),
    };
    Some(match 1.0 - idle.busy {
        all if all < 0.005 => format!("{whose} was always busy."),
        all => {
            format!("{whose} idled {} of the time, {} for data.", share(all), share(idle.for_data.min(all)))
        }
    })
}

/// The clause that says how much of the trainer's wait cost the GPU nothing.
pub(crate) fn hidden(trainer: &Trainer) -> Option<String> {
    let hidden = trainer.times.hidden_share.filter(|hidden| *hidden >= HIDDEN)?;
    Some(match trainer.times.starved_share() {
        left if left < HIDDEN => ", but queued kernels hid that".into(),
        _ => format!(", but queued kernels hid that for {} of the time", share(hidden)),
    })
}

/// Says that a wait for data may be harmless, where the GPU's own figures cannot tell.
pub(crate) fn unknown(trainer: &Trainer) -> Option<String> {
    (trainer.gpu.as_ref()?.idle.is_none() && trainer.times.starved_share() >= STARVED).then(|| {
        "How busy it kept its GPU is not known, and queued kernels may hide some of that wait.".into()
    })
}

/// A finding's evidence and its advice.
pub(crate) fn finding(topic: GpuTopic, finding: &Finding, loader: &Loader) -> (String, Advice) {
    let place = finding.site.as_ref().map_or("the training step".into(), Site::short);
    let idle = loader.gpu.unwrap_or_default();
    let (part, idled, for_copies) = (share(finding.share), share(1.0 - idle.busy), share(idle.for_copies));
    let halving = |what: &str| match finding.speedup {
        Some(gain) => format!("Halving {what} would make the job {} as fast.", times(gain)),
        None => UNKNOWN_GAIN.into(),
    };
    let pins = loader.settings.as_ref().is_some_and(|it| it.pin_memory == Some(true));
    match topic {
        GpuTopic::LaunchBound => (
            format!(
                "The GPU idled {idled} of the time, and the trainer spent {part} running the model's Python and \
                 launching its kernels, most of all under {place}."
            ),
            ADVICE.fewer_launches.with(&[("halving", &halving("this time"))]),
        ),
        GpuTopic::PageableCopies => (
            format!(
                "{place} copies pageable memory for {part} of the trainer's time, and the GPU idled {for_copies} for that."
            ),
            if pins { &ADVICE.pin_tensor } else { &ADVICE.pin_batches }
                .with(&[("halving", &halving("the copy"))]),
        ),
        GpuTopic::BlockingCopies => (
            format!(
                "{place} waits for a copy for {part} of the trainer's time, and the GPU idled {for_copies} for that."
            ),
            ADVICE.copy_on_second_stream.text(),
        ),
        GpuTopic::SyncEveryStep => (
            format!(
                "{place} waits for the GPU for {part} of the trainer's time. That empties its queue, so it idles \
                 while the trainer goes on: {idled} of the time."
            ),
            ADVICE.read_results_seldom.text(),
        ),
    }
}
