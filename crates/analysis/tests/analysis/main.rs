//! The analysis of profiles that are written out as text.

mod clearing;
mod diagnosis;
mod events;
mod gpu;
mod handed;
mod library_loops;
mod limits;
mod loop_lines;
mod marked;
mod other_pools;
mod predictions;
mod robustness;
mod several_loaders;
mod shared_cpus;
mod statistics;
mod timeline;
mod unmarked;

use feedscope_analysis::{Diagnosis, Subject, diagnose};
use feedscope_attribute::{Options, Rules, attribute};
use feedscope_written::Job;

trait Diagnose {
    fn diagnose_with(&self, options: &Options) -> Diagnosis;

    fn diagnose(&self) -> Diagnosis {
        self.diagnose_with(&Options::default())
    }
}

impl Diagnose for Job {
    fn diagnose_with(&self, options: &Options) -> Diagnosis {
        let profile = &self.builder.profile;
        let attribution = &attribute(profile, &Rules::builtin(), options);
        diagnose(Subject {
            profile,
            attribution,
            window: &(0..u64::MAX),
            threads: &profile.threads.map(|_| true),
        })
    }
}
