//! The sentences that open a report.

use feedscope_analysis::{Diagnosis, Lag, Limit, Loader, STARVED, Straggler, Times, Trainer, Undecided};
use feedscope_attribute::{Attribution, Obstacle, Sign};

use super::{cores, counted, figure, gpu, share, step};

/// Speaks of the worst fed trainer, since the others wait for it in turn.
pub(crate) fn verdict(attribution: &Attribution, diagnosis: &Diagnosis) -> Option<String> {
    let trainer = diagnosis.trainers.first()?;
    let (times, loader) = (&trainer.times, trainer.worst_loader());
    let lost = times.starved_share();
    let who = match (diagnosis.trainers.len(), trainer.rank) {
        (1, _) => "The trainer".to_owned(),
        (_, Some(rank)) if lost >= STARVED => format!("The trainer of rank {rank}"),
        (all, _) => format!("The worst fed of {all} trainers"),
    };
    let pace = times.batches_per_second.map(|rate| format!(", at {} batches a second", figure(rate)));
    let (all, pace) = (share(times.lost_share.unwrap_or(0.0)), pace.unwrap_or_default());
    let lead = match gpu::hidden(trainer) {
        Some(hidden) => format!("{who} spent {all} of its time on input{pace}{hidden}"),
        None => format!("{who} lost {all} of its time to input{pace}"),
    };
    let beside = beside_the_loader(times);
    let starves = |it: &Loader| it.times.starved_share() >= STARVED;
    let cleared = lost < STARVED && beside.is_empty() && !trainer.loaders.iter().any(starves);
    let sentences = [
        gpu::opening(diagnosis, trainer),
        Some(if cleared {
            format!("{lead}: the loader is not your bottleneck.")
        } else {
            format!("{lead}.")
        }),
        each_loader(trainer).filter(|_| !cleared),
        starves(loader).then(|| limit(attribution, loader)),
    ];
    let ends = [
        gpu::unknown(trainer),
        inference(loader),
        diagnosis.straggler.as_ref().map(|it| straggler(diagnosis, it)),
    ];
    let all: Vec<_> =
        sentences.into_iter().flatten().chain(beside).chain(ends.into_iter().flatten()).collect();
    Some(all.join(" "))
}

/// What keeps a short wait from clearing the input pipeline.
fn beside_the_loader(times: &Times) -> Vec<String> {
    let [lost, in_loop, unexplained] =
        [times.lost_share, times.in_loop_share, times.unexplained_share].map(|it| it.unwrap_or(0.0));
    let tips = |part: f64| part >= STARVED || (lost < STARVED && part >= 0.03 && lost + part >= STARVED);
    let all = [
        tips(in_loop).then(|| format!("It spent {} transforming data in its own loop.", share(in_loop))),
        tips(unexplained).then(|| {
            format!("{} of its time is unexplained, and may have gone on input too.", share(unexplained))
        }),
    ];
    all.into_iter().flatten().collect()
}

fn each_loader(trainer: &Trainer) -> Option<String> {
    const MOST: usize = 3;
    let mut loaders: Vec<_> = trainer.loaders.iter().collect();
    loaders.sort_by(|a, b| b.times.lost_seconds.total_cmp(&a.times.lost_seconds));
    let part = |it: &&Loader| format!("{} with {}", share(it.times.lost_share.unwrap_or(0.0)), called(it));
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
fn limit(attribution: &Attribution, loader: &Loader) -> String {
    let (times, force) = (&loader.times, &loader.workforce);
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
        let Some(row) = force.costliest else { return String::new() };
        let how = if force.costliest_blocked > 0.5 { ", mostly off the CPU" } else { "" };
        format!(
            "; {} took {} of {whose} working time{how}",
            step(attribution, row),
            share(force.costliest_share)
        )
    };
    let idle = format!("{} had work {} of the time", counted(times.workers, noun), share(force.busy));
    match times.limit.unwrap_or(Limit::Unexplained) {
        Limit::NoWorkers => format!("It makes its own batches{}.", costliest("that")),
        Limit::Workers => format!("{all} {were} busy{}.", costliest(their)),
        Limit::Cores => {
            let count =
                loader.cpus.usable().map_or("its cores".into(), |count| format!("its {}", cores(count)));
            format!(
                "{all} {were} busy, and the job had no CPU to spare on {count}{}.",
                costliest("the loader's")
            )
        }
        Limit::Gil => format!("{all} queued for the GIL{}.", costliest(their)),
        Limit::Storage => format!("{all} mostly waited for storage{}.", costliest(their)),
        Limit::Sampler => "Most of that went on the sampler, which the trainer runs itself.".into(),
        Limit::Transfer => "Most of that went on receiving batches, which the trainer does itself.".into(),
        Limit::PinMemory => format!("The one thread that pins memory was always busy, while {idle}."),
        Limit::Stage => format!("A thread that passes the batches on was always busy, while {idle}."),
        Limit::Epochs => format!(
            "Starting and ending {} cost {} of the time, and waiting within them {}.",
            counted(times.epochs, "epoch"),
            share(times.between_seconds() / times.run_seconds),
            share(times.wait_seconds / times.run_seconds)
        ),
        Limit::Ordering => format!("Batches come in order, and waited behind slow ones: {idle}."),
        Limit::NoPrefetch => format!("Nothing was made during its steps: {idle}{}.", costliest(their)),
        Limit::Trainer | Limit::Gpu | Limit::Unexplained if times.workers > 0 => {
            format!("Why is unexplained: {idle}.")
        }
        Limit::Trainer | Limit::Gpu | Limit::Unexplained => {
            "Why is unexplained: no worker of this loader was seen.".into()
        }
    }
}

/// Says which line was taken, where no rule knows the loader.
fn inference(loader: &Loader) -> Option<String> {
    let why = match loader.sign? {
        Sign::Backlog => {
            return Some("It was never seen to ask for a batch, and its workers were ahead of it.".into());
        }
        Sign::Leads => "calls your own code just before the model",
        Sign::Blocks => "blocks while other threads work on data",
        Sign::Name => "calls a function whose name says so",
        Sign::Data => "decodes or transforms data",
        Sign::Iterator => "resumes an iterator",
        Sign::Receives => "waits on a queue, a future or a pipe",
        Sign::Rule | Sign::Named => return None,
    };
    Some(format!("{} was taken to get the batches, since it {why}.", loader.site.as_ref()?.short()))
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
pub(crate) fn undecided(it: &Undecided) -> String {
    let why = match it.obstacle {
        Obstacle::NoSign => "none of its lines shows a sign of getting data",
        Obstacle::NoStep => "all of its lines look like getting data, so none is left for the training step",
        Obstacle::Thin => "the signs that one of its lines gets the data are too weak",
    };
    format!(
        "No verdict: the job's loop seems to be in {}, but {why}. Name the line that gets a batch with \
         --next-batch FILE:LINE.",
        it.function
    )
}
