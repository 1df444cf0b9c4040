//! Tries NVIDIA's driver, where there is one.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use feedscope_recorder::gpu::{self, Described};

use super::check::Check;
use super::fixes::{self, Fixes};

const ID: &str = "gpu";
const PATIENCE: Duration = Duration::from_secs(15);

/// Nothing on a machine without a driver. It forks, so no thread may exist yet.
pub fn check() -> Option<Check> {
    let without =
        |why: &str, fixes| Check::fail(ID, format!("optional: no GPU activity, since {why}"), fixes);
    match gpu::survey(PATIENCE) {
        None => Path::new("/dev/nvidiactl")
            .exists()
            .then(|| without("libnvidia-ml.so.1 cannot be loaded", fixes::GPU_LIBRARY)),
        Some(Err(why)) => Some(without(&format!("NVIDIA's driver failed ({why})"), fixes::GPU_DRIVER)),
        Some(Ok(gpus)) if gpus.iter().all(|gpu| gpu.figure.is_ok()) => Some(Check::pass(ID, list(&gpus))),
        Some(Ok(gpus)) => Some(Check::fail(
            ID,
            format!("optional: {}", list(&gpus)),
            Fixes::everywhere("profile on a whole GPU whose utilisation `nvidia-smi` shows"),
        )),
    }
}

/// Equal GPUs are counted, not repeated.
fn list(gpus: &[Described]) -> String {
    let mut kinds = BTreeMap::<String, usize>::new();
    for Described { name, figure } in gpus {
        let kind = match figure {
            Ok(figure) => format!("{name}, read through its {figure}"),
            Err(why) => format!("{name} with no activity ({why})"),
        };
        *kinds.entry(kind).or_default() += 1;
    }
    kinds.iter().map(|(kind, count)| format!("{count} × {kind}")).collect::<Vec<_>>().join("; ")
}
