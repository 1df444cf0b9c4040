//! The costliest lines of the user's own code, with their text.

use feedscope_analysis::Site;
use feedscope_profile::Profile;
use serde::Serialize;

use super::Report;
use super::detail::Detail;
use crate::Naming;
use crate::grid::{Grid, Tone};
use crate::names::package;
use crate::text::{abridge, plain, shorten};
use crate::units::percent;
use crate::words::share;

#[derive(Debug, Serialize)]
pub(crate) struct CostlyLine {
    #[serde(rename = "where", serialize_with = "as_text")]
    pub site: Site,
    /// Its text, if its file is here and unchanged.
    pub source: Option<String>,
    pub share: f64,
    /// The Python package that it calls, or else the file of its native function.
    pub library: Option<String>,
    /// The Python function of that package.
    pub function: Option<String>,
    pub native: Option<String>,
}

fn as_text<S: serde::Serializer>(site: &Site, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(site)
}

impl CostlyLine {
    pub fn list(profile: &Profile, lines: &[feedscope_analysis::Line]) -> Vec<Self> {
        let line = |line: &feedscope_analysis::Line| {
            let [called, native] = [line.called, line.native].map(|id| id.map(|id| &profile.functions[id]));
            Self {
                site: line.site.clone(),
                source: profile.source_line(&line.site.file, line.site.line),
                share: line.share,
                library: (called.map(|function| package(&function.file).to_owned()))
                    .or_else(|| Some(Naming::Portable.library(profile, native?))),
                function: called.map(|function| function.name.clone()),
                native: native.map(|function| function.name.clone()),
            }
        };
        lines.iter().map(line).collect()
    }

    /// What runs under it, as in `soundfile: read → les2f_array`.
    pub fn under(&self) -> String {
        let functions: Vec<_> =
            [&self.function, &self.native].into_iter().flatten().map(|name| abridge(name, 36)).collect();
        self.library.as_ref().map_or(String::new(), |library| format!("{library}: {}", functions.join(" → ")))
    }

    /// For a terminal, under a finding.
    pub fn text(&self) -> String {
        let (site, under) = (self.site.short(), self.under());
        let head = format!("{:>4} {site}  {}", share(self.share), self.source.as_deref().unwrap_or(&under));
        let more = (self.source.is_some() && !under.is_empty()).then(|| format!("     in {under}"));
        let show = |line: String| format!("    {}\n", shorten(plain(&line).trim_end(), 96));
        [head].into_iter().chain(more).map(show).collect()
    }
}

/// `lines` as a table, with their text cut to so many `columns`.
pub(crate) fn grid(lines: &[CostlyLine], columns: usize) -> Grid {
    let mut grid = Grid::new(["<Line that makes batches", "share", "<code", "<runs in"]);
    for line in lines {
        let source = shorten(line.source.as_deref().unwrap_or_default(), columns).into_owned();
        let under = abridge(&line.under(), columns).into_owned();
        grid.push(Tone::Normal, [line.site.short(), percent(line.share), source, under]);
    }
    grid
}

impl Report {
    /// The loader's lines, where no finding shows any.
    pub(crate) fn costly_lines(&self) -> Option<Detail> {
        let judgement = &self.judgement;
        judgement
            .findings
            .iter()
            .all(|finding| finding.lines.is_empty())
            .then(|| Detail::of(grid(&judgement.lines, 32)))?
    }
}
