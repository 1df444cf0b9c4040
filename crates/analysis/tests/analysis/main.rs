//! The analysis of profiles that are written out as text.

mod clearing;
mod diagnosis;
mod events;
mod gpu;
mod marked;
mod predictions;
mod robustness;
mod several_loaders;
mod shared_cpus;
mod statistics;
mod timeline;
mod unmarked;

use feedscope_analysis::{Diagnosis, Subject, diagnose};
use feedscope_written::Job;

trait Diagnose {
    fn diagnose(&self) -> Diagnosis;
}

impl Diagnose for Job {
    fn diagnose(&self) -> Diagnosis {
        let (profile, attribution) = (&self.builder.profile, &self.attribute());
        diagnose(Subject {
            profile,
            attribution,
            window: &(0..u64::MAX),
            threads: &profile.threads.map(|_| true),
        })
    }
}
