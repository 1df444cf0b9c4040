//! The last seconds of a running recording.

use std::io;

use crossbeam_channel::Sender;
use feedscope_profile::{Builder, CounterHistory, EventKind, Profile, RunId};
use feedscope_recorder::Sink;

/// How long the last copy waits for its reader.
const LAST_COPY: std::time::Duration = std::time::Duration::from_secs(2);

/// Keeps the newest samples, and hands a copy over whenever its reader is ready for one.
pub struct Window {
    nanoseconds: u64,
    copies: Sender<Profile>,
    history: CounterHistory,
    /// Only its timeline is used.
    recent: Profile,
    /// Gets the whole recording, if that is kept.
    next: Option<Box<dyn Sink>>,
}

/// Exchanges what happened in `one` and `other`, spans and gauges aside.
fn swap_timelines(one: &mut Profile, other: &mut Profile) {
    std::mem::swap(&mut one.samples, &mut other.samples);
    std::mem::swap(&mut one.readings, &mut other.readings);
    std::mem::swap(&mut one.marks, &mut other.marks);
    std::mem::swap(&mut one.gpu_activity, &mut other.gpu_activity);
}

impl Window {
    pub fn new(seconds: u32, copies: Sender<Profile>, next: Option<Box<dyn Sink>>) -> Self {
        let (history, recent) = Default::default();
        Self { nanoseconds: u64::from(seconds) * 1_000_000_000, copies, history, recent, next }
    }

    /// `profile` as if it had begun at `start` and were over.
    fn copy(&self, profile: &Profile, start: u64) -> Profile {
        let mut copy = Profile { spans: Vec::new(), gauges: Vec::new(), ..profile.clone() };
        for sample in copy.samples.iter_mut().filter(|it| it.time < start) {
            if matches!(profile.events[sample.event].kind, EventKind::Wait(_)) {
                (sample.weight, sample.time) = (sample.weight.saturating_sub(start - sample.time), start);
            }
        }
        copy.drop_unused_stacks();
        let run = &mut copy.runs[RunId(0)];
        (run.start, run.finished) = (start, true);
        self.history.narrow(run, &(start..u64::MAX));
        copy
    }
}

impl Sink for Window {
    fn flush(&mut self, builder: &mut Builder, origin: u64) -> io::Result<()> {
        let profile = &mut builder.profile;
        let start = profile.runs[RunId(0)].end.saturating_sub(self.nanoseconds);
        self.history.note(&profile.runs[RunId(0)], start);
        self.recent.samples.extend(&profile.samples);
        self.recent.readings.extend(&profile.readings);
        self.recent.marks.extend(&profile.marks);
        self.recent.gpu_activity.extend(&profile.gpu_activity);
        let rest = (std::mem::take(&mut profile.spans), std::mem::take(&mut profile.gauges));
        swap_timelines(profile, &mut self.recent);
        profile.keep_time(&(start..u64::MAX));
        if profile.runs[RunId(0)].finished && self.next.is_some() {
            let _ = self.copies.send_timeout(self.copy(profile, start), LAST_COPY);
        } else if !self.copies.is_full() {
            let _ = self.copies.try_send(self.copy(profile, start));
        }
        swap_timelines(profile, &mut self.recent);
        match &mut self.next {
            Some(next) => {
                (profile.spans, profile.gauges) = rest;
                next.flush(builder, origin)
            }
            None => {
                swap_timelines(profile, &mut Profile::default());
                Ok(())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use feedscope_profile::Run;
    use feedscope_profile::keys::counter;

    use super::*;

    #[test]
    fn throttling_leaves_the_window_once_the_quota_is_lifted() {
        const HALF_SECOND: u64 = 500_000_000;
        let (sender, copies) = crossbeam_channel::bounded(1);
        let (mut window, mut builder) = (Window::new(3, sender, None), Builder::default());
        builder.profile.runs.push(Run::default());
        let shown = [2, 4, 6, 8, 10, 12].map(|second: u64| {
            let run = &mut builder.profile.runs[RunId(0)];
            run.end = second * 2 * HALF_SECOND;
            run.counters.insert(counter::CGROUP_THROTTLED_NS.into(), second.min(6) * HALF_SECOND);
            window.flush(&mut builder, 0).unwrap();
            copies.recv().unwrap().counter(counter::CGROUP_THROTTLED_NS) / HALF_SECOND
        });
        assert_eq!(shown, [2, 3, 3, 1, 0, 0]);
    }
}
