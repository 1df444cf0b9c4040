use super::*;

const HEADER: &str = "Event,Event Type,Name,Timestamp(ns),Process Id,Thread Id,Device Id,Attr\n";

#[test]
fn operators_nest_and_keep_every_nanosecond() {
    let profile = import(MEMSCOPE);
    assert_weights(&profile, "time", &[("aten::linear", 249), ("aten::linear;aten::addmm", 151)]);
    let spans: Vec<_> =
        profile.spans.iter().map(|span| (&*profile.names[span.name], span.start, span.duration)).collect();
    assert_eq!(spans, [("aten::addmm", 250, 151), ("aten::linear", 100, 400)]);
    assert_eq!(warnings(&profile), "");
}

#[test]
fn pools_are_followed_apart() {
    let profile = import(MEMSCOPE);
    let levels: Vec<_> =
        profile.gauges.iter().map(|gauge| (&*profile.names[gauge.name], gauge.time, gauge.value)).collect();
    assert_eq!(levels, [("HAL", 200, 8192), ("PTA", 300, 5120), ("PTA", 450, 1024), ("PTA", 600, 1536)]);
    let workspace = "aten::linear;aten::addmm;step;forward";
    assert_weights(&profile, "allocated:PTA", &[(workspace, 4096), ("[no operator]", 512)]);
    assert_weights(&profile, "peak:PTA", &[(workspace, 4096), ("[before the trace]", 1024)]);
    assert_weights(&profile, "unfreed:PTA", &[("[no operator]", 512)]);
    assert_weights(&profile, "unfreed:HAL", &[("aten::linear", 8192)]);
    assert!(profile.events.values().all(|event| !event.name.starts_with("leaked:")));
}

#[test]
fn a_leak_outlives_two_steps_after_the_first() {
    let mut text = HEADER.to_owned();
    for step in 1..=4 {
        let time = step * 10;
        let block = |id: i32, size| format!("7,7,0,\"{{allocation_id:{id},size:{size}}}\"\n");
        text += &format!("MSTX,Range_start,step start,{time},7,7,0,\n");
        // One block is never freed; the other, like a gradient, is freed in the next step.
        text += &format!("MALLOC,PTA,N/A,{},{}", time + 1, block(step, 10_u32.pow(step as u32)));
        text += &format!("MALLOC,PTA,N/A,{},{}", time + 2, block(step + 100, 1));
        text += &if step > 1 {
            format!("FREE,PTA,N/A,{},{}", time + 3, block(step + 99, 1))
        } else {
            String::new()
        };
        text += &format!("MSTX,Range_end,,{},7,7,0,\n", time + 9);
    }
    assert_weights(&import(&text), "leaked:PTA", &[("[no operator]", 1100)]);
    assert_weights(&import(&text), "unfreed:PTA", &[("[no operator]", 11_111)]);
}

#[test]
fn devices_have_pools_of_their_own() {
    let rows = "MALLOC,HAL,,1,7,7,0,\"{allocation_id:1,size:5}\"\nMALLOC,HAL,,2,7,7,1,\"{allocation_id:2,size:6}\"\n";
    let profile = import([HEADER, rows].concat());
    assert_weights(&profile, "peak:HAL@0", &[("[no operator]", 5)]);
    assert_weights(&profile, "peak:HAL@1", &[("[no operator]", 6)]);
}

#[test]
fn missing_and_repeated_rows_are_noticed() {
    let without =
        |id: &str| MEMSCOPE.lines().filter(|line| !line.starts_with(id)).collect::<Vec<_>>().join("\n");
    assert!(warnings(&import(without("6,"))).contains("only a start or only an end are left out: 1"));
    assert!(
        warnings(&import(MEMSCOPE.replacen("allocation_id:3", "allocation_id:33", 1)))
            .contains("never allocates: 1")
    );
    assert_refused([MEMSCOPE, MEMSCOPE.lines().last().unwrap()].concat(), Some(13), "allocated again");
    assert_refused(MEMSCOPE.replace("Attr", "Other"), Some(1), "no column `Attr`");
    assert_refused(MEMSCOPE.replace("size:8192}\"", "size:8192}"), Some(12), "quote");
}
