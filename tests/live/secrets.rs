//! No secret reaches a recording, or anything that is made from one.

use std::fs;

use crate::support::{Recording, Running, Scratch, fail, succeed, text};

const SECRET: &str = "Zq7swordfish";
const BUSY: &str = "import time\nwhile time.process_time() < 0.4: pass";

/// All that the reading commands show of `recording`.
fn views(recording: &Recording) -> String {
    let reports =
        ["table", "json"].map(|format| recording.read("report", &["--by", "process", "--format", format]));
    let exports =
        ["folded", "speedscope"].map(|format| recording.read("export", &["--format", format, "-o", "-"]));
    reports.concat()
        + &exports.concat()
        + &recording.read("flame", &[])
        + &recording.read("report", &["--format", "html"])
}

/// The tables of a data file as they are stored. Opening it would hide what should never have been written.
fn stored_tables(recording: &Recording) -> String {
    let bytes = fs::read(recording.dir().join("profile.fsr")).unwrap();
    let (mut rest, mut stream) = (&bytes[20..], Vec::new());
    while let Some((frame, after)) = rest.split_first_chunk::<8>() {
        let body;
        (body, rest) = after.split_at(u32::from_le_bytes(*frame.first_chunk().unwrap()) as usize);
        let ((.., length), pieces) =
            postcard::take_from_bytes::<(u64, u64, Option<(u64, u64)>, bool, usize)>(body).unwrap();
        stream.extend(&pieces[..length]);
    }
    let mut tables = Vec::new();
    // The stream has no end, which counts as an error after all of it has been given.
    let _ = zstd::stream::copy_decode(&stream[..], &mut tables);
    String::from_utf8_lossy(&tables).into_owned()
}

#[track_caller]
fn assert_hidden(shown: &str, kept: &str) {
    assert!(!shown.contains(SECRET) && shown.contains(kept), "{shown}");
}

#[test]
fn a_jobs_secrets_are_neither_stored_nor_shown_and_the_job_gets_them() {
    let scratch = Scratch::default();
    let script = format!(
        "API_KEY={SECRET} python3 -c \"token = '{SECRET}'\n{BUSY}\" --tokenizer bert hub.auth_token={SECRET} \
         's3://me:{SECRET}@bucket/a?X-Amz-Signature={SECRET}' '{{\"password\": \"{SECRET}\"}}'; echo $1"
    );
    let recording =
        scratch.record(&["-vv", "--metrics", "job.prom"], &["sh", "-c", &script, "--hf_token", SECRET]);
    assert_eq!(recording.stdout.trim(), SECRET);
    assert_hidden(&stored_tables(&recording), "hub.auth_token=***");
    assert_hidden(&views(&recording), "--tokenizer bert");
    let files =
        [recording.dir().join("flame.svg"), recording.dir().join("report.html"), scratch.path("job.prom")];
    assert_hidden(
        &(files.map(|path| fs::read_to_string(path).unwrap()).concat() + &recording.summary),
        "API_KEY=***",
    );
}

#[test]
fn top_and_error_messages_hide_them() {
    let scratch = Scratch::default();
    let job =
        Running(scratch.command(&["python3", "-c", "while True: pass", "--token", SECRET]).spawn().unwrap());
    let top = succeed(&mut scratch.feedscope(&["top", "-p", &job.0.id().to_string(), "-d", "2.5"]));
    assert_hidden(&text(&top.stdout), "--token ***");
    let (variable, url) = (format!("HF_TOKEN={SECRET}"), format!("https://example.org/run?sig={SECRET}"));
    assert_hidden(&fail(&mut scratch.feedscope(&["record", "--", &variable, "python3"])), "HF_TOKEN=***");
    assert_hidden(&fail(&mut scratch.feedscope(&["import", &url])), "sig=***");
}

#[test]
fn an_imported_file_has_them_neither_in_its_name_nor_in_its_frames() {
    let scratch = Scratch::default();
    let name = format!("stacks.folded?token={SECRET}");
    fs::write(scratch.path(&name), format!("process 7:\"python a.py --api-key {SECRET}\";main (a.py:1) 5\n"))
        .unwrap();
    let said = text(&succeed(&mut scratch.feedscope(&["import", &name, "-o", "run"])).stderr);
    let recording = scratch.recording("run");
    assert_hidden(&(stored_tables(&recording) + &said), "token=***");
    assert_hidden(&recording.read("flame", &[]), "main");
}

#[test]
fn those_in_an_older_recording_are_hidden() {
    let scratch = Scratch::default();
    fs::create_dir(scratch.path("old")).unwrap();
    let fixture =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../profile/tests/fixtures/format-2-secrets/profile.fsr");
    fs::copy(fixture, scratch.path("old/profile.fsr")).unwrap();
    let recording = scratch.recording("old");
    assert!(stored_tables(&recording).contains(SECRET));
    assert_hidden(&views(&recording), "--hf_token ***");
}
