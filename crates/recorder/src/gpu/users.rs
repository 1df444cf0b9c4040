//! Finds the processes of the job that have started CUDA, and what `/proc` says of their GPUs.

use std::collections::BTreeMap;

use feedscope_sampler::proc::{self, Stat};

use super::matching::User;

/// Where launchers put a process's rank on its own machine: torchrun, Open MPI, MPICH and Slurm.
const LOCAL_RANK_VARIABLES: [&str; 4] =
    ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"];
/// CUDA opens one of these as it starts: the first on Linux, the second under WSL.
const CUDA_DEVICES: [&str; 2] = ["nvidia-uvm", "dxg"];

/// Those of `pids` that have started CUDA themselves.
pub fn among(pids: &[u32]) -> Vec<User> {
    // A job that records itself has the poller among its descendants.
    let others = pids.iter().filter(|&&pid| pid != std::process::id());
    let holders: BTreeMap<_, _> = others.filter_map(|&pid| Some((pid, holder(pid)?))).collect();
    // A forked worker holds all its parent's files, but has none of the threads that CUDA started there.
    let is_own = |user: &&User| !holders.contains_key(&user.parent) || has_cuda_thread(user.pid);
    holders.values().filter(is_own).cloned().collect()
}

fn holder(pid: u32) -> Option<User> {
    let files = proc::open_files(pid);
    let in_dev = files.iter().filter(|(_, path)| path.parent().is_some_and(|dir| dir.ends_with("dev")));
    let devices: Vec<_> = in_dev.filter_map(|(_, path)| path.file_name()?.to_str()).collect();
    devices.iter().find(|name| CUDA_DEVICES.contains(name))?;
    let environment: BTreeMap<_, _> = proc::environment(pid).into_iter().collect();
    Some(User {
        pid,
        parent: Stat::of(pid)?.parent,
        minors: devices.iter().filter_map(|name| name.strip_prefix("nvidia")?.parse().ok()).collect(),
        visible: environment.get("CUDA_VISIBLE_DEVICES").cloned(),
        local_rank: LOCAL_RANK_VARIABLES.iter().find_map(|name| environment.get(*name)?.parse().ok()),
    })
}

fn has_cuda_thread(pid: u32) -> bool {
    proc::threads(pid).into_iter().filter_map(Stat::of_thread).any(|thread| thread.name.starts_with("cuda"))
}

/// Whether a pid in the driver's list is plainly another program's. One that we cannot see may be one
/// of the job's under the host's number, and an MPS server stands in for its clients.
pub fn is_stranger(pid: u32, job: &[u32]) -> bool {
    !job.contains(&pid) && Stat::of(pid).is_some_and(|it| !it.name.starts_with("nvidia-cuda-mps"))
}
