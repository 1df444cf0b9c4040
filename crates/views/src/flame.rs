//! Flame graphs, laid out and made interactive by inferno.
//!
//! inferno knows a frame by its text alone, so it is given each node's number as the text, and the
//! numbers in its output are then replaced. That keeps the job's text away from its parser, and lets
//! two frames of one name differ in colour and in what they say.

use std::fmt::Write;
use std::sync::LazyLock;

use feedscope_profile::keys;
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{Options, TextTruncateDirection};
use regex::{Captures, Regex};
use serde_json::json;

use crate::metric::{has_fact, is_imported};
use crate::search::{self, Index};
use crate::stacks::{Drawing, Kind, View};
use crate::text::{compact_json, plain, shorten, xml};
use crate::tree::{Placed, Tree};
use crate::units::{fraction, percent};
use crate::{Error, Scope, names};

/// The width that inferno lays out for, in pixels. In a browser the graph fills the window.
const WIDTH: f64 = 1200.0;
const CHARACTER_WIDTH: f64 = 7.25;
/// Frames narrower than this part of the whole are not drawn.
const FINEST: u64 = 10_000;
/// Imports run hundreds of frames deep and would push the transforms off the screen.
const LEAST_HEIGHT: usize = 28;

/// Added to inferno's: a search button that can be seen, and a hairline between frames.
const STYLE: &str = "#search { opacity: 0.7 } #title { font-size: 15px } \
                     #frames > g { stroke: #fcfcfa; stroke-width: 0.3 } #frames text { stroke: none }";

pub(crate) type Rgb = [u8; 3];

impl Kind {
    const ALL: [Self; 7] =
        [Self::Transform, Self::Python, Self::Native, Self::Guessed, Self::Kernel, Self::Wait, Self::Other];

    fn legend(self) -> (&'static str, Rgb) {
        match self {
            Self::Transform => ("transform", [116, 200, 146]),
            Self::Python => ("Python", [142, 187, 236]),
            Self::Native => ("native", [246, 190, 110]),
            Self::Guessed => ("native, guessed", [240, 228, 150]),
            Self::Kernel => ("kernel", [236, 140, 130]),
            Self::Wait => ("off the CPU", [196, 166, 228]),
            Self::Other => ("other", [200, 203, 208]),
        }
    }

    /// The kind's colour, a little lighter or darker by name so that neighbours stand apart.
    fn colour(self, label: &str) -> Rgb {
        let shade = label.bytes().fold(0_u8, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte)) % 19;
        self.legend().1.map(|channel| channel - 9 + shade)
    }
}

/// The flame graph of `scope` as an SVG document.
pub fn flame(scope: &Scope, drawing: &Drawing) -> Result<String, Error> {
    let metric = drawing.metric(scope)?;
    require_callers(scope)?;
    let tree = Tree::new(scope, drawing, &metric);
    let placed = place(&tree, drawing.view == View::Transforms && !scope.names_transforms());
    let of = match drawing.view {
        _ if is_imported(scope.profile) => "by call stack",
        View::Transforms => "by transform",
        View::Calls => "by call stack",
        View::Native => "in native code",
        View::Waiting => "by thread",
    };
    let timer = if crate::report::is_timed(scope.profile) { " (timer: Python frames only)" } else { "" };
    let subject = format!("{} {}", names::subject(scope.profile), scope.description());
    let used = |kind: &Kind| placed.iter().any(|place| tree.shown(place.node).kind == *kind);
    let canvas = Canvas {
        title: format!("{} {of}{timer}: {}", metric.title(), subject.trim()),
        legend: Kind::ALL.into_iter().filter(used).map(Kind::legend).collect(),
        scope: Some(scope),
        tree: &tree,
        placed: &placed,
    };
    canvas.draw(
        |node| tree.shown(node).kind.colour(&tree.shown(node).label),
        |node| {
            let weight = tree.nodes[node].total.weight;
            format!("{}, {}", metric.describe(weight), percent(fraction(weight, tree.total())))
        },
    )
}

pub(crate) fn require_callers(scope: &Scope) -> Result<(), Error> {
    match has_fact(scope.profile, keys::fact::FLAT) {
        true => Err(Error::Unsupported(
            "the imported file holds a count per function and no call stacks, so it has no flame graph: \
             use `feedscope report --by function`"
                .into(),
        )),
        false => Ok(()),
    }
}

/// The nodes to draw. With `level`, what is no preprocessing is drawn more coarsely, and no higher
/// than the highest transform.
pub(crate) fn place(tree: &Tree, level: bool) -> Vec<Placed> {
    let fine = |_, _| tree.total() / FINEST;
    let transforms = tree.place(fine, |kind| if kind == Kind::Transform { usize::MAX } else { 0 });
    match transforms.iter().map(|place| place.depth + 1).max() {
        Some(highest) if level && highest > 1 => tree.place(
            |kind, _| tree.total() / if kind == Kind::Transform { FINEST } else { FINEST / 10 },
            |_| highest.max(LEAST_HEIGHT),
        ),
        _ => tree.place(fine, |_| usize::MAX),
    }
}

/// A graph that lacks only its colours and figures.
pub(crate) struct Canvas<'a> {
    pub title: String,
    pub legend: Vec<(&'static str, Rgb)>,
    /// The samples that the tree was made of, unless they are of two recordings.
    pub scope: Option<&'a Scope<'a>>,
    pub tree: &'a Tree,
    pub placed: &'a [Placed],
}

impl Canvas<'_> {
    /// `colour` and `figures` are given a node's number.
    pub fn draw(
        &self,
        colour: impl Fn(usize) -> Rgb,
        figures: impl Fn(usize) -> String,
    ) -> Result<String, Error> {
        static FRAME: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"<title>(?:n(\d+)|all) [^<]*</title>(<rect [^>]*/><text [^>]*>)[^<]*</text>")
                .expect("the pattern is valid")
        });
        let tree = self.tree;
        let cut: Vec<_> = self.placed.iter().filter(|place| place.cut).map(|place| place.node).collect();
        let holders = tree.holders(self.placed);
        let numbered = self.lay_out(colour)?;
        let mut svg = FRAME.replace_all(&numbered, |found: &Captures| {
            let number = found.get(1).and_then(|number| number.as_str().parse().ok()).unwrap_or(0);
            let (node, is_root) = (&tree.nodes[number], number == 0);
            let label = if is_root { "all".into() } else { plain(&tree.palette[node.frame].label) };
            let shown = &tree.palette[node.frame];
            let mut notes = figures(number);
            if !is_root && matches!(shown.kind, Kind::Native | Kind::Guessed) && !shown.home.is_empty() {
                notes += &format!(", {}", shown.home);
            }
            if cut.contains(&number) {
                notes += ", cut here: --transform shows the rest";
            }
            // The graph's script takes a frame's label to be all before the last parenthesis.
            let notes = notes.replace('(', "[").replace(')', "]");
            let room = ((fraction(node.total.weight, tree.total()) * (WIDTH - 20.0) - 4.0) / CHARACTER_WIDTH)
                as usize;
            let text = if room < 3 { "".into() } else { shorten(&label, room) };
            let place = holders[number].map_or(String::new(), |at| format!(r#" data-node="{at}""#));
            format!(
                "<title{place}>{} ({})</title>{}{}</text>",
                xml(&label),
                xml(&notes),
                &found[2],
                xml(&text)
            )
        });
        let end = svg.rfind("</svg>").unwrap_or(svg.len());
        svg.to_mut().insert_str(end, &(self.legend() + &self.search()?));
        Ok(svg.into_owned())
    }

    fn lay_out(&self, colour: impl Fn(usize) -> Rgb) -> Result<String, Error> {
        let rgb = |[r, g, b]: Rgb| Color { r, g, b };
        let mut colours = PaletteMap::default();
        colours.insert("", rgb(Kind::Other.legend().1));
        for place in self.placed {
            colours.insert(format!("n{}", place.node), rgb(colour(place.node)));
        }
        let mut lines = Vec::new();
        self.tree.each_stack(self.placed, |stack, weight| {
            let numbers: Vec<_> = stack.iter().map(|node| format!("n{node}")).collect();
            lines.push(format!("{} {weight}", numbers.join(";")));
        });
        let mut options = Options::default();
        options.title = shorten(&plain(&self.title), 96).into_owned();
        // An empty subtitle leaves a line free for the legend.
        options.subtitle = Some(" ".into());
        options.name_type = String::new();
        options.bgcolors = Some(BackgroundColor::Flat(rgb([252, 252, 250])));
        options.text_truncate_direction = TextTruncateDirection::Right;
        options.min_width = 0.0;
        options.palette_map = Some(&mut colours);
        // Only a chart keeps the order of its lines, and it reads them from the last to the first.
        options.flame_chart = true;
        let mut svg = Vec::new();
        inferno::flamegraph::from_lines(&mut options, lines.iter().rev().map(String::as_str), &mut svg)?;
        Ok(String::from_utf8(svg).map_err(std::io::Error::other)?)
    }

    /// The script that searches, with its data. The JSON has no `<`, and nothing can end the CDATA early.
    fn search(&self) -> Result<String, Error> {
        let own: Vec<_> = self.placed.iter().map(|place| (place.depth, place.own)).collect();
        let graph = json!({"own": own, "index": Index::new(self.scope, self.tree, self.placed)});
        let graph = compact_json(&graph)?.replace('>', "\\u003e");
        let scripts = [search::SCRIPT, include_str!("flame_search.js")].concat();
        Ok(format!("<script><![CDATA[const graph = {graph};\n{scripts}]]></script>"))
    }

    fn legend(&self) -> String {
        let mut out = format!(r#"<style>{STYLE}</style><g id="legend">"#);
        let mut x = 10.0;
        for (name, [r, g, b]) in &self.legend {
            _ = write!(
                out,
                r#"<rect x="{x}" y="38" width="12" height="12" rx="2" fill="rgb({r},{g},{b})"/>"#
            );
            _ = write!(out, r#"<text x="{}" y="48">{name}</text>"#, x + 17.0);
            x += 36.0 + name.len() as f64 * CHARACTER_WIDTH;
        }
        _ = write!(out, r#"<text x="{x}" y="48" fill="gray">Click a frame to zoom; Ctrl-F searches.</text>"#);
        out + &self.zoom_button() + "</g>"
    }

    /// Imports can dwarf the transforms, which have no frame in common to zoom to. This is that frame.
    fn zoom_button(&self) -> String {
        let towers = self.placed.iter().filter(|place| place.depth == 0).map(|place| place.node);
        let transforms = towers.filter(|&node| self.tree.shown(node).kind == Kind::Transform);
        match transforms.map(|node| self.tree.nodes[node].total.weight).fold(0, u64::saturating_add) {
            weight if weight == 0 || weight >= self.tree.total() / 100 * 99 => String::new(),
            weight => format!(
                r##"<g id="preprocessing" onclick="unzoom(); zoom(this)" cursor="pointer"><rect y="1e9" fg:x="0" fg:w="{weight}"/><text x="99%" y="48" text-anchor="end" fill="#1f66c4">Zoom to preprocessing</text></g>"##
            ),
        }
    }
}
