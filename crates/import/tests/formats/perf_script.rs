use super::*;

const LEAVES: [&str; 2] = ["python3;main;resize", "python3;main;resize;clear_page_erms"];

#[test]
fn samples_weigh_their_periods_in_their_events_unit() {
    let profile = import(format!("# ========\n# nrcpus online : 2\n#\n{PERF_SCRIPT}"));
    assert_weights(&profile, "time", &[(LEAVES[0], 20_202_020), (LEAVES[1], 10_101_010)]);
    assert_eq!(warnings(&profile), "");
    let cycles = import(PERF_SCRIPT.replace("10101010 cpu-clock:ppp", "700 cycles"));
    assert_weights(&cycles, "cycles", &[(LEAVES[0], 1400), (LEAVES[1], 700)]);
    let bare = import(PERF_SCRIPT.replace("10101010 ", ""));
    assert_weights(&bare, "samples", &[(LEAVES[0], 2), (LEAVES[1], 1)]);
}

#[test]
fn a_second_event_is_named_and_left_out() {
    let profile = import(PERF_SCRIPT.to_owned() + &PERF_SCRIPT.replace("cpu-clock:ppp", "page-faults"));
    assert_eq!(weights(&profile, "time"), weights(&import(PERF_SCRIPT), "time"));
    assert!(warnings(&profile).contains("page-faults"));
}

#[test]
fn names_in_any_script_stay_as_they_are() {
    for name in ["py::画像を読み込んで縮小する", "größe_ändern_für_alle_bilder", "scale_%41_by_50%"]
    {
        let profile = import(PERF_SCRIPT.replace("resize", name));
        let [outer, inner] = LEAVES.map(|stack| stack.replace("resize", name));
        assert_weights(&profile, "time", &[(&outer, 20_202_020), (&inner, 10_101_010)]);
    }
}
