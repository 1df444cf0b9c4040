//! One record of a perf ring.
#![no_main]

libfuzzer_sys::fuzz_target!(|record: &[u8]| {
    feedscope_sampler::perf::parse(record);
});
