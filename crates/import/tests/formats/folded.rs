use feedscope_profile::{FrameKind, Unit};

use super::*;

#[test]
fn stacks_keep_their_counts_and_kinds() {
    let profile = import(FOLDED);
    let expected = [
        ("python;<module>;__call__;resize", 33),
        ("python;<module>;__call__;clear_page_erms", 7),
        ("python;<module>;img::blur", 12),
        ("python;layer 2", 5),
    ];
    assert_weights(&profile, "samples", &expected);
    let function = |name| profile.functions.values().find(|function| function.name == name).unwrap();
    assert_eq!(
        (function("__call__").kind, &*function("__call__").file),
        (FrameKind::Python, "transforms.py")
    );
    assert_eq!(function("clear_page_erms").kind, FrameKind::Kernel);
    assert_eq!(function("img::blur").full_name, "img::blur<float>(int)");
    assert_eq!(profile.libraries[function("resize").library.unwrap()].path, "_imaging.so");
    assert_eq!(warnings(&profile), "");
}

#[test]
fn odd_names_are_still_stacks() {
    assert_weights(
        &import("[unknown];_ZN3img4cropEi 3\n 2\n"),
        "samples",
        &[("[unknown];img::crop", 3), ("[no stack]", 2)],
    );
    assert_weights(&import("Sort;1a;2b 3\n"), "samples", &[("Sort;1a;2b", 3)]);
}

#[test]
fn doubtful_counts_get_a_warning() {
    assert!(warnings(&import("a;b 1 2\na;c 3 4\n")).contains("differential"));
    let periods = "a 10101010\nb 20202020\nc 10101010\nd 30303030\n";
    assert!(warnings(&import(periods)).contains("--unit nanoseconds"));
    let profile =
        import_with(periods, &Options { unit: Some(Unit::Nanoseconds), ..Options::default() }).unwrap();
    assert_eq!((weights(&profile, "time")["b"], warnings(&profile)), (20_202_020, String::new()));
}

#[test]
fn a_line_without_a_whole_count_is_refused() {
    assert_refused("a 1\n\na;b\n", Some(3), "does not end in a space and a count");
    assert_refused("a 1\nb 1,200\n", Some(2), "not a plain whole number");
    assert_refused("a 1\nb 1.200.000\n", Some(2), "not a plain whole number");
    assert_refused("a 1\nb -4\n", Some(2), "zero or more");
    assert_refused("a 9223372036854775807\nb 1\n", Some(2), "63 bits");
}

#[test]
fn fractions_keep_their_shares() {
    let profile = import("main;a 31.23\nmain;b 6.\nmain;c 9.9\n");
    assert_weights(&profile, "samples", &[("main;a", 31), ("main;b", 6), ("main;c", 10)]);
    assert!(warnings(&profile).contains("rounded"));
    let seconds = import("main;a 0.25\nmain;b .004\nmain;c 1.5\n");
    assert_weights(&seconds, "thousandths", &[("main;a", 250), ("main;b", 4), ("main;c", 1500)]);
    assert_eq!(warnings(&import("a 3.0\nb 6.\n")), "");
}

#[test]
fn a_title_is_no_stack_but_a_root_is() {
    for title in ["Experiment 2024", "second try 7", "My profile", "Night run\nSeed 3"] {
        let profile = import(format!("{title}\nmain;a 3\nmain;b 4\n"));
        assert_weights(&profile, "samples", &[("main;a", 3), ("main;b", 4)]);
        assert!(warnings(&profile).contains("taken for a title"), "{title}");
    }
    assert_weights(&import("Main 2\nMain;a 3\n"), "samples", &[("Main", 2), ("Main;a", 3)]);
    assert_weights(&import("swapper 2\nmain;a 3\n"), "samples", &[("swapper", 2), ("main;a", 3)]);
    assert_weights(&import("Decode 2\nResize 3\n"), "samples", &[("Decode", 2), ("Resize", 3)]);
}
