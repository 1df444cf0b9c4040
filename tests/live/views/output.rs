//! The job's text stays text, and outputs behave in pipes and shared directories.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::fixture::{Fixture, HOSTILE, hostile};
use super::{assert_has, drawn, names, number};
use crate::support::{Scratch, fail, succeed, text, which};

#[test]
fn hostile_names_keep_depth_and_totals() {
    let scratch = Scratch::default();
    let recording = hostile().save(&scratch, "run");
    let report = recording.report(&[]);
    assert!(names(&report).into_iter().eq(HOSTILE.into_iter().rev()));
    let total = number(&report["total"]["value"]);

    let folded = recording.folded(&[]);
    assert_eq!((folded.len(), folded.iter().map(|(_, weight)| weight).sum::<f64>()), (HOSTILE.len(), total));
    for (stack, _) in &folded {
        let last_word = stack[2].rsplit(' ').next().unwrap();
        assert!(
            stack.len() == 3 && last_word.parse::<f64>().is_err() && !stack[0].starts_with('#'),
            "{stack:?}"
        );
    }
    let frames = drawn(&recording.read("flame", &[]));
    assert_eq!(frames.len(), 1 + 3 * HOSTILE.len());
    assert_eq!(
        frames.iter().filter(|frame| frame.depth == 3).map(|frame| frame.weight).sum::<u64>() as f64,
        total
    );
    assert!(frames.iter().any(|frame| frame.title.starts_with("a;b (")));
}

#[test]
fn graphs_pass_a_strict_xml_parser() {
    need!(which("xmllint"), "xmllint");
    let scratch = Scratch::default();
    let recording = hostile().save(&scratch, "run");
    recording.read("flame", &["-o", "flame.svg"]);
    recording.read("diff", &["run", "--format", "svg", "-o", "diff.svg"]);
    let checked = succeed(&mut scratch.command(&["xmllint", "--noout", "--nonet", "flame.svg", "diff.svg"]));
    assert_eq!(text(&checked.stderr), "");
}

#[test]
fn no_output_holds_a_control_character_or_a_formula() {
    let scratch = Scratch::default();
    hostile().save(&scratch, "run");
    let mut commands = vec![vec!["flame", "run"], vec!["report", "run", "--transform", "\x1b[31m"]];
    for format in ["table", "json", "csv"] {
        commands.push(vec!["diff", "run", "run", "--format", format]);
        commands.extend(
            ["transform", "function", "thread"]
                .map(|by| vec!["report", "run", "--format", format, "--by", by]),
        );
    }
    commands.extend(
        ["folded", "speedscope", "perfetto", "lotus-map"]
            .map(|format| vec!["export", "run", "--format", format]),
    );
    for words in commands {
        let output = scratch.feedscope(&words).output().unwrap();
        let all = String::from_utf8([&output.stdout[..], &output.stderr].concat()).unwrap();
        assert!(
            all.contains("a;b") || all.contains("a:b") || words.contains(&"\x1b[31m"),
            "{words:?}: {all}"
        );
        assert_eq!(all.chars().find(|&c| c.is_control() && c != '\n'), None, "{words:?}");
        for line in csv::Reader::from_reader(&output.stdout[..]).records().filter(|_| words.contains(&"csv"))
        {
            assert!(line.unwrap().iter().all(|cell| !cell.starts_with(['=', '+', '-', '@'])), "{words:?}");
        }
    }
}

#[test]
fn a_closed_pipe_is_no_failure_and_a_full_disk_is_one() {
    let scratch = Scratch::default();
    Fixture::loader().save(&scratch, "run");
    let commands =
        [&["report", "run"][..], &["flame", "run"], &["export", "run", "--format", "folded"], &["man"]];
    for words in commands.into_iter().chain([&["diff", "run", "run"][..], &["completions", "zsh"]]) {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(text(&succeed(scratch.feedscope(words).stdout(writer)).stderr), "");
        let full = fs::File::options().write(true).open("/dev/full").unwrap();
        assert_has(&fail(scratch.feedscope(words).stdout(full)), &["cannot write", "No space"]);
    }
}

#[test]
fn files_are_private_and_replace_a_symlink() {
    let scratch = Scratch::default();
    let recording = Fixture::loader().save(&scratch, "run");
    fs::write(scratch.path("precious"), "kept").unwrap();
    symlink("precious", scratch.path("graph.svg")).unwrap();
    recording.read("flame", &["-o", "graph.svg"]);
    assert_eq!(fs::read_to_string(scratch.path("precious")).unwrap(), "kept");
    assert_eq!(fs::symlink_metadata(scratch.path("graph.svg")).unwrap().permissions().mode(), 0o100600);
    assert_has(
        &fail(&mut scratch.feedscope(&["flame", "run", "-o", "missing/graph.svg"])),
        &["cannot write missing/graph.svg"],
    );
    assert_has(
        &fail(&mut scratch.feedscope(&["flame", "run", "-o", "run/profile.fsr"])),
        &["holds a recording"],
    );
}

#[test]
fn colours_need_a_terminal_and_yield_to_no_color() {
    need!(which("script"), "script, to lend a terminal");
    let scratch = Scratch::default();
    Fixture::loader().save(&scratch, "run");
    let coloured = |no_color: &str| {
        let mut command = scratch.command(&["script", "-qec", "./feedscope report run", "/dev/null"]);
        succeed(command.env("TERM", "xterm").env("NO_COLOR", no_color)).stdout.contains(&0x1b)
    };
    assert_eq!([coloured(""), coloured("1")], [true, false]);
}

#[test]
fn help_completions_and_the_manual_cover_the_commands() {
    need!(which("groff"), "groff");
    let scratch = Scratch::default();
    let print = |words: &[&str]| text(&succeed(&mut scratch.feedscope(words)).stdout);
    fs::write(scratch.path("page.1"), print(&["man"])).unwrap();
    let manual = succeed(&mut scratch.command(&["groff", "-man", "-Tascii", "-P-cbou", "-wmac", "page.1"]));
    assert!(!text(&manual.stderr).contains("macro"), "{}", text(&manual.stderr));
    for command in ["record", "report", "flame", "export", "diff", "top"] {
        assert_has(&print(&[command, "--help"]), &[&format!("Examples: feedscope {command}")]);
        assert_has(&text(&manual.stdout), &[&format!("FEEDSCOPE {}", command.to_uppercase())]);
    }
    fs::write(scratch.path("completions"), print(&["completions", "bash"])).unwrap();
    let complete = ". ./completions; COMP_WORDS=(feedscope diff --fail); COMP_CWORD=2; \
                    _feedscope feedscope --fail diff; echo ${COMPREPLY[@]}";
    assert_eq!(
        text(&succeed(&mut scratch.command(&["bash", "-c", complete])).stdout),
        "--fail-above --fail-slower\n"
    );
}
