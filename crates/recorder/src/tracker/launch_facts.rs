//! What a process's environment tells about it. Nothing else of the environment is recorded.

use std::collections::BTreeMap;

use feedscope_profile::keys;

/// Where launchers put a process's global rank: torchrun, Open MPI, MPICH, PMIx and Slurm. The
/// innermost launcher comes first.
pub const RANK_VARIABLES: [&str; 5] =
    ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"];

/// Where Lightning's launcher puts a process's place. It sets no global rank.
pub const LOCAL_RANK: &str = "LOCAL_RANK";
pub const NODE_RANK: &str = "NODE_RANK";

/// The variables that size thread pools and tune allocators.
const TUNING: [&str; 14] = [
    "OMP_NUM_THREADS",
    "OMP_WAIT_POLICY",
    "GOMP_SPINCOUNT",
    "KMP_BLOCKTIME",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "RAYON_NUM_THREADS",
    "TOKENIZERS_PARALLELISM",
    "MALLOC_MMAP_THRESHOLD_",
    "MALLOC_TRIM_THRESHOLD_",
    "ATEN_CPU_CAPABILITY",
    "MKL_ENABLE_INSTRUCTIONS",
    "ONEDNN_MAX_CPU_ISA",
];

/// The process facts in `environment`.
pub fn from_environment(environment: &[(String, String)]) -> BTreeMap<String, String> {
    let value = |name: &str| environment.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone());
    let rank = RANK_VARIABLES.into_iter().filter_map(value).find(|rank| rank.parse::<u32>().is_ok());
    let kept = TUNING.into_iter().chain([LOCAL_RANK, NODE_RANK]);
    let tuning = kept.filter_map(|name| Some((format!("{}{name}", keys::process::ENV), value(name)?)));
    tuning.chain(rank.map(|rank| (keys::process::RANK.to_owned(), rank))).collect()
}

/// How many tasks a launcher has started on this node, by `environment`. Each may have its own recorder.
pub fn tasks_on_node(environment: &[(String, String)]) -> usize {
    const NAMES: [&str; 4] =
        ["LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE"];
    let values = environment.iter().filter(|(name, _)| NAMES.contains(&name.as_str()));
    // Slurm lists all nodes, as in `8(x3),4`.
    let counts = values.flat_map(|(_, value)| value.split(','));
    counts.filter_map(|count| count.split('(').next()?.parse().ok()).max().unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fullest_node_of_a_step_counts() {
        let tasks = |name: &str, value: &str| tasks_on_node(&[(name.to_owned(), value.to_owned())]);
        assert_eq!([tasks("SLURM_STEP_TASKS_PER_NODE", "4,8(x16)"), tasks("SLURM_NTASKS", "8")], [8, 1]);
    }

    #[test]
    fn torchrun_wins_over_slurm_and_secrets_stay_out() {
        let environment =
            [("SLURM_PROCID", "1"), ("RANK", "9"), ("OMP_NUM_THREADS", "2"), ("HF_TOKEN", "secret")];
        let facts = from_environment(&environment.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let facts: Vec<_> = facts.iter().map(|(key, value)| format!("{key}={value}")).collect();
        assert_eq!(facts, ["env:OMP_NUM_THREADS=2", "rank=9"]);
    }
}
