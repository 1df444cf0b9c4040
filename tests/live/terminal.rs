//! A wrapped job in a real terminal, under an interactive shell.

use crate::support::{Scratch, succeed, text, wait_until, which};

/// A tmux server of the test's own.
struct Terminal<'a>(&'a Scratch);

impl<'a> Terminal<'a> {
    fn open(scratch: &'a Scratch) -> Self {
        let terminal = Self(scratch);
        terminal.tmux(&[
            "-f",
            "/dev/null",
            "new",
            "-d",
            "-x",
            "120",
            "-y",
            "60",
            "env PS1='shell>' HISTFILE= bash --norc",
        ]);
        terminal.expect("shell>");
        terminal
    }

    fn tmux(&self, args: &[&str]) -> String {
        text(&succeed(self.0.command(&["tmux", "-S", "socket"]).args(args)).stdout)
    }

    fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    #[track_caller]
    fn expect(&self, wanted: &str) {
        wait_until(&format!("the screen shows {wanted:?}"), || self.screen().contains(wanted));
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        println!("{}", self.screen());
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn a_debugger_ctrl_z_and_ctrl_c_work_under_the_status_line() {
    need!(which("tmux"), "tmux");
    let scratch = Scratch::default();
    let terminal = Terminal::open(&scratch);
    terminal.press(&["./feedscope record -o run -- python3 -m pdb record/signals.py", "Enter"]);
    terminal.expect("(Pdb)");
    terminal.expect(" lost, ");
    terminal.press(&["p 6 * 7000", "Enter"]);
    terminal.expect("42000");

    terminal.press(&["C-z"]);
    terminal.expect("Stopped");
    assert!(!terminal.screen().contains(" lost, "));
    assert_eq!(terminal.tmux(&["display", "-p", "#{scroll_region_lower}"]), "59\n");
    terminal.press(&["fg", "Enter"]);
    terminal.expect(" lost, ");

    terminal.press(&["continue", "Enter"]);
    terminal.expect("\nready");
    terminal.press(&["C-c"]);
    terminal.expect("got SIGINT\n");
    terminal.press(&["quit", "Enter"]);
    terminal.expect("Wrote run/flame.svg");
    assert!(!terminal.screen().contains(" lost, "));
}

#[test]
fn a_job_that_stops_itself_gives_the_terminal_back() {
    need!(which("tmux"), "tmux");
    let scratch = Scratch::default();
    let terminal = Terminal::open(&scratch);
    terminal.press(&["./feedscope record -- sh -c 'kill -TSTP $$; echo went on $((6 * 7))'", "Enter"]);
    terminal.expect("Stopped");
    terminal.press(&["fg", "Enter"]);
    terminal.expect("went on 42");
}
