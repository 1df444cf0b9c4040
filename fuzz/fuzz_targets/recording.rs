//! A recording's data file. Whatever opens must be safe to attribute and diagnose.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use feedscope_analysis::{Subject, diagnose};
use feedscope_attribute::{Options, Rules, attribute};
use feedscope_profile::recording::decode;

static RULES: LazyLock<Rules> = LazyLock::new(Rules::builtin);

/// A file of format `version` whose one chunk is `body`. No mutation of a whole file would get past its checksums.
fn file_of(version: u32, body: &[u8]) -> Vec<u8> {
    let header = [&b"feedscope\0\r\n"[..], &version.to_le_bytes()].concat();
    let [own, length, checksum] =
        [crc32fast::hash(&header), body.len() as u32, crc32fast::hash(body)].map(u32::to_le_bytes);
    [&header[..], &own, &length, &checksum, body].concat()
}

/// A chunk of format 2 with `plain` as both its tables and its timeline: each passes over the other's sections.
fn sections(plain: &[u8]) -> Vec<u8> {
    let packed = zstd::bulk::compress(plain, 1).unwrap();
    let length = [packed.len() as u8 | 0x80, (packed.len() >> 7) as u8];
    [&[0, 100, 0, 1][..], &length, &packed, &packed].concat()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let packed = zstd::bulk::compress(bytes, 1).unwrap();
    for file in [bytes, &file_of(1, &packed), &file_of(2, bytes), &file_of(2, &sections(bytes))] {
        if let Ok(profile) = decode(Path::new("recording"), file) {
            let attribution = attribute(&profile, &RULES, &Options { instances: true, next_batch: None });
            let (window, threads) = (&(0..u64::MAX), &profile.threads.map(|_| true));
            _ = diagnose(Subject { profile: &profile, attribution: &attribution, window, threads })
                .curve(None);
        }
    }
});
