//! The words for what is on course to run out.

use feedscope_analysis::Room;
use feedscope_analysis::incidents::Actor;
use feedscope_profile::trouble::{Holder, Level, Resource, Shortage};

use super::{CURES, called, held_by, size};
use crate::units::bytes;
use crate::words::advice::Advice;
use crate::words::counted;

/// A warning of `shortage`, which was seen so many `seconds` into the recording.
pub fn shortage(shortage: &Shortage, seconds: f64) -> String {
    let Shortage { resource, level: Level { used, limit }, rate, member, held_by: holder } = shortage;
    let left = match limit.saturating_sub(*used) as f64 / rate {
        left @ 5400.0.. => format!("{:.1} hours", left / 3600.0),
        left @ 90.0.. => format!("{:.0} minutes", left / 60.0),
        left => format!("{left:.0} s"),
    };
    let whose = member.as_ref().map(|member| {
        let role = if member.progress.is_some() { "trainer" } else { "other" };
        format!(
            "{} (pid {})",
            called(&Actor { member: member.clone(), role, ..Actor::default() }),
            member.pid
        )
    });
    let in_bytes =
        format!("{} of {} were in use, and {} more each second", size(*used), size(*limit), bytes(*rate));
    let (what, level, cure) = match resource {
        Resource::Memory => {
            let most = whose.map_or(String::new(), |whose| format!(", most of all in {whose}"));
            ("memory was", in_bytes + &most, "`feedscope record --memory` names the code that takes it")
        }
        Resource::Shm => (
            "/dev/shm was",
            in_bytes,
            "Keep `tensor.clone()` in place of a tensor that a worker has sent, or make /dev/shm larger",
        ),
        Resource::Descriptors => {
            let most =
                holder.as_ref().map_or(String::new(), |holder| format!(". Most were {}", held_by(holder)));
            let cure = if *holder == Some(Holder::SharedMemory) {
                "Keep `tensor.clone()` in their place"
            } else {
                "Close them when an item is done"
            };
            (
                "file descriptors were",
                format!(
                    "{} had {used} of {limit} open, and {rate:.1} more each second{most}",
                    whose.unwrap_or_default()
                ),
                cure,
            )
        }
    };
    format!("After {seconds:.0} s, {what} on course to run out in about {left}: {level}. {cure}.")
}

/// A caution for this `count` of workers, if it is as many as there is room for, or more.
pub(crate) fn room(room: Option<Room>, count: usize) -> Option<Advice> {
    let Room { workers, resource, level, each, .. } = room.filter(|room| count >= room.workers)?;
    let what = if resource == Resource::Shm { "/dev/shm" } else { "memory" };
    let [each, used, limit] = [each, level.used, level.limit].map(size);
    let most = counted(workers, "worker");
    Some(CURES["room"].with(&[
        ("most", &most),
        ("what", what),
        ("each", &each),
        ("used", &used),
        ("limit", &limit),
    ]))
}
