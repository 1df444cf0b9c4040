//! Findings about causes that rules know by their stacks.

use std::collections::{BTreeMap, BTreeSet};

use feedscope_attribute::{Cause, During, TimeKind};
use feedscope_profile::FrameKind;

use super::measure::most;
use super::{Examination, Finding, Site, Topic};
use crate::thresholds::NOTABLE;
use crate::timeline::Activity;
use crate::usage::{Entry, Slot};

/// One rule, and the time that its stacks took.
struct Seen<'a> {
    cause: &'a Cause,
    entries: BTreeSet<Entry>,
    seconds: f64,
}

/// Whether the cure would leave this time as it is.
fn is_left(cause: &Cause, entry: &Entry) -> bool {
    cause.leaves_copying && matches!(entry.kind, TimeKind::Copy | TimeKind::PageFault)
}

impl Examination<'_> {
    /// The findings of the `wanted` causes in the step or in loading. Adds the entries that they explain.
    pub(super) fn known(
        &self,
        part: During,
        wanted: impl Fn(&Cause) -> bool,
        explained: &mut BTreeSet<Entry>,
    ) -> Vec<Finding> {
        let usage = &self.loader.usage;
        let whole =
            if part == During::Step { self.loader.times.run_seconds } else { usage.total(Entry::is_loading) };
        let mut by_id = BTreeMap::<&str, Vec<Seen>>::new();
        for seen in self.seen(part).into_iter().filter(|seen| wanted(seen.cause) && self.fits_items(seen)) {
            by_id.entry(&seen.cause.id).or_default().push(seen);
        }
        let mut findings = Vec::new();
        let total = |rules: &[Seen]| rules.iter().map(|rule| rule.seconds).sum::<f64>();
        let mut causes: Vec<_> = by_id.into_values().collect();
        causes.sort_by(|a, b| total(b).total_cmp(&total(a)));
        for rules in &causes {
            let Some(chief) = rules.iter().max_by(|a, b| a.seconds.total_cmp(&b.seconds)) else { continue };
            // What the cure of a larger cause removes is no finding of its own.
            let open = |entry: &Entry| !explained.contains(entry);
            let own = |entry: &Entry| open(entry) && rules.iter().any(|rule| rule.entries.contains(entry));
            if usage.total(own) < NOTABLE * whole {
                continue;
            }
            let cured = |entry: &Entry| own(entry) || (open(entry) && self.is_cured(chief.cause, entry));
            let finding = self.cost(Topic::Known(chief.cause.clone()), &cured, chief.cause.remains);
            let site = self.site(&own);
            let caller = self.caller(chief).filter(|_| !finding.in_step && site == self.loader.site);
            findings.push(Finding { site, caller, ..finding });
            explained.extend(usage.select(cured).map(|(entry, _)| *entry).collect::<Vec<_>>());
        }
        findings
    }

    /// Gives each entry of `part` to the strongest rule that its stack shows.
    fn seen(&self, part: During) -> Vec<Seen<'_>> {
        let batch_size = self.loader.settings.as_ref().and_then(|settings| settings.batch_size).unwrap_or(0);
        let in_part = |entry: &Entry| match part {
            During::Step => {
                entry.slot == Slot::Step
                    && (entry.activity == Activity::Running || entry.activity.is_blocked())
            }
            _ => entry.is_loading(),
        };
        let shown = |entry: &Entry| {
            let holds = |cause: &&Cause| {
                [part, During::Either].contains(&cause.during)
                    && (cause.rows.is_empty() || cause.rows.iter().any(|row| row == self.row_name(entry)))
                    && (!cause.float_pictures
                        || self.loader.contents.as_ref().is_none_or(crate::Contents::has_float_pictures))
                    && !is_left(cause, entry)
                    && batch_size >= cause.least_batch_size.into()
            };
            // A pool thread works for the call that it is drawn under, which says more than its own frames do.
            let stacks = [entry.under, entry.stack].into_iter().flatten();
            stacks
                .flat_map(|stack| self.attribution.causes(self.profile, stack))
                .map(|(cause, _)| cause)
                .find(holds)
        };
        let entries: Vec<_> =
            self.loader.usage.select(in_part).map(|(entry, time)| (entry, time, shown(entry))).collect();
        // Waits and hidden kernel time have no native frames. They go with most of the samples of their line that do.
        let line = |entry: &Entry| self.attribution.python_frame(entry.python_stack()?);
        let mut walked = BTreeMap::<_, Vec<_>>::new();
        for (entry, time, cause) in
            entries.iter().filter(|(entry, ..)| entry.under.is_none() && self.has_native_frames(entry))
        {
            walked.entry(line(entry)).or_default().push((cause.map(|cause| cause.id.as_str()), *time));
        }
        let usual = |times: Vec<(Option<&str>, f64)>| {
            let id = crate::heaviest(times)?.0?;
            entries.iter().find_map(|shown| shown.2.filter(|cause| cause.id == id))
        };
        let of_lines: BTreeMap<_, _> = walked.into_iter().map(|(line, times)| (line, usual(times))).collect();
        let mut all = Vec::<Seen>::new();
        for &(entry, time, cause) in &entries {
            let of_line = || {
                *of_lines
                    .get(&line(entry))
                    .filter(|_| entry.under.is_some() || !self.has_native_frames(entry))?
            };
            let Some(cause) = cause.filter(|_| entry.under.is_none()).or_else(of_line).or(cause) else {
                continue;
            };
            let at = all.iter().position(|rule| rule.cause == cause).unwrap_or_else(|| {
                all.push(Seen { cause, entries: BTreeSet::new(), seconds: 0.0 });
                all.len() - 1
            });
            all[at].entries.insert(*entry);
            all[at].seconds += time;
        }
        all
    }

    /// The line that makes most of a cause's calls, if it is a library's.
    fn caller(&self, seen: &Seen) -> Option<Site> {
        let (profile, attribution) = (self.profile, self.attribution);
        let calls =
            self.loader.usage.select(|entry| seen.entries.contains(entry)).filter_map(|(entry, time)| {
                let causes = attribution.causes(profile, entry.python_stack()?).into_iter();
                let outermost =
                    causes.filter(|(cause, _)| cause.id == seen.cause.id).map(|(_, node)| node).min()?;
                Some((attribution.python_frame(profile.stacks[outermost].parent?)?, time))
            });
        most(calls)
            .filter(|&frame| !attribution.is_users(profile.frames[frame].function))
            .map(|frame| Site::of(profile, frame))
    }

    fn has_native_frames(&self, entry: &Entry) -> bool {
        let kinds = entry.stack.into_iter().flat_map(|stack| self.profile.walk(stack));
        kinds.map(|frame| self.profile.function_of(frame).kind).any(|kind| kind == FrameKind::Native)
    }

    fn is_cured(&self, cause: &Cause, entry: &Entry) -> bool {
        entry.is_loading()
            && !is_left(cause, entry)
            && cause.cures.iter().any(|row| row == self.row_name(entry))
    }

    /// Whether its time for each item is within the rule's bounds.
    fn fits_items(&self, seen: &Seen) -> bool {
        let Cause { least_item_seconds: least, most_item_seconds: most, .. } = *seen.cause;
        let times = &self.loader.times;
        let Some(items) = times.items_per_second.map(|rate| rate * times.run_seconds) else {
            return most.is_none();
        };
        let each =
            self.loader.usage.total(|entry| seen.entries.contains(entry) || self.is_cured(seen.cause, entry))
                / items;
        least.is_none_or(|least| each >= least) && most.is_none_or(|most| each <= most)
    }
}
