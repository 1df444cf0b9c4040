//! The reading commands on real jobs.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::compare::diff;
use super::{assert_has, drawn, names, number, row};
use crate::support::{Running, Scratch, succeed, text, wait_until, which};

#[test]
fn a_doubled_transform_trips_the_gate_and_a_rerun_does_not() {
    let scratch = Scratch::default();
    let record = |items, blur| scratch.record(&["-F", "499"], &["python3", "views/steps.py", items, blur]);
    let (old, rerun, slow) = (record("300", "1"), record("450", "1"), record("200", "2"));
    // The steps burn set amounts of CPU time, so only sampling differs: by 6% or so for the smallest.
    let (same, status) = diff(&scratch, &[&old.name, &rerun.name, "--fail-above", "40"]);
    assert_eq!(status, 0, "{same:#}");
    let (changed, status) = diff(&scratch, &[&old.name, &slow.name, "--fail-above", "40"]);
    assert_eq!((names(&changed)[0], status), ("Blur", 3), "{changed:#}");

    let graph = fs::read_to_string(old.dir().join("flame.svg")).unwrap();
    let root = drawn(&graph).into_iter().find(|frame| frame.depth == 0).unwrap();
    assert_eq!(old.report(&[])["total"]["value"], root.weight);
    for file in ["flame.svg", "report.html"] {
        assert_eq!(fs::metadata(old.dir().join(file)).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn ranks_under_torchrun_are_labelled_and_the_starved_one_is_named() {
    let python = torch!();
    let scratch = Scratch::default();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let port = format!("--master-port={port}");
    let launcher =
        [&python, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", &port];
    // Each rank also records for itself, as the nodes of a cluster do.
    let each = ["--no-python", "./feedscope", "record", "-o", "rank-{rank}", "--", &python, "views/ranks.py"];
    let whole = scratch.record(&[], &[&["env", "GLOO_SOCKET_IFNAME=lo"], &launcher[..], &each].concat());
    for report in [whole.report(&[]), scratch.recording("rank-0").report(&["rank-1"])] {
        assert_eq!(report["straggler"]["rank"], 1, "{:#}", report["ranks"]);
        assert_has(report["verdict"].as_str().unwrap(), &["Rank 1 straggles"]);
    }
    let processes = whole.report(&["--by", "process"]);
    for label in ["rank 0 trainer", "rank 0 worker", "rank 1 trainer", "rank 1 worker"] {
        assert!(names(&processes).iter().any(|name| name.starts_with(label)), "{:?}", names(&processes));
    }
    // Rank 1 spends ten times as long on an item.
    let blur = |rank| number(&row(&whole.report(&["--rank", rank]), "Blur")["cpu_seconds"]);
    assert!(blur("1") > 3.0 * blur("0"));
}

/// A tmux server of the test's own, which ends with it.
struct Terminal<'a>(&'a Scratch);

impl Terminal<'_> {
    fn tmux(&self, args: &[&str]) -> String {
        text(
            &succeed(self.0.command(&["tmux", "-u", "-f", "/dev/null", "-S", "tmux.socket"]).args(args))
                .stdout,
        )
    }

    fn wait_for(&self, parts: &[&str]) -> String {
        let mut screen = String::new();
        wait_until(&format!("the screen shows {parts:?}"), || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            screen = self.tmux(&["capture-pane", "-p"]);
            parts.iter().all(|part| screen.contains(part))
        });
        screen
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.0.command(&["tmux", "-S", "tmux.socket", "kill-server"]).output();
    }
}

#[test]
fn top_shows_transforms_drills_down_and_leaves_the_job_running() {
    need!(which("tmux"), "tmux");
    let scratch = Scratch::default();
    let mut job = Running(scratch.command(&["python3", "views/steps.py", "1000000", "10"]).spawn().unwrap());
    let pid = job.0.id().to_string();
    let terminal = Terminal(&scratch);
    let command = format!("./feedscope top -p {pid}; echo status $?; sleep 600");
    terminal.tmux(&["new-session", "-d", "-x", "110", "-y", "30", &command]);
    terminal.wait_for(&["> Blur", "Crop", "Hottest function", "q quit"]);
    terminal.tmux(&["send-keys", "Enter"]);
    terminal.wait_for(&["--transform Blur", "Inclusive", "burn"]);
    terminal.tmux(&["send-keys", "Space", "Left", "Down"]);
    assert!(!terminal.wait_for(&["PAUSED", "Hottest function", "  Blur"]).contains("> Blur"));
    terminal.tmux(&["send-keys", "q"]);
    terminal.wait_for(&["status 0", "Trust:"]);

    // Without a terminal it prints tables, and ends quietly when its reader does.
    let pipe = format!("set -o pipefail; ./feedscope top -p {pid} | grep -m1 ^Blur");
    assert_eq!(text(&succeed(&mut scratch.command(&["bash", "-c", &pipe])).stderr), "");
    assert!(job.0.try_wait().unwrap().is_none());
}
