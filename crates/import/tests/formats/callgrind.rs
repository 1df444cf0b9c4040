use super::*;

/// More than a float can hold exactly.
const BLUR: u64 = 9_007_199_254_741_093;

#[test]
fn a_profile_gives_own_and_inclusive_counts_of_every_event() {
    let profile = import(CALLGRIND);
    assert_weights(&profile, "Ir", &[("main", 10), ("blur", BLUR), ("lookdict_unicode", 50)]);
    assert_weights(
        &profile,
        "Ir:inclusive",
        &[("main", BLUR + 60), ("blur", BLUR), ("lookdict_unicode", 50)],
    );
    assert_weights(&profile, "Dr:inclusive", &[("main", 32), ("blur", 30)]);
    assert_eq!(profile.events[profile.main_event().unwrap()].name, "Ir");
    assert_eq!(warnings(&profile), "");

    let denoised = import_with(CALLGRIND, &Options { denoise: true, ..Options::default() }).unwrap();
    assert_weights(&denoised, "Ir", &[("main", 10), ("blur", BLUR)]);
}

#[test]
fn a_profile_that_does_not_add_up_says_so() {
    assert!(warnings(&import(&CALLGRIND[..CALLGRIND.find("ob=(2)\n").unwrap()])).contains("cut off"));
    assert!(warnings(&import(CALLGRIND.replace("0x10 3 10", "0x10 3 11"))).contains("`totals:` line says"));
    assert_refused(
        CALLGRIND.replace("fn=(2)\n0x40", "fn=(9)\n0x40"),
        Some(24),
        "(9) is used but never given",
    );
    assert_refused(CALLGRIND.replace("0x10 3 10 2", "0x10 3 10 2 7"), Some(12), "more counts");
}

#[test]
fn lists_match_across_build_folders() {
    let [before, after] = ["before", "after"].map(|run| import_with(COUNTS, &selecting(run)).unwrap());
    let (alloc, call) = ("build/../c10/Alloc.cpp:c10::alloc(unsigned long)", "Python/ceval.c:call_function");
    let (index, lookup) =
        ("build/aten/Ops.cpp:at::Tensor::operator[](long)", "Objects/dictobject.c:lookdict_unicode_nodummy");
    assert_weights(&before, "Ir", &[(alloc, 900), (lookup, 500), (call, 40), (index, 3)]);
    assert_weights(&before, "Ir:inclusive", &[(call, 1443)]);
    assert_weights(&after, "Ir", &[(alloc, 900), (lookup, 585), (call, 24)]);
    assert_eq!(warnings(&before), "");
    assert!(warnings(&after).contains("no list `after_inclusive`"));

    let denoised = import_with(COUNTS, &Options { denoise: true, ..selecting("after") }).unwrap();
    assert_weights(&denoised, "Ir", &[(alloc, 900), (call, 24)]);
    let raw = import_with(COUNTS, &Options { raw_names: true, ..selecting("after") }).unwrap();
    assert_eq!(weights(&raw, "Ir")["/tmp/two/Python/ceval.c:call_function"], 24);
    assert_eq!(raw.libraries.len(), 2);
}

#[test]
fn a_spliced_list_is_cut_and_an_unsorted_one_is_kept() {
    let spliced = import_with(COUNTS, &selecting("spliced")).unwrap();
    assert_weights(&spliced, "Ir", &[("a.c:f", 7), ("a.c:g", 3)]);
    assert!(warnings(&spliced).contains("after row 2") && warnings(&spliced).contains("9000"));

    let unsorted = import(r#"{"x_exclusive": [[1, "f"], [2, "g"], [3, "h"]]}"#);
    assert_weights(&unsorted, "Ir", &[("f", 1), ("g", 2), ("h", 3)]);
    assert!(warnings(&unsorted).contains("All of its rows are counted"));
}

#[test]
fn a_doubtful_list_is_refused() {
    assert_refused(COUNTS, None, "--select: `after`, `before`, `spliced`");
    assert!(import_with(COUNTS, &selecting("other")).unwrap_err().cause.contains("no run `other`"));
    assert_refused(r#"{"x_exclusive": ["1 f"], "x_exclusive": ["2 f"]}"#, None, "occurs twice");
    assert_refused(r#"{"x_exclusive": ["1 f", "-2 g"]}"#, None, "row 2 of `x_exclusive`");
    assert_refused(r#"{"x_inclusive": ["1 f"]}"#, None, "no total");
    assert_refused("{\"x_exclusive\":\n[\"1 f\",]}", None, "line 2");
}

#[test]
fn a_callees_object_needs_no_name() {
    let text = "events: Ir\nob=(1) a.out\nfn=(1) main\n1 5\ncob=(8)\ncfi=(3)\ncfn=(2) help\ncalls=1 0\n1 7\n";
    assert_weights(&import(text), "Ir", &[("main", 5)]);
}
