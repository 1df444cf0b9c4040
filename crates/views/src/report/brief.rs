//! A report as a page or two of Markdown, for a colleague, an issue or a coding agent.

use feedscope_analysis::Loader;
use feedscope_profile::Profile;
use feedscope_profile::keys::{fact, process};

use super::Report;
use super::judgement::Finding;
use super::lines::CostlyLine;
use crate::markdown::{block, code, prose};
use crate::units::bytes;
use crate::words::{cores, figure, needless, share, trial, verdict};

/// So many findings are given whole, and later ones by their titles.
const WHOLE_FINDINGS: usize = 2;
const LISTED: usize = 6;

fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().map(|item| format!("- {item}")).collect::<Vec<_>>().join("\n")
}

fn lines(lines: &[CostlyLine]) -> String {
    list(lines.iter().map(|line| {
        let source = line.source.as_deref().map(|source| format!(": {}", code(source)));
        let under = line.library.as_ref().map(|_| format!(", in {}", code(&line.under())));
        let (source, under) = (source.unwrap_or_default(), under.unwrap_or_default());
        format!("{} at {}{source}{under}", share(line.share), code(&line.site.to_string()))
    }))
}

fn finding(number: usize, finding: &Finding) -> Vec<String> {
    let mut parts = vec![
        format!("### {number}. {}", prose(&finding.title())),
        format!("{} ({})", prose(&finding.evidence), code(&finding.id)),
        lines(&finding.lines[..finding.lines.len().min(3)]),
        finding.advice.markdown(),
    ];
    if let Some(command) = &finding.try_command {
        parts.extend([format!("{}:", finding.try_purpose), block("sh", &[command])]);
    }
    parts
}

fn settings(loader: &Loader) -> String {
    let times = &loader.times;
    let typed = loader.settings.as_ref().and_then(super::loaders::arguments);
    let batch = loader.contents.as_ref().map(|contents| {
        let read = contents
            .read_bytes
            .filter(|read| *read > 0)
            .map(|read| format!(", for which {} are read", bytes(read as f64)));
        let layout = Some(code(&needless::layout(contents))).filter(|layout| !layout.is_empty());
        let layout = layout.map(|layout| format!(" ({layout})")).unwrap_or_default();
        format!("batches of {}{layout}{}", bytes(contents.bytes as f64), read.unwrap_or_default())
    });
    let facts = [
        times.purpose.map(|purpose| format!("for {}", verdict::purpose(purpose))),
        loader.kind.as_ref().map(|kind| prose(&kind.name)),
        loader.owner.framework.map(|framework| format!("set up through {}", prose(&framework.name))),
        loader.site.as_ref().map(|site| format!("asked at {}", code(&site.short()))),
        Some(crate::words::counted(crate::words::loader_advice::present_workers(loader), "worker")),
        typed.as_deref().map(code),
        times.batches_per_second.map(|rate| format!("{} batches a second", figure(rate))),
        batch,
    ];
    format!("{}: {}", code(&loader.name), facts.into_iter().flatten().collect::<Vec<_>>().join("; "))
}

impl Report {
    fn machine(&self, profile: &Profile) -> String {
        let of_run = |key| profile.runs.values().find_map(|run| run.facts.get(key));
        let usable = self.diagnosis.loader(None).ok().and_then(|loader| loader.cpus.usable());
        let all = || profile.processes.values().flat_map(|process| &process.facts);
        let variables = all()
            .filter_map(|(key, value)| Some(code(&format!("{}={value}", key.strip_prefix(process::ENV)?))));
        let variables: std::collections::BTreeSet<_> = variables.collect();
        let gpus: std::collections::BTreeSet<_> = profile.gpus.values().map(|gpu| prose(&gpu.name)).collect();
        let joined = |texts: std::collections::BTreeSet<String>| Vec::from_iter(texts).join(", ");
        let facts = [
            of_run(fact::CPUS).map(|count| {
                let model = of_run(fact::CPU_MODEL).map(|model| format!(" of {model}")).unwrap_or_default();
                let usable =
                    usable.map(|count| format!("; the trainer and its workers may use {}", cores(count)));
                prose(&format!("{count} CPUs{model}{}", usable.unwrap_or_default()))
            }),
            (!gpus.is_empty()).then(|| format!("GPUs used: {} ({})", profile.gpus.len(), joined(gpus))),
            (self.diagnosis.ranks.len() > 1).then(|| format!("{} ranks", self.diagnosis.ranks.len())),
            all()
                .find(|(key, _)| *key == process::PYTHON)
                .map(|(_, version)| prose(&format!("Python {version}"))),
            (!variables.is_empty()).then(|| joined(variables)),
            of_run(fact::VERSION).map(|version| prose(&format!("Recorded by feedscope {version}"))),
        ];
        list(facts.into_iter().flatten())
    }

    /// The verdict, the findings and what a reader needs to judge them. `profile` is the one that it was made of.
    pub fn markdown(&self, profile: &Profile) -> String {
        let judgement = &self.judgement;
        let mut parts = vec![format!("# Input pipeline of {}", code(&self.subject))];
        for incident in self.incidents.iter().take(WHOLE_FINDINGS) {
            parts.extend([format!("**{}**", prose(&incident.title)), prose(&incident.evidence)]);
            parts.push(incident.advice.markdown());
        }
        parts.push(prose(judgement.opening().unwrap_or("No trainer was seen, so there is no verdict.")));
        parts.extend(
            (!self.selection.is_empty()).then(|| format!("Selected with {}.", code(&self.selection))),
        );
        parts.extend(judgement.events.sentences().take(LISTED).map(prose));
        let mut section = |heading: &str, mut body: Vec<String>| {
            body.retain(|part| !part.is_empty());
            if !body.is_empty() {
                parts.push(format!("## {heading}"));
                parts.extend(body);
            }
        };
        section("Budget", Vec::from_iter(self.budget(LISTED).map(|budget| budget.grid.markdown())));
        let (whole, brief) = judgement.findings.split_at(judgement.findings.len().min(WHOLE_FINDINGS));
        let mut findings: Vec<_> = (1..).zip(whole).flat_map(|(number, one)| finding(number, one)).collect();
        findings.extend((!brief.is_empty()).then(|| "### Further findings".into()));
        findings.push(list(brief.iter().map(|one| format!("{} ({})", prose(&one.title()), code(&one.id)))));
        section("Findings", findings);
        section("Costliest lines in making batches", vec![lines(&judgement.lines)]);
        let loaders = self.diagnosis.trainers.iter().take(1).flat_map(|trainer| &trainer.loaders);
        section("Loader settings", vec![list(loaders.take(LISTED).map(settings))]);
        section("Machine", vec![self.machine(profile)]);
        if whole.iter().all(|finding| finding.try_command.is_none()) && !judgement.loaders.is_empty() {
            let job = trial::job_command(profile).unwrap_or("COMMAND".into());
            let command = format!("feedscope try --against 'COMMAND OF A CHANGED COPY' -- {job}");
            section("Checking a fix", vec![block("sh", &[&command])]);
        }
        let trust = Some(self.quality.phrases().join("; ")).filter(|phrases| !phrases.is_empty());
        let notes = trust.iter().map(String::as_str).chain(self.timer_label());
        section(
            "Trust",
            vec![list(notes.chain(self.quality.warnings.iter().map(String::as_str)).map(prose))],
        );
        parts.join("\n\n") + "\n"
    }
}
