//! A real recording with odd times, weights and counts. Any part of it must be safe to read, sum and diagnose.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use feedscope_analysis::{Subject, diagnose};
use feedscope_attribute::{Options, Rules, attribute};
use feedscope_profile::recording::{Part, Writer, decode, decode_part};
use feedscope_profile::{Id, Profile};

static RULES: LazyLock<Rules> = LazyLock::new(Rules::builtin);
static REAL: LazyLock<Profile> = LazyLock::new(|| {
    decode(Path::new("real"), include_bytes!("../../tests/recordings/causes/no-prefetch-slow.fsr")).unwrap()
});
static COUNTED: LazyLock<Profile> = LazyLock::new(|| {
    decode(Path::new("real"), include_bytes!("../../tests/recordings/causes/short-epochs-slow.fsr")).unwrap()
});
static MARKED: LazyLock<Profile> = LazyLock::new(|| {
    decode(Path::new("real"), include_bytes!("../../crates/profile/tests/fixtures/marks/profile.fsr"))
        .unwrap()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&[which, room, from], edits)) = bytes.split_first_chunk() else { return };
    let mut profile = Profile::clone([&REAL, &COUNTED, &MARKED][usize::from(which % 3)]);
    for &[kind, low, high, digits, shift] in edits.as_chunks().0 {
        let (at, value) =
            (usize::from(u16::from_le_bytes([low, high])), (digits as i8 as u64).rotate_left(shift.into()));
        let (samples, readings, marks) = (profile.samples.len(), profile.readings.len(), profile.marks.len());
        let sample = &mut profile.samples[at % samples];
        match kind % 16 {
            0 => sample.time = value,
            1 => sample.weight = value,
            2 => sample.stack = Id::new(value as usize % profile.stacks.len()),
            3 => sample.thread = Id::new(value as usize % profile.threads.len()),
            4 => sample.event = Id::new(value as usize % profile.events.len()),
            5 if readings > 0 => profile.readings[at % readings].value = value as i64,
            6 if readings > 0 => profile.readings[at % readings].time = value,
            7 if marks > 0 => profile.marks[at % marks].end = value,
            8 if marks > 0 => profile.marks[at % marks].inside = value,
            9 if marks > 0 => profile.marks[at % marks].epoch = value as u32,
            10 if marks > 0 => profile.marks[at % marks].number = value,
            11 if marks > 0 => profile.marks[at % marks].calls = value as u32,
            12 if marks > 0 => profile.marks[at % marks].items = value,
            13 if marks > 0 => {
                profile.marks[at % marks].source = Id::new(value as usize % profile.marked.len())
            }
            14 if marks > 0 => _ = profile.marks.remove(at % marks),
            _ => profile.samples.truncate((at % samples).max(1)),
        }
    }
    let start = profile.origin_unix_ns + u64::from(from) * 30_000_000;
    let part = Part {
        window: (which & 2 != 0).then_some(start..start + 1_000_000_000),
        room: 8 * usize::from(room),
        cuts: true,
    };
    let mut writer = Writer::new(Vec::new()).unwrap();
    writer.flush(&mut profile).unwrap();
    let profile = decode_part(Path::new("odd"), &writer.into_inner(), &part).unwrap();
    let attribution = attribute(&profile, &RULES, &Options::default());
    let (window, threads) = (&(0..u64::MAX), &profile.threads.map(|_| true));
    diagnose(Subject { profile: &profile, attribution: &attribution, window, threads });
});
