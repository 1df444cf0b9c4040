//! What `record` leaves beside the data file, and says when the job is over.

use std::path::Path;

use anyhow::Result;
use feedscope_views::report::{Question, Report};
use feedscope_views::text::plain;
use feedscope_views::{Drawing, Error, Scope, Style};

use super::output::save;
use super::reading::Attributing;

/// The name of a recording's flame graph.
pub const GRAPH: &str = "flame.svg";
const PAGE: &str = "report.html";

/// Writes the graph and the page into the recording `dir`, and returns its summary.
///
/// A run without samples has neither, and its summary says so. A file that cannot be written, as on a
/// full disk, is named in the summary too.
pub fn finish(dir: &Path, colour: bool) -> Result<String> {
    let opened = Attributing::default().open(&[dir.to_owned()])?;
    let scope = Scope::whole(&opened.profile, &opened.attribution);
    let report = match Report::new(&scope, &Question::default()) {
        Err(error @ Error::NoSamples) => {
            let warnings = opened.profile.runs.values().flat_map(|run| &run.warnings);
            let warnings: String = warnings.map(|warning| format!("Warning: {}\n", plain(warning))).collect();
            return Ok(format!("{warnings}feedscope: {error}\n"));
        }
        report => report?,
    };
    let mut files = String::new();
    let (graph, page) =
        (feedscope_views::flame(&scope, &Drawing::default()), feedscope_views::page(&scope, &report));
    for (name, content) in [(GRAPH, graph), (PAGE, page)] {
        let path = dir.join(name);
        let line = match content.map_err(anyhow::Error::from).and_then(|text| save(&path, text.as_bytes())) {
            Ok(()) => format!("Wrote {}", path.display()),
            Err(error) => format!("No {name}: {error:#}"),
        };
        files += &format!("{}\n", plain(&line));
    }
    Ok(report.summary(Style { colour, ..Style::default() }, &files))
}
