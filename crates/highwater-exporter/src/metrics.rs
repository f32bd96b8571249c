//! Every metric's name, help and labels. A test checks docs/metrics.md against this table.

/// One family of series.
pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
    pub subject: Subject,
    /// The labels after those of its subject.
    pub labels: &'static [&'static str],
}

/// What a series is about, which gives it its first labels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    Node,
    Gpu,
    Trainer,
    Device,
}

impl Subject {
    pub fn labels(self) -> &'static [&'static str] {
        match self {
            Self::Node => &[],
            Self::Gpu => &["uuid"],
            Self::Trainer => &["run", "rank", "trainer"],
            Self::Device => &["run", "rank", "trainer", "device", "uuid"],
        }
    }
}

impl Metric {
    /// Counters are known by their names. All other metrics are gauges.
    pub fn is_counter(&self) -> bool {
        self.name.ends_with("_total")
    }
}

macro_rules! metrics {
    ($($id:ident = $name:literal, $subject:ident [$($label:ident),*] $help:literal;)*) => {
        $(pub const $id: Metric = Metric {
            name: concat!("highwater_", $name),
            help: $help,
            subject: Subject::$subject,
            labels: &[$(stringify!($label)),*],
        };)*

        pub const ALL: &[Metric] = &[$($id),*];
    };
}

metrics! {
    ALLOCATED = "allocated_bytes", Device []
        "Bytes in live tensors.";
    MODEL_DATA = "model_data_bytes", Device [kind]
        "Model data, from the same reading as the allocated bytes.";
    NAMED = "named_bytes", Device [name]
        "Memory that the program has named, such as a KV cache. It is part of the model data.";
    NON_MODEL_DATA = "non_model_data_bytes", Device []
        "Allocated minus model data: activations and temporaries.";
    CACHED = "cached_bytes", Device []
        "Bytes that the allocator holds, in no tensor.";
    GRAPH_POOL = "graph_pool_bytes", Device []
        "What CUDA graphs keep for the temporaries of a replay. It is part of the allocated bytes.";
    OUTSIDE_ALLOCATOR = "outside_allocator_bytes", Device []
        "What this process holds on the GPU outside its allocator: the context, NCCL's buffers and other libraries' memory.";
    CARD = "card_bytes", Device [part]
        "The whole GPU as this trainer sees it. Sums to the card, without the driver's reserve.";
    PROCESS_RESIDENT = "process_resident_bytes", Trainer [part]
        "What the process holds on the host. `pinned` is also part of `process` or of `mapped`.";
    CAPACITY = "capacity_bytes", Device []
        "What this process could use on an empty device, or its cgroup's limit.";
    RECENT_PEAK = "recent_peak_bytes", Device []
        "The most allocated over at least the last two minutes.";
    MARGIN = "margin_bytes", Device []
        "Capacity minus the lifetime peak.";
    HEADROOM = "headroom_bytes", Device []
        "What could still be allocated at the recent peak, given context and neighbours.";
    PROBE_INFO = "probe_info", Device [probe]
        "Always 1. Names the probe that measures the device.";
    PROBE_SAMPLED = "probe_sampled", Device []
        "1 if the probe samples, and so can miss a peak; 0 if it is exact.";
    PROBE_OBSERVED_STEP = "probe_observed_step", Device [at]
        "Only for a probe that sees peaks in some steps: the step that the gauges of the last step and of scopes are from. `at` tells where the peaks are read.";
    PROBE_BLIND = "probe_blind", Device []
        "1 if the trainer seems to use an allocator that the probe can't see.";

    LIFETIME_PEAK = "lifetime_peak_bytes", Device []
        "The most ever allocated.";
    LIFETIME_PEAK_BREAKDOWN = "lifetime_peak_breakdown_bytes", Device [kind]
        "What made up the lifetime peak. Sums to that peak.";
    LIFETIME_PEAK_ORIGIN = "lifetime_peak_origin_bytes", Device [origin]
        "The lifetime peak's non-model data, by when it was allocated.";
    LIFETIME_PEAK_INFO = "lifetime_peak_info", Device [scope, phase]
        "Always 1. Names what was running at the lifetime peak.";
    LIFETIME_PEAK_STEP = "lifetime_peak_step", Device []
        "The number of the step that made the lifetime peak. Absent if the peak was outside steps.";
    LIFETIME_PHASE_PEAK = "lifetime_phase_peak_bytes", Device [phase]
        "The most allocated in a phase, over the whole run.";

    STEP_PEAK = "step_peak_bytes", Device []
        "The most allocated in the last finished step.";
    STEP_PEAK_BREAKDOWN = "step_peak_breakdown_bytes", Device [kind]
        "What made up the peak of the last finished step. Sums to that peak.";
    STEP_PEAK_ORIGIN = "step_peak_origin_bytes", Device [origin]
        "The non-model data in the peak of the last finished step, by when it was allocated.";
    STEP_PEAK_INFO = "step_peak_info", Device [scope, phase]
        "Always 1. Names what was running at the peak of the last finished step.";
    NON_MODEL_DATA_PEAK = "non_model_data_peak_bytes", Device []
        "The most non-model data in the last finished step.";
    STEP_END = "step_end_bytes", Device []
        "Allocated at the end of the last finished step.";
    PHASE_PEAK = "phase_peak_bytes", Device [phase]
        "The most allocated in a phase of the last finished step.";

    FINDING = "finding_bytes", Device [kind, scope, phase]
        "The bytes that a finding accounts for. For a leak, all that has leaked so far.";
    LARGEST_BATCH = "largest_batch", Device []
        "The largest batch that would fit on the device, by a replay of the run's steps.";
    FAULT = "fault_bytes", Device [kind]
        "The bytes that the faults of one kind account for. Absent while there is none.";

    SCOPE_PEAK = "scope_peak_bytes", Device [scope, phase, depth]
        "The most allocated in a scope, its children included.";
    SCOPE_GROWTH = "scope_growth_bytes", Device [scope, phase, depth]
        "A scope's peak minus what was allocated at its start.";
    SCOPE_RETAINED = "scope_retained_bytes", Device [scope, phase, depth]
        "Allocated at a scope's end minus at its start. Negative if it frees memory.";
    SCOPE_OWN_GROWTH = "scope_own_growth_bytes", Device [scope, phase, depth]
        "A scope's growth apart from the scopes inside it. Absent if that is all of its growth.";
    SCOPE_OWN_RETAINED = "scope_own_retained_bytes", Device [scope, phase, depth]
        "What a scope retained apart from the scopes inside it. Absent if that is all that it retained.";
    SCOPES_OMITTED = "scopes_omitted", Device []
        "Scopes that have no series, because they matter less than those that do.";
    UNSCOPED_GROWTH = "unscoped_growth_bytes", Device [phase]
        "A phase's growth apart from the scopes inside it.";
    UNSCOPED_RETAINED = "unscoped_retained_bytes", Device [phase]
        "What a phase retained apart from the scopes inside it.";

    TRAINER_INFO = "trainer_info", Trainer [program, version]
        "Always 1, while the trainer lives. Names its program and its version of Highwater.";
    WORKLOAD_INFO = "workload_info", Trainer [workload_namespace, workload_pod, job_id, user]
        "Always 1. Names the trainer's pod, its scheduler's job and its user.";
    RUNNING_INFO = "running_info", Trainer [scope, phase]
        "Always 1, while a step, phase or scope is open. Names the scope only after 10 s in it.";
    WORLD_SIZE = "world_size", Trainer []
        "Ranks in the job.";
    STEPS = "steps_total", Trainer []
        "Finished steps. A failed step isn't finished.";
    FAILED_STEPS = "failed_steps_total", Trainer []
        "Steps that ended with an error or a panic.";
    STEP_SECONDS = "step_seconds_total", Trainer []
        "Time spent in finished steps.";
    LAST_STEP_DURATION = "last_step_duration_seconds", Trainer []
        "How long the last finished step took.";
    START_TIMESTAMP = "start_timestamp_seconds", Trainer []
        "When the tracker started.";
    LAST_STEP_TIMESTAMP = "last_step_timestamp_seconds", Trainer []
        "When the last finished step ended.";
    LAST_ACTIVITY_TIMESTAMP = "last_activity_timestamp_seconds", Trainer []
        "When training last began or ended a step, phase or scope. A thread that only polls doesn't count.";
    STATUS_TIMESTAMP = "status_timestamp_seconds", Trainer []
        "When the trainer took the status that these series come from.";
    PROBLEMS = "problems_total", Trainer [kind]
        "Trouble that Highwater met inside the trainer, and warned of.";

    OOM = "oom_total", Device []
        "Out-of-memory errors, also those that the trainer recovered from.";
    LAST_OOM_TIMESTAMP = "last_oom_timestamp_seconds", Device [scope, phase]
        "When and where the last out-of-memory error came.";
    LAST_OOM_REQUESTED = "last_oom_requested_bytes", Device []
        "The size of the allocation that was refused in the last out-of-memory error.";
    EXIT_TIMESTAMP = "trainer_exit_timestamp_seconds", Trainer [reason, scope, phase]
        "When, why and where a trainer ended. Kept for 15 minutes. A kill has the time at which the trainer was last known to live.";
    EXIT_CODE = "trainer_exit_code", Trainer []
        "The exit status of a trainer that ended by calling exit.";
    EXIT_ALLOCATED = "trainer_exit_allocated_bytes", Device []
        "The last reading of a trainer that has ended.";

    CHUNKS = "chunks", Trainer [group, state, place]
        "Number of chunks.";
    CHUNK_BYTES = "chunk_bytes", Trainer [group, state, place]
        "Bytes of chunks, with padding.";
    CHUNK_USED = "chunk_used_bytes", Trainer [group, state, place]
        "Bytes of chunks, without padding.";
    CHUNK_MOVED = "chunk_moved_bytes_total", Trainer [direction]
        "Bytes of chunks moved between host and device.";
    CHUNK_MOVE_SECONDS = "chunk_move_seconds_total", Trainer [direction]
        "Host time spent moving chunks. An asynchronous copy counts only the time to queue it.";
    TRANSITIONS = "tensor_transitions_total", Trainer [from, to]
        "Changes of a chunked tensor's state.";
    TRANSITIONS_REJECTED = "tensor_transitions_rejected_total", Trainer [from, to]
        "Changes of a chunked tensor's state that were asked for and refused.";

    GPU_UP = "gpu_up", Gpu []
        "1 if the GPU answers NVML, else 0.";
    GPU_INFO = "gpu_info", Gpu [index, name, driver]
        "Always 1. Names the GPU or MIG instance, and the driver's version.";
    GPU_CAPACITY = "gpu_memory_capacity_bytes", Gpu []
        "All of the GPU's memory: used plus free plus reserved.";
    GPU_USED = "gpu_memory_used_bytes", Gpu []
        "GPU memory that processes use.";
    GPU_FREE = "gpu_memory_free_bytes", Gpu []
        "GPU memory that is free.";
    GPU_RESERVED = "gpu_memory_reserved_bytes", Gpu []
        "GPU memory that the driver and firmware keep.";
    GPU_RECENT_PEAK = "gpu_memory_recent_peak_bytes", Gpu []
        "The most GPU memory in use over the last two minutes, sampled once a second.";
    GPU_BREAKDOWN = "gpu_memory_breakdown_bytes", Gpu [part]
        "What the GPU's memory holds. Sums to its capacity.";
    GPU_PROCESS_MEMORY = "gpu_process_memory_bytes", Gpu [pid, command]
        "GPU memory of one compute process, as NVML reports it.";
    NVML_PAUSED = "nvml_paused", Node []
        "Only while an operator has paused NVML: 1 once it is closed, 0 while a call keeps it open.";

    COLLECTOR_SUCCESS = "scrape_collector_success", Node [collector]
        "1 if the collector could read all of its sources, else 0.";
    COLLECTOR_DURATION = "scrape_collector_duration_seconds", Node [collector]
        "How long the collector took in this scrape.";
    FILES_SKIPPED = "status_files_skipped", Node [reason]
        "Status directories, and entries of them, that this scrape left out.";
    BUILD_INFO = "build_info", Node [version]
        "Always 1. Names the exporter's version.";
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(metric: &Metric) -> String {
        let kind = if metric.is_counter() {
            "counter"
        } else {
            "gauge"
        };
        let subject = match metric.subject {
            Subject::Node => None,
            Subject::Gpu => Some("`uuid`"),
            Subject::Trainer => Some("*trainer*"),
            Subject::Device => Some("*device*"),
        };
        let own = metric.labels.iter().map(|label| format!("`{label}`"));
        let labels: Vec<String> = subject.map(String::from).into_iter().chain(own).collect();
        let (name, labels, help) = (metric.name, labels.join(", "), metric.help);
        format!("| `{name}` | {kind} | {labels} | {help} |")
    }

    #[test]
    fn the_reference_page_lists_exactly_these_metrics() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/metrics.md");
        let page = std::fs::read_to_string(path).unwrap();
        let listed: Vec<&str> = page
            .lines()
            .filter(|line| line.starts_with("| `highwater_"))
            .collect();
        let expected: Vec<String> = ALL.iter().map(row).collect();
        assert!(
            listed == expected,
            "the rows should be:\n{}",
            expected.join("\n")
        );
    }

    #[test]
    fn the_golden_scrape_has_every_metric() {
        let golden = include_str!("../tests/binary/golden/metrics.txt");
        // A scrape during a pause has no GPU series, so this one has a test of its own.
        for metric in ALL.iter().filter(|metric| metric.name != NVML_PAUSED.name) {
            let series = format!("\n{}{{", metric.name);
            assert!(golden.contains(&series), "{} is missing", metric.name);
        }
    }
}
