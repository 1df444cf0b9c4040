//! A diagnosis with its words, as the JSON report has it.

use feedscope_analysis::{
    Contents, Diagnosis, Loader, PoolUse, Rank, RowTime, Settings, Site, ThreadTime, Times, Topic,
};
use feedscope_attribute::{Purpose, RowId, Sign};
use serde::Serialize;

use super::budget::Spent;
use super::events::Events;
use super::lines::CostlyLine;
use crate::Scope;
use crate::words::{self, verdict};

/// The verdict and its grounds.
#[derive(Debug, Serialize)]
pub struct Judgement {
    /// A few sentences to open a report with, if a trainer was seen with a loader.
    pub verdict: Option<String>,
    pub(crate) no_verdict: Option<NoVerdict>,
    /// The trainers' time with all their loaders.
    pub loader: Times,
    pub(crate) loaders: Vec<EachLoader>,
    pub(crate) budget: Vec<Spent>,
    pub(crate) gpus: Vec<super::gpus::Gpu>,
    pub(crate) findings: Vec<Finding>,
    pub(crate) lines: Vec<CostlyLine>,
    #[serde(flatten)]
    pub(crate) events: Events,
    pub(crate) threads: Vec<ThreadTime>,
    pub(crate) transforms: Vec<RowTime>,
    pub(crate) pools: Vec<PoolUse>,
    pub(crate) ranks: Vec<Rank>,
    pub(crate) straggler: Option<Straggler>,
}

#[derive(Debug, Serialize)]
pub(crate) struct NoVerdict {
    pub why: String,
    pub lines: Vec<Line>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Line {
    #[serde(rename = "where", serialize_with = "as_text")]
    pub site: Option<Site>,
    pub seconds: f64,
}

#[derive(Debug, Serialize)]
pub(crate) struct EachLoader {
    pub name: String,
    pub kind: Option<String>,
    #[serde(rename = "where", serialize_with = "as_text")]
    pub site: Option<Site>,
    pub inferred: bool,
    pub rank: Option<u32>,
    pub settings: Option<Settings>,
    pub batch: Option<Contents>,
    #[serde(flatten)]
    pub times: Times,
    pub exhausted_workers: usize,
    /// Whether it is one of the worst fed trainer's.
    #[serde(skip)]
    pub leads: bool,
}

#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    pub id: String,
    /// What to do, in a few words.
    #[serde(rename = "title")]
    pub action: String,
    pub cure_known: bool,
    pub evidence: String,
    pub advice: words::advice::Advice,
    pub max_gain: Option<f64>,
    pub speedup: Option<f64>,
    /// What that gain takes for granted.
    pub provided: Option<String>,
    #[serde(rename = "where", serialize_with = "as_text")]
    pub site: Option<Site>,
    pub loader: Option<String>,
    pub purpose: Option<Purpose>,
    pub lines: Vec<CostlyLine>,
    #[serde(rename = "try")]
    pub try_command: Option<String>,
    /// What that command is for.
    #[serde(skip)]
    pub try_purpose: &'static str,
    #[serde(skip)]
    pub is_about_memory: bool,
}

#[derive(Debug, Serialize)]
pub(crate) struct Straggler {
    pub rank: u32,
    host: String,
    evidence: String,
}

pub(super) fn as_text<S: serde::Serializer>(site: &Option<Site>, serializer: S) -> Result<S::Ok, S::Error> {
    site.as_ref().map(Site::to_string).serialize(serializer)
}

impl Finding {
    /// What to do, where, and for what gain.
    pub fn title(&self) -> String {
        let places = [
            self.site.as_ref().map(Site::short),
            self.purpose.map(|purpose| verdict::purpose(purpose).into()),
        ];
        let places: Vec<_> = places.into_iter().flatten().collect();
        let place = (!places.is_empty()).then(|| format!(" ({})", places.join(", ")));
        let provided = self.provided.as_ref().map(|it| format!(", if {it}")).unwrap_or_default();
        let gain = match self.cure_known {
            true => {
                self.speedup.map(|speedup| format!(": about {} as fast{provided}", words::roughly(speedup)))
            }
            false => words::ceiling(self.max_gain)
                .map(|most| format!(": at most {most} as fast without this cost")),
        };
        [Some(self.action.clone()), place, gain, Some(".".into())].into_iter().flatten().collect()
    }
}

impl Judgement {
    /// `leading` is the row that heads the table of transforms.
    pub(super) fn new(scope: &Scope, diagnosis: &Diagnosis, leading: Option<RowId>) -> Self {
        let finding = |it: &feedscope_analysis::Finding| {
            let (evidence, advice) = words::findings::words(scope, diagnosis, it);
            let (site, loader) = (it.site.clone(), it.loader.clone());
            let (try_purpose, try_command) = words::trial::command(scope.profile, diagnosis, it).unzip();
            Finding {
                id: it.id().into(),
                action: words::findings::action(&it.topic),
                cure_known: it.topic.has_cure(),
                provided: words::findings::provided(diagnosis, it),
                purpose: loader.as_deref().and_then(|name| diagnosis.loader(Some(name)).ok()?.times.purpose),
                lines: CostlyLine::list(scope.profile, &it.lines),
                try_command,
                try_purpose: try_purpose.unwrap_or_default(),
                evidence,
                advice,
                max_gain: it.max_gain,
                speedup: it.speedup,
                site,
                loader,
                is_about_memory: matches!(it.topic, Topic::Memory { .. }),
            }
        };
        let each = |it: &Loader, rank, leads| EachLoader {
            name: it.name.clone(),
            kind: it.kind.as_ref().map(|kind| kind.name.clone()),
            site: it.site.clone(),
            inferred: it.sign.is_some_and(|sign| sign != Sign::Named),
            rank,
            settings: it.settings.clone(),
            batch: it.contents.clone(),
            times: it.times.clone(),
            exhausted_workers: it.worker_use.exhausted,
            leads,
        };
        let trainers = diagnosis.trainers.iter().enumerate();
        Self {
            verdict: verdict::verdict(scope.attribution, diagnosis, leading),
            no_verdict: diagnosis.undecided.as_ref().map(|it| NoVerdict {
                why: verdict::undecided(it),
                lines: it
                    .lines
                    .iter()
                    .map(|(site, seconds)| Line { site: Some(site.clone()), seconds: *seconds })
                    .collect(),
            }),
            loaders: trainers
                .flat_map(|(at, trainer)| {
                    trainer.loaders.iter().map(move |it| each(it, trainer.rank, at == 0))
                })
                .collect(),
            budget: diagnosis
                .budget
                .iter()
                .map(|spent| Spent { place: spent.place, site: spent.site.clone(), seconds: spent.seconds })
                .collect(),
            gpus: super::gpus::list(scope.profile, diagnosis),
            findings: diagnosis.findings.iter().map(finding).collect(),
            lines: CostlyLine::list(scope.profile, &diagnosis.lines),
            events: Events::new(scope, diagnosis),
            straggler: diagnosis.straggler.as_ref().map(|it| Straggler {
                rank: it.rank,
                host: it.host.clone(),
                evidence: verdict::straggler(diagnosis, it),
            }),
            loader: diagnosis.times.clone(),
            threads: diagnosis.threads.clone(),
            transforms: diagnosis.transforms.clone(),
            pools: diagnosis.pools.clone(),
            ranks: diagnosis.ranks.clone(),
        }
    }

    /// The verdict, or else why there is none.
    pub fn opening(&self) -> Option<&str> {
        self.verdict.as_deref().or(self.no_verdict.as_ref().map(|it| it.why.as_str()))
    }
}
