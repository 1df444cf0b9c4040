//! `report.html`: one file that works offline.
//!
//! The verdict, the tables and the trust figures are plain HTML. The script adds sorting, and draws
//! graphs from data whose size is bounded however long the recording is.

mod graphs;
mod timeline;

use std::fmt::Write;

use serde_json::json;

use crate::metric::Metric;
use crate::report::detail::{Detail, heading};
use crate::report::{Report, Row};
use crate::text::{compact_json, plain, xml};
use crate::units::{amount, count, duration, percent};
use crate::{By, Error, Scope};

const STYLE: &str = include_str!("page.css");
const SCRIPTS: [&str; 4] =
    [include_str!("base.js"), include_str!("flame.js"), include_str!("charts.js"), include_str!("page.js")];
/// The most rows of any table on the page.
const ROWS: usize = 300;

/// The page of `report`, which must be `scope`'s usual table.
pub fn page(scope: &Scope, report: &Report) -> Result<String, Error> {
    let rows = &report.rows[..report.rows.len().min(ROWS)];
    let data = json!({
        "unit": crate::units::name(report.metric.unit),
        "total": report.total.value,
        "offered": report.offered(),
        "rows": rows.iter().zip(graphs::hot_lines(scope, report, rows)).map(|(row, lines)| about(row, lines)).collect::<Vec<_>>(),
        "graphs": graphs::all(scope, report),
        "timeline": timeline::Timeline::new(scope, report),
    });
    let time = [report.wall_time(ROWS), report.ranks(ROWS), report.pools()];
    let sections = [
        verdict(report),
        format!(r#"<section><h2>{}s</h2>{}</section>"#, report.row_heading(), table(report, rows)),
        r#"<section id="focus" hidden></section><section id="usage" hidden></section>"#.into(),
        section("threads", "Trainer and workers", time),
        section("batches", "Calls and batches", [report.calls(ROWS), report.slowest()]),
        section("memory", "Memory", [report.memory(ROWS)]),
        trust(report),
    ];
    let title = xml(&report.title());
    Ok(format!(
        r#"<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>{title}</title><style>{STYLE}</style></head>
<body><header><b>feedscope</b><span>{title}</span><button id="theme" type="button">Light / dark</button></header>
<main>{}</main>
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
        "kinds": row.kinds.0.iter().copied().map(named).collect::<Vec<_>>(),
        "vectors": row.vectors.known().map(named).collect::<Vec<_>>(),
        "functions": row.functions.iter().map(function).collect::<Vec<_>>(),
        "paths": names(&row.paths),
        "nestings": names(&row.nestings),
        "lines": lines,
    })
}

fn verdict(report: &Report) -> String {
    let diagnosis = &report.diagnosis;
    let mut out = String::from(r#"<section id="verdict">"#);
    _ = write!(out, "<h1>{}</h1>", xml(diagnosis.verdict.as_ref().unwrap_or(&report.title())));
    if let Some(share) = diagnosis.loader.wait_share {
        let (width, waiting, rest) = (share * 100.0, percent(share), percent(1.0 - share));
        _ = write!(
            out,
            r#"<div class="meter"><i style="width:{width:.2}%"></i></div>
<p class="ends"><span>{waiting} getting batches</span><span>{rest} training</span></p>"#
        );
    }
    for warning in report.timer_label().into_iter().chain(report.quality.warnings.iter().map(String::as_str))
    {
        _ = write!(out, r#"<p class="warning" role="note">{}</p>"#, xml(warning));
    }
    for finding in &diagnosis.findings {
        let (id, evidence, advice) = (xml(finding.id), xml(&finding.evidence), xml(&finding.advice));
        _ = write!(out, r#"<article><h3>{id}</h3><p>{evidence}</p><p class="advice">{advice}</p></article>"#);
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
        column("Of preprocessing", |row| row.preprocessing_share.map(|share| (share, percent(share)))),
        column("Inclusive", move |row| row.inclusive.as_ref().map(|all| weight(all.inclusive_value))),
        column("Spinning", |row| {
            row.spin_seconds.filter(|&spin| spin > 0.0 && report.spins).map(|spin| (spin, duration(spin)))
        }),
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

fn table(report: &Report, rows: &[Row]) -> String {
    let columns = columns(report);
    // Where there is preprocessing, the bars are for that alone: imports would dwarf it.
    let has_bar = |row: &&Row| row.preprocessing == rows[0].preprocessing;
    let most = rows.iter().filter(has_bar).map(|row| row.value).max().unwrap_or(0).max(1);
    let cells = |row: &Row| -> String {
        let cell = |(_, cell): &Column| {
            let (value, text) = cell(row).unwrap_or_default();
            format!(r#"<td class="n" data-value="{value}">{}</td>"#, xml(&text))
        };
        columns.iter().map(cell).collect()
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
            r#"<tr class="strong"><th scope="row">{}</th><td></td>{}<td></td></tr>"#,
            row.name,
            cells(row)
        )
    };
    let head =
        |class: &str, text: &str| format!(r#"<th{class}><button type="button">{}</button></th>"#, xml(text));
    let heads: String = columns.iter().map(|(text, _)| head(r#" class="n""#, text)).collect();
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
        r#"<div class="scroll"><table id="rows"><thead><tr>{}<td></td>{heads}<th>{}</th></tr></thead>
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

fn trust(report: &Report) -> String {
    let figures: String =
        report.quality.phrases().iter().map(|phrase| format!("<li>{}</li>", xml(phrase))).collect();
    match figures.is_empty() {
        true => String::new(),
        false => format!(
            r#"<section id="trust"><h2>How far to trust this</h2><ul>{figures}</ul>
<p class="note">± is the sampling error of a share in percentage points, at 95% confidence.</p></section>"#
        ),
    }
}
