//! The sentences that open a report.

use super::evidence::Evidence;
use super::findings::{BUSY, count, greatest};
use super::{STARVED, Straggler, percent};
use crate::{Attribution, Row, ratio, seconds};

/// Speaks of the trainer that waited most, since the others wait for it in turn.
pub(super) fn write(
    attribution: &Attribution,
    trainers: &[Evidence],
    straggler: Option<&Straggler>,
) -> Option<String> {
    let it = trainers.iter().max_by(|a, b| a.wait_share().total_cmp(&b.wait_share()))?;
    let who = match (trainers.len(), it.rank) {
        (1, _) => "The trainer".to_owned(),
        (_, Some(rank)) if it.wait_share() >= STARVED => format!("The trainer of rank {rank}"),
        (all, _) => format!("The worst fed of {all} trainers"),
    };
    let waited = format!("{who} waited for data {} of the time", percent(it.wait_share()));
    let turnover = seconds(it.epochs.startup) + seconds(it.epochs.shutdown);
    let mut sentences = match it.wait_share() >= STARVED {
        true => [Some(format!("{waited}.")), cause(attribution, it)].into_iter().flatten().collect(),
        false if super::findings::worker_restarts(it).is_some() => {
            vec![format!(
                "{waited} within epochs, but lost {turnover:.1} s to starting and stopping workers."
            )]
        }
        false => vec![format!("{waited}: the loader is not your bottleneck.")],
    };
    sentences.extend(straggler.map(|straggler| straggler.evidence.clone()));
    Some(sentences.join(" "))
}

fn cause(attribution: &Attribution, it: &Evidence) -> Option<String> {
    let making = Some(it.making.total()).filter(|&time| time > 0.0)?;
    let (state, their) = match (it.workers, it.busy() >= BUSY) {
        (0, _) => ("It has no workers".to_owned(), "the loader's"),
        (1, true) => ("Its one worker was busy".to_owned(), "its"),
        (2, true) => ("Both workers were busy".to_owned(), "their"),
        (all, true) => (format!("All {all} workers were busy"), "their"),
        (1, false) => (format!("Its one worker had work {} of the time", percent(it.busy())), "the loader's"),
        (all, false) => (
            format!("Its {} had work {} of the time", count(all, "worker"), percent(it.busy())),
            "the loader's",
        ),
    };
    if it.is_held_up_by_receiving() {
        let share = percent(ratio(it.receiving, it.steady()));
        return Some(format!("{state}; receiving batches took {share} of the trainer's time."));
    }
    let blocked = [
        ("IO", it.making.io),
        ("the GIL", it.making.gil),
        ("locks", it.making.lock),
        ("sleeps or other waits", it.making.other),
    ];
    let (reason, time) = blocked.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    if time > it.making.running + it.making.core {
        return Some(format!("{state}; {reason} took {} of {their} working time.", percent(time / making)));
    }
    let (name, cpu) = greatest(attribution, it, |_, row| row.cpu)?;
    let name = match name {
        Row::LOADER => "decoding",
        Row::TRANSFER => "passing batches",
        name => name,
    };
    let mut cause =
        format!("{state}; {name} took {} of {their} CPU.", percent(ratio(cpu, it.preprocessing_cpu())));
    if it.making.core > it.making.running {
        cause += &format!(
            " Waiting for a core took {} of {their} working time.",
            percent(it.making.core / making)
        );
    }
    Some(cause)
}
