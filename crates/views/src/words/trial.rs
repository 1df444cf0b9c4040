//! The `feedscope try` command that tests a finding.

use feedscope_analysis::{Diagnosis, Finding, GpuTopic, Loader, Needless, Topic};
use feedscope_profile::Profile;
use feedscope_profile::keys::fact;

use super::loader_advice::{deeper_queue, has_indices, is_in_a_daemon, is_torch, needs_the_gpu};

/// How a finding is tested.
enum Trial {
    /// With these options.
    Options(String),
    /// Against a changed copy of the job.
    Edit,
    /// Only its ceiling can be measured.
    Ceiling,
}

fn trial(finding: &Finding, loader: &Loader) -> Option<Trial> {
    // The probe changes the loader that the trainer asks.
    let can_fork = !is_in_a_daemon(loader) && !needs_the_gpu(loader) && !loader.would_fork_a_runtime();
    let can_be_set = is_torch(loader) && !loader.owner.is_inner && can_fork;
    let setting = |option: String| Some(if can_be_set { Trial::Options(option) } else { Trial::Edit });
    let variables = |settings: &[&str]| {
        let options: Vec<_> = settings.iter().map(|setting| format!("--env {setting}")).collect();
        Some(if options.is_empty() { Trial::Edit } else { Trial::Options(options.join(" ")) })
    };
    match &finding.topic {
        topic if !topic.has_cure() => Some(Trial::Ceiling),
        Topic::TooFewWorkers { workers, persistent } if has_indices(loader) => {
            setting(format!("--workers {workers}{}", if *persistent { " --persistent" } else { "" }))
        }
        Topic::WorkerRestarts => setting("--persistent".into()),
        Topic::OrderedDelivery { prefetch, .. } if deeper_queue(loader, *prefetch).is_none() => {
            Some(Trial::Edit)
        }
        Topic::OrderedDelivery { prefetch, .. } | Topic::ShortQueue { prefetch, .. } => {
            setting(format!("--prefetch {prefetch}"))
        }
        Topic::Gpu(GpuTopic::PageableCopies) if !pins(loader) => setting("--pin-memory".into()),
        Topic::AllocatorChurn { in_threads, .. } => {
            variables(&super::findings::allocator_settings(*in_threads))
        }
        Topic::CompetingPools { pools, .. } => {
            let settings = pools.iter().filter_map(|(_, setting)| setting.as_deref());
            let is_variable = |word: &&str| {
                let name = word.strip_suffix("=1");
                name.is_some_and(|name| {
                    name.chars().all(|letter| letter.is_ascii_uppercase() || letter == '_')
                })
            };
            variables(
                &settings
                    .flat_map(|text| text.split([' ', ',', '`']))
                    .filter(is_variable)
                    .collect::<Vec<_>>(),
            )
        }
        // A trial measures the steady rate of one machine as it is.
        Topic::LimitedCpus { .. }
        | Topic::BusyMachine { .. }
        | Topic::Memory { .. }
        | Topic::Needless(Needless::Skipping { .. }) => None,
        _ => Some(Trial::Edit),
    }
}

fn pins(loader: &Loader) -> bool {
    loader.settings.as_ref().is_some_and(|settings| settings.pin_memory == Some(true))
}

/// `words` as a shell must be given them. No argument of a process holds a zero byte.
fn quoted<'a>(words: impl IntoIterator<Item = &'a String>) -> String {
    shlex::try_join(words.into_iter().map(String::as_str)).unwrap_or_default()
}

/// The job's command for a shell. That of a process to which we attached need not start the job.
pub(crate) fn job_command(profile: &Profile) -> Option<String> {
    let run = profile
        .runs
        .values()
        .next()
        .filter(|run| run.facts.get(fact::MODE).is_some_and(|mode| mode == "wrap"))?;
    Some(quoted(&run.command))
}

/// What the command is for, and the command.
pub(crate) fn command(
    profile: &Profile,
    diagnosis: &Diagnosis,
    finding: &Finding,
) -> Option<(&'static str, String)> {
    let loader = diagnosis.loader(Some(finding.loader.as_deref()?)).ok()?;
    let (purpose, mut options) = match trial(finding, loader)? {
        Trial::Options(options) => ("Measure the gain", options),
        Trial::Edit => {
            ("Make the change in a copy, and measure the gain", "--against 'COMMAND OF THE COPY'".into())
        }
        Trial::Ceiling => ("Measure the most that any cure could gain", "--free-input".into()),
    };
    if diagnosis.trainers[0].loaders.len() > 1 {
        options += &format!(" --loader {}", quoted([&loader.name]));
    }
    let job = job_command(profile).unwrap_or("COMMAND".into());
    Some((purpose, format!("feedscope try {options} -- {job}")))
}
