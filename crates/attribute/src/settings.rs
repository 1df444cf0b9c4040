//! What each framework calls the settings of its loader, from `rules/settings.toml`.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::Purpose;
use crate::rules::Pattern;

#[derive(Deserialize)]
struct Table {
    framework: Vec<Framework>,
    sync: Vec<OwnSync>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    toml::from_str(include_str!("../rules/settings.toml")).expect("the built-in settings are valid")
});

/// A setting of a loader.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Setting {
    /// How many workers it has.
    Workers,
    /// The same where they are threads.
    Threads,
    /// How many batches each worker makes ahead.
    Prefetch,
    /// Whether batches are copied to pinned memory.
    PinMemory,
    /// Whether workers outlive an epoch.
    Persistent,
    /// Whether batches come in the order in which they were asked for.
    InOrder,
    /// What keeps decoded items between epochs. It takes no value.
    Cache,
}

/// The code through which a job sets up its loader.
#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Framework {
    /// Such as `Ultralytics`.
    pub name: String,
    /// Where its settings are typed, such as `TrainingArguments`.
    pub place: String,
    /// Whether its workers run operators, which need no GIL and can stand in for Python code.
    #[serde(default)]
    pub has_operators: bool,
    #[serde(default)]
    file: Vec<String>,
    /// The kind of loader that it is about.
    pub loader: String,
    #[serde(default)]
    worker_file: Vec<String>,
    workers: String,
    threads: Option<String>,
    prefetch: Option<String>,
    pin_memory: Option<String>,
    persistent: Option<String>,
    in_order: Option<String>,
    cache: Option<String>,
    /// A part of the settings' names, and what stands in its place for a loader that evaluates.
    for_evaluation: Option<(String, String)>,
}

impl Framework {
    /// The framework around a loader of this `kind`, such as `DataLoader`. `files` are those that are seen to
    /// run in asking for its batches and in making them.
    pub fn of(kind: &str, files: &[&str]) -> Option<&'static Self> {
        let of_kind = || TABLE.framework.iter().filter(|framework| framework.loader == kind);
        of_kind()
            .find(|framework| framework.file.is_empty() || any_fits(&framework.file, files))
            .or(of_kind().next())
    }

    /// The framework whose own workers run one of `files`.
    pub fn of_workers(files: &[&str]) -> Option<&'static Self> {
        TABLE.framework.iter().find(|framework| any_fits(&framework.worker_file, files))
    }

    /// What to type to give `setting` this `value`, as in `dataloader_num_workers=4`. `None` if the framework does
    /// not pass that setting on.
    pub fn typed(&self, setting: Setting, value: &str, purpose: Option<Purpose>) -> Option<String> {
        let text = match setting {
            Setting::Workers => &self.workers,
            Setting::Threads => self.threads.as_ref().unwrap_or(&self.workers),
            Setting::Prefetch => self.prefetch.as_ref()?,
            Setting::PinMemory => self.pin_memory.as_ref()?,
            Setting::Persistent => self.persistent.as_ref()?,
            Setting::InOrder => self.in_order.as_ref()?,
            Setting::Cache => self.cache.as_ref()?,
        };
        let text = text.replace("{}", value);
        Some(match self.for_evaluation.as_ref().filter(|_| purpose == Some(Purpose::Evaluation)) {
            Some((training, evaluation)) => text.replace(training, evaluation),
            None => text,
        })
    }
}

/// A framework that waits for the GPU in every step, with no line of the user's asking it to.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OwnSync {
    /// The framework.
    pub name: String,
    /// What to type, and where, so that it does not.
    pub settings: String,
    file: Vec<String>,
}

impl OwnSync {
    /// The one that waits in a function of `file`.
    pub fn in_file(file: &str) -> Option<&'static Self> {
        TABLE.sync.iter().find(|sync| any_fits(&sync.file, &[file]))
    }
}

/// Whether one of `patterns` fits the end of one of `files`.
fn any_fits(patterns: &[String], files: &[&str]) -> bool {
    let mut patterns = patterns.iter().map(|pattern| Pattern::new(pattern));
    patterns.any(|pattern| files.iter().any(|file| pattern.before_end(file).is_some()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_has_the_name_that_the_asking_framework_gives_it() {
        let typed = |kind, file, setting, purpose| {
            Framework::of(kind, &["/job/train.py", file])?.typed(setting, "4", purpose)
        };
        let evaluation = Some(Purpose::Evaluation);
        for (kind, file, setting, purpose, expected) in [
            (
                "DataLoader",
                "/env/transformers/trainer.py",
                Setting::Workers,
                None,
                Some("dataloader_num_workers=4"),
            ),
            ("DataLoader", "/env/my_transformers/trainer.py", Setting::Workers, None, Some("num_workers=4")),
            ("DataLoader", "/env/ultralytics/engine/trainer.py", Setting::Threads, None, Some("workers=4")),
            ("DataLoader", "/env/ultralytics/engine/trainer.py", Setting::Prefetch, None, None),
            (
                "DataLoader",
                "/env/skorch/net.py",
                Setting::Workers,
                evaluation,
                Some("iterator_valid__num_workers=4"),
            ),
            ("SPDL", "/env/transformers/trainer.py", Setting::Workers, None, Some("concurrency=4")),
            ("Reader", "", Setting::Workers, None, None),
        ] {
            assert_eq!(typed(kind, file, setting, purpose).as_deref(), expected, "{file}");
        }
    }
}
