//! The page's last section: one judgement, the figures behind it, and what their terms mean.

use crate::report::Report;
use crate::text::xml;
use crate::words::counted;

/// A word of the figures, and its meaning.
const TERMS: [(&str, &str); 7] = [
    (
        "samples",
        "Moments at which a running thread's stack was taken. Four times as many halve the error of a share.",
    ),
    ("lost", "Samples that were dropped because feedscope could not keep up. Their time is in no row."),
    ("complete stacks", "Native stacks that were followed all the way to the start of their thread."),
    (
        "verified Python reads",
        "Python stacks that were read while their thread stood still, and so belong to their sample.",
    ),
    ("inferred", "CPU time whose Python stack was missed, and which took its row from similar samples."),
    ("pool work", "CPU time of helper threads that more than one step could have asked for."),
    (
        "CPU seen",
        "The time that the samples stand for. It should be close to what the operating system counted.",
    ),
];

pub(super) fn section(report: &Report) -> String {
    let phrases = report.quality.phrases();
    if phrases.is_empty() {
        return String::new();
    }
    let error = 100.0 * report.rows.iter().map(|row| row.share_error).fold(0.0, f64::max);
    let (class, judgement) = match report.quality.warnings.len() {
        0 if error <= 5.0 => (
            "good",
            format!(
                "Reliable: nothing went wrong, and no share is off by more than {error:.1} points through sampling."
            ),
        ),
        0 => (
            "rough",
            format!(
                "Rough: nothing went wrong, but with so few samples a share may be off by {error:.0} points. Record for longer."
            ),
        ),
        count => (
            "bad",
            format!(
                "Read with care: this recording has {}, shown under the verdict.",
                counted(count, "warning")
            ),
        ),
    };
    let figures: String = phrases.iter().map(|phrase| format!("<li>{}</li>", xml(phrase))).collect();
    let used = TERMS.iter().filter(|(term, _)| phrases.iter().any(|phrase| phrase.contains(term)));
    let terms: String = used.map(|(term, meaning)| format!("<dt>{term}</dt><dd>{meaning}</dd>")).collect();
    format!(
        r#"<section id="trust"><h2>How far to trust this</h2><p class="judgement {class}">{judgement}</p><ul>{figures}</ul>
<dl class="note">{terms}<dt>±</dt><dd>The sampling error of a share in percentage points, at 95% confidence.</dd></dl></section>"#
    )
}
