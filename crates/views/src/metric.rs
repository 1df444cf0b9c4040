//! What a view measures: CPU time, waiting, a counter or an imported file's unit.

use feedscope_profile::{Event, EventId, EventKind, Profile, Source, Table, Unit};

use crate::Error;

/// How far a weight may be from the truth.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Noise {
    /// Each sample is one random draw.
    PerSample,
    /// Each weight is a number of draws, as in another profiler's folded stacks.
    PerUnit,
    /// Weights were counted, not sampled.
    Exact,
}

/// One event, or all kinds of waiting together.
#[derive(Debug, Clone)]
pub struct Metric {
    /// The name by which it is chosen.
    pub name: String,
    /// The unit of its weights.
    pub unit: Unit,
    kind: EventKind,
    noise: Noise,
    events: Table<EventId, bool>,
}

impl Metric {
    /// The name of all waits together.
    pub const WAIT: &str = "wait";

    /// The event called `name`, or the recording's main one.
    pub fn choose(profile: &Profile, name: Option<&str>) -> Result<Self, Error> {
        let Some(name) = name else {
            let main = profile.main_event().map_or_else(Event::cpu, |id| profile.events[id].clone());
            return Ok(Self::of(profile, &main));
        };
        let is_wait = |event: &Event| matches!(event.kind, EventKind::Wait(_));
        let first_wait = profile.events.values().find(|event| is_wait(event));
        if let Some(event) = profile.events.values().find(|event| event.name == name) {
            return Ok(Self::of(profile, event));
        }
        match first_wait {
            Some(wait) if name == Self::WAIT => {
                Ok(Self { name: name.into(), events: profile.events.map(is_wait), ..Self::of(profile, wait) })
            }
            None if name == Self::WAIT => Err(Error::Unsupported(
                "the recording holds no waiting: no thread was seen off the CPU".into(),
            )),
            _ => {
                let names = profile.events.values().map(|event| event.name.as_str());
                Err(Error::unknown("event", name, names.chain(first_wait.map(|_| Self::WAIT))))
            }
        }
    }

    pub(crate) fn of(profile: &Profile, event: &Event) -> Self {
        let noise = match is_imported(profile) {
            false => Noise::PerSample,
            true if event.name == "samples" => Noise::PerUnit,
            true => Noise::Exact,
        };
        let events = profile.events.map(|other| other == event);
        Self { name: event.name.clone(), unit: event.unit, kind: event.kind, noise, events }
    }

    /// Whether this is CPU time.
    pub fn is_cpu(&self) -> bool {
        self.kind == EventKind::Cpu
    }

    pub(crate) fn is_wait(&self) -> bool {
        matches!(self.kind, EventKind::Wait(_))
    }

    pub(crate) fn is_exact(&self) -> bool {
        self.noise == Noise::Exact
    }

    pub(crate) fn covers(&self, event: EventId) -> bool {
        self.events[event]
    }

    /// What one sample adds to the variance of a sum.
    pub(crate) fn variance(&self, weight: u64) -> f64 {
        match self.noise {
            Noise::PerSample => weight as f64 * weight as f64,
            Noise::PerUnit => weight as f64,
            Noise::Exact => 0.0,
        }
    }

    /// Its name in a heading.
    pub(crate) fn title(&self) -> &str {
        match self.name.as_str() {
            _ if self.is_cpu() => "CPU time",
            Self::WAIT => "Waiting",
            "time" => "Time",
            "samples" => "Samples",
            name => name,
        }
    }

    /// A weight with its unit.
    pub(crate) fn describe(&self, weight: u64) -> String {
        match self.unit {
            Unit::Count => format!("{} {}", crate::units::count(weight), self.name),
            unit => crate::units::amount(unit, weight),
        }
    }
}

/// Whether `profile` came from other tools' files.
pub(crate) fn is_imported(profile: &Profile) -> bool {
    profile.runs.values().any(|run| matches!(run.source, Source::Import(_)))
}

/// Whether one of the recordings in `profile` states the fact `key`.
pub(crate) fn has_fact(profile: &Profile, key: &str) -> bool {
    profile.runs.values().any(|run| run.facts.contains_key(key))
}

/// A sum of samples.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Sum {
    pub samples: u64,
    pub weight: u64,
    pub variance: f64,
}

impl Sum {
    /// Half the width of the 95% interval of this sum's share of `whole`.
    pub fn share_error(&self, whole: &Sum) -> f64 {
        if whole.weight == 0 {
            return 0.0;
        }
        let share = self.weight as f64 / whole.weight as f64;
        let outside = (whole.variance - self.variance).max(0.0);
        1.96 * (self.variance * (1.0 - share).powi(2) + outside * share.powi(2)).sqrt() / whole.weight as f64
    }
}

impl std::ops::AddAssign for Sum {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.weight = self.weight.saturating_add(other.weight);
        self.variance += other.variance;
    }
}

impl std::iter::Sum for Sum {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total += part);
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_weights_give_the_binomial_error() {
        let sum = |samples: u64| Sum { samples, weight: samples * 10, variance: samples as f64 * 100.0 };
        let binomial = 1.96 * (0.25_f64 * 0.75 / 400.0).sqrt();
        assert!((sum(100).share_error(&sum(400)) - binomial).abs() < 1e-12);
    }
}
