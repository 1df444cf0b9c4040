//! What is said about the GPU.

use feedscope_analysis::{Diagnosis, Finding, GpuTopic, IdlePlace, Idling, Loader, STARVED, Site, Trainer};
use feedscope_attribute::OwnSync;
use feedscope_profile::Profile;

use super::advice::{ADVICE, Advice};
use super::{UNKNOWN_GAIN, share, times};

/// Less hidden waiting than this is not worth a word.
const HIDDEN: f64 = 0.03;
/// The verdict names so many places of a GPU's idle time beside data, each with at least this share.
const NAMED: (usize, f64) = (3, 0.02);

/// The sentence that opens the verdict on `trainer`.
pub(crate) fn opening(diagnosis: &Diagnosis, trainer: &Trainer) -> Option<String> {
    let gpu = trainer.gpu.as_ref()?;
    let idle = gpu.idle?;
    let whose = match trainer.rank.filter(|_| diagnosis.trainers.len() > 1) {
        Some(rank) => format!("The GPU of rank {rank}"),
        None if diagnosis.gpus.len() > 1 && diagnosis.trainers.len() == 1 => "The busiest GPU".into(),
        None => "The GPU".into(),
    };
    Some(match 1.0 - idle.busy {
        all if all < 0.005 => format!("{whose} was always busy."),
        all => format!("{whose} idled {} of the time: {}.", share(all), places(idle.for_data, &gpu.idling)),
    })
}

/// Data, and then the greatest other places of `lines`.
fn places(for_data: f64, lines: &[Idling]) -> String {
    let mut sums = Vec::<(String, f64)>::new();
    for line in lines {
        let at = line.site.as_ref().map(|site| format!("at {}", site.short()));
        let with_line = |words: &str| at.as_ref().map_or(words.to_owned(), |at| format!("{words} {at}"));
        let words = match line.place {
            IdlePlace::Input => continue,
            IdlePlace::Sync => with_line("in a sync"),
            IdlePlace::Copy => with_line("in a copy"),
            IdlePlace::Free => with_line("freeing memory"),
            IdlePlace::Checkpoint => "in checkpoints".into(),
            IdlePlace::Logging => "in logging".into(),
            IdlePlace::Evaluation => "in evaluation".into(),
            IdlePlace::Peers => "waiting for other ranks".into(),
            IdlePlace::Model => "between the model's GPU kernels".into(),
            IdlePlace::Other => at.clone().unwrap_or_else(|| "elsewhere".into()),
        };
        match sums.iter_mut().find(|(known, _)| *known == words) {
            Some((_, sum)) => *sum += line.share,
            None => sums.push((words, line.share)),
        }
    }
    sums.sort_by(|one, other| other.1.total_cmp(&one.1));
    let named = sums.into_iter().take(NAMED.0).filter(|(_, part)| *part >= NAMED.1);
    let parts = [("for data".to_owned(), for_data)].into_iter().chain(named);
    parts.map(|(words, part)| format!("{} {words}", share(part))).collect::<Vec<_>>().join(", ")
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
pub(crate) fn finding(
    topic: GpuTopic,
    finding: &Finding,
    loader: &Loader,
    profile: &Profile,
) -> (String, Advice) {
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
            match finding.python.and_then(|function| OwnSync::in_file(&profile.functions[function].file)) {
                Some(sync) => {
                    ADVICE.frameworks_sync.with(&[("framework", &sync.name), ("settings", &sync.settings)])
                }
                None => ADVICE.read_results_seldom.text(),
            },
        ),
        GpuTopic::FreesMemory => (
            format!(
                "{place} frees GPU memory for {part} of the trainer's time. That waits for all queued work, so \
                 the GPU idles while the trainer goes on: {idled} of the time."
            ),
            ADVICE.keep_gpu_memory.text(),
        ),
    }
}
