//! Another tool's file. Whatever is imported must survive being written and read back.
#![no_main]

use std::path::Path;

use feedscope_profile::recording::{Writer, decode};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let path = Path::new("log_worker_pid_1");
    match feedscope_import::from_reader(path, file, &Default::default()) {
        Ok(mut profile) => {
            let (samples, spans) = (profile.samples.len(), profile.spans.len());
            let mut writer = Writer::new(Vec::new()).unwrap();
            writer.flush(&mut profile).unwrap();
            let read = decode(path, &writer.into_inner()).unwrap();
            assert_eq!((read.samples.len(), read.spans.len()), (samples, spans));
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
