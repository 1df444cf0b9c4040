use std::io::{self, Read};

use feedscope_import::limit;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn samples() -> [(&'static str, Options); 6] {
    let plain = |text| (text, Options::default());
    [
        plain(FOLDED),
        plain(CALLGRIND),
        (COUNTS, selecting("before")),
        plain(LOTUS),
        plain(MEMSCOPE),
        plain(PERF_SCRIPT),
    ]
}

#[test]
fn editors_change_nothing() {
    for (text, options) in samples() {
        let expected = import_with(text, &options).unwrap();
        let variants = [
            text.replace('\n', "\r\n"),
            text.replace('\n', "\r"),
            // In perf's text a blank line ends a sample.
            text.replace('\n', if text == PERF_SCRIPT { " \n" } else { "\n\n" }),
            format!("\u{feff}{text}"),
            format!("\n  \n{text}"),
        ];
        for variant in variants {
            assert_eq!(import_with(&variant, &options).unwrap(), expected, "{variant:?}");
        }
        let units: Vec<_> = format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().collect();
        for bytes_of in [u16::to_le_bytes, u16::to_be_bytes] {
            let wide: Vec<_> = units.iter().copied().flat_map(bytes_of).collect();
            assert_eq!(import_with(wide, &options).unwrap(), expected);
        }
        assert_eq!(import_with(text.trim_end(), &options).unwrap().samples, expected.samples);
    }
}

#[test]
fn a_file_that_ends_within_a_number_gets_a_warning() {
    for text in ["main;a 31\nmain;b 1200\n", LOTUS] {
        assert!(!warnings(&import(text)).contains("cut off"));
        assert!(warnings(&import(&text[..text.len() - 2])).contains("cut off"), "{text}");
    }
    assert_eq!(import(CALLGRIND.trim_end()), import(CALLGRIND));
}

#[test]
fn spreadsheets_that_keep_the_digits_change_nothing() {
    let quoted = format!("\"{}\"\n", LOTUS.trim_end().replace(',', "\",\"").replace('\n', "\"\n\""));
    let headed = format!("sep=,\nName,Start,Duration\n{LOTUS},,\n");
    for variant in
        [LOTUS.replace(',', ";"), LOTUS.replace(',', "\t"), LOTUS.replace('\n', ",,\n"), quoted, headed]
    {
        assert_eq!(import(&variant), import(LOTUS), "{variant}");
    }
    let parts = MEMSCOPE.split('"').enumerate();
    let semicolons = parts.map(|(at, part)| if at % 2 == 0 { part.replace(',', ";") } else { part.into() });
    for variant in [semicolons.collect::<Vec<_>>().join("\""), format!("My dump,,\n,,\n{MEMSCOPE},,,\n")] {
        assert_eq!(import(&variant), import(MEMSCOPE), "{variant}");
    }
}

#[test]
fn times_that_a_spreadsheet_rounded_are_refused() {
    assert_refused("SLoader,1.76E+18,3000\n", Some(1), "spreadsheet");
    assert_refused(MEMSCOPE.replace("1760000000000000573", "1.76000000000000E+18"), Some(5), "spreadsheet");
    let rounded: String = (1..=5).map(|row| format!("SLoader,17600000000000{row}0000,3000\n")).collect();
    assert_refused(rounded, Some(1), "has been rounded");
}

#[test]
fn other_files_are_refused_by_cause() {
    assert_refused("", None, "empty");
    assert_refused("Dear reader,\nhello.\n", None, "none of the known formats");
    assert_refused(b"a\0 \x001\0", None, "UTF-16");
    assert_refused(b"\x1f\x8b\x08", None, "gzip");
    assert_refused("PERFILE2", None, "perf script -i");
    assert_refused(r#"{"op_to_func": {}}"#, None, "no weights");
    assert!(import_with(FOLDED, &selecting("x")).unwrap_err().cause.contains("--select does not apply"));
    assert!(warnings(&import(b"a 1\ncaf\xe9 2\n")).contains("line 2"));
}

#[test]
fn limits_are_met_and_then_refused() {
    let stack = |depth: usize| format!("{}f 1\n", "a_function_with_a_rather_long_name;".repeat(depth - 1));
    let deepest = import(stack(limit::DEPTH));
    assert_eq!(deepest.walk(deepest.samples[0].stack).count(), limit::DEPTH);
    assert_refused(stack(limit::DEPTH + 1), Some(1), "deeper than the limit");

    let endless = "a 1\n".as_bytes().chain(io::repeat(b'x'));
    let error = from_reader(Path::new("input"), endless, &Options::default()).unwrap_err();
    assert!(error.line == Some(2) && error.cause.contains("longer than the limit"), "{error}");
    assert_refused(format!("{{\"x_exclusive\": {}", "[".repeat(100_000)), None, "recursion limit");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 3000, ..Default::default() })]

    /// Whatever is accepted must be a profile that the recording format can hold.
    #[test]
    fn damage_gives_an_error_or_a_sound_profile(
        which in 0..6_usize,
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..40_usize, "[0-9]{0,20}|[\n\r\",;:=(){} é]"), 1..4),
    ) {
        let (text, options) = &samples()[which];
        let mut text = text.as_bytes().to_vec();
        for (place, length, new) in edits {
            let start = place.index(text.len() + 1);
            text.splice(start..(start + length * length / 40).min(text.len()), new.bytes());
        }
        if let Ok(profile) = import_with(&text, options) {
            let mut writer = feedscope_profile::recording::Writer::new(Vec::new()).unwrap();
            writer.flush(&mut profile.clone()).unwrap();
            let read = feedscope_profile::recording::decode(Path::new("input"), &writer.into_inner()).unwrap();
            prop_assert_eq!(read, profile);
        }
    }
}
