//! `report.html`: one file that works offline.
//!
//! The verdict, the tables and the trust figures are plain HTML. The script adds sorting and ranges
//! of time, and draws graphs from data whose size is bounded however long the recording is.

mod graphs;
mod slices;
mod timeline;
mod trust;
mod what_if;

use std::fmt::Write;

use serde_json::json;

use crate::metric::Metric;
use crate::report::detail::{Detail, heading};
use crate::report::{Report, Row};
use crate::text::{compact_json, plain, xml};
use crate::units::{amount, count, duration, percent};
use crate::{By, Error, Scope};

const STYLE: &str = include_str!("page.css");
const SCRIPTS: [&str; 10] = [
    include_str!("base.js"),
    crate::search::SCRIPT,
    include_str!("state.js"),
    include_str!("charts.js"),
    include_str!("range.js"),
    include_str!("table.js"),
    include_str!("flame.js"),
    include_str!("focus.js"),
    include_str!("what_if.js"),
    include_str!("page.js"),
];
/// The most rows of any table on the page.
const ROWS: usize = 300;

/// The page of `report`, which must be `scope`'s usual table.
pub fn page(scope: &Scope, report: &Report) -> Result<String, Error> {
    let rows = &report.rows[..report.rows.len().min(ROWS)];
    let slices = slices::Slices::new(scope, report);
    let data = json!({
        "lost": report.judgement.loader.lost_share,
        "slices": slices.summary(scope, report, rows),
        "what_if": what_if::table(scope, report),
        "unit": crate::units::name(report.metric.unit),
        "total": report.total.value,
        "offered": report.offered(),
        "rows": rows.iter().zip(graphs::hot_lines(scope, report, rows)).map(|(row, lines)| about(row, lines)).collect::<Vec<_>>(),
        "graphs": graphs::all(scope, report, &slices),
        "timeline": timeline::Timeline::new(scope, report),
    });
    let time = [
        report.stalls(ROWS),
        report.loaders(ROWS),
        report.gpus(ROWS),
        report.wall_time(ROWS),
        report.ranks(ROWS),
        report.pools(),
    ];
    let outside = report
        .outside_run
        .iter()
        .map(|outside| format!(r#"<p class="note">{}</p>"#, xml(&outside.sentence())));
    let outside: String = outside.collect();
    let sections = [
        verdict(report),
        format!(r#"<section><h2>{}s</h2>{}{outside}</section>"#, report.row_heading(), table(report, rows)),
        r#"<section id="focus" hidden></section><section id="what-if" hidden></section>"#.into(),
        section("usage", "CPU over time", []),
        section("threads", "Trainer and workers", time),
        section("batches", "Calls and batches", [report.calls(ROWS), report.slowest()]),
        section("memory", "Memory", [report.memory(ROWS)]),
        trust::section(report),
    ];
    let title = xml(&report.title());
    Ok(format!(
        r#"<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>{title}</title><style>{STYLE}</style></head>
<body><header><b>feedscope</b><span>{title}</span><button id="theme" type="button">Light / dark</button></header>
<div id="range" hidden></div><main>{}</main>
<script id="data" type="application/json">{}</script>
<script>"use strict";{}</script></body></html>
"#,
        sections.join("\n"),
        compact_json(&data)?,
        SCRIPTS.concat()
    ))
}

/// What a click on `row` shows beside its graph.
fn about(row: &Row, lines: Vec<(String, u64)>) -> serde_json::Value {
    let named = |(key, part): (&'static str, f64)| (heading(key), part);
    let names = |parts: &[crate::report::Part]| {
        parts.iter().take(4).map(|part| plain(&part.name).into_owned()).collect::<Vec<_>>()
    };
    let function = |part: &crate::report::Part| {
        json!([plain(&part.name), part.value, part.library.as_deref().map(plain)])
    };
    json!({
        "name": plain(&row.name),
        "value": row.value,
        "preprocessing": row.preprocessing == Some(true),
        "kinds": row.kinds.0.iter().copied().map(named).collect::<Vec<_>>(),
        "vectors": row.vectors.known().map(named).collect::<Vec<_>>(),
        "functions": row.functions.iter().map(function).collect::<Vec<_>>(),
        "paths": names(&row.paths),
        "nestings": names(&row.nestings),
        "lines": lines,
    })
}

fn verdict(report: &Report) -> String {
    let judgement = &report.judgement;
    let mut out = String::from(r#"<section id="verdict">"#);
    _ = write!(out, "<h1>{}</h1>", xml(judgement.opening().unwrap_or(&report.title())));
    out.extend(report.undecided(ROWS).map(|lines| lines.grid.html()));
    if let Some(share) = judgement.loader.lost_share {
        let (width, waiting, rest) = (share * 100.0, percent(share), percent(1.0 - share));
        _ = write!(
            out,
            r#"<div class="meter"><i style="width:{width:.2}%"></i></div>
<p class="ends"><span><b>{waiting}</b> lost to input</span><span><b>{rest}</b> in the trainer's step</span></p>"#
        );
    }
    out.extend(report.budget(ROWS).map(|budget| budget.grid.html()));
    out += r#"<div class="charts"></div>"#;
    out.extend(judgement.events.sentences().map(|it| format!(r#"<p class="note">{}</p>"#, xml(it))));
    for warning in report.timer_label().into_iter().chain(report.quality.warnings.iter().map(String::as_str))
    {
        _ = write!(out, r#"<p class="warning" role="note">{}</p>"#, xml(warning));
    }
    for finding in &judgement.findings {
        let (title, evidence, advice) =
            (xml(&finding.title()), xml(&finding.evidence), finding.advice.html());
        _ = write!(out, r#"<article><h3>{title}</h3><p>{evidence}</p>{advice}</article>"#);
    }
    out + "</section>"
}

/// A column of numbers: its heading, and for a row its value to sort by and its text.
type Column<'a> = (String, Box<dyn Fn(&Row) -> Option<(f64, String)> + 'a>);

fn columns(report: &Report) -> Vec<Column<'_>> {
    fn column<'a>(head: &str, cell: impl Fn(&Row) -> Option<(f64, String)> + 'a) -> Column<'a> {
        (head.into(), Box::new(cell))
    }
    let weight = |value: u64| (value as f64, amount(report.metric.unit, value));
    let mut all = vec![
        column(report.metric.title(), move |row| Some(weight(row.value))),
        column("Share", |row| Some((row.share, percent(row.share)))),
        column("±", |row| {
            (row.share_error > 0.0).then(|| (row.share_error, format!("{:.1}", row.share_error * 100.0)))
        }),
        column(OF_PREPROCESSING, |row| row.preprocessing_share.map(|share| (share, percent(share)))),
        column(&format!("Per {}", report.unit_of_work()), |row| {
            report.cost(row).map(|cost| (cost, duration(cost)))
        }),
        column("Inclusive", move |row| row.inclusive.as_ref().map(|all| weight(all.inclusive_value))),
        column("Spinning", |row| {
            row.spin_seconds.filter(|&spin| spin > 0.0 && report.spins).map(|spin| (spin, duration(spin)))
        }),
        column("Blocked", |row| row.blocked_seconds.map(|time| (time, duration(time)))),
        column("Calls", |row| row.calls.map(|calls| (calls as f64, count(calls)))),
    ];
    for Metric { name, unit, .. } in &report.counters {
        all.push(column(name, move |row| {
            row.counters.get(name).map(|&value| (value as f64, amount(*unit, value)))
        }));
    }
    for name in report.total.rates.keys() {
        all.push(column(name, move |row| row.rates.get(name).map(|&rate| (rate, format!("{rate:.3}")))));
    }
    all.retain(|(_, cell)| report.rows.iter().any(|row| cell(row).is_some()));
    all
}

const OF_PREPROCESSING: &str = "Of preprocessing";

/// Marks the columns that the script can work out for a range of time.
fn in_ranges(column: usize, head: &str) -> &'static str {
    match (column, head) {
        (0, _) => r#" data-figure="value""#,
        (1, _) => r#" data-figure="share""#,
        (_, OF_PREPROCESSING) => r#" data-figure="part""#,
        _ => "",
    }
}

fn table(report: &Report, rows: &[Row]) -> String {
    let columns = columns(report);
    // Where there is preprocessing, the bars are for that alone: imports would dwarf it.
    let has_bar = |row: &&Row| row.preprocessing == rows[0].preprocessing;
    let most = rows.iter().filter(has_bar).map(|row| row.value).max().unwrap_or(0).max(1);
    let cells = |row: &Row| -> String {
        let cell = |(at, (head, cell)): (usize, &Column)| {
            let (value, text) = cell(row).unwrap_or_default();
            format!(r#"<td class="n"{} data-value="{value}">{}</td>"#, in_ranges(at, head), xml(&text))
        };
        columns.iter().enumerate().map(cell).collect()
    };
    let line = |(index, row): (usize, &Row)| {
        let name = xml(&row.name);
        let name = if report.by == By::Transform {
            format!(r#"<button type="button">{name}</button>"#)
        } else {
            name
        };
        let aside = xml(row
            .functions
            .first()
            .map(|part| &part.name)
            .or(row.library.as_ref())
            .map_or("", String::as_str));
        let width = if has_bar(&row) { 100.0 * row.value as f64 / most as f64 } else { 0.0 };
        format!(
            r#"<tr data-row="{index}"><th scope="row">{name}</th><td class="bar"><i style="width:{width:.1}%"></i></td>{}<td class="code" title="{aside}">{aside}</td></tr>"#,
            cells(row)
        )
    };
    let sum = |row: &Row| {
        format!(
            r#"<tr class="strong" data-sum="{0}"><th scope="row">{0}</th><td class="bar"></td>{1}<td></td></tr>"#,
            row.name,
            cells(row)
        )
    };
    let head =
        |class: &str, text: &str| format!(r#"<th{class}><button type="button">{}</button></th>"#, xml(text));
    let heads: String = columns
        .iter()
        .enumerate()
        .map(|(at, (text, _))| head(&format!(r#" class="n"{}"#, in_ranges(at, text)), text))
        .collect();
    let part = |wanted: bool| -> String {
        rows.iter()
            .enumerate()
            .filter(|(_, row)| (row.preprocessing == Some(true)) == wanted)
            .map(line)
            .collect()
    };
    let (first, rest) = (part(true), part(false));
    let subtotal = report.preprocessing.as_ref().filter(|_| !first.is_empty() && !rest.is_empty()).map(sum);
    let note = match report.rows.len() - rows.len() {
        0 => String::new(),
        more => format!(
            r#"<p class="note">{more} more rows are in the total; <code>feedscope report</code> lists them.</p>"#
        ),
    };
    format!(
        r#"<div class="scroll"><table id="rows"><thead><tr>{}<td class="bar"></td>{heads}<th>{}</th></tr></thead>
<tbody class="sortable">{first}</tbody><tbody>{}</tbody><tbody class="sortable rest">{rest}</tbody>
<tfoot>{}</tfoot></table></div>{note}"#,
        head("", report.row_heading()),
        if report.by == By::Transform { "Hottest function" } else { "In" },
        subtotal.unwrap_or_default(),
        sum(&report.total)
    )
}

/// A section that the script may add charts to. Without tables it stays hidden until then.
fn section<const N: usize>(id: &str, title: &str, details: [Option<Detail>; N]) -> String {
    let html = |Detail { grid, note }| format!(r#"{}<p class="note">{}</p>"#, grid.html(), xml(&note));
    let tables: String = details.into_iter().flatten().map(html).collect();
    let hidden = if tables.is_empty() { " hidden" } else { "" };
    format!(r#"<section id="{id}"{hidden}><h2>{title}</h2><div class="charts"></div>{tables}</section>"#)
}
