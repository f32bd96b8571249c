//! Whose job a process belongs to, as far as it can see without asking any server.

use crate::environment::Environment;
use std::fs;
use std::os::unix::fs::MetadataExt;

/// Kubernetes mounts this file in every pod that has a service account token.
const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

/// The variables that one scheduler sets for a job.
struct Scheduler {
    /// A variable that shows that the scheduler is in use, because some job ids have plain names.
    sign: &'static str,
    job_id: &'static str,
    /// The job's index in its array, where the elements can share a job id.
    array_index: &'static [&'static str],
}

/// The schedulers, innermost first: Flux often runs many jobs inside one job of another scheduler.
const SCHEDULERS: &[Scheduler] = &[
    Scheduler {
        sign: "FLUX_JOB_ID",
        job_id: "FLUX_JOB_ID",
        array_index: &[],
    },
    // Slurm gives each element of an array its own job id.
    Scheduler {
        sign: "SLURM_JOB_ID",
        job_id: "SLURM_JOB_ID",
        array_index: &[],
    },
    Scheduler {
        sign: "PBS_JOBID",
        job_id: "PBS_JOBID",
        array_index: &["PBS_ARRAY_INDEX", "PBS_ARRAYID"],
    },
    Scheduler {
        sign: "LSB_JOBID",
        job_id: "LSB_JOBID",
        array_index: &["LSB_JOBINDEX"],
    },
    // Grid Engine.
    Scheduler {
        sign: "SGE_TASK_ID",
        job_id: "JOB_ID",
        array_index: &["SGE_TASK_ID"],
    },
];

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
    /// Reads the variables and files that Kubernetes, the scheduler and the login provide.
    pub fn read(environment: &Environment<'_>) -> Self {
        let first = |names: &[&str]| names.iter().find_map(|name| environment.text(name));
        let in_pod = || environment.text("KUBERNETES_SERVICE_HOST");
        Self {
            namespace: first(&["POD_NAMESPACE"]).or_else(|| read_line(NAMESPACE_FILE)),
            // A pod's host name is its name, unless it uses the node's network or sets its own.
            pod: first(&["POD_NAME"]).or_else(|| {
                in_pod()?;
                first(&["HOSTNAME"]).or_else(|| read_line("/proc/sys/kernel/hostname"))
            }),
            job_id: SCHEDULERS.iter().find_map(|one| one.job_id(environment)),
            user: first(&["SLURM_JOB_USER", "PBS_O_LOGNAME", "USER", "LOGNAME"])
                .or_else(owner_of_this_process),
        }
    }
}

impl Scheduler {
    /// An element of an array is written `id[index]`, as LSF and PBS write it.
    fn job_id(&self, environment: &Environment<'_>) -> Option<String> {
        environment.text(self.sign)?;
        let id = environment.text(self.job_id)?;
        // Outside an array, LSF sets the index to 0 and Grid Engine sets it to `undefined`.
        let index = (self.array_index.iter())
            .find_map(|name| environment.text(name)?.parse::<u64>().ok())
            .filter(|&index| index > 0 && !id.contains('['));
        Some(match index {
            Some(index) => format!("{id}[{index}]"),
            None => id,
        })
    }
}

fn read_line(path: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    Some(text.lines().next()?.trim().to_owned())
}

/// The name in `/etc/passwd`, or else the number. `getpwuid` could wait for a directory server.
fn owner_of_this_process() -> Option<String> {
    let uid = fs::metadata("/proc/self").ok()?.uid().to_string();
    let accounts = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let name = accounts.lines().find_map(|account| {
        let mut fields = account.split(':');
        let name = fields.next()?;
        (fields.nth(1)? == uid).then_some(name)
    });
    Some(name.map_or(uid, str::to_owned))
}
