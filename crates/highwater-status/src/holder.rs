//! What keeps memory alive.

use crate::breakdown::{Kind, Origin};
use crate::location::Location;
use crate::macros::{named_enum, records};

named_enum! {
    /// What a holder holds.
    Held {
        /// Weights that were loaded from a file.
        Checkpoint = "checkpoint",
        /// The models that are in use. They are listed so that an ensemble isn't taken for a leak.
        ModelsInUse = "models_in_use",
        /// Models or optimizers that another has replaced.
        OldModels = "old_models",
        /// An exception, whose traceback keeps the variables of the calls that failed.
        Traceback = "traceback",
        /// Any other tensors or objects.
        #[default]
        #[serde(other)]
        Data = "data",
    }
}

named_enum! {
    /// What sort of thing a holder is.
    Keeper {
        /// A function's cache, which keeps its arguments and results.
        Cache = "cache",
        /// A cycle of references that nothing else leads to. Its path names one link of it.
        Cycle = "cycle",
        /// `itertools.cycle`, which keeps all that it has yielded.
        EndlessIterator = "endless_iterator",
        /// The hooks of a module or a tensor.
        Hooks = "hooks",
        /// A metric, which keeps what it is given until it is reset.
        Metric = "metric",
        /// Any other variable or collection.
        #[default]
        #[serde(other)]
        Variable = "variable",
    }
}

records! {
    /// A variable that keeps memory alive.
    pub struct Holder {
        /// The way to it in the code's own names, such as `self.cache[…]`. It shows no key and no
        /// value. It is absent where a language can't tell names.
        pub path: Option<String>,
        /// The user's code that stores into it, as `path:line`.
        pub source: Option<String>,
    }

    /// What one holder kept on one device, at the search that found most.
    ///
    /// A search samples large collections and stops at a time limit, so the sizes are estimates.
    pub struct Holding {
        /// The variable.
        pub holder: Holder,
        /// What it is.
        pub keeper: Keeper,
        /// What it holds.
        pub held: Held,
        /// How many steps had ended before the search.
        pub step: u64,
        /// Its length, if it is a collection.
        pub items: Option<u64>,
        /// The length at which that collection stops growing.
        pub limit: Option<u64>,
        /// About how many steps' autograd graphs it keeps.
        pub graphs: u64,
        /// The bytes of its blocks.
        pub bytes: u64,
        /// The part of `bytes` that only autograd graphs keep.
        pub in_graphs: u64,
        /// The part of `bytes` that its own tensors cover. The rest is in graphs or around slices.
        pub needed: u64,
        /// The bytes of its arrays and other objects, which are in no block.
        pub object_bytes: u64,
        /// How fast those have grown since the search before.
        pub objects_per_step: u64,
        /// All of the device's weights, gradients and optimizer state at the search.
        pub all_models: u64,
        /// Where most of its blocks come from, largest first.
        pub parts: Vec<HeldPart>,
    }

    /// The blocks of a [`Holding`] that have the same history.
    pub struct HeldPart {
        /// The scope and phase that allocated them.
        pub location: Location,
        /// Whether they were allocated inside steps.
        pub in_step: bool,
        /// When they were allocated, as seen from the search.
        pub origin: Origin,
        /// Their kind, if they are model data.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub kind: Option<Kind>,
        /// Their bytes.
        pub bytes: u64,
        /// How many of them the search has seen.
        pub blocks: u64,
    }
}

impl Holder {
    /// Whether both are one variable. A search from inside a method finds `self.losses`, and a later
    /// one `trainer.losses`. The line may be found only later.
    pub fn is_same(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|it| Some(it.path.as_ref()?.rsplit('.').next()));
        let has_same_line = self.source == other.source && (own.is_none() || self.source.is_some());
        own == others && (has_same_line || own.is_some() && self.path == other.path)
    }
}

impl Held {
    /// Whether the holder's model data counts. Any other holder only passes by it.
    pub fn is_of_models(self) -> bool {
        matches!(self, Self::ModelsInUse | Self::OldModels)
    }
}
