//! Imported files, seen through the reading commands, beside the tools that wrote them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{Recording, Scratch, fail, succeed, text, which};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../import/tests/fixtures");

fn import<'a>(scratch: &'a Scratch, name: &str, file: &str, options: &[&str]) -> Recording<'a> {
    let output = succeed(scratch.feedscope(&["import", file, "-o", name]).args(options));
    Recording { summary: text(&output.stderr), ..scratch.recording(name) }
}

fn fixture<'a>(scratch: &'a Scratch, name: &str, file: &str, options: &[&str]) -> Recording<'a> {
    import(scratch, name, &format!("{FIXTURES}/{file}"), options)
}

/// The rows that have a whole number other than zero under `key`.
fn column(table: &Value, key: &str) -> BTreeMap<String, i64> {
    let mut sums = BTreeMap::new();
    for row in table["rows"].as_array().unwrap().iter().filter(|row| !row[key].is_null() && row[key] != 0) {
        *sums.entry(row["name"].as_str().unwrap().to_owned()).or_default() += row[key].as_i64().unwrap();
    }
    sums
}

fn diff(old: &Recording, new: &Recording) -> Value {
    serde_json::from_str(&old.read("diff", &[&new.name, "--format", "json"])).unwrap()
}

/// The counts that `callgrind_annotate` prints, by `file:function`.
fn annotate(scratch: &Scratch, file: &str, inclusive: &str) -> Vec<(String, i64)> {
    let command = ["callgrind_annotate", "--auto=no", "--show-percs=no", "--threshold=100", inclusive, file];
    let printed = text(&succeed(&mut scratch.command(&command)).stdout);
    let row = |line: &str| {
        let (count, name) = line.trim().split_once(' ')?;
        Some((name.trim().split(" [").next()?.to_owned(), count.replace(',', "").parse().ok()?))
    };
    printed.lines().filter_map(row).collect()
}

#[test]
fn callgrind_files_agree_with_callgrind_annotate() {
    need!(which("valgrind"), "valgrind");
    let scratch = Scratch::default();
    scratch.compile("import/counted.c", "counted", &["-O1", "-g"]);
    let detail = ["--dump-instr=yes", "--collect-jumps=yes", "--cache-sim=yes"];
    let [old, new] = [("100", &[][..]), ("200", &detail)].map(|(rounds, options)| {
        let file = format!("--callgrind-out-file={rounds}.out");
        succeed(
            scratch
                .command(&["valgrind", "--tool=callgrind", &file])
                .args(options)
                .args(["./counted", rounds]),
        );
        import(&scratch, rounds, &format!("{rounds}.out"), &[])
    });
    assert!(!old.summary.contains("warning") && !new.summary.contains("warning"), "{}", new.summary);

    let report = old.report(&[]);
    let mut expected = BTreeMap::new();
    for (name, count) in annotate(&scratch, "100.out", "--inclusive=no") {
        match name.split_once(':') {
            Some((_, function)) => *expected.entry(function.to_owned()).or_default() += count,
            None => assert_eq!(report["total"]["value"], count, "{name}"),
        }
    }
    assert_eq!(column(&report, "value"), expected);
    let inclusive = annotate(&scratch, "100.out", "--inclusive=yes");
    for function in ["main", "branch", "leaf"] {
        let row = inclusive.iter().find(|(name, _)| name.ends_with(&format!("counted.c:{function}")));
        assert_eq!(column(&report, "inclusive_value")[function], row.unwrap().1);
    }

    let deltas = column(&diff(&old, &new), "delta");
    assert_eq!((deltas["leaf"], deltas["branch"]), (expected["leaf"], expected["branch"]));
    assert!(fail(&mut scratch.feedscope(&["flame", "100", "-o", "flat.svg"])).contains("no call stacks"));
}

#[test]
fn count_lists_differ_by_exact_integers() {
    let scratch = Scratch::default();
    let [before, after] =
        ["before", "after"].map(|run| fixture(&scratch, run, "counts.json", &["--select", run]));
    assert!(before.summary.contains("1,443 Ir"), "{}", before.summary);
    let expected = [
        ("Objects/dictobject.c:lookdict_unicode_nodummy", 85),
        ("Python/ceval.c:call_function", -16),
        ("build/aten/Ops.cpp:at::Tensor::operator[](long)", -3),
    ];
    assert_eq!(
        column(&diff(&before, &after), "delta"),
        expected.map(|(name, delta)| (name.into(), delta)).into()
    );
    assert_eq!(column(&before.report(&[]), "inclusive_value")["Python/ceval.c:call_function"], 1443);

    let large = fixture(&scratch, "large", "callgrind.out", &[]);
    assert_eq!(column(&large.report(&[]), "value")["blur"], 9_007_199_254_741_093);
    let spliced = fixture(&scratch, "spliced", "counts.json", &["--select", "spliced"]);
    assert!(spliced.summary.contains("spliced on") && spliced.read("report", &[]).contains("spliced"));
}

#[test]
fn folded_stacks_come_back_with_their_depth_and_total() {
    let scratch = Scratch::default();
    let first = fixture(&scratch, "first", "stacks.folded", &[]);
    let shape: Vec<_> = first.folded(&[]).iter().map(|(frames, count)| (frames.len(), *count)).collect();
    assert_eq!((shape.len(), shape.contains(&(4, 33.0)), shape.contains(&(2, 5.0))), (4, true, true));
    assert_eq!(column(&first.report(&[]), "inclusive_value")["python"], 57);
    first.read("flame", &["-o", "graph.svg"]);
    assert!(std::fs::read_to_string(scratch.path("graph.svg")).unwrap().contains("img::blur"));

    first.read("export", &["--format", "folded", "-o", "again.folded"]);
    assert_eq!(import(&scratch, "second", "again.folded", &[]).folded(&[]), first.folded(&[]));
}

#[test]
fn py_spy_stacks_keep_their_total_and_their_files() {
    let python = torch!();
    let scratch = Scratch::default();
    let job = "import time\ndef spin():\n    while time.process_time() < 0.5: sum(range(9999))\nspin()\n";
    std::fs::write(scratch.path("job.py"), job).unwrap();
    let py_spy = std::path::Path::new(&python).with_file_name("py-spy");
    // Its exit status says nothing: it can fail while it waits for a job that has already ended.
    let command =
        [py_spy.to_str().unwrap(), "record", "-f", "raw", "-o", "job.folded", "--", &python, "job.py"];
    scratch.command(&command).output().unwrap();
    let folded = std::fs::read_to_string(scratch.path("job.folded")).unwrap();
    let count = |part: &str| -> i64 {
        let lines = folded.lines().filter(|line| line.contains(part));
        lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<i64>().unwrap()).sum()
    };
    let report = import(&scratch, "spied", "job.folded", &[]).report(&[]);
    assert_eq!(report["total"]["value"], count(""));
    let spin = report["rows"].as_array().unwrap().iter().find(|row| row["name"] == "spin").unwrap();
    assert_eq!((&spin["value"], &spin["library"]), (&json!(count("spin (job.py")), &json!("job.py")));
}

#[test]
fn lotus_logs_get_statistics_and_come_back() {
    let scratch = Scratch::default();
    let logs = fixture(&scratch, "logs", "lotus", &[]);
    let report = logs.report(&[]);
    assert_eq!((column(&report, "value")["Resize"], column(&report, "calls")["Resize"]), (4500, 2));
    assert_eq!(report["total"]["value"], 9900);

    logs.read("export", &["--format", "lotus-trace", "-o", "again"]);
    let rows = |folder: &std::path::Path| {
        let files =
            folder.read_dir().unwrap().map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
        let mut rows: Vec<_> = files.collect::<String>().lines().map(String::from).collect();
        rows.sort();
        rows
    };
    assert_eq!(rows(&scratch.path("again")), rows(format!("{FIXTURES}/lotus").as_ref()));
    assert!(logs.read("export", &["--format", "perfetto"]).contains("\"ToTensor\""));
    assert!(logs.folded(&[]).contains(&(vec!["Resize".into()], 4500.0)));
    assert!(fail(&mut scratch.feedscope(&["export", "logs", "--format", "lotus-map"])).contains("no map"));
}

#[test]
fn a_memory_dump_gives_peaks_and_what_was_never_freed() {
    let scratch = Scratch::default();
    let dump = fixture(&scratch, "dump", "memscope.csv", &[]);
    let pools = dump.report(&[])["memory_pools"].clone();
    let figures =
        |pool: &Value| json!([pool["name"], pool["peak_bytes"], pool["peak_operator"], pool["unfreed"]]);
    assert_eq!(figures(&pools[0]), json!(["HAL", 8192, "aten::linear", {"blocks": 1, "bytes": 8192}]));
    assert_eq!(figures(&pools[1]), json!(["PTA", 5120, "aten::addmm", {"blocks": 1, "bytes": 512}]));
    assert!(dump.read("report", &[]).contains("5,120 B"));
    assert_eq!(dump.report(&["-e", "peak:PTA"])["total"]["value"], 5120);
    assert_eq!(column(&dump.report(&["--by", "operator"]), "value")["aten::addmm"], 151);
    assert!(dump.read("export", &["--format", "perfetto"]).contains("PTA"));
}

#[test]
fn a_failed_import_leaves_things_as_they_were() {
    let scratch = Scratch::default();
    std::fs::write(scratch.path("bad.folded"), "a 1\nb 1,5\n").unwrap();
    let message = fail(&mut scratch.feedscope(&["import", "bad.folded", "-o", "new"]));
    assert!(message.contains("bad.folded, line 2") && !scratch.path("new").exists(), "{message}");

    let kept = fixture(&scratch, "kept", "stacks.folded", &[]);
    let other = format!("{FIXTURES}/callgrind.out");
    assert!(fail(&mut scratch.feedscope(&["import", &other, "-o", "kept"])).contains("--overwrite"));
    fail(&mut scratch.feedscope(&["import", "bad.folded", "-o", "kept", "--overwrite"]));
    assert_eq!(kept.report(&[])["total"]["value"], 57);
}
