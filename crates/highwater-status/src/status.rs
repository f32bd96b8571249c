//! A trainer's whole state at one moment: `status.json`.

use crate::breakdown::{ModelBytes, NamedBytes, OriginBytes};
use crate::chunk::{ChunkEntry, ChunkStatus, ChunkTotal, TransitionCount};
use crate::device::DeviceId;
use crate::error::ReadError;
use crate::exit::{Exit, OutOfMemory};
use crate::finding::Finding;
use crate::format::{Format, drop_unknown_entries};
use crate::location::{Location, Phase};
use crate::macros::records;
use crate::moment::{Failure, Moment};
use crate::other_memory::{Card, Resident};
use crate::rows::{PhasePeak, ScopeRow};
use serde_json::Value;
use std::collections::BTreeMap;

const FORMAT: Format = Format {
    name: "highwater-status",
    version: 1,
};

records! {
    /// A trainer's whole state at one moment.
    ///
    /// Sizes are bytes, times are seconds since the Unix epoch, and what is unknown is `None`.
    ///
    /// ```
    /// use highwater_status::Status;
    ///
    /// let status = Status::from_json(br#"{"format":"highwater-status","version":1,"steps":7}"#)?;
    /// assert_eq!(status.steps, 7);
    /// assert_eq!(Status::from_json(&status.to_json())?, status);
    /// # Ok::<(), highwater_status::ReadError>(())
    /// ```
    pub struct Status {
        /// A short random id of this tracker, which also names its folder.
        pub trainer: String,
        /// The name of the job, which its ranks share.
        pub run: String,
        /// An id that the ranks of one launch share, if their launcher or their parent gave one. A
        /// parent without one gives its children its `trainer`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub launch: Option<String>,
        /// This trainer's rank in the job.
        pub rank: u32,
        /// Its rank on this node.
        pub local_rank: u32,
        /// The number of ranks in the job.
        pub world_size: u32,
        /// The executable's file name.
        pub program: String,
        /// The version of Highwater that it was built with.
        pub highwater_version: String,
        /// The host name.
        pub host: String,
        /// The process id, in the process's own namespace.
        pub pid: u32,
        /// The inode of that PID namespace. With `pid`, it tells which trainers share a process.
        pub pid_namespace: Option<u64>,
        /// What the trainer can see of its pod, job and user.
        pub workload: Workload,
        /// Whether an exporter inside the trainer serves it, so that others must not.
        pub embedded: bool,
        /// When the tracker was built.
        pub started_at: f64,
        /// When this status was taken.
        pub written_at: f64,
        /// When the last finished step ended.
        pub last_step_at: Option<f64>,
        /// When a step or a phase, or a scope inside one, last began or ended, to about a second.
        pub last_activity_at: Option<f64>,
        /// Finished steps. A failed step isn't finished.
        pub steps: u64,
        /// Steps that ended with an error or a panic.
        pub failed_steps: u64,
        /// The time that the finished steps took, in all.
        pub step_seconds: f64,
        /// The time that the last of them took.
        pub last_step_seconds: Option<f64>,
        /// What is running, if a step, phase or scope is open.
        pub running: Option<Location>,
        /// The measured devices, the main one first.
        pub devices: Vec<DeviceStatus>,
        /// What the process holds on the host, by the latest sample.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub resident: Option<Resident>,
        /// The highest sample of each of those figures.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub resident_peak: Option<Resident>,
        /// The last finished steps on the main device, oldest first.
        pub recent_steps: Vec<StepSummary>,
        /// Chunks, if any were ever reported.
        pub chunks: Option<ChunkStatus>,
        /// How often each kind of trouble has come up.
        pub problems: BTreeMap<String, u64>,
        /// How the job ended, once it has.
        pub exit: Option<Exit>,
    }

    /// What a trainer can see of its pod, job and user.
    pub struct Workload {
        /// The pod's Kubernetes namespace.
        pub namespace: Option<String>,
        /// The pod's name.
        pub pod: Option<String>,
        /// The scheduler's id for the job.
        pub job_id: Option<String>,
        /// The user who runs the job.
        pub user: Option<String>,
    }

    /// One device's memory. `allocated` and `model` come from one reading.
    pub struct DeviceStatus {
        /// Which device.
        pub device: DeviceId,
        /// A GPU's UUID, as NVML spells it.
        pub uuid: Option<String>,
        /// The name of the probe that measured it.
        pub probe: String,
        /// Whether that probe samples, and so can miss a peak.
        pub sampled: bool,
        /// Set if that probe sees peaks only in some steps. All peaks and rows, `last_step` and
        /// [`Status::recent_steps`] then cover those steps alone.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub observed: Option<Observed>,
        /// Whether that probe reads all that is in use on the device, other processes' memory
        /// included. See [`sees_whole_device`](Self::sees_whole_device).
        pub whole_device: Option<bool>,
        /// Whether the trainer seems to use an allocator that the probe can't see.
        pub blind: bool,
        /// Whether other trackers in the process measure this device too. Their memory then
        /// shows here as non-model data.
        pub shared: bool,
        /// Bytes in live tensors; `None` while the probe fails.
        pub allocated: Option<u64>,
        /// The part of `allocated` that is model data.
        pub model: ModelBytes,
        /// The part of `model` that the user has named.
        pub named: Vec<NamedBytes>,
        /// Bytes that the allocator holds, in no tensor.
        pub cached: Option<u64>,
        /// What this process could use on an empty device, or its cgroup's limit.
        pub capacity: Option<u64>,
        /// The highest `allocated` over at least the last two minutes.
        pub recent_peak: Option<u64>,
        /// The highest `allocated` ever.
        pub lifetime_peak: Option<u64>,
        /// What could still be allocated at the recent peak, given context and neighbours.
        pub headroom: Option<u64>,
        /// The whole GPU now. Once the job has ended: when this process held most of it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub card: Option<Card>,
        /// The last finished step.
        pub last_step: Option<LastStep>,
        /// Peaks of the phases in the last finished step, and of the last evaluation.
        pub phases: Vec<PhasePeak>,
        /// The highest peak of each phase in the whole run. `other` covers the time in no phase.
        pub lifetime_phases: Vec<PhasePeak>,
        /// Scopes of the last finished step, and the latest of those outside steps.
        pub scopes: Vec<ScopeRow>,
        /// For each of `phases`, the memory that no scope covered.
        pub unscoped: Vec<ScopeRow>,
        /// How many rows were left out of `scopes`.
        pub scopes_omitted: u64,
        /// Out-of-memory errors, also those that the trainer recovered from.
        pub ooms: u64,
        /// The last of them.
        pub last_oom: Option<OutOfMemory>,
        /// The moment of `lifetime_peak`.
        pub worst: Option<Moment>,
        /// The latest step or job that failed while this device was the one at fault, or the main
        /// one. The trainer may have recovered from it: compare with [`Status::exit`].
        pub failure: Option<Failure>,
        /// The present moment with the rows so far, while no step has finished or a step has been
        /// open for about a second. It tells what the trainer was doing if it is killed.
        pub in_progress: Option<Moment>,
        /// The batch size of one training pass, if the replay can tell.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub batch: Option<u64>,
        /// The largest batch that would fit on this device. It is 0 if none would.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub largest_batch: Option<u64>,
        /// What the trainer has worked out about this device's memory. The faults come first.
        pub findings: Vec<Finding>,
        /// Sentences for the reader that accuse nothing: that growth has levelled off, or how to
        /// get source lines.
        pub notes: Vec<String>,
    }

    /// What is known of a device whose peaks are seen only in some steps.
    pub struct Observed {
        /// Where the peaks are read, such as `kernel launches`.
        pub at: String,
        /// How many finished steps were observed.
        pub steps: u64,
        /// What was allocated when the last finished step ended, whether or not it was observed.
        pub step_end: Option<u64>,
        /// A step that wasn't observed, but is known to have held more than the lifetime peak.
        pub higher_step: Option<u64>,
        /// The least that it held.
        pub higher_bytes: Option<u64>,
    }

    /// One device's memory in the last finished step.
    pub struct LastStep {
        /// Its number, from 0.
        pub step: Option<u64>,
        /// The most that was allocated.
        pub peak: u64,
        /// The model data in `peak`. The rest of it was non-model data.
        pub peak_model: ModelBytes,
        /// That non-model data, by origin.
        pub peak_origins: Option<OriginBytes>,
        /// What was running at `peak`.
        pub peak_at: Location,
        /// The most non-model data, which may have come at another moment.
        pub non_model_peak: u64,
        /// What was allocated when the step ended.
        pub end: u64,
    }

    /// A finished step in brief.
    #[derive(Copy)]
    pub struct StepSummary {
        /// Its number, from 0. Failed steps take a number too.
        pub step: u64,
        /// How long it took.
        pub seconds: f64,
        /// The most that was allocated.
        pub peak: u64,
        /// The model data in `peak`.
        pub peak_model: u64,
        /// What was allocated when it ended.
        pub end: u64,
    }
}

impl Status {
    /// The most bytes that a reader takes from one status file.
    pub const MAX_BYTES: u64 = 8 << 20;

    /// Reads the contents of a status file. A device or a chunk with a name from a later release is
    /// left out.
    pub fn from_json(json: &[u8]) -> Result<Self, ReadError> {
        FORMAT.parse_or_prune(json, |status| {
            let main_device = |status: &Value| status.pointer("/devices/0/device").cloned();
            let main = main_device(status);
            drop_unknown_entries::<DeviceStatus>(status, "/devices");
            drop_unknown_entries::<ChunkTotal>(status, "/chunks/totals");
            drop_unknown_entries::<ChunkEntry>(status, "/chunks/map");
            drop_unknown_entries::<TransitionCount>(status, "/chunks/transitions");
            // The recent steps would otherwise pass for those of the next device.
            if main_device(status) != main {
                status["recent_steps"] = Value::Array(Vec::new());
            }
        })
    }

    /// The contents of a status file.
    pub fn to_json(&self) -> Vec<u8> {
        // Serializing to memory fails only on a map whose keys aren't strings.
        serde_json::to_vec(&FORMAT.tag(self)).unwrap_or_default()
    }

    /// The status of one device, if it is measured.
    pub fn device(&self, device: DeviceId) -> Option<&DeviceStatus> {
        self.devices.iter().find(|status| status.device == device)
    }
}

impl DeviceStatus {
    /// Allocated minus model data.
    pub fn non_model(&self) -> Option<u64> {
        Some(self.allocated?.saturating_sub(self.model.total()))
    }

    /// Whether `allocated` includes other processes' memory. In a file that doesn't say, a sampled
    /// GPU's does.
    pub fn sees_whole_device(&self) -> bool {
        (self.whole_device).unwrap_or(self.sampled && self.device != DeviceId::Cpu)
    }

    /// Capacity minus the lifetime peak. Where only some steps are observed, the allocator's
    /// reserve counts if it is larger, since it has held every step.
    pub fn margin(&self) -> Option<u64> {
        let reserved = (self.observed.as_ref().and(self.allocated).zip(self.cached))
            .map(|(allocated, cached)| allocated.saturating_add(cached));
        Some(
            self.capacity?
                .saturating_sub(self.lifetime_peak.max(reserved)?),
        )
    }

    /// The row of one scope in one phase.
    pub fn scope(&self, path: &str, phase: Phase) -> Option<&ScopeRow> {
        self.scopes
            .iter()
            .find(|row| row.scope == path && row.phase == phase)
    }
}
