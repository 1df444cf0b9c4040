//! Which loader starts the workers. That need not be the one which the trainer asks.

use std::collections::BTreeSet;

use feedscope_attribute::{Framework, LoaderKind};

use crate::timeline::Slice;
use crate::usage::Booking;
use crate::workers::Part;
use crate::{Settings, heaviest, length};

/// The loader whose settings the workers obey, as far as it is known.
#[derive(Debug, Clone)]
pub struct Owner {
    /// Whether the loader that the trainer asks only reads from it.
    pub is_inner: bool,
    /// The library's loader that it is.
    pub kind: Option<LoaderKind>,
    /// Its settings.
    pub settings: Option<Settings>,
    /// The framework through which the job gives those.
    pub framework: Option<&'static Framework>,
}

impl Owner {
    /// Whether its workers run operators, as tf.data's do.
    pub fn has_operators(&self) -> bool {
        self.framework.is_some_and(|framework| framework.has_operators)
    }

    pub(crate) fn of(booking: &Booking) -> Self {
        let Booking { subject, timeline, workers, .. } = *booking;
        let (profile, source) = (subject.profile, &timeline.loaders[booking.loader]);
        let asks = timeline.own.iter().filter(|slice| slice.loader == booking.loader && slice.asks());
        let makes = timeline.others.iter().filter(|slice| workers.part_of(slice) == Some(Part::Worker));
        let stacks: BTreeSet<_> = asks.clone().chain(makes).map(|slice| slice.stack).collect();
        let frames: BTreeSet<_> = stacks.into_iter().flat_map(|stack| profile.walk(stack)).collect();
        let file = |frame| {
            let function = profile.function_of(frame);
            function.library.map_or(function.file.as_str(), |library| &profile.libraries[library].path)
        };
        let files = Vec::from_iter(frames.into_iter().map(file).collect::<BTreeSet<_>>());

        let waits_in_the_dataset =
            |slice: &Slice| subject.attribution.fetches(slice.stack) && !slice.activity.is_runnable();
        let asks = asks.filter(|slice| timeline.run.contains(&slice.time()));
        let waits = heaviest(asks.map(|slice| (waits_in_the_dataset(slice), length(&slice.span))));
        let starter = Framework::of_workers(&files);
        let kind = starter.and_then(|framework| subject.attribution.loader_named(&framework.loader));
        // A stream's workers run the stream itself, whichever loader starts them.
        let are_anothers = source
            .kind
            .as_ref()
            .zip(kind.as_ref())
            .is_some_and(|(asked, own)| asked != own && !asked.streams);
        if are_anothers || (workers.main.is_some() && waits.is_some_and(|(there, _)| there)) {
            return Self { is_inner: true, kind, settings: None, framework: starter };
        }
        let framework = source.kind.as_ref().and_then(|kind| Framework::of(&kind.name, &files));
        Self { is_inner: false, kind: source.kind.clone(), settings: source.settings.clone(), framework }
    }
}
