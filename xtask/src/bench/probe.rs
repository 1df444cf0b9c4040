//! What the probe costs the job: for each mark, and as an interpreter starts.

use anyhow::{Result, ensure};
use feedscope_profile::keys::counter::LOST_MARKS;
use feedscope_profile::recording;
use serde_json::Value;

use super::{figure, record};
use crate::job::Stage;
use crate::shell::output;

pub fn measure(stage: &Stage) -> Result<()> {
    let job = [&stage.python, "probe_cost.py"];
    let costs: Value = serde_json::from_str(&output(
        &mut stage.command(&[&record("probe", &["-F", "1"])[..], &job].concat()),
    )?)?;
    let profile = recording::open(&stage.path("probe"))?;
    let marks: u64 = profile.marks.iter().map(|mark| u64::from(mark.calls)).sum();
    ensure!(
        marks == costs["marks"] && profile.counter(LOST_MARKS) == 0,
        "{marks} marks, but the job made {costs}"
    );
    for (key, unit, most) in [("calls", "µs", 5.0), ("starts", "ms", 10.0)] {
        for (what, cost) in costs[key].as_object().into_iter().flatten() {
            let cost = cost.as_f64().unwrap_or(f64::NAN);
            figure(what, format!("{cost:.1} {unit}"), Some((&format!("under {most} {unit}"), cost < most)));
        }
    }
    Ok(())
}
