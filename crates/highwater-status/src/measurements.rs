//! What a trainer has measured on one device over its whole run. The findings are worked out from
//! these values, by the trainer and by readers alike.

use crate::breakdown::{ModelBytes, OriginBytes};
use crate::exit::ExitReason;
use crate::facts::Facts;
use crate::holder::Holding;
use crate::location::{Location, Phase};
use crate::macros::{named_enum, records};
use crate::moment::{Block, Moment};
use crate::other_memory::{Card, Curve};
use crate::pile::Pile;
use crate::rows::{PhasePeak, ScopeRow};
use crate::status::LastStep;
use crate::trend::Trend;
use std::collections::BTreeMap;

named_enum! {
    /// A training framework, whose functions the cures then mention.
    Framework {
        /// candle, through `highwater-candle`.
        Candle = "candle",
        /// PyTorch in Python.
        PyTorch = "pytorch",
        /// libtorch in Rust.
        Tch = "tch",
        /// burn.
        Burn = "burn",
        /// Any other framework. Cures use neutral words.
        #[default]
        #[serde(other)]
        Other = "other",
    }
}

records! {
    /// One device's figures over the whole run. Unlike a status's, its moments have every row.
    pub struct Measurements {
        /// The trainer's framework.
        pub framework: Framework,
        /// What the loop already does.
        pub facts: Facts,
        /// What keeps the memory of earlier steps alive.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub holders: Vec<Holding>,
        /// Whether the job had ended.
        pub has_ended: bool,
        /// Whether the file had no room for the smallest rows and sites.
        pub is_shortened: bool,
        /// Whether the probe reads much more than the trainer's tensors, as resident memory does.
        pub is_coarse: bool,
        /// Whether the probe reads a CUDA memory pool, which has no limit of its own.
        pub is_pool: bool,
        /// What the allocator could hold, beside the rest of this process and all other processes.
        pub room: Option<u64>,
        /// What the process holds on a GPU outside its allocator.
        pub outside_allocator: Option<u64>,
        /// The run's peak.
        pub peak: u64,
        /// The highest peak outside steps, up to the start of the latest step.
        pub peak_outside_steps: u64,
        /// The number of the last finished step.
        pub last_finished_step: Option<u64>,
        /// The last finished step whose peak is known.
        pub last_step: Option<LastStep>,
        /// The peaks of its phases, and of the last evaluation.
        pub last_phases: Vec<PhasePeak>,
        /// For each of those, the memory that no scope covered.
        pub last_unscoped: Vec<ScopeRow>,
        /// The moment of `peak`.
        pub worst: Option<Moment>,
        /// The latest failure.
        pub failure: Option<FailedMoment>,
        /// For each phase, its visit with the highest peak. `other` covers the time in no phase.
        pub phases: BTreeMap<Phase, PhaseVisit>,
        /// Like `phases`, but without the first step, in which libraries allocate workspaces.
        pub later_phases: BTreeMap<Phase, PhaseVisit>,
        /// A random sample of the finished steps whose peaks are known.
        pub step_peaks: Vec<StepPeak>,
        /// Set if the probe sees peaks only in some steps.
        pub forward_ends: Option<ForwardEnds>,
        /// `None` until a step has ended.
        pub baseline: Option<Baseline>,
        /// The sites whose blocks have outlived steps, with the one that has held most first.
        pub sites: Vec<GrowingSite>,
        /// The non-model data that was alive when the first step began, largest first.
        pub setup_sources: Vec<SourceBytes>,
        /// In Rust, the lines behind the largest pile of each origin.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub piles: Vec<Pile>,
        /// The weights that optimizers hold.
        pub weights: Weights,
        /// The memory that no tensor accounts for. If the host isn't measured, the main device has
        /// its curves.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub curves: Vec<Curve>,
    }

    /// How a device stood when a step or the job failed.
    pub struct FailedMoment {
        /// `error`, `oom` or `panic`.
        pub reason: ExitReason,
        /// The device's memory, and the step up to the failure.
        pub moment: Moment,
        /// The allocation that was refused, if its size is known.
        pub request: Option<Block>,
        /// What the allocator held, live or cached.
        pub reserved: Option<u64>,
        /// What the process could use on the empty device.
        pub capacity: Option<u64>,
        /// What nobody held.
        pub free: Option<u64>,
        /// The whole GPU.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub card: Option<Card>,
    }

    /// One visit of a phase.
    pub struct PhaseVisit {
        /// The most that was allocated.
        pub peak: u64,
        /// The model data in `peak`.
        pub model: ModelBytes,
        /// The rest of `peak`, by origin.
        pub at_peak: OriginBytes,
        /// The non-model data at the visit's end, by origin.
        pub at_end: OriginBytes,
        /// Whether the origins come from readings at the phases' boundaries, and not from blocks.
        pub origins_estimated: bool,
        /// How many blocks were alive at `peak` that this phase had allocated since the last step.
        pub blocks: u64,
    }

    /// How high one step went.
    #[derive(Copy)]
    pub struct StepPeak {
        /// Its number, from 0.
        pub step: u64,
        /// The most that was seen in it.
        pub peak: u64,
        /// What was allocated at its start or at its end, whichever is more.
        pub base: u64,
    }

    /// What was allocated when each step's backward pass began. That is no peak, but it is read in
    /// the same way in every step, so steps can be compared by it.
    pub struct ForwardEnds {
        /// A random sample of all steps.
        pub sample: Vec<StepPeak>,
        /// The highest of all steps.
        pub highest: Option<StepPeak>,
        /// The tags of that step.
        pub tags: BTreeMap<String, String>,
    }

    /// The device's memory at the end of each step, failed ones included.
    pub struct Baseline {
        /// The step of the last sample.
        pub step: u64,
        /// The non-model data.
        pub all: Trend,
        /// The same, without the listed blocks that were allocated since the step before.
        pub old: Trend,
        /// The part of the last sample that is from before the first step.
        pub setup: u64,
        /// The weights.
        pub parameters: Trend,
        /// The weights, their gradients and the optimizer's state.
        pub models: Trend,
    }

    /// How the blocks that one scope and phase allocate develop from step to step.
    pub struct GrowingSite {
        /// The scope and phase.
        pub location: Location,
        /// Whether the blocks are allocated inside steps.
        pub in_step: bool,
        /// Where the program opens the scope.
        pub scope_source: Option<String>,
        /// The bytes of its blocks that are alive when a step ends.
        pub bytes: Trend,
        /// The part of `bytes` that was alive at the end of the step before, too.
        pub old_bytes: Trend,
        /// The number of those blocks.
        pub old_blocks: Trend,
        /// By how much that number has last risen in one step.
        pub blocks_per_rise: u64,
        /// The most bytes of old blocks that the garbage collector has freed in one step.
        pub garbage: u64,
        /// Whether the site usually frees its blocks before it allocates larger ones.
        pub is_refilled: bool,
        /// The code that allocated its live blocks.
        pub sources: Vec<SourceBytes>,
    }

    /// The live blocks that one piece of the user's code has allocated.
    pub struct SourceBytes {
        /// As [`Block::source`]. `None` stands for all blocks whose code isn't known.
        pub source: Option<String>,
        /// Their bytes.
        pub bytes: u64,
        /// The part of `bytes` in blocks that had outlived a whole step, without the largest one.
        /// A single block that stays adds nothing here, and a leak adds nearly all of its bytes.
        pub piled_up: u64,
    }

    /// The weights that optimizers hold on one device.
    pub struct Weights {
        /// How many they are.
        pub count: u64,
        /// How many of them have never had a gradient.
        pub without_gradient: u64,
        /// The bytes of those.
        pub bytes_without_gradient: u64,
        /// The names of the first few of those.
        pub examples: Vec<String>,
    }
}

impl Framework {
    /// Whether it runs on libtorch, and so has that library's autograd and allocator.
    pub fn is_libtorch(self) -> bool {
        matches!(self, Self::PyTorch | Self::Tch)
    }
}

impl Measurements {
    /// Whether the job has made an optimizer, or has run a backward pass.
    pub fn means_to_train(&self) -> bool {
        self.phases.contains_key(&Phase::Backward) || !self.facts.optimizers.is_empty()
    }

    /// Whether the device ran out of memory, and no step has finished since.
    pub fn ran_out(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| {
            failure.reason == ExitReason::OutOfMemory
                && self.last_finished_step < Some(failure.moment.steps_before)
        })
    }
}
