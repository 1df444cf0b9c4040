//! Advice is safe as typed. `tests/workloads/advice` applies each piece to real loaders, and these tests show
//! that a job is told the piece that fits it, word for word.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use feedscope_profile::keys::text;
use feedscope_profile::recording::{self, Writer};
use feedscope_replay::{loaders_python, skip};
use serde_json::Value;

const STREAM: Option<&str> = Some("_InfiniteConstantSampler");
const RANKS: Option<&str> = Some("DistributedSampler");
const SHUFFLED: Option<&str> = Some("RandomSampler");

fn root(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// What `command` prints for a kept recording, as if its loader's sampler were of this class, or unread.
fn told(job: &str, sampler: Option<&str>, command: &[&str]) -> String {
    let mut profile = recording::open(&root(&format!("tests/recordings/causes/{job}-slow.fsr"))).unwrap();
    profile.objects = profile.objects.map(|object| {
        let mut object = object.clone();
        object.texts.remove(text::SAMPLER);
        object.texts.extend(sampler.map(|class| (text::SAMPLER.into(), class.into())));
        object
    });
    profile.marked = profile.marked.map(|marked| {
        let mut marked = marked.clone();
        marked.texts.remove(text::SAMPLER);
        marked.texts.extend(sampler.map(|class| (text::SAMPLER.into(), class.into())));
        marked
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    Writer::new(File::create(&file).unwrap()).unwrap().flush(&mut profile).unwrap();
    let output =
        Command::new(env!("CARGO_BIN_EXE_feedscope")).args(command).arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn pieces() -> toml::Table {
    toml::from_str(&fs::read_to_string(root("crates/views/src/words/advice.toml")).unwrap()).unwrap()
}

/// Checks that `advice` is these pieces and no more, with any values for their placeholders.
#[track_caller]
fn assert_pieces(advice: &Value, names: &[&str]) {
    let pieces = pieces();
    let texts: Vec<_> =
        names.iter().map(|&name| regex::escape(pieces[name].as_str().unwrap().trim())).collect();
    let pattern =
        regex::Regex::new(r"\\\{\w+\\\}").unwrap().replace_all(&texts.join("\n"), "[^{}\n]+").into_owned();
    let matches =
        regex::Regex::new(&format!("^{pattern}$")).unwrap().is_match(advice.as_str().unwrap_or_default());
    assert!(matches, "not {names:?}: {advice}");
}

#[test]
fn each_piece_keeps_the_data_when_it_is_applied() {
    let Some(python) = loaders_python() else {
        return skip("the environment `loaders`, which `cargo xtask test` installs");
    };
    let output = Command::new(python).arg("-B").arg(root("tests/workloads/advice/run.py")).output().unwrap();
    println!("{}", String::from_utf8_lossy(&output.stdout));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn a_finding_gives_the_pieces_that_fit_its_loader() {
    let (workers, renew) = ("too-few-workers", "renew_in_workers");
    let cases: [(_, _, _, &[&str]); 14] = [
        ("no-workers", workers, RANKS, &["more_workers", renew]),
        (workers, workers, STREAM, &["more_stream_workers", renew]),
        (workers, workers, None, &["more_workers_if_indexed", "more_stream_workers", renew]),
        ("preprocessing-in-loop", "preprocessing-in-loop", RANKS, &["move_to_workers"]),
        ("gil", "gil", None, &["prefetch_in_processes", renew]),
        ("worker-restarts", "worker-restarts", RANKS, &["share_epoch_state", "persistent_workers"]),
        ("short-epochs", "short-epochs", RANKS, &["chain_epochs"]),
        ("short-epochs", "short-epochs", STREAM, &["repeat_in_loader"]),
        ("huge-sampler", "huge-sampler", SHUFFLED, &["lazy_random_sampler"]),
        ("huge-sampler", "huge-sampler", RANKS, &["lazy_distributed_sampler"]),
        ("huge-sampler", "huge-sampler", Some("BucketSampler"), &["lazy_indices"]),
        ("ordered-delivery", "ordered-delivery", RANKS, &["deeper_prefetch", "unordered"]),
        ("loader-overhead", "loader-overhead", RANKS, &["fetch_two_batches"]),
        ("late-resize", "late-shrink", RANKS, &["shrink_first"]),
    ];
    for (job, id, sampler, names) in cases {
        let report: Value =
            serde_json::from_str(&told(job, sampler, &["report", "--format", "json"])).unwrap();
        let finding = report["findings"].as_array().unwrap().iter().find(|finding| finding["id"] == id);
        assert_pieces(&finding.unwrap_or_else(|| panic!("{job} has no {id}"))["advice"], names);
    }
}

#[test]
fn a_prediction_says_how_to_make_its_change_safely() {
    let advice = |job, sampler, options: &[&str]| {
        let answer = told(job, sampler, &[&["predict", "--format", "json"], options].concat());
        serde_json::from_str::<Value>(&answer).unwrap()["advice"].clone()
    };
    for options in [&[][..], &["--workers", "4"]] {
        assert_pieces(
            &advice("too-few-workers", STREAM, options),
            &["more_stream_workers", "renew_in_workers"],
        );
    }
    let kept = advice("worker-restarts", RANKS, &["--persistent"]);
    assert_pieces(&kept, &["share_epoch_state", "persistent_workers"]);
    assert_eq!(advice("too-few-workers", STREAM, &["--cores", "8"]), Value::Null);
}

#[test]
fn the_terminal_shows_each_line_of_code_whole_and_indented() {
    for (command, job, sampler, piece, margin) in [
        ("report", "huge-sampler", RANKS, "lazy_distributed_sampler", "    "),
        ("predict", "too-few-workers", STREAM, "renew_in_workers", "  "),
    ] {
        let pieces = pieces();
        let code = pieces[piece].as_str().unwrap().lines().filter(|line| line.starts_with("    "));
        let expected: String = code.map(|line| format!("\n{margin}{line}")).collect();
        let shown = told(job, sampler, &[command]);
        assert!(!expected.is_empty() && shown.contains(&expected), "{shown}");
    }
}
