//! Advice: its texts, and how they are filled in and shown.
//!
//! Advice can only be made from `advice.toml` or from a cause's rule, since the tests apply what those hold.
//! Each line of a text is a paragraph, or code if it is indented. Code within a paragraph is in backticks.

use std::sync::LazyLock;

use feedscope_attribute::Cause;
use serde::{Deserialize, Serialize};

use crate::markdown;
use crate::text::{plain, wrap_words, xml};

const INDENT: &str = "    ";

pub(super) static ADVICE: LazyLock<Templates> =
    LazyLock::new(|| toml::from_str(include_str!("advice.toml")).expect("advice.toml has every text"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Templates {
    pub more_workers: Template,
    pub more_stream_workers: Template,
    pub more_workers_if_indexed: Template,
    pub more_other_workers: Template,
    pub leave_the_daemon: Template,
    pub leave_the_gpu: Template,
    pub leave_the_runtime: Template,
    pub renew_in_workers: Template,
    pub prefetch_in_thread: Template,
    pub prefetch_in_processes: Template,
    pub prefetch_in_pipeline: Template,
    pub use_operators: Template,
    pub more_shards: Template,
    pub one_thread_each: Template,
    pub move_to_workers: Template,
    pub share_epoch_state: Template,
    pub persistent_workers: Template,
    pub start_workers_once: Template,
    pub chain_epochs: Template,
    pub repeat_in_loader: Template,
    pub one_iterator: Template,
    pub deeper_prefetch: Template,
    pub unordered: Template,
    pub sample_less_often: Template,
    pub lazy_random_sampler: Template,
    pub lazy_distributed_sampler: Template,
    pub lazy_indices: Template,
    pub fewer_bytes: Template,
    pub fewer_tensors: Template,
    pub fewer_objects: Template,
    pub fetch_two_batches: Template,
    pub pass_batches_together: Template,
    pub local_storage: Template,
    pub keep_freed_memory: Template,
    pub shrink_first: Template,
    pub no_cure: Template,
    pub find_the_wait: Template,
    pub record_the_source: Template,
    pub read_part_of_sound: Template,
    pub read_part_of_array: Template,
    pub read_smaller_chunks: Template,
    pub read_part_of_file: Template,
    pub clone_views: Template,
    pub keep_items: Template,
    pub keep_own_cache: Template,
    pub keep_stream: Template,
    pub cache_setting: Template,
    pub fixed_first: Template,
    pub fixed_into_cache: Template,
    pub skip_by_index: Template,
    pub skip_in_stream: Template,
    pub fetch_whole_batch: Template,
    pub whole_arrays: Template,
    pub raise_quota: Template,
    pub widen_affinity: Template,
    pub free_the_machine: Template,
    pub pack_objects: Template,
    pub find_the_leak: Template,
    pub fewer_launches: Template,
    pub pin_batches: Template,
    pub pin_tensor: Template,
    pub copy_on_second_stream: Template,
    pub read_results_seldom: Template,
    pub frameworks_sync: Template,
    pub keep_gpu_memory: Template,
}

/// A text with placeholders in braces.
#[derive(Deserialize)]
pub(super) struct Template(String);

/// The name of each placeholder, with its value.
pub(super) type Values<'a> = [(&'a str, &'a str)];

impl Template {
    pub fn with(&self, values: &Values) -> Advice {
        Advice(fill(&self.0, values))
    }

    /// For a text that has no placeholders.
    pub fn text(&self) -> Advice {
        self.with(&[])
    }
}

/// Fills the placeholders in one pass, so that the job's names stay as they are. No name can start a line of
/// code, since line breaks in values are spelt out.
pub(super) fn fill(text: &str, values: &Values) -> String {
    let value = |name: &str| values.iter().find(|(known, _)| *known == name).map(|(_, value)| plain(value));
    let mut parts = text.trim_end().split('{');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |out, part| {
        match part.split_once('}').and_then(|(name, rest)| Some((value(name)?, rest))) {
            Some((value, rest)) => out + &value + rest,
            None => out + "{" + part,
        }
    })
}

/// What to change, ready to show.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Advice(String);

impl Advice {
    pub(super) fn of_cause(cause: &Cause, is_stream: bool, values: &Values) -> Self {
        Self(fill(cause.advice_for_streams.as_ref().filter(|_| is_stream).unwrap_or(&cause.advice), values))
    }

    /// This advice, and then `more` if there is any.
    pub(crate) fn then(self, more: impl Into<Option<Self>>) -> Self {
        match more.into() {
            Some(more) if self.0.is_empty() => more,
            Some(more) => Self(self.0 + "\n" + &more.0),
            None => self,
        }
    }

    /// For a terminal, with `lead` before its first line. Code is never broken.
    pub fn wrapped(&self, lead: &str) -> String {
        let margin = " ".repeat(lead.chars().count());
        let show = |(number, line): (usize, &str)| match line.starts_with(INDENT) {
            true => format!("{margin}{}\n", plain(line)),
            false => {
                let (line, mut in_code) = (plain(line), false);
                let words = line.split(|letter| {
                    in_code ^= letter == '`';
                    letter == ' ' && !in_code
                });
                wrap_words(if number == 0 { lead } else { &margin }, words)
            }
        };
        self.0.lines().enumerate().map(show).collect()
    }

    pub fn markdown(&self) -> String {
        let lines: Vec<_> = self.0.lines().collect();
        let span = |(number, text): (usize, &str)| match number % 2 {
            0 => markdown::prose(text),
            _ => markdown::code(text),
        };
        let block = |lines: &[&str]| match lines[0].starts_with(INDENT) {
            true => {
                markdown::block("python", &lines.iter().map(|line| &line[INDENT.len()..]).collect::<Vec<_>>())
            }
            false => lines[0].split('`').enumerate().map(span).collect(),
        };
        let blocks = lines.chunk_by(|line, next| line.starts_with(INDENT) && next.starts_with(INDENT));
        blocks.map(block).collect::<Vec<_>>().join("\n\n")
    }

    pub fn html(&self) -> String {
        let lines: Vec<_> = self.0.lines().collect();
        let span = |(number, text): (usize, &str)| match number % 2 {
            0 => xml(text),
            _ => format!("<code>{}</code>", xml(text)),
        };
        let block = |lines: &[&str]| match lines[0].starts_with(INDENT) {
            true => {
                let code: Vec<_> = lines.iter().map(|line| xml(&line[INDENT.len()..])).collect();
                format!("<pre>{}</pre>", code.join("\n"))
            }
            false => format!(
                r#"<p class="advice">{}</p>"#,
                lines[0].split('`').enumerate().map(span).collect::<String>()
            ),
        };
        lines.chunk_by(|line, next| line.starts_with(INDENT) && next.starts_with(INDENT)).map(block).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_shown_as_it_must_be_typed() {
        let words = "word ".repeat(18);
        let advice = Advice(format!("{words}`f(a, b < c)`:\n    if a:\n        {words}{words}b\nDone."));
        let expected = format!(
            "→ {}\n  `f(a, b < c)`:\n      if a:\n          {words}{words}b\n  Done.\n",
            words.trim_end()
        );
        assert_eq!(advice.wrapped("→ "), expected);
        let html = format!("<code>f(a, b &lt; c)</code>:</p><pre>if a:\n    {words}{words}b</pre><p");
        assert!(advice.html().contains(&html), "{}", advice.html());
    }

    #[test]
    fn a_jobs_name_adds_neither_code_nor_a_placeholder() {
        let advice = ADVICE.find_the_wait.with(&[("where", "a\n    evil(){ceiling}"), ("ceiling", "Half.")]);
        assert!(advice.0.ends_with("a\\n    evil(){ceiling} waits for. Half."), "{advice:?}");
    }
}
