//! Reads one GPU's activity from the finest figure that works, and steps down when that fails.

use feedscope_sampler::clock;
use feedscope_sampler::nvml::{Counters, Device};

use super::wire::Interval;
use crate::MS;

/// A figure is given up after so many errors in a row.
const ERRORS: u32 = 3;
/// The driver's period is at most a second, so a percentage says nothing of a longer stretch than this.
const LONGEST: u64 = 1500 * MS;
/// The counters are this old when they are read. Against CUDA events, an H100's were 60 to 160 ms late.
const COUNTERS_AGE: u64 = 110 * MS;

enum Figure {
    /// The reading before and room for the next, and when the one before was taken.
    Counters([Counters; 2], Option<u64>),
    /// The driver's stamp on the last sample taken, and when we last got one.
    History { stamp: u64, fresh: u64 },
    /// When it was last read.
    Rate(Option<u64>),
    /// Why there is none.
    None(String),
}

pub struct Meter<'a> {
    device: Device<'a>,
    figure: Figure,
    errors: u32,
}

fn interval(start: u64, end: u64, percent: f64) -> Result<Interval, String> {
    // Counters are read one after another, so their ratio can pass 100 by a little.
    match (0.0..=105.0).contains(&percent) {
        true => Ok(Interval { start, end, busy: (percent / 100.0).min(1.0) as f32 }),
        false => Err(format!("the driver says that it is {percent}% busy")),
    }
}

impl<'a> Meter<'a> {
    pub fn new(device: Device<'a>) -> Self {
        let figure = match (device.counters(), device.is_split()) {
            (Some(_), true) if !device.is_whole_instance() => Figure::None(
                "the driver counts its work together with that of other MIG instances".to_owned(),
            ),
            (Some(buffers), _) => Figure::Counters(buffers, None),
            (None, true) => {
                Figure::None("it is split with MIG, which has figures only from Hopper on".to_owned())
            }
            (None, false) => Self::history(),
        };
        Self { device, figure, errors: 0 }
    }

    fn history() -> Figure {
        Figure::History { stamp: 0, fresh: clock::now() }
    }

    /// The figure in use, in words, or why there is none.
    pub fn figure(&self) -> Result<&'static str, &str> {
        match &self.figure {
            Figure::Counters(..) => Ok("GPM counters"),
            Figure::History { .. } => Ok("sample history"),
            Figure::Rate(_) => Ok("utilisation rate"),
            Figure::None(why) => Err(why),
        }
    }

    /// What the GPU did since the call before, which must be more than 100 ms ago.
    pub fn read(&mut self) -> Vec<Interval> {
        let result = self.try_read();
        self.errors = if result.is_ok() { 0 } else { self.errors + 1 };
        result.unwrap_or_else(|error| {
            if self.errors == ERRORS {
                self.errors = 0;
                self.figure = match self.figure {
                    // A MIG instance has no other figure.
                    Figure::Counters(..) if !self.device.is_split() => Self::history(),
                    Figure::History { .. } => Figure::Rate(None),
                    _ => Figure::None(error.to_string()),
                };
            }
            Vec::new()
        })
    }

    fn try_read(&mut self) -> Result<Vec<Interval>, Box<dyn std::error::Error>> {
        match &mut self.figure {
            Figure::Counters(readings, before) => {
                self.device.read(&mut readings[1])?;
                let now = clock::now().saturating_sub(COUNTERS_AGE);
                let busy = before.replace(now).map(|start| (start, self.device.busy_between(readings)));
                readings.swap(0, 1);
                let Some((start, percent)) = busy else { return Ok(Vec::new()) };
                Ok(vec![interval(start, now, percent?)?])
            }
            Figure::History { stamp, fresh } => {
                let samples = self.device.history(*stamp)?;
                let now = clock::now();
                let new = from_history(*stamp, &samples, now, clock::unix())?;
                *stamp = samples.last().map_or(*stamp, |&(last, _)| last);
                *fresh = new.last().map_or(*fresh, |last| last.end);
                // NVIDIA does not say which clock stamps the samples. If it is another, none looks new.
                if now.saturating_sub(*fresh) > LONGEST {
                    return Err("the driver's history has nothing new".into());
                }
                Ok(new)
            }
            Figure::Rate(before) => {
                let (percent, now) = (self.device.rate()?, clock::now());
                let start = before.replace(now).filter(|start| now - start <= LONGEST);
                Ok(start
                    .map(|start| interval(start, now, percent.into()))
                    .into_iter()
                    .collect::<Result<_, _>>()?)
            }
            Figure::None(_) => Ok(Vec::new()),
        }
    }
}

/// Each sample stands for the time since the one before. `now` and `unix` are one moment on both clocks.
fn from_history(last: u64, samples: &[(u64, u32)], now: u64, unix: u64) -> Result<Vec<Interval>, String> {
    let monotonic = |stamp: u64| now.checked_sub(unix.checked_sub(stamp.checked_mul(1000)?)?);
    let starts = std::iter::once(last).chain(samples.iter().map(|&(stamp, _)| stamp));
    let placed = starts.zip(samples).filter_map(|(start, &(end, percent))| {
        let (start, end) = (monotonic(start)?, monotonic(end)?);
        (end - start <= LONGEST).then(|| interval(start, end, percent.into()))
    });
    placed.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_covers_the_time_before_it_unless_that_is_too_long_or_on_another_clock() {
        let (now, unix) = (50_000 * MS, 900_000 * MS);
        let samples = [(895_000_000, 10), (895_200_000, 20), (899_000_000, 30), (899_500_000, 100)];
        let stretch = |start, end, busy| Interval { start: start * MS, end: end * MS, busy };
        assert_eq!(
            from_history(0, &samples, now, unix).unwrap(),
            [stretch(45_000, 45_200, 0.2), stretch(49_000, 49_500, 1.0)]
        );
        assert_eq!(from_history(0, &samples, now, 1000 * unix).unwrap(), []);
        assert_eq!(from_history(0, &samples, now, now).unwrap(), []);
        assert!(from_history(895_000_000, &[(895_200_000, u32::MAX)], now, unix).is_err());
    }
}
