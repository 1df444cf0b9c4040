//! `feedscope top`: a live table of a running job.

mod screen;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, bounded};
use feedscope_attribute::{Rules, attribute};
use feedscope_profile::{Profile, RunId};
use feedscope_recorder::gpu::{self, Gpus};
use feedscope_recorder::{Options, Plan, Session, Target};
use feedscope_sampler::proc;
use feedscope_views::Style;
use feedscope_views::report::{Question, Report};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use self::screen::Screen;
use super::output;
use super::reading::{Attributing, Opened, Selecting, non_negative};
use super::source::Source;
use super::window::Window;

/// How long to wait for a key before looking at the job again.
const TICK: Duration = Duration::from_millis(250);

/// Watch the transforms of a running job, and how much its trainer waits
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  feedscope top -p 4242                  arrows pick a transform, Enter shows its functions, q quits
  feedscope top -p 4242 -d 60 > log.txt  without a terminal: one table a second")]
pub struct Args {
    /// The running process; its descendants are included
    #[arg(short, long, value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    pid: u32,
    /// Samples per second of CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 99, value_parser = clap::value_parser!(u32).range(1..=5000))]
    frequency: u32,
    /// Where samples come from
    #[arg(long, value_enum, default_value_t)]
    source: Source,
    /// Quit after this long
    #[arg(short, long, value_name = "SECONDS", value_parser = non_negative)]
    duration: Option<f64>,
    /// Show the last SECONDS
    #[arg(long, value_name = "SECONDS", default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..=3600))]
    window: u32,
    #[command(flatten)]
    selecting: Selecting,
    #[command(flatten)]
    attributing: Attributing,
}

struct Watch<'a> {
    args: &'a Args,
    rules: Rules,
    session: Session,
    copies: Receiver<Profile>,
    signals: SignalFd,
    began: Instant,
}

impl Watch<'_> {
    /// Whether the user still wants to watch, and the recorder still runs.
    fn goes_on(&mut self) -> bool {
        let expired = self.args.duration.is_some_and(|seconds| self.began.elapsed().as_secs_f64() >= seconds);
        !expired && matches!(self.signals.read_signal(), Ok(None)) && self.session.poll()
    }

    fn newest(&self) -> Option<Opened> {
        let profile = self.copies.try_recv().ok()?;
        Some(Opened {
            attribution: attribute(&profile, &self.rules, &self.args.attributing.options()),
            profile,
        })
    }

    fn on_screen(&mut self) -> Result<()> {
        let mut terminal = ratatui::try_init().context("cannot use the terminal")?;
        let mut screen = Screen::new(self.args.selecting.selection(), output::wants_colour(&io::stdout()));
        let mut show = || -> io::Result<()> {
            while self.goes_on() && self.session.job_is_alive() {
                if let Some(opened) = self.newest() {
                    screen.update(opened);
                }
                terminal.draw(|frame| screen.draw(frame))?;
                if !screen.take_key(TICK)? {
                    break;
                }
            }
            Ok(())
        };
        let shown = show();
        // After a hang-up there is no terminal left to restore.
        let _ = terminal.show_cursor().and(ratatui::try_restore());
        shown.context("cannot use the terminal")?;
        // The screen is gone, so the last table stays for the user to read.
        screen
            .last()
            .and_then(|opened| self.table(opened))
            .map_or(Ok(()), |table| output::print(table.as_bytes()))
    }

    fn in_pipe(&mut self) -> Result<()> {
        while self.goes_on() && self.session.job_is_alive() {
            let table = self.newest().and_then(|opened| self.table(&opened)).map(|table| table + "\n");
            match table.map_or(Ok(()), |table| io::stdout().write_all(table.as_bytes())) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                written => written.context("cannot write to standard output")?,
            }
            std::thread::sleep(TICK);
        }
        Ok(())
    }

    /// Nothing for the first copy, which comes before any sample could.
    fn table(&self, opened: &Opened) -> Option<String> {
        let report =
            opened.select(&self.args.selecting).and_then(|scope| Report::new(&scope, &Question::default()));
        let style = Style { colour: output::wants_colour(&io::stdout()), ..Style::default() };
        let table =
            report.map_or_else(|error| screen::excuse(&error) + "\n", |report| report.summary(style, ""));
        (opened.profile.runs[RunId(0)].end > TICK.as_nanos() as u64).then_some(table)
    }
}

/// Runs the command.
pub fn run(args: &Args) -> Result<ExitCode> {
    let rules = args.attributing.rules()?;
    // Blocked before any thread starts, so that an ending signal lets us give the terminal back.
    let ending = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    ending.thread_block()?;
    let signals = SignalFd::with_flags(&ending, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;

    let (_poller, gpus) = Gpus::start().unzip();
    let options =
        Options { frequency: args.frequency, events: Vec::new(), memory: false, source: args.source.into() };
    let mut plan = Plan::new(&options, Some(args.pid))?;
    plan.run.warnings.iter().for_each(|warning| output::note(warning));
    plan.watches = rules.watches().to_vec();
    plan.longest_piece = Duration::from_secs(1);
    plan.run.command = proc::command_line(args.pid);
    let (sender, copies) = bounded(1);
    let window = Window::new(args.window, sender, None);
    let session = Session::start(plan, Target::Process(args.pid), gpu::sink(gpus, Box::new(window)))?;

    let mut watch = Watch { args, rules, session, copies, signals, began: Instant::now() };
    let watched = if io::stdout().is_terminal() && io::stdin().is_terminal() {
        watch.on_screen()
    } else {
        watch.in_pipe()
    };
    if !watch.session.job_is_alive() {
        output::note(&format!("process {} has ended", args.pid));
    }
    watch.session.stop().and(watched)?;
    Ok(ExitCode::SUCCESS)
}
