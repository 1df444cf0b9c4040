//! The page and the graph in Chromium.

use std::fs;

use feedscope_profile::{Event, Gauge, ProcessId};
use serde_json::{Value, json};

use super::assert_has;
use super::fixture::{Fixture, HOSTILE, MS, hostile};
use crate::support::{Scratch, succeed, text, which};

/// The values of the `js:` steps. The driver fails on a script error and on any request.
fn browse(scratch: &Scratch, file: &str, steps: &[&str]) -> Vec<Value> {
    let mut driver = scratch.command(&["python3", "views/browser.py", file]);
    let output = succeed(driver.env("HOME", scratch.path(".")).args(steps));
    text(&output.stdout).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn texts(selector: &str) -> String {
    format!("js:[...document.querySelectorAll({selector:?})].map((node) => node.textContent)")
}

/// A starved, traced loader whose memory was followed, of about `seconds`.
fn job(seconds: u64) -> Fixture {
    let mut fixture = Fixture::new();
    let name = fixture.builder.name("private");
    for second in 0..seconds {
        fixture.step("Resize", "resample", 70, 10 * MS);
        fixture.step("Flip", &format!("variant{}", second % 500), 30, 10 * MS);
        (0..10).for_each(|_| fixture.await_batch(80 * MS, 20 * MS));
        let reading = Gauge { time: second * 1000 * MS, process: ProcessId(1), name, value: 1 << 26 };
        fixture.builder.profile.gauges.push(reading);
    }
    fixture.count(Event::counter("page-faults"), "Flip", 99);
    fixture.trace("Flip", seconds * 10);
    fixture
}

#[test]
fn the_page_works_by_keyboard_in_light_and_dark() {
    need!(which("chromium"), "Chromium");
    let scratch = Scratch::default();
    let recording = job(10).save(&scratch, "run");
    recording.read("report", &["--format", "html", "-o", "page.html"]);
    let (names, readout) = (texts("#rows .sortable th"), texts(".readout"));
    let background = "js:getComputedStyle(document.body).backgroundColor";
    #[rustfmt::skip]
    let seen = browse(&scratch, "page.html", &[
        &texts("h1"),
        "js:[data.graphs[0].root.weight, Number(document.querySelector('#rows tfoot .n').dataset.value)]",
        &names,
        "key:Tab", "key:Tab", "key:Enter", &names,
        "js:document.querySelector('#rows tbody button').focus()", "key:ArrowDown", "key:Enter", &texts("#focus"),
        "js:flame.element.focus()", "key:ArrowDown", "key:ArrowDown", "key:Enter", &readout, &texts(".caller"),
        "key:Escape", "js:flame.search.focus()", "type:resam", &readout,
        "scheme:light", background, "scheme:dark", background,
        "js:[...document.querySelectorAll('section:not([hidden]) svg')].map((chart) => chart.innerHTML.includes('NaN'))",
    ]);
    let report = recording.report(&[]);
    assert_eq!(seen[0][0], report["verdict"]);
    assert_eq!(seen[1], json!([report["total"]["value"], report["total"]["value"]]));
    assert_eq!(
        [&seen[2], &seen[3]],
        [&json!(["Resize", "Flip", "[model]"]), &json!(["Flip", "Resize", "[model]"])]
    );
    let panels =
        ["Kernels", "resample", "steps.py:7", "Kinds of time", "scalar 100.0%", "Waiting", "page-faults"];
    assert_has(seen[5][0].as_str().unwrap(), &panels);
    assert_has(seen[7][0].as_str().unwrap(), &["resample · 7 s · 100.0% of Resize"]);
    assert_eq!(seen[8], json!(["__call__ (steps.py)", "Resize"]));
    assert_has(seen[10][0].as_str().unwrap(), &["Matches hold 7 s"]);
    assert_eq!([&seen[11], &seen[12]], ["rgb(245, 246, 248)", "rgb(18, 21, 26)"]);
    assert_eq!(seen[13], json!([false, false, false, false, false]));
}

#[test]
fn hostile_names_stay_text_in_the_page() {
    need!(which("chromium"), "Chromium");
    let scratch = Scratch::default();
    hostile().save(&scratch, "run").read("report", &["--format", "html", "-o", "page.html"]);
    let visit = "js:[...document.querySelectorAll('#rows tbody button')].map((button) => \
                 (button.click(), button.textContent === document.querySelector('.frame').textContent))";
    let seen = browse(
        &scratch,
        "page.html",
        &[visit, "js:[document.images.length, document.scripts.length]", &texts("#rows th")],
    );
    assert_eq!([&seen[0], &seen[1]], [&json!(HOSTILE.map(|_| true)), &json!([0, 2])]);
    assert!(seen[2].as_array().unwrap().contains(&json!(HOSTILE[4])));
}

#[test]
fn the_page_of_an_hour_stays_small() {
    let scratch = Scratch::default();
    job(3600).save(&scratch, "run").read("report", &["--format", "html", "-o", "page.html"]);
    let bytes = fs::metadata(scratch.path("page.html")).unwrap().len();
    assert!(bytes < 300_000, "{bytes}");
}

#[test]
fn the_graph_zooms_and_searches() {
    need!(which("chromium"), "Chromium");
    let scratch = Scratch::default();
    Fixture::loader().save(&scratch, "run").read("flame", &["-o", "flame.svg"]);
    let click =
        |target: &str| format!("js:{target}.dispatchEvent(new MouseEvent('click', {{bubbles: true}}))");
    let flip =
        "[...document.querySelectorAll('#frames > g')].find((g) => g.textContent.startsWith('Flip ('))";
    let width = format!("js:Math.round(parseFloat({flip}.querySelector('rect').getAttribute('width')))");
    let steps = [
        "js:new Promise((done) => setTimeout(done))",
        "js:search('memcpy'), matchedtxt.textContent",
        &width,
        &click("document.getElementById('preprocessing')"),
        &width,
        &click(flip),
        &width,
    ];
    let seen = browse(&scratch, "flame.svg", &steps);
    assert_eq!(seen[1], "Matched: 17.6%");
    assert_eq!([&seen[2], &seen[4], &seen[6]], [12, 29, 100]);
}
