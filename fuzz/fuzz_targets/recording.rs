//! A recording's data file. Whatever opens must be safe to attribute and diagnose.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use feedscope_attribute::{Options, Rules, attribute, diagnose};
use feedscope_profile::recording::{Writer, decode};

static RULES: LazyLock<Rules> = LazyLock::new(Rules::builtin);
static HEADER: LazyLock<Vec<u8>> = LazyLock::new(|| Writer::new(Vec::new()).unwrap().into_inner());

/// A file whose one chunk holds `plain`. No mutation of a whole file would get past its checksums.
fn wrap(plain: &[u8]) -> Vec<u8> {
    let packed = zstd::bulk::compress(plain, 1).unwrap();
    let (length, checksum) = (packed.len() as u32, crc32fast::hash(&packed));
    [&HEADER[..], &length.to_le_bytes(), &checksum.to_le_bytes(), &packed].concat()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for file in [bytes, &[&HEADER, bytes].concat(), &wrap(bytes)] {
        if let Ok(profile) = decode(Path::new("recording"), file) {
            let attribution = attribute(&profile, &RULES, &Options { instances: true });
            diagnose(&profile, &attribution, &|_| true);
        }
    }
});
