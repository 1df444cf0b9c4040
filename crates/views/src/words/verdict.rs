//! The sentences that open a report.

use feedscope_analysis::incidents::Incident;
use feedscope_analysis::{
    Diagnosis, Doubt, Evidence, IDLE_WORKERS, Lag, Limit, Loader, STARVED, Straggler, Times, Trainer,
    Undecided,
};
use feedscope_attribute::{Attribution, Purpose, RowId, Sign};

use super::{cores, counted, figure, gpu, row_name, share};
use crate::units::{count, duration};

/// Ranks that lose this much more together than the worst fed does alone are spoken of together.
const TOGETHER: f64 = 0.03;

/// Speaks of the worst fed trainer, since the others wait for it in turn. `leading` is the row that heads the table.
pub(crate) fn verdict(
    attribution: &Attribution,
    diagnosis: &Diagnosis,
    leading: Option<RowId>,
) -> Option<String> {
    let trainer = diagnosis.trainers.first()?;
    let (loader, cleared) = (trainer.worst_loader(), diagnosis.clears_the_loader());
    let is_held = !matches!(loader.times.limit, Some(Limit::Trainer | Limit::Gpu | Limit::Contention));
    let ending = if cleared { ": the loader is not your bottleneck." } else { "." };
    let doubter = diagnosis.trainers.iter().find(|trainer| !trainer.doubts.is_empty());
    let sentences = [
        gpu::opening(diagnosis, trainer),
        Some(lead(diagnosis, trainer) + ending),
        each_loader(trainer).filter(|_| !cleared),
        (is_held && !cleared && !diagnosis.incidents.iter().any(Incident::is_lasting_hang))
            .then(|| limit(attribution, loader, leading)),
    ];
    let ends = [
        gpu::unknown(trainer),
        inference(loader),
        diagnosis.straggler.as_ref().map(|one| straggler(diagnosis, one)),
    ];
    let doubts = doubter.into_iter().flat_map(|trainer| &trainer.doubts).map(doubt);
    let all: Vec<_> =
        sentences.into_iter().flatten().chain(doubts).chain(ends.into_iter().flatten()).collect();
    Some(all.join(" "))
}

/// Who lost how much, at what pace, and from how much evidence.
fn lead(diagnosis: &Diagnosis, trainer: &Trainer) -> String {
    let (times, trainers) = (&trainer.times, diagnosis.trainers.len());
    let lost = share(times.lost_share.unwrap_or(0.0));
    let who = match trainer.rank {
        _ if trainers == 1 => "The trainer".to_owned(),
        Some(_) if diagnosis.times.starved_share() >= times.starved_share() + TOGETHER => {
            let together = share(diagnosis.times.starved_share());
            let job = format!("The job lost {together} of its time to input{}", pace(times));
            return format!(
                "{job}. Its {trainers} ranks wait for each other's batches, though none waited over {lost} for its own"
            );
        }
        Some(rank) if times.starved_share() >= STARVED => format!("The trainer of rank {rank}"),
        _ => format!("The worst fed of {trainers} trainers"),
    };
    match gpu::hidden(trainer) {
        Some(hidden) => format!("{who} spent {lost} of its time on input{}{hidden}", pace(times)),
        None => format!("{who} lost {lost} of its time to input{}", pace(times)),
    }
}

fn pace(times: &Times) -> String {
    let seconds = duration(times.run_seconds);
    match (times.batches_per_second.zip(times.batches), times.updates_per_second) {
        (Some((rate, batches)), _) => {
            let about = if times.evidence == Some(Evidence::Marked) { "" } else { "about " };
            format!(", at {} batches a second ({about}{} in {seconds})", figure(rate), count(batches))
        }
        (None, Some(rate)) => format!(", at {} optimizer steps a second (over {seconds})", figure(rate)),
        (None, None) => format!(" (over {seconds}; batches were not counted)"),
    }
}

/// What keeps a short wait from clearing the input pipeline.
fn doubt(doubt: &Doubt) -> String {
    match doubt {
        Doubt::InLoop(part) => format!("It spent {} transforming data in its own loop.", share(*part)),
        Doubt::Unexplained(part) => {
            format!("{} of its time is unexplained, and may have gone on input too.", share(*part))
        }
        Doubt::Contention(part) => format!(
            "Workers slow its step, which waited for a core or the GIL for {} of the time.",
            share(*part)
        ),
        Doubt::Suspect(part, site) => format!(
            "It spent {} on lines that may be making data too, most of all {}. If that one does, name it with --next-batch.",
            share(*part),
            site.short()
        ),
        Doubt::Awaiting(part) => format!(
            "It spent {} at an await, and no stack shows which. If that was for batches, this time is lost too.",
            share(*part)
        ),
        Doubt::Compiled(name) => {
            format!(
                "{name} is compiled into its step, where that augmentation's cost cannot be told from the model's."
            )
        }
        Doubt::OtherProgram(site) => format!(
            "{} hands the model's threads other work before the step. That may be making data, and its cost cannot be told from the model's.",
            site.short()
        ),
        Doubt::SharedPool(part) => format!(
            "For {} of the time, threads ran that serve both the step and the pipeline's ops. No sample tells which, so the time lost may be far off: feedscope try --free-input measures it.",
            share(*part)
        ),
        Doubt::TooShort => "That run is too short to rule out the loader: record for longer.".into(),
        Doubt::Uncovered(part) => {
            format!(
                "But {} of the model's time lies outside that run. If it got batches then, their source was not found.",
                share(*part)
            )
        }
        Doubt::Failed => "The job ended in an error, or while it waited for a batch.".into(),
    }
}

pub(crate) fn purpose(purpose: Purpose) -> &'static str {
    match purpose {
        Purpose::Training => "training",
        Purpose::Evaluation => "evaluation",
    }
}

fn each_loader(trainer: &Trainer) -> Option<String> {
    const MOST: usize = 3;
    let mut loaders: Vec<_> = trainer.loaders.iter().collect();
    loaders.sort_by(|a, b| b.times.lost_seconds.total_cmp(&a.times.lost_seconds));
    let part = |loader: &&Loader| {
        let during = loader.times.purpose.map(|known| format!(" in {}", purpose(known))).unwrap_or_default();
        format!("{}{during} with {}", share(loader.times.lost_share.unwrap_or(0.0)), called(loader))
    };
    let parts: Vec<_> = loaders.iter().take(MOST).map(part).collect();
    let (last, first) = parts.split_last().filter(|(_, first)| !first.is_empty())?;
    Some(format!("It lost {} and {last}.", first.join(", ")))
}

fn called(loader: &Loader) -> String {
    match loader.site.as_ref().map(|site| site.short()).filter(|site| !loader.name.starts_with(site)) {
        Some(site) => format!("{} ({site})", loader.name),
        None => loader.name.clone(),
    }
}

/// What holds a starved loader back.
fn limit(attribution: &Attribution, loader: &Loader, leading: Option<RowId>) -> String {
    let (times, force) = (&loader.times, &loader.worker_use);
    let noun = if force.threads { "worker thread" } else { "worker" };
    let (all, were, their) = match times.workers - force.exhausted {
        1 => (format!("Its one {noun}"), "was", "its"),
        2 => (format!("Both {noun}s"), "were", "their"),
        many => (format!("All {many} {noun}s"), "were", "their"),
    };
    let all = match force.exhausted {
        0 => all,
        dry => format!("Of {}, {dry} had no data. The rest", counted(times.workers, noun)),
    };
    let (were, their) = if force.exhausted > 0 { ("were", "their") } else { (were, their) };
    let costliest = |whose: &str| {
        // The table's first row may be another loader's.
        let row = leading.filter(|row| loader.share_of(*row).0 > 0.0).or(force.costliest);
        let Some((row, (part, blocked))) = row.map(|row| (row, loader.share_of(row))) else {
            return String::new();
        };
        let how = if blocked > 0.5 { ", mostly off the CPU" } else { "" };
        format!("; {} took {} of {whose} working time{how}", row_name(attribution, row), share(part))
    };
    let idle = format!("{} had work {} of the time", counted(times.workers, noun), share(force.busy));
    match times.limit.unwrap_or(Limit::Unexplained) {
        Limit::NoWorkers => format!("It makes its own batches{}.", costliest("that")),
        Limit::Workers => match force.stage {
            Some(row) => {
                let (stage, items) = (row_name(attribution, row), counted(times.workers, "item"));
                format!(
                    "The stage {stage} takes {items} at a time, and was always busy{}.",
                    costliest("the loader's")
                )
            }
            None if force.busy < IDLE_WORKERS && !force.threads => {
                format!(
                    "{all} {were} busy while it waited, and for {} of the time{}.",
                    share(force.busy),
                    costliest(their)
                )
            }
            None => format!("{all} {were} busy{}.", costliest(their)),
        },
        Limit::Stalls => format!("Most of that went on a few long stalls{}.", costliest("the loader's")),
        Limit::Cores => {
            let count =
                loader.cpus.usable().map_or("its cores".into(), |count| format!("its {}", cores(count)));
            format!(
                "{all} {were} busy, and the job had no CPU to spare on {count}{}.",
                costliest("the loader's")
            )
        }
        Limit::Gil => format!("{all} queued for the GIL{}.", costliest(their)),
        Limit::Lock => format!("{all} queued for a lock that they share{}.", costliest(their)),
        Limit::Storage => format!("{all} mostly waited for storage{}.", costliest(their)),
        Limit::Sampler => "Most of that went on the sampler, which the trainer runs itself.".into(),
        Limit::Transfer => "Most of that went on receiving batches, which the trainer does itself.".into(),
        Limit::Skipping => "Most of that went on its first batches, which no step followed.".into(),
        Limit::PinMemory => format!("The one thread that pins memory was always busy, while {idle}."),
        Limit::Stage => format!("A thread that passes the batches on was always busy, while {idle}."),
        Limit::Epochs => format!(
            "Starting and ending {}{} cost {} of the time, and waiting within them {}.",
            if times.evidence > Some(Evidence::Sampled) && times.batches.is_some() {
                ""
            } else {
                "at least "
            },
            counted(times.epochs, "epoch"),
            share(times.between_seconds() / times.run_seconds),
            share(times.wait_seconds / times.run_seconds)
        ),
        Limit::Ordering => format!("Batches come in order, and waited behind slow ones: {idle}."),
        Limit::Queue => {
            format!("It takes more batches in a row than the queue holds: {idle}{}.", costliest(their))
        }
        Limit::NoPrefetch => format!("Nothing was made during its steps: {idle}{}.", costliest(their)),
        _ if times.workers > 0 => {
            format!("The cause was not found: {idle}.")
        }
        _ => "The cause was not found: no worker of this loader was seen.".into(),
    }
}

/// Says which line was taken, where no rule knows the loader.
fn inference(loader: &Loader) -> Option<String> {
    let why = match loader.sign? {
        Sign::FirstWait => "waited for other threads as the loop began",
        Sign::Leads => "comes before the model in the loop, and takes long",
        Sign::Blocks => "blocks while other threads work on data",
        Sign::Getter => "calls a function whose name says so",
        Sign::Data => "decodes or transforms data",
        Sign::Iterator => "resumes an iterator",
        Sign::Receives => "waits on a queue, a future or a pipe",
        Sign::Rule | Sign::Named => return None,
    };
    let own = loader.site.as_ref()?.short();
    let line =
        loader.library_site.as_ref().map_or(own.clone(), |site| format!("{}, under {own},", site.short()));
    Some(format!("{line} was taken to get the batches, since it {why}."))
}

pub(crate) fn straggler(diagnosis: &Diagnosis, it: &Straggler) -> String {
    let (own, others) = (share(it.own), share(it.others));
    let reason = match it.lag {
        Lag::Starved => format!("it waited for data {own} of the time, the others {others}"),
        Lag::Awaited => {
            format!("the others waited in the model or a collective {others} of the time, it {own}")
        }
    };
    let elsewhere = diagnosis.ranks.iter().any(|other| other.host != it.host);
    let place = if elsewhere { format!(" on {}", it.host) } else { String::new() };
    format!("Rank {}{place} straggles: {reason}.", it.rank)
}

/// Why there is no verdict, and how to get one.
pub(crate) fn undecided(found: &Undecided) -> String {
    format!(
        "No verdict: the job's loop seems to be in {}, but none of its lines clearly gets a batch. Name the line \
         that does with --next-batch FILE:LINE.",
        found.function
    )
}
