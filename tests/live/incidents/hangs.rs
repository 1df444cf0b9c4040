//! Jobs that hang, and jobs that only seem to.

use std::fs;
use std::thread::scope;

use nix::sys::signal::Signal;
use serde_json::json;

use super::{DATALOADER, Group, HANDMADE, RANKS, TOLD, check};
use crate::support::{Scratch, User, fail, succeed, text, wait_until};

const SOON: [&str; 2] = ["--hang-after", "1"];

#[test]
fn dump_finds_the_stuck_line_of_a_handmade_loader() {
    let scratch = &Scratch::new(User::Unprivileged);
    let cases: [(_, _, _, _, &[&str]); 10] = [
        ("fork-lock", "fork-lock", "worker", "fork-lock", &["forkserver"]),
        ("back-off", "long-sleep", "worker", "back-off", &["back_off"]),
        ("stopped", "stopped-worker", "worker", "stopped", &["kill -CONT"]),
        ("fork-pool", "fork-pool", "worker", "fork-pool", &["forkserver"]),
        ("file", "blocked-read", "worker", "file", &["the file shard-"]),
        (
            "pipe",
            "blocked-read",
            "worker",
            "pipe",
            &["a read from a pipe", "process sh", "a write to a pipe"],
        ),
        ("retry", "endless-loop", "worker", "retry", &["with_retries"]),
        ("deadlock", "deadlock", "worker", "deadlock", &["RLock"]),
        ("process-gone", "worker-gone", "worker", "", &["SIGKILL"]),
        ("thread-gone", "worker-gone", "trainer", "trainer", &["exception on the queue"]),
    ];
    scope(|threads| {
        for (kind, id, role, mark, words) in cases {
            threads.spawn(move || {
                let mut job = Group::start(scratch, kind, &mut scratch.command(&["python3", HANDMADE, kind]));
                check(&job.dumped_hang(), ["hang", id, role], mark, words);
            });
        }
    });
}

#[test]
fn a_producer_that_is_left_behind_keeps_a_process_from_exiting() {
    let scratch = &Scratch::new(User::Unprivileged);
    let start =
        |kind| Group::start(scratch, kind, &mut scratch.command(&["python3", "incidents/exits.py", kind]));
    scope(|threads| {
        for (kind, role, mark) in [
            ("thread", "worker", "producer"),
            ("executor", "worker", "producer"),
            ("process", "worker", "producer"),
            ("joined", "feeder", ""),
        ] {
            threads.spawn(move || {
                check(&start(kind).dumped_hang(), ["hang", "unfinished-exit", role], mark, &["daemon=True"])
            });
        }
        for kind in ["uploads", "drains"] {
            threads.spawn(move || {
                let mut job = start(kind);
                job.await_words("ready");
                (0..2).for_each(|_| assert_eq!(job.dump()["incidents"], json!([]), "{kind}"));
            });
        }
    });
}

#[test]
fn a_wrapped_dataloader_tells_of_its_hang_once_with_every_source() {
    let (python, scratch) = (&torch!(), &Scratch::new(User::Unprivileged));
    let cases: [(_, _, &[&str], &[&str]); 5] = [
        ("fork-pool", "fork-pool", &["--source", "perf"], &["libgomp"]),
        ("deadlock", "deadlock", &[], &["take_lock_twice"]),
        ("socket", "blocked-read", &["--source", "timer"], &["a socket to 127.0.0.1:", "timeout=30"]),
        ("loop", "endless-loop", &["--source", "signal"], &["find_crop"]),
        ("stopped", "stopped-worker", &["--no-probe"], &["kill -CONT"]),
    ];
    scope(|threads| {
        for (kind, id, options, words) in cases {
            threads.spawn(move || {
                let mut job =
                    Group::record(scratch, kind, &[&SOON, options].concat(), &[python, DATALOADER, kind]);
                let hang = job.told_hang();
                check(&hang, ["hang", id, "worker"], kind, words);
                if kind != "stopped" {
                    assert_eq!(
                        [&hang["worker"], &hang["batch"], &hang["indices"]],
                        [&json!(0), &json!(10), &json!([40, 41, 42, 43])]
                    );
                }
                assert_eq!(
                    job.said().split_once("ready").unwrap().1.matches(TOLD).count(),
                    1,
                    "{}",
                    job.said()
                );
                let report = scratch.recording(kind).read("report", &[]);
                assert!(report.starts_with("Hang: ") && !report.contains("Finding"), "{report}");
            });
        }
    });
}

#[test]
fn a_hang_has_its_metric_and_is_seen_through_its_recorder_and_by_an_attach() {
    let (python, scratch) = (torch!(), Scratch::new(User::Unprivileged));
    let options = [&SOON[..], &["--metrics", "job.prom"]].concat();
    let mut job = Group::record(&scratch, "run", &options, &[&python, DATALOADER, "fork-lock"]);
    let expected = ["hang", "fork-lock", "worker"];
    let dumped = job.dumped_hang();
    check(&dumped, expected, "fork-lock", &["The trainer", "waiting for a batch"]);
    let metrics = || fs::read_to_string(scratch.path("job.prom")).unwrap();
    wait_until("the metric is set", || metrics().contains("feedscope_hung{recording=\"run\"} 1"));

    let trainer = feedscope_sampler::proc::Stat::of(dumped["pid"].as_u64().unwrap() as u32).unwrap().parent;
    let attached = scratch.record(&["-d", "0.5", "-p", &trainer.to_string()], &[]);
    assert!(
        attached.summary.contains("Hang: ") && !attached.summary.contains("longer"),
        "{}",
        attached.summary
    );
    check(&attached.report(&[])["incidents"][0], expected, "fork-lock", &[]);
    check(&job.told_hang(), expected, "fork-lock", &["indices 40, 41, 42, 43"]);
}

#[test]
fn a_job_that_is_ended_in_a_hang_has_it_in_its_summary_although_nothing_was_said() {
    let scratch = Scratch::new(User::Unprivileged);
    let mut job =
        Group::record(&scratch, "run", &["--hang-after", "900"], &["python3", HANDMADE, "fork-pool"]);
    job.dumped_hang();
    // The recorder looks ever more seldom at a job whose steps it cannot count. This gives it the time.
    (0..3).for_each(|_| _ = job.dump());
    job.interrupt(Signal::SIGTERM);
    check(&job.incident(), ["hang", "fork-pool", "worker"], "fork-pool", &[]);
    assert!(job.said().contains("Hang: ") && !job.said().contains(TOLD), "{}", job.said());
}

#[test]
fn ranks_that_wait_for_each_other_are_told_apart() {
    let (python, scratch) = (&torch!(), &Scratch::new(User::Unprivileged));
    // Each has the rank and the line that are at fault, if one is more than the other.
    let cases: [(_, _, _, _, &[&str]); 6] = [
        ("uneven", "uneven-ranks", Some(1), "uneven", &["13 by rank 0; 12 by rank 1", "model.join()"]),
        ("mismatch", "mismatched-collectives", None, "", &["ranks.py", "same order"]),
        ("log-on-one", "mismatched-collectives", None, "", &["barrier", "all_reduce"]),
        ("both-receive", "stuck-collective", None, "both-receive", &["9 by ranks 0 and 1"]),
        ("gone", "rank-gone", Some(1), "", &["exited with status 0"]),
        ("stuck-item", "blocked-read", Some(1), "stuck-item", &["Rank 0", "waiting for the other ranks"]),
    ];
    scope(|threads| {
        for (kind, id, rank, mark, words) in cases {
            threads.spawn(move || {
                let job = [python.as_str(), RANKS, kind, if kind == "uneven" { "ddp" } else { "plain" }];
                let hang = Group::record(scratch, kind, &SOON, &job).told_hang();
                check(&hang, ["hang", id, "trainer"], mark, words);
                assert!(rank.is_none_or(|rank| hang["rank"] == rank), "{hang:#}");
            });
        }
    });
}

#[test]
fn the_recordings_of_two_nodes_name_the_rank_together() {
    let (python, scratch) = (torch!(), Scratch::new(User::Unprivileged));
    let mut nodes = ["0", "1"].map(|rank| {
        Group::record(&scratch, &format!("node{rank}"), &SOON, &[&python, RANKS, "uneven", rank])
    });
    nodes[1].await_words("ready");
    for node in &mut nodes {
        wait_until("each node has told", || node.said().rsplit("went on").next().unwrap().contains(TOLD));
    }
    nodes.iter().for_each(|node| node.interrupt(Signal::SIGTERM));
    for node in &mut nodes {
        check(
            node.incidents().last().unwrap(),
            ["hang", "waiting-for-ranks", "trainer"],
            "",
            &["1 more rank"],
        );
    }
    let merged = scratch.recording("node0").report(&["node1"]);
    let hang = merged["incidents"].as_array().unwrap().last().unwrap();
    check(hang, ["hang", "uneven-ranks", "trainer"], "uneven", &["13 by rank 0; 12 by rank 1"]);
    assert_eq!(hang["rank"], 1);
}

#[test]
fn pauses_that_have_a_reason_and_cured_jobs_are_no_hangs() {
    let (python, scratch) = (&torch!(), &Scratch::new(User::Unprivileged));
    let jobs: [&[&str]; 2] = [&[DATALOADER, "pauses"], &[RANKS, "uneven", "ddp", "cured", "rank-saves"]];
    scope(|threads| {
        for job in jobs {
            threads.spawn(move || {
                let mut run = Group::record(
                    scratch,
                    job[1],
                    &["--hang-after", "2"],
                    &[&[python.as_str()], job].concat(),
                );
                assert_eq!(run.incidents(), [""; 0], "{}", run.said());
                assert!(
                    run.leader.0.wait().unwrap().success() && !run.said().contains(TOLD),
                    "{}",
                    run.said()
                );
            });
        }
    });
}

#[test]
fn a_healthy_job_is_called_so_also_when_it_is_stopped_or_interrupted() {
    let (python, scratch) = (torch!(), Scratch::new(User::Unprivileged));
    let mut job = Group::record(&scratch, "run", &["--hang-after", "3"], &[&python, DATALOADER, "healthy"]);
    job.await_words("ready");
    let dump = job.dump();
    let count = |role| {
        dump["threads"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|threads| threads["role"] == role)
            .map(|threads| threads["count"].as_u64().unwrap())
            .sum::<u64>()
    };
    assert_eq!(
        (&dump["schema"], &dump["incidents"], count("trainer"), count("worker")),
        (&json!(1), &json!([]), 1, 2),
        "{dump:#}"
    );
    assert!(text(&succeed(&mut scratch.feedscope(&["dump", "-p", &job.pid()])).stdout).contains("healthy"));
    job.interrupt(Signal::SIGSTOP);
    for dump in [job.dump(), job.dump(), job.dump()] {
        assert!(dump["health"].as_str().is_some_and(|health| health.contains("stopped")), "{dump:#}");
    }
    job.interrupt(Signal::SIGCONT);
    job.interrupt(Signal::SIGINT);
    assert_eq!(job.incidents(), [""; 0], "{}", job.said());
}

#[test]
fn dump_says_why_it_cannot_look() {
    let scratch = Scratch::new(User::Unprivileged);
    assert!(fail(&mut scratch.feedscope(&["dump", "-p", "2147483647"])).contains("there is no process"));
    assert!(
        fail(&mut scratch.feedscope(&["record", "--hang-after", "0", "--", "true"]))
            .contains("give a longer time")
    );
    need!(crate::support::is_root().then_some(()), "root, to have a process of another user");
    let message = fail(&mut scratch.feedscope(&[
        "dump",
        "-p",
        &Group::start(&scratch, "sleep", std::process::Command::new("sleep").arg("99")).pid(),
    ]));
    assert!(message.contains("another user") && message.contains("sudo"), "{message}");
}
