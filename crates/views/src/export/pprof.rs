//! pprof's gzipped protocol buffer, with the fields of its `profile.proto` that we fill.

use std::io::Write;

use feedscope_profile::{Table, ThreadId};
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use crate::stacks::{Drawing, Kind, Painter, Palette};
use crate::{Error, Scope, names, text, units};

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
    #[prost(int64, tag = "14")]
    default_sample_type: i64,
}

#[derive(Clone, Copy, Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "5")]
    filename: i64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    filename: i64,
}

/// A profile being filled.
struct Encoder {
    profile: Profile,
    strings: FxHashMap<String, i64>,
    mappings: FxHashMap<i64, u64>,
}

impl Encoder {
    fn new() -> Self {
        let mut encoder =
            Self { profile: Profile::default(), strings: Default::default(), mappings: Default::default() };
        encoder.string("");
        encoder
    }

    fn string(&mut self, text: &str) -> i64 {
        if let Some(&index) = self.strings.get(text) {
            return index;
        }
        let index = self.profile.string_table.len() as i64;
        self.profile.string_table.push(text::plain(text).into_owned());
        self.strings.insert(text.to_owned(), index);
        index
    }

    fn mapping(&mut self, file: &str) -> u64 {
        let filename = self.string(file);
        *self.mappings.entry(filename).or_insert_with(|| {
            let id = self.profile.mapping.len() as u64 + 1;
            self.profile.mapping.push(Mapping { id, filename, has_functions: true });
            id
        })
    }

    /// One location and one function per shown frame. Readers take the first mapping for the program.
    fn frames(&mut self, palette: &Palette, program: &str) {
        for (shown, id) in palette.frames.iter().zip(1..) {
            let native =
                matches!(shown.kind, Kind::Native | Kind::Guessed | Kind::Kernel) && !shown.home.is_empty();
            let mapping_id = self.mapping(if native { &shown.home } else { program });
            let function =
                Function { id, name: self.string(&shown.label), filename: self.string(&shown.file) };
            self.profile.function.push(function);
            let line = vec![Line { function_id: id, line: shown.line.into() }];
            self.profile.location.push(Location { id, mapping_id, line });
        }
    }
}

fn signed(value: u64) -> i64 {
    i64::try_from(value).unwrap_or(i64::MAX)
}

/// The stacks of `scope`, each labelled with its `transform`, `role` and, in a distributed job, `rank`.
pub fn pprof(scope: &Scope, drawing: &Drawing) -> Result<Vec<u8>, Error> {
    let (profile, attribution) = (scope.profile, scope.attribution);
    let metric = drawing.metric(scope)?;
    let mut encoder = Encoder::new();
    let mut label_thread = |id: ThreadId| {
        let rank = names::rank(profile, profile.threads[id].process);
        (encoder.string(attribution.roles[id].name()), rank.map(|rank| encoder.string(&rank.to_string())))
    };
    let threads: Table<ThreadId, _> = profile.threads.iter().map(|(id, _)| label_thread(id)).collect();

    let mut painter = Painter::new(scope, drawing, Palette::default());
    let sums = scope
        .sum_by(&metric, |sample, label| (painter.path(sample, label), label.row, threads[sample.thread]));
    for ((path, row, (role, rank)), sum) in sums {
        let transform = encoder.string(&attribution.rows[row].name);
        let labels = [("transform", Some(transform)), ("role", Some(role)), ("rank", rank)];
        let sample = Sample {
            location_id: painter.draw(path).into_iter().rev().map(|frame| u64::from(frame) + 1).collect(),
            value: vec![signed(sum.samples), signed(sum.weight)],
            label: labels
                .iter()
                .filter_map(|&(key, text)| Some(Label { text: text?, key: encoder.string(key) }))
                .collect(),
        };
        encoder.profile.sample.push(sample);
    }
    let first = profile.runs.values().next();
    encoder.frames(&painter.palette, first.and_then(|run| run.command.first()).map_or("job", String::as_str));

    let counted = if metric.name == "samples" { "stacks" } else { "samples" };
    let counted = ValueType { name: encoder.string(counted), unit: encoder.string("count") };
    let weight =
        ValueType { name: encoder.string(&metric.name), unit: encoder.string(units::name(metric.unit)) };
    let period = scope.period();
    let frequency = first.map(|run| run.frequency).filter(|&frequency| frequency > 0 && metric.is_cpu());
    let message = Profile {
        sample_type: vec![counted, weight],
        default_sample_type: weight.name,
        period_type: Some(weight),
        period: frequency.map_or(1, |frequency| 1_000_000_000 / i64::from(frequency)),
        time_nanos: signed(profile.origin_unix_ns.saturating_add(period.start)),
        duration_nanos: signed(period.end - period.start),
        ..encoder.profile
    };
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&message.encode_to_vec())?;
    Ok(gzip.finish()?)
}
