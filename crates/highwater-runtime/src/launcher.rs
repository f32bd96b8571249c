//! What a launcher or scheduler tells a process about its place in a job.

use crate::environment::Environment;

/// A process's place in its job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    /// The rank in the job.
    pub rank: u32,
    /// The rank on this node.
    pub local_rank: u32,
    /// The number of ranks.
    pub world_size: u32,
}

impl Launch {
    /// Reads the launcher's variables. Without any, the process is the only rank.
    pub fn read(environment: &mut Environment<'_>) -> Self {
        let mut number = |names| environment.number(names);
        Self {
            rank: number(&["RANK", "SLURM_PROCID"]).unwrap_or(0),
            local_rank: number(&["LOCAL_RANK", "SLURM_LOCALID"]).unwrap_or(0),
            world_size: number(&["WORLD_SIZE", "SLURM_NTASKS"]).unwrap_or(1),
        }
    }
}

/// What a process can see of its pod, job and user.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Workload {
    /// The pod's Kubernetes namespace.
    pub namespace: Option<String>,
    /// The pod's name.
    pub pod: Option<String>,
    /// The scheduler's id for the job. It is also the default name of the run.
    pub job_id: Option<String>,
    /// The user who runs the job.
    pub user: Option<String>,
}

impl Workload {
    /// Reads the scheduler's variables.
    pub fn read(environment: &Environment<'_>) -> Self {
        let job_ids = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"];
        Self {
            job_id: job_ids.iter().find_map(|name| environment.text(name)),
            ..Self::default()
        }
    }
}
