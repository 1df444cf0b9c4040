//! Turns a change, or a part of the usage, into a finding with its gain, its line and its code.

use feedscope_attribute::TimeKind;
use feedscope_profile::{FrameKind, FunctionId, StackId};

use super::{Examination, Finding, Needless, Site, Topic};
use crate::model::Change;
use crate::thresholds::{MOST, STRAY};
use crate::timeline::Activity;
use crate::usage::{Entry, Slot};
use crate::{heaviest, ratio};

/// Chooses entries of the usage.
pub(super) type Test<'a> = &'a dyn Fn(&Entry) -> bool;

impl Examination<'_> {
    /// No change yet, to this loader.
    pub(super) fn change<'c>(&self) -> Change<'c> {
        Change { loader: self.loader.index, ..Change::default() }
    }

    pub(super) fn lost_share(&self) -> f64 {
        self.loader.times.lost_share.unwrap_or(0.0)
    }

    pub(super) fn row_name(&self, entry: &Entry) -> &str {
        &self.attribution.rows[entry.row].name
    }

    /// A finding about how the loader is set up, which is looked for at the line that asks it.
    pub(super) fn finding(&self, topic: Topic, share: f64, change: &Change) -> Finding {
        self.worth(topic, share, self.diagnosis.speedup(change))
    }

    /// The same, with a gain that is known already.
    pub(super) fn worth(&self, topic: Topic, share: f64, speedup: f64) -> Finding {
        Finding {
            loader: Some(self.loader.name.clone()),
            speedup: Some(speedup),
            max_gain: Some(shortening(speedup)),
            site: self.loader.site.clone(),
            share,
            ..Finding::about(topic)
        }
    }

    /// A finding whose cure leaves `remains` of the time that passes `test`.
    pub(super) fn cost(&self, topic: Topic, test: Test, remains: f64) -> Finding {
        let (usage, time) = (&self.loader.usage, self.loader.usage.total(test));
        // Loaders that run the same code are cured together, and the one that spends most in it shows their gain.
        // But only some have items that can be kept.
        let cuts_one = matches!(topic, Topic::Needless(Needless::Repeats { .. }))
            || self.diagnosis.trainers[0].loaders.iter().any(|other| other.usage.total(test) > time);
        let gain = |left: f64| {
            let cut = |entry: &Entry| if test(entry) { 1.0 - left } else { 0.0 };
            self.diagnosis.speedup(&Change { cut: Some(&cut), cuts_one, ..self.change() })
        };
        let in_step = usage.total(|entry| test(entry) && entry.slot == Slot::Step) > MOST * time;
        let whole = if in_step { self.loader.times.run_seconds } else { usage.total(Entry::is_loading) };
        let parts = || usage.select(test);
        let running = parts()
            .filter(|(entry, _)| entry.activity == Activity::Running && entry.kind != TimeKind::Unknown);
        let native = || parts().filter_map(|(entry, time)| Some((self.native_function(entry.stack?)?, time)));
        let is_native = native().map(|(_, time)| time).sum::<f64>() > MOST * time;
        let speedup = gain(remains);
        Finding {
            max_gain: Some(shortening(gain(0.0).max(speedup))),
            site: self.site(test),
            lines: self.lines(test, whole),
            in_step,
            row: most(parts().map(|(entry, time)| (entry.row, time))),
            python: self.python_function(test),
            native: most(native()).filter(|_| is_native),
            kind: most(running.map(|(entry, time)| (entry.kind, time))),
            ..self.worth(topic, ratio(time, whole).min(1.0), speedup)
        }
    }

    /// The innermost Python function of most of the entries that pass `test`.
    pub(super) fn python_function(&self, test: Test) -> Option<FunctionId> {
        most(self.loader.usage.select(test).filter_map(|(entry, time)| {
            Some((self.profile.frames[self.attribution.python_frame(entry.python_stack()?)?].function, time))
        }))
    }

    /// The line of the user's code under which most of the entries that pass `test` are. Work that runs none
    /// of the user's code is looked for at the line that asks the loader.
    pub(super) fn site(&self, test: Test) -> Option<Site> {
        let frame_of = self.users_frames();
        let line = |entry: &Entry| {
            let frame = &self.profile.frames[frame_of(entry)?];
            Some((frame.function, frame.line))
        };
        let (usage, profile) = (&self.loader.usage, self.profile);
        let seen = heaviest(usage.select(test).filter_map(|(entry, time)| Some((line(entry)?, time))));
        let own = seen.filter(|(_, time)| *time >= STRAY * usage.total(test));
        own.map(|((function, line), _)| Site::new(profile, function, line)).or(self.loader.site.clone())
    }

    /// The innermost native function that a user could look up, below the last Python frame of `stack`.
    pub(super) fn native_function(&self, stack: StackId) -> Option<FunctionId> {
        let profile = self.profile;
        let mut below =
            profile.walk(stack).take_while(|&frame| profile.function_of(frame).kind != FrameKind::Python);
        let telling = below.find(|&frame| {
            let function = profile.function_of(frame);
            function.kind == FrameKind::Native
                && !profile.frames[frame].inlined
                && !function.name.contains("+0x")
                && !self.attribution.is_incidental(frame)
        });
        telling.map(|frame| profile.frames[frame].function)
    }
}

/// The share by which a run shortens at `speedup`.
pub(super) fn shortening(speedup: f64) -> f64 {
    (1.0 - 1.0 / speedup).clamp(0.0, 1.0)
}

/// The key with the greatest sum of `parts`.
pub(super) fn most<K: Ord>(parts: impl Iterator<Item = (K, f64)>) -> Option<K> {
    heaviest(parts).map(|(key, _)| key)
}
