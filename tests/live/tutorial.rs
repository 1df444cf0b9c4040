//! Follows the tutorial as a reader would: saves its script, types its commands and makes its edit.

use std::fs;

use feedscope_manual::{Page, root, words};

use crate::support::{Scratch, succeed, text};

/// The commands that are run. Any other is only checked against the argument parser.
const QUICK: [&str; 4] = ["record", "report", "predict", "diff"];

/// `script` with each removed line of `diff` replaced by the added line that goes with it.
fn edit(script: &str, diff: &str) -> String {
    let marked = |sign| diff.lines().filter_map(move |line| line.strip_prefix(sign));
    marked('-').zip(marked('+')).fold(script.to_owned(), |script, (old, new)| {
        assert!(script.contains(old), "the script has no line {old:?}");
        script.replace(old, new)
    })
}

#[test]
fn the_tutorial_can_be_followed() {
    let (python, scratch) = (torch!(), Scratch::default());
    let script = scratch.path("train.py");
    let run = |line: &str| {
        let words = words(line);
        let here = |word: &String| match word.as_str() {
            "python" => python.clone(),
            "feedscope" => scratch.path(word).display().to_string(),
            _ if word.starts_with("benches/") => root().join(word).display().to_string(),
            _ => word.clone(),
        };
        let is_run = words[0] == "python" || (words[0] == "feedscope" && QUICK.contains(&words[1].as_str()));
        let words: Vec<_> = words.iter().map(here).collect();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        let output = is_run.then(|| succeed(&mut scratch.command(&words)))?;
        Some(text(&output.stdout) + &text(&output.stderr))
    };

    let mut printed = String::new();
    for block in Page::read("docs/tutorial.md").sections.iter().flat_map(|section| &section.blocks) {
        match block.language.as_str() {
            "python" => fs::write(&script, &block.text).unwrap(),
            "diff" => fs::write(&script, edit(&fs::read_to_string(&script).unwrap(), &block.text)).unwrap(),
            _ => printed.extend(block.typed().iter().filter_map(|line| run(line))),
        }
    }
    // The figures differ from one machine to the next, but the story does not.
    let printed = printed.split_whitespace().collect::<Vec<_>>().join(" ");
    for said in
        ["ColorJitter took", "Shift the hue", "hsv2rgb", "With 2 workers and", "with 2 workers instead of 1"]
    {
        assert!(printed.contains(said), "{said:?} is not in: {printed}");
    }
    // A second worker gains about as much, and the summary has only the first finding's advice.
    assert!(fs::read_to_string(scratch.path("before/report.html")).unwrap().contains("hue=0"));
}
