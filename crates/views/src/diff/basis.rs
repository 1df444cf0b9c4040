//! Puts two runs of different length on one footing.

use feedscope_analysis::Times;
use feedscope_profile::keys::counter;
use feedscope_profile::{Span, SpanKind};
use serde::Serialize;

use crate::group::{By, Group, Grouping};
use crate::metric::{Metric, Sum, is_imported};
use crate::names::Naming;
use crate::units::{count, seconds};
use crate::{Error, Scope};

/// What the two runs' weights are measured against.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// Per item that the loader made. Both runs' items must have been counted.
    Item,
    /// The new run is scaled so that the transforms which did not change cost the same.
    Steady,
    /// The new run is scaled to the same total, which compares shares.
    Share,
    /// Per second of wall time.
    Second,
    /// As recorded, for two runs that did the same work.
    Total,
}

/// How the weights of two runs become comparable.
#[derive(Debug, Clone)]
pub(super) struct Footing {
    pub basis: Basis,
    /// What the old and the new weights are multiplied by.
    pub scales: [f64; 2],
    /// The variance of the logarithm of the scales' ratio, where that was estimated from samples.
    pub doubt: f64,
    /// What a scaled weight is per, if anything.
    pub per: Option<&'static str>,
    /// The basis as a sentence.
    pub explanation: String,
}

/// A transform with fewer samples than this in either run says too little about the amount of work.
const LEAST_SAMPLES: u64 = 10;
/// How much the cost of the same code differs between runs, sampling aside.
const DRIFT: f64 = 0.06;

impl Footing {
    /// The footing on `wanted`, or on the best basis that the recordings allow.
    pub fn new(
        scopes: [&Scope; 2],
        metrics: &[Metric; 2],
        totals: [Sum; 2],
        times: &[Times; 2],
        wanted: Option<Basis>,
    ) -> Result<Self, Error> {
        let refuse = |message: &str| Error::Unsupported(message.into());
        let counted = is_imported(scopes[0].profile) && metrics[0].is_exact();
        match wanted {
            None => Ok(per_traced_item(scopes).or_else(|| per_item(times))
                .or_else(|| counted.then(as_recorded))
                .or_else(|| steady(scopes))
                .unwrap_or_else(|| by_share(totals))),
            Some(Basis::Item) => per_traced_item(scopes).or_else(|| per_item(times)).ok_or_else(|| {
                refuse("--basis item needs two recordings whose items were counted: record with the probe, or with --trace")
            }),
            Some(Basis::Steady) => steady(scopes).ok_or_else(|| {
                refuse("--basis steady needs two transforms with ten samples or more in both recordings")
            }),
            Some(Basis::Share) => Ok(by_share(totals)),
            Some(Basis::Second) => {
                per_second(scopes).ok_or_else(|| refuse("--basis second needs recordings with a duration"))
            }
            Some(Basis::Total) => Ok(as_recorded()),
        }
    }

    fn exact(basis: Basis, scales: [f64; 2], per: Option<&'static str>, explanation: String) -> Self {
        Self { basis, scales, doubt: 0.0, per, explanation }
    }
}

fn as_recorded() -> Footing {
    Footing::exact(Basis::Total, [1.0; 2], None, "Totals are compared as recorded.".into())
}

fn by_share([old, new]: [Sum; 2]) -> Footing {
    let explanation = "Shares are compared: the new run is scaled to the old one's total, so when one row \
                       grows the others seem to shrink. If both runs did the same work, use --basis total.";
    Footing::exact(Basis::Share, [1.0, old.weight as f64 / new.weight as f64], None, explanation.into())
}

fn per_second(scopes: [&Scope; 2]) -> Option<Footing> {
    let [old, new] = scopes.map(|scope| seconds(scope.sampled_period().end - scope.sampled_period().start));
    let explanation =
        format!("Compared per second of wall time: {old:.1} s in the old run, {new:.1} s in the new.");
    (old > 0.0 && new > 0.0)
        .then(|| Footing::exact(Basis::Second, [1.0 / old, 1.0 / new], Some("second"), explanation))
}

/// Counts work by the items that the trainers took.
fn per_item(times: &[Times; 2]) -> Option<Footing> {
    let [old, new] = times.each_ref().map(|times| times.items.filter(|items| *items > 0));
    let (old, new) = old.zip(new)?;
    // Each worker may have made about a batch that was never taken.
    let doubt = times
        .iter()
        .map(|times| (times.workers as f64 / times.batches.unwrap_or(1) as f64).powi(2))
        .sum::<f64>()
        / 4.0;
    let explanation = format!("Compared per item: {} in the old run, {} in the new.", count(old), count(new));
    Some(Footing {
        doubt,
        ..Footing::exact(Basis::Item, [1.0 / old as f64, 1.0 / new as f64], Some("item"), explanation)
    })
}

/// Counts traced work by the finest measure that both recordings have throughout.
fn per_traced_item(scopes: [&Scope; 2]) -> Option<Footing> {
    type Measure = fn(&Span) -> u64;
    const MEASURES: [(&str, SpanKind, Measure); 3] = [
        ("item", SpanKind::Preprocess, |span| {
            span.batch.as_ref().map_or(0, |batch| batch.indices.len() as u64)
        }),
        ("item", SpanKind::Item, |_| 1),
        ("batch", SpanKind::Preprocess, |_| 1),
    ];
    if scopes.iter().any(|scope| scope.profile.counter(counter::LOST_SPANS) > 0) {
        return None;
    }
    MEASURES.iter().find_map(|&(per, kind, measure)| {
        let [old, new] = scopes.map(|scope| {
            let mut counts = scope
                .spans()
                .filter(|span| span.kind == kind && scope.covers(span.start))
                .map(|span| measure(span) * (1 + u64::from(span.extra)));
            counts.try_fold(0, |sum, count| (count > 0).then_some(sum + count)).filter(|&sum| sum > 0)
        });
        let (old, new) = old.zip(new)?;
        let explanation =
            format!("Compared per {per}: {} in the old run, {} in the new.", count(old), count(new));
        Some(Footing::exact(Basis::Item, [1.0 / old as f64, 1.0 / new as f64], Some(per), explanation))
    })
}

/// A transform that both runs sampled well.
struct Pair<'a> {
    name: &'a str,
    sums: [Sum; 2],
}

impl Pair<'_> {
    fn log_ratio(&self) -> f64 {
        (self.sums[1].weight as f64 / self.sums[0].weight as f64).ln()
    }

    /// How many standard deviations its ratio is from `log_ratio`.
    fn distance(&self, log_ratio: f64) -> f64 {
        (self.log_ratio() - log_ratio).abs() / (log_variance(self.sums) + DRIFT * DRIFT).sqrt()
    }
}

fn log_variance(sums: [Sum; 2]) -> f64 {
    sums.iter().map(|sum| sum.variance / (sum.weight as f64).powi(2)).sum()
}

/// Takes the ratio on which most transforms agree for the ratio of the work that the runs did.
///
/// Shares would not do: making one transform cheaper raises the share of every other one, and would
/// fail a gate for it.
fn steady(scopes: [&Scope; 2]) -> Option<Footing> {
    let transforms = |side: usize| {
        let scope = scopes[side].all_code().preprocessing_only();
        // Work is told by CPU time, whatever event is compared.
        let metric = Metric::choose(scope.profile, None).ok()?;
        Some(Grouping::new(&scope, &metric, By::Transform, Naming::Portable).finish())
    };
    let (old, new): (Vec<Group>, Vec<Group>) = (transforms(0)?, transforms(1)?);
    let pairs = old.iter().filter_map(|old| {
        let new = new.iter().find(|new| new.identity == old.identity)?;
        let usable =
            [old, new].iter().all(|group| group.own.samples >= LEAST_SAMPLES && group.own.weight > 0);
        usable.then_some(Pair { name: &old.identity.name, sums: [old.own, new.own] })
    });
    let pairs: Vec<_> = pairs.collect();
    if pairs.len() < 2 {
        return None;
    }
    // Between two readings with equal support, the one nearer to equal work is likelier.
    let support = |log_ratio: f64| {
        let votes: f64 = pairs.iter().map(|pair| (-pair.distance(log_ratio).powi(2) / 2.0).exp()).sum();
        votes + 0.75 / (1.0 + (log_ratio / 0.2).powi(2))
    };
    let centre = pairs.iter().map(Pair::log_ratio).max_by(|&a, &b| support(a).total_cmp(&support(b)))?;
    let anchors: Vec<_> = pairs.iter().filter(|pair| pair.distance(centre) <= 2.5).collect();
    let sums = [0, 1].map(|side| anchors.iter().map(|pair| pair.sums[side]).sum::<Sum>());
    let scale = sums[0].weight as f64 / sums[1].weight as f64;
    let witnesses = match anchors[..] {
        [only] => format!("{}, the only transform taken to be unchanged,", only.name),
        _ => format!("the {} transforms that kept their proportions", anchors.len()),
    };
    let explanation = format!(
        "Compared at equal work: {witnesses} took {:.2} times as long in the new run, which is scaled to \
         match. A change to all transforms alike shows only per item, where items were counted, or with --basis total.",
        1.0 / scale
    );
    Some(Footing {
        basis: Basis::Steady,
        scales: [1.0, scale],
        doubt: log_variance(sums),
        per: None,
        explanation,
    })
}
