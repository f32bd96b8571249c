//! What a trainer has worked out about its memory.

use crate::holder::Holder;
use crate::location::Phase;
use crate::macros::{named_enum, records};
use crate::other_memory::Memory;

named_enum! {
    /// The rule behind a [`Finding`].
    FindingKind {
        /// Blocks outlive their step, and their sum keeps rising.
        Leak = "leak",
        /// A graph outlives the last backward pass of its step, or no backward pass uses it.
        GraphKept = "graph_kept",
        /// An evaluation gathers the outputs of its batches.
        ResultsKept = "results_kept",
        /// A model is set to checkpoint, but its eval mode turns that off.
        CheckpointingOff = "checkpointing_off",
        /// The forward pass's blocks make most of the peak.
        Activations = "activations",
        /// The optimizer's own blocks make the peak.
        OptimizerTemporaries = "optimizer_temporaries",
        /// The backward pass leaves blocks that are no trained weight's gradient.
        UnusedGradients = "unused_gradients",
        /// DDP's buckets hold a second copy of the gradients.
        GradientCopies = "gradient_copies",
        /// One block is a tenth of the peak or more, or the copies of the logits are a fifth.
        LargeBlock = "large_block",
        /// One step peaks far above the usual.
        OutlierStep = "outlier_step",
        /// Much memory from before the first step stays, and nobody tracks it.
        UntrackedWeights = "untracked_weights",
        /// The optimizer holds weights that get no gradient.
        NoGradient = "no_gradient",
        /// The job ran out because its batch is too large.
        Batch = "batch",
        /// The job ran out because its weights, gradients and optimizer state are too large.
        ModelData = "model_data",
        /// At a refusal, the allocator's cache held the room that was needed.
        Cache = "cache",
        /// At a refusal, another process held the room that was needed.
        Neighbour = "neighbour",
        /// At a refusal, this process held the room that was needed outside its allocator.
        OutsideAllocator = "outside_allocator",
        /// A rule from a later release.
        #[default]
        #[serde(other)]
        Other = "other",
    }
}

named_enum! {
    /// Whether a [`Finding`] calls for a change.
    Level {
        /// Something that the program's author would call a bug.
        Fault = "fault",
        /// A way to need less memory.
        #[default]
        #[serde(other)]
        Option = "option",
    }
}

records! {
    /// A cause of memory use, with its place and its cure.
    pub struct Finding {
        /// The rule that found it.
        pub kind: FindingKind,
        /// Whether it is a fault or an option. Earlier releases stored none, so a reader of files
        /// calls [`level()`](Self::level()).
        pub level: Level,
        /// What keeps the memory alive.
        pub holder: Option<Holder>,
        /// The bytes that it accounts for. For a leak, all that has leaked so far.
        pub bytes: u64,
        /// The phase in which the memory was allocated.
        pub phase: Option<Phase>,
        /// The scope in which it was allocated. A `*` stands for any number, as in `blocks.*.attn`.
        pub scope: Option<String>,
        /// The user's code that allocated it: `path:line`, or a function's name if the program has
        /// no line tables.
        pub source: Option<String>,
        /// What was found, in whole sentences.
        pub text: String,
        /// What to change, in whole sentences.
        pub cure: String,
        /// How much lower the run's peak would be with the cure, if that can be told.
        pub saving: Option<u64>,
        /// How fast a leak grows.
        pub bytes_per_step: Option<u64>,
        /// Which memory leaks. Where a leak doesn't say, it is that of tensors.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub memory: Option<Memory>,
    }
}

impl Finding {
    /// Its level. Some kinds are faults whatever a file says.
    pub fn level(&self) -> Level {
        use FindingKind::*;
        match self.kind {
            Leak | Cache | Neighbour | OutsideAllocator => Level::Fault,
            _ => self.level,
        }
    }
}
