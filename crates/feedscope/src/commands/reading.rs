//! What the reading commands share: opening recordings, rules and selection.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use feedscope_attribute::{Attribution, Options, Rules, attribute};
use feedscope_profile::{Profile, recording};
use feedscope_views::{Naming, Scope, Selection, View};
use regex::Regex;

/// Far above any real rules file; it keeps a mistaken path, such as a device, from being read for ever.
const MOST_RULE_BYTES: u64 = 64 << 20;

/// How samples become rows.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Attribution")]
pub struct Attributing {
    /// Add the rules in FILE to the built-in ones; may be repeated
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
    /// Give each instance of a transform class its own row
    #[arg(long)]
    instances: bool,
}

impl Attributing {
    /// The built-in rules and the user's.
    pub fn rules(&self) -> Result<Rules> {
        let mut rules = Rules::builtin();
        for path in &self.rules {
            let mut text = Vec::new();
            File::open(path)
                .and_then(|file| file.take(MOST_RULE_BYTES).read_to_end(&mut text))
                .with_context(|| format!("cannot read the rules file {}", path.display()))?;
            rules.add_file(&path.display().to_string(), &text)?;
        }
        Ok(rules)
    }

    /// The choices that change the rows.
    pub fn options(&self) -> Options {
        Options { instances: self.instances }
    }

    /// Opens, merges and attributes the recordings at `paths`.
    pub fn open(&self, paths: &[PathBuf]) -> Result<Opened> {
        let rules = self.rules()?;
        let parts = paths.iter().map(|path| recording::open(path)).collect::<Result<Vec<_>, _>>()?;
        check_mergeable(paths, &parts)?;
        let profile = Profile::merge(parts);
        Ok(Opened { attribution: attribute(&profile, &rules, &self.options()), profile })
    }
}

fn check_mergeable(paths: &[PathBuf], parts: &[Profile]) -> Result<()> {
    let measure = |part: &Profile| part.main_event().map(|id| part.events[id].clone());
    let named = || paths.iter().map(|path| Path::display(path)).zip(parts);
    let mut measured = named().filter_map(|(path, part)| Some((path, measure(part)?)));
    if let Some((first, expected)) = measured.next()
        && let Some((path, event)) = measured.find(|(_, event)| *event != expected)
    {
        bail!(
            "{first} and {path} cannot be merged: one measures {:?} and the other {:?}; read them one at a time",
            expected.name,
            event.name
        );
    }
    for (index, (path, part)) in named().enumerate() {
        if let Some((earlier, _)) = named().take(index).find(|(_, other)| *other == part) {
            bail!("{earlier} and {path} are the same recording, which would count twice: give it once");
        }
    }
    Ok(())
}

/// A profile with its attribution.
pub struct Opened {
    /// The merged recordings.
    pub profile: Profile,
    /// Their attribution.
    pub attribution: Attribution,
}

impl Opened {
    /// The part that `selecting` picks.
    pub fn select(&self, selecting: &Selecting) -> Result<Scope<'_>, feedscope_views::Error> {
        Scope::new(&self.profile, &self.attribution, &selecting.selection())
    }

    /// Passes on the recordings' warnings, for outputs that have no room for them.
    pub fn warn(&self) {
        for warning in feedscope_views::report::Quality::new(&self.profile, &self.attribution).warnings {
            super::output::note(&format!("warning: {warning}"));
        }
    }
}

/// Which samples to show.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Selection")]
pub struct Selecting {
    /// Only this transform; may be repeated
    #[arg(long, value_name = "NAME")]
    transform: Vec<String>,
    /// Only stacks through the function of this name
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Only stacks with a function, library, file or transform that matches
    #[arg(long, value_name = "REGEX")]
    focus: Option<Regex>,
    /// Leave out stacks with a function, library, file or transform that matches
    #[arg(long, value_name = "REGEX")]
    ignore: Option<Regex>,
    /// Start this many seconds into the recording
    #[arg(long, value_name = "SECONDS", value_parser = non_negative)]
    from: Option<f64>,
    /// End this many seconds into the recording
    #[arg(long, value_name = "SECONDS", value_parser = non_negative)]
    to: Option<f64>,
    /// Only these processes, by id or role (trainer, worker)
    #[arg(long, value_name = "PID|ROLE", value_delimiter = ',')]
    process: Vec<String>,
    /// Only these ranks, with their workers
    #[arg(long, value_name = "N", value_delimiter = ',')]
    rank: Vec<u32>,
    /// Only these threads, by id, name or role
    #[arg(long, value_name = "TID|NAME|ROLE", value_delimiter = ',')]
    thread: Vec<String>,
}

impl Selecting {
    /// The same choices, as views take them.
    pub fn selection(&self) -> Selection {
        Selection {
            from: self.from,
            to: self.to,
            processes: self.process.clone(),
            ranks: self.rank.clone(),
            threads: self.thread.clone(),
            transforms: self.transform.clone(),
            function: self.function.clone(),
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
        }
    }
}

/// Parses a finite number that is not below zero.
pub fn non_negative(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or("give a number of 0 or more")
}

/// The views of stacks.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum ViewName {
    /// Each transform with its own frames, all workers merged
    #[default]
    Transforms,
    /// Whole stacks under their process's role
    Calls,
    /// Native and kernel frames only
    Native,
    /// Where each kind of thread is off the CPU
    Waiting,
}

impl From<ViewName> for View {
    fn from(name: ViewName) -> Self {
        match name {
            ViewName::Transforms => Self::Transforms,
            ViewName::Calls => Self::Calls,
            ViewName::Native => Self::Native,
            ViewName::Waiting => Self::Waiting,
        }
    }
}

/// What is measured, and how functions are named.
#[derive(clap::Args)]
pub struct Measuring {
    /// Weigh by this event: a recorded counter, `wait`, or one kind such as `wait:io`
    #[arg(short, long, value_name = "EVENT")]
    pub event: Option<String>,
    /// Keep template arguments, parameters and paths in names
    #[arg(long)]
    pub full_names: bool,
}

impl Measuring {
    /// How functions are named.
    pub fn naming(&self) -> Naming {
        if self.full_names { Naming::Full } else { Naming::Short }
    }
}

/// How stacks are shown.
#[derive(clap::Args)]
pub struct Stacking {
    /// What the stacks are made of
    #[arg(long, value_enum, default_value_t)]
    view: ViewName,
    #[command(flatten)]
    measuring: Measuring,
    /// Keep the interpreter's and the dispatcher's own frames
    #[arg(long)]
    all_frames: bool,
    /// Tell frames apart by source line
    #[arg(long)]
    lines: bool,
}

impl Stacking {
    /// The same choices, as views take them.
    pub fn drawing(&self) -> feedscope_views::Drawing {
        feedscope_views::Drawing {
            view: self.view.into(),
            event: self.measuring.event.clone(),
            naming: self.measuring.naming(),
            plumbing: self.all_frames,
            lines: self.lines,
        }
    }
}
