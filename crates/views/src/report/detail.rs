//! The further tables of a report: what kind of time each row takes, and its vector use.

use std::collections::BTreeSet;

use super::{Report, Row, Split};
use crate::grid::{Grid, Style, Tone};
use crate::group::By;
use crate::text::wrap;

/// A row with fewer samples than this has no split worth reading.
const LEAST_SAMPLES: u64 = 5;

/// The heading of a key of [`Row::kinds`] or [`Row::vectors`].
fn heading(key: &str) -> String {
    match key {
        "sse" | "amx" => key.to_uppercase(),
        "avx" => "AVX/AVX2".into(),
        "avx2" => "AVX2".into(),
        "avx512" => "AVX-512".into(),
        _ => key[..1].to_uppercase() + &key[1..].replace('_', " "),
    }
}

impl Split {
    /// The parts that could be told.
    fn known(&self) -> impl Iterator<Item = &(&'static str, f64)> + Clone {
        self.0.iter().filter(|(key, _)| *key != "unknown")
    }
}

fn shares<'a>(parts: impl Iterator<Item = &'a (&'static str, f64)> + Clone) -> Vec<String> {
    let whole: f64 = parts.clone().map(|(_, part)| part).sum();
    let share = |part: f64| match 100.0 * part / whole {
        _ if part == 0.0 => String::new(),
        ..0.5 => "<1%".into(),
        share => format!("{share:.0}%"),
    };
    parts.map(|(_, part)| share(*part)).collect()
}

impl Report {
    fn detailed(&self, style: Style) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.samples >= LEAST_SAMPLES).take(style.limit)
    }

    pub(super) fn kinds(&self, style: Style) -> String {
        let told = self.quality.source == "perf" && self.total.kinds.known().any(|(_, part)| *part > 0.0);
        if self.by != By::Transform || !told || self.detailed(style).next().is_none() {
            return String::new();
        }
        let keys = self.total.kinds.0.iter().map(|(key, _)| heading(key));
        let mut grid = Grid::new(std::iter::once("<Kind of time".into()).chain(keys));
        for row in self.detailed(style) {
            grid.push(Tone::Normal, [vec![row.name.clone()], shares(row.kinds.0.iter())].concat());
        }
        grid.render(style)
    }

    pub(super) fn vectors(&self, style: Style) -> String {
        let decoded = |row: &&Row| row.vectors.known().any(|(_, part)| *part > 0.0);
        let rows: Vec<_> = self.detailed(style).filter(decoded).collect();
        if !matches!(self.by, By::Transform | By::Function) || rows.is_empty() {
            return String::new();
        }
        let keys = self.total.vectors.known().map(|(key, _)| heading(key));
        let mut grid =
            Grid::new(["<Vector use".into()].into_iter().chain(keys).chain(["<Path chosen".into()]));
        for row in rows {
            let paths = self.dispatch.get(&row.name).filter(|_| self.by == By::Transform);
            let paths: Vec<_> =
                paths.into_iter().flat_map(|paths| paths.keys().map(String::as_str)).collect();
            grid.push(
                Tone::Normal,
                [vec![row.name.clone()], shares(row.vectors.known()), vec![paths.join(", ")]].concat(),
            );
        }
        let offers: BTreeSet<_> = self.recordings.iter().map(|recording| &recording.cpu_vectors).collect();
        let mut out = grid.render(style);
        for offer in offers.into_iter().filter(|offer| !offer.is_empty()) {
            let name = |key: &String| if key == "avx" { "AVX".into() } else { heading(key) };
            let names: Vec<_> = offer.iter().filter(|key| key.is_ascii()).map(name).collect();
            out += &style.paint(Tone::Faint, &wrap("", &format!("The CPU offers {}.", names.join(", "))));
        }
        out
    }
}
