//! The CPU time that a workload logged for its own steps through `truth.py`.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;

use super::Scratch;

/// What every process of a job logged.
#[derive(Debug, Default, Clone)]
pub struct Truth {
    /// Seconds by step.
    pub steps: BTreeMap<String, f64>,
    /// The seconds that a hypervisor took meanwhile. A thread's CPU clock leaves them out, but perf's does not.
    stolen: f64,
}

impl Truth {
    /// Reads the logs in `scratch` and removes them, ready for the next job.
    pub fn take(scratch: &Scratch) -> Self {
        let mut truth = Self { stolen: scratch.stolen_seconds(), ..Self::default() };
        for entry in fs::read_dir(scratch.path(".")).unwrap() {
            let path = entry.unwrap().path();
            if path.extension().is_some_and(|extension| extension == "truth") {
                let totals: BTreeMap<String, f64> =
                    serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
                for (step, seconds) in totals {
                    *truth.steps.entry(step).or_default() += seconds;
                }
                fs::remove_file(path).unwrap();
            }
        }
        assert!(!truth.steps.is_empty(), "the job logged no truth");
        truth
    }

    /// The CPU seconds of the row `name` in a JSON report, or zero.
    pub fn seconds(report: &Value, name: &str) -> f64 {
        let row = report["rows"].as_array().unwrap().iter().find(|row| row["name"] == name);
        row.map_or(0.0, |row| row["cpu_seconds"].as_f64().unwrap())
    }

    /// Asserts that each step's share of the logged steps is within 3 points, and their total within 10%.
    /// Stolen time may fall on any step, so it widens both.
    #[track_caller]
    pub fn assert_matches(&self, report: &Value) {
        self.assert_within(3.0, report);
    }

    /// The same, with each share within `points`.
    #[track_caller]
    pub fn assert_within(&self, points: f64, report: &Value) {
        let total: f64 = self.steps.values().sum();
        let seen: f64 = self.steps.keys().map(|step| Self::seconds(report, step)).sum();
        let mut table = format!("total: {seen:.2} s seen, {total:.2} s true, {:.2} s stolen\n", self.stolen);
        let mut worst = 0f64;
        for (step, seconds) in &self.steps {
            let (measured, real) = (100.0 * Self::seconds(report, step) / seen, 100.0 * seconds / total);
            table += &format!("{step}: {measured:.1}% seen, {real:.1}% true\n");
            worst = worst.max((measured - real).abs());
        }
        let rows = report["rows"].as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap());
        for name in rows.filter(|name| !self.steps.contains_key(*name)).take(3) {
            table += &format!("beside them, {name}: {:.2} s\n", Self::seconds(report, name));
        }
        println!("{table}worst: {worst:.2} points");
        let stolen = self.stolen / total;
        let is_close = worst <= points + 100.0 * stolen && (seen / total - 1.0).abs() <= 0.1 + stolen;
        assert!(is_close, "{table}{:#}", report["quality"]);
    }
}
