//! One moment of a run, with the rows of its step.

use crate::breakdown::{ModelBytes, NamedBytes, Origin, OriginBytes};
use crate::exit::ExitReason;
use crate::location::Location;
use crate::macros::{is_false, records};
use crate::other_memory::Card;
use crate::rows::{PhasePeak, ScopeRow};
use std::collections::BTreeMap;

records! {
    /// One device's memory at one moment, such as the run's peak or a failure.
    pub struct Moment {
        /// Bytes in live tensors.
        pub allocated: u64,
        /// Whether the moment wasn't observed, so that `allocated` is only what a reading near it
        /// showed. It has no origins and no rows then.
        #[serde(skip_serializing_if = "is_false")]
        pub at_least: bool,
        /// The part of `allocated` that was model data.
        pub model: ModelBytes,
        /// The part of `model` that the user has named.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub named: Vec<NamedBytes>,
        /// The rest of `allocated`, by origin.
        pub origins: Option<OriginBytes>,
        /// Whether `origins` comes from readings at the phases' boundaries, and not from blocks.
        #[serde(skip_serializing_if = "is_false")]
        pub origins_estimated: bool,
        /// The largest blocks of non-model data, largest first.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub blocks: Vec<Block>,
        /// The step that was running, or `None` outside steps.
        pub step: Option<u64>,
        /// How many steps had begun before this step or moment. Outside steps, 0 means that the
        /// job was still loading.
        pub steps_before: u64,
        /// What was allocated when that step, or the time since the last step, began.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub start: Option<u64>,
        /// What was running.
        pub location: Location,
        /// The step's tags.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        pub tags: BTreeMap<String, String>,
        /// The phases of that step. Outside steps, those since the last step ended.
        pub phases: Vec<PhasePeak>,
        /// The scopes of the same stretch, in order of first use.
        pub scopes: Vec<ScopeRow>,
        /// For each phase, the memory that no scope covered.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub unscoped: Vec<ScopeRow>,
        /// How many rows were left out of `scopes`.
        pub scopes_omitted: u64,
    }

    /// One allocation.
    pub struct Block {
        /// Its size.
        pub bytes: u64,
        /// What was running when it was allocated.
        pub location: Location,
        /// Whether a step was running then.
        #[serde(skip_serializing_if = "is_false")]
        pub in_step: bool,
        /// The origin that it counts toward.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub origin: Option<Origin>,
        /// The user's code that allocated it: `path:line`, or a function's name if the program has
        /// no line tables.
        pub source: Option<String>,
        /// Its shape and dtype, such as `f32 [8, 512, 50257]`, if the adapter knows them.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub tensor: Option<String>,
        /// The operation that made it, such as `softmax`, if the adapter knows.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub operation: Option<String>,
    }

    /// An error or a panic, and how one device stood when it arose.
    pub struct Failure {
        /// `error`, `oom` or `panic`; or `killed`, when a reader has found the trainer dead.
        pub reason: ExitReason,
        /// When it came.
        pub at: f64,
        /// The first line of the error or panic. Others than the owner get only the error's type.
        pub message: Option<String>,
        /// The size of the allocation that was refused, if it is known.
        pub requested_bytes: Option<u64>,
        /// The user's code that asked for it, as in [`Block::source`].
        pub source: Option<String>,
        /// The device's memory, and the step up to the failure. The scopes that the failure came
        /// out of are marked as open.
        pub moment: Moment,
        /// The whole GPU at that moment, if it ran out of memory.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub card: Option<Card>,
        /// Set if the moment's rows, origins and blocks are older than its `allocated` and `model`,
        /// as after a kill: by at most this many seconds.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub details_age: Option<f64>,
    }
}
