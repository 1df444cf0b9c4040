//! Users' rules files.

use feedscope_attribute::Rules;
use feedscope_written::{COMPOSE, Job, row_of};

const MINE: &str = r#"# My framework
[[container]]
class = "flow.Chain"

[[transform]]
function = ["augment_*"]

[[transform]]
symbol = "flow::ops::*"

[[stage]]
name = "Décodage"
class = "Compose"
"#;

fn with(text: &[u8]) -> Rules {
    let mut rules = Rules::builtin();
    rules.add_file("mine.toml", text).unwrap();
    rules
}

#[test]
fn rules_match_classes_functions_and_symbols_however_the_file_was_saved() {
    let wide: Vec<u8> = format!("\u{feff}{MINE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved =
        [MINE.to_owned(), format!("\u{feff}{MINE}"), MINE.replace('\n', "\r\n"), MINE.replace('\n', "\r")];
    for text in saved.map(String::into_bytes).into_iter().chain([wide]) {
        let rules = with(&text);
        assert_eq!(row_of(&rules, "run@a.py=a.Mine<flow.Chain;__call__@a.py=a.Blur"), "Blur");
        assert_eq!(row_of(&rules, "main@a.py;augment_flip@a.py=builtins.list"), "augment_flip");
        assert_eq!(row_of(&rules, "main;flow::ops::Warp<float>::apply(int);memcpy"), "Warp");
        assert_eq!(row_of(&rules, COMPOSE), "Décodage", "a user's rule wins");
    }
}

#[test]
fn a_fault_is_reported_with_its_line() {
    for (text, line, part) in [
        (&b"\n[[transfrom]]\nclass = 'A'"[..], 2, "did you mean \"transform\""),
        (b"[[transform]]\n\nclas = 'A'", 3, "did you mean \"class\""),
        (b"[[transform]]\nclass = A", 2, "not valid TOML"),
        (b"[[transform]]\nclass = [\n'A',\n3]", 4, "text in quotes"),
        (b"[[transform]]\nclass = []", 2, "empty list"),
        (b"[[transform]]\nclass = 'A'\n[[transform]]\nname = 'B'", 3, "which frames"),
        (b"[[transform]]\nclass = 'A'\nsymbol = 'b'", 1, "make two rules"),
        (b"\n\n[[stage]]\nclass = 'A'", 3, "needs a name"),
        (b"[[model]]\nclass = 'A'\nowned = true", 3, "no meaning"),
        (b"transform = 'A'", 1, "[[transform]]"),
        (b"[[transform]]\nclass = '\xe9'", 2, "UTF-8"),
        (b"[[transform]]\nsymbol = 'Warp<*>::apply'", 2, "leave those out"),
        (b"# nothing", 1, "no rules"),
        (&vec![b'#'; 2 << 20], 1, "1 MiB"),
        (&[b"a = ", &[b'['; 100_000][..]].concat(), 1, "not valid TOML"),
    ] {
        let error = Rules::builtin().add_file("mine.toml", text).unwrap_err().to_string();
        assert!(error.starts_with(&format!("mine.toml, line {line}: ")) && error.contains(part), "{error}");
    }
}

#[test]
fn a_rule_that_matches_nothing_is_named() {
    let callers = "[[transform]]\nfunction = 'run'\ncaller = { function = 'augment_flip' }\n";
    let rules = with(format!("{MINE}{callers}").as_bytes());
    let mut job = Job::new();
    let thread = job.process(None);
    job.run(thread, 10, "run@a.py=a.Mine<flow.Chain;augment_flip@a.py");
    let unused = feedscope_attribute::attribute(job.profile(), &rules, &Default::default()).unused_rules;
    assert_eq!(unused, [8, 11, 14].map(|line| ("mine.toml".to_owned(), line)));
}
