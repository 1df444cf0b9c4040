//! Exploring the page by mouse and keyboard. Whatever it shows must be what the command line gives.

use feedscope_profile::Wait;
use feedscope_written::{Pipeline, WORKER};
use serde_json::{Value, json};

use super::page::texts;
use super::verdicts::save;
use super::{assert_has, number};
use crate::support::{Recording, Scratch, succeed, text, which};

const ADDRESS: &str = "js:location.hash";
const HEADING: &str = "js:document.querySelector('#focus h2').textContent";
const HEADLINE: &str = "js:document.querySelector('h1').textContent";

/// Three epochs, whose workers take two seconds to start. A feeder thread idles throughout.
fn job(scratch: &Scratch) -> Recording<'_> {
    let (mut job, _) = Pipeline { epochs: 3, batches: 40, launch: 2000, ..Pipeline::default() }.play();
    let worker = feedscope_profile::ThreadId(1);
    let feeder = job.thread(worker);
    job.wait(feeder, 15_000, Wait::Lock, "_feed@multiprocessing/queues.py;wait@threading.py");
    job.wait(worker, 50, Wait::Io, &format!("{WORKER};load@PIL/ImageFile.py"));
    let run = save(scratch, "run", job);
    run.read("report", &["--format", "html", "-o", "page.html"]);
    run
}

fn explore(scratch: &Scratch, browser: &str, steps: &[&str]) -> Vec<Value> {
    let mut driver = scratch.command(&["python3", "views/browser.py", browser, "page.html"]);
    let output = succeed(driver.env("HOME", scratch.path(".")).args(steps));
    text(&output.stdout).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The range in `address` as options.
fn window(address: &Value) -> Vec<String> {
    address.as_str().unwrap()[1..].split('&').map(|part| format!("--{part}")).collect()
}

fn a_range_moves_verdict_table_and_graph(browser: &str) {
    let scratch = Scratch::default();
    let run = job(&scratch);
    let figures = "js:[Number(document.querySelector('#rows [data-row=\"0\"] .n').dataset.value), \
                   flame.root.children.find((tower) => tower.label === 'Warp')?.weight ?? 0]";
    #[rustfmt::skip]
    let seen = explore(&scratch, browser, &[
        "drag:0.3,0.6,#usage svg", ADDRESS, HEADLINE, figures,
        "click:#waits button", ADDRESS, HEADLINE, figures,
        "js:document.querySelector('#threads svg').focus()", "key:Shift+ArrowRight", "key:ArrowRight", ADDRESS, HEADLINE, figures,
        "back:", ADDRESS,
        "click:#range button", HEADLINE,
        "drag:0.5,0.5,#threads svg", ADDRESS,
    ]);
    for shown in [&seen[0..3], &seen[3..6], &seen[7..10]] {
        let window = window(&shown[0]);
        let report = run.report(&window.iter().map(String::as_str).collect::<Vec<_>>());
        let lost = format!("lost {:.0}% of its time", 100.0 * number(&report["loader"]["lost_share"]));
        assert_has(shown[1].as_str().unwrap(), &[&lost]);
        // While workers start, as in the longest waits, there is no such row.
        let warp = report["rows"].as_array().unwrap().iter().find(|row| row["name"] == "Warp");
        let warp = warp.map_or(json!(0), |row| row["value"].clone());
        assert_eq!(shown[2], json!([warp, warp]), "{window:?}");
    }
    assert!(number(&seen[2][0]) > 0.0, "{seen:?}");
    assert_has(seen[4].as_str().unwrap(), &["lost 100% of its time"]);
    assert!(seen[7] != seen[3] && seen[10] == seen[3], "{seen:?}");
    assert_eq!(seen[11], run.report(&[])["verdict"]);
    // The middle of the chart lies in the first long wait.
    assert_eq!(seen[12], seen[3]);
}

fn the_address_holds_each_step(browser: &str) {
    let scratch = Scratch::default();
    job(&scratch);
    let in_view = "js:['#focus h2', '.flame', '#focus .panels table'].every((part) => { \
                   const box = document.querySelector(part).getBoundingClientRect(); \
                   return box.top >= 0 && box.bottom <= innerHeight; })";
    let all = "js:[location.hash, flame.zoomed.label, document.querySelector('#focus input').value, \
               document.querySelector('.matched').textContent]";
    #[rustfmt::skip]
    let seen = explore(&scratch, browser, &[
        "click:#rows button =Warp", HEADING, in_view,
        "click:.frame =remap", "click:#focus input", "type:mine", "hover:.frame =Warp", all,
        "reload:", all,
        "back:", ADDRESS, "back:", ADDRESS,
        "key:Escape", HEADING,
        "click:.frame =Loader", HEADING, in_view,
        "click:#focus button =Waiting", &texts(".frame"),
        "click:#focus button =Reset", "js:flame.root.children.map((tower) => tower.label)", ADDRESS,
    ]);
    assert_eq!(seen[..2], [json!("Warp"), json!(true)]);
    assert_has(
        &seen[2].to_string(),
        &["#transform=Warp&zoom=", "&search=mine\",\"remap\",\"mine\"", "100.0% of remap"],
    );
    assert_eq!(seen[3], seen[2]);
    assert!(!seen[4].to_string().contains("search") && seen[5] == "#transform=Warp", "{seen:?}");
    assert_eq!(seen[6..9], [json!("Flame graph"), json!("Loader"), json!(true)]);
    assert_eq!(seen[9], json!(["Loader", "load (ImageFile.py)", "[blocked on IO]"]));
    assert!(
        seen[10].to_string().contains("worker") && !seen[10].to_string().contains("feeder"),
        "{}",
        seen[10]
    );
    assert_eq!(seen[11], "#view=wait");
}

fn the_what_if_panel_agrees_with_predict(browser: &str) {
    let scratch = Scratch::default();
    let run = job(&scratch);
    let answer = "js:[document.querySelector('.answer').textContent, document.querySelector('#what-if code').textContent]";
    let focus = |name: &str| format!("js:document.querySelector('input[name={name}]').focus()");
    #[rustfmt::skip]
    let seen = explore(&scratch, browser, &[
        answer,
        &focus("Workers"), "key:ArrowRight", "key:ArrowRight", answer,
        &focus("Warp"), "key:ArrowLeft", "key:ArrowLeft", answer,
        &focus("Cores"), "key:ArrowRight", "drag:0.02,0.02,input[name=Loader]", answer,
    ]);
    let answers: Vec<_> = seen.iter().filter(|it| it.is_array()).collect();
    assert_eq!(answers[3][1], "feedscope predict DIR --workers 4 --cores 128 --scale 'Loader=0'");
    for answer in answers {
        let options: Vec<_> =
            answer[1].as_str().unwrap().split(' ').skip(3).map(|it| it.trim_matches('\'')).collect();
        let (speedup, limit) = answer[0].as_str().unwrap().split_once("limited").unwrap();
        let speedup = speedup.split(',').next().unwrap();
        assert_has(&run.read("predict", &options), &[speedup, &format!("limited{limit}")]);
    }
}

#[test]
fn ranges_in_chromium() {
    need!(which("chromium"), "Chromium");
    a_range_moves_verdict_table_and_graph("chromium");
}

#[test]
fn the_address_in_chromium() {
    need!(which("chromium"), "Chromium");
    the_address_holds_each_step("chromium");
}

#[test]
fn what_if_in_chromium() {
    need!(which("chromium"), "Chromium");
    the_what_if_panel_agrees_with_predict("chromium");
}

#[test]
fn all_of_it_in_firefox() {
    need!(which("firefox-esr"), "Firefox");
    a_range_moves_verdict_table_and_graph("firefox");
    the_address_holds_each_step("firefox");
    the_what_if_panel_agrees_with_predict("firefox");
}

#[test]
fn a_search_matches_what_focus_keeps() {
    need!(which("chromium"), "Chromium");
    let scratch = Scratch::default();
    let run = job(&scratch);
    // A function, a row, a directory, a caller that is not drawn, a library, and two spellings of a pattern.
    let patterns = ["remap", "^Loader$", "PIL/", "fetch", "^job$", "(?i)REMAP|decode_"];
    let mut steps = vec!["click:#focus button =Everything".to_owned()];
    for pattern in patterns.iter().chain(&["REMAP", "operator["]) {
        steps.extend([
            "click:#focus input".into(),
            format!("type:{pattern}"),
            texts(".matched"),
            "key:Escape".into(),
        ]);
    }
    let seen = explore(&scratch, "chromium", &steps.iter().map(String::as_str).collect::<Vec<_>>());
    let total = |args: &[&str]| number(&run.report(args)["total"]["value"]);
    for (pattern, matched) in patterns.iter().zip(&seen) {
        let share = 100.0 * total(&["--focus", pattern]) / total(&[]);
        assert_has(&matched.to_string(), &[&format!(" {share:.1}% of all")]);
    }
    assert_has(&seen[6].to_string(), &[" 0.0% of all"]);
    assert_has(&seen[7].to_string(), &["no regular expression"]);
}

#[test]
fn a_phone_gets_text_of_full_size_and_no_sideways_scrolling() {
    need!(which("chromium"), "Chromium");
    let scratch = Scratch::default();
    job(&scratch);
    let least = "js:Math.min(...[...document.querySelectorAll('svg text')].map((it) => it.getBoundingClientRect().height))";
    let overflow = "js:document.documentElement.scrollWidth - innerWidth";
    let seen = explore(
        &scratch,
        "chromium",
        &["width:390", least, overflow, &texts("#trust .judgement, #trust dt")],
    );
    assert!(number(&seen[0]) >= 11.0 && number(&seen[1]) <= 0.0, "{seen:?}");
    assert_has(&seen[2].to_string(), &["Rough: nothing went wrong", "verified Python reads"]);
}
