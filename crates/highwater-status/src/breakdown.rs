//! The parts of allocated memory: model data by kind, and non-model data by origin.

use crate::macros::{bytes_by, named_enum, records};

named_enum! {
    /// A kind of model data.
    Kind {
        /// Weights, frozen or not.
        Parameters = "parameters",
        /// The parameters' gradients.
        Gradients = "gradients",
        /// Optimizer state, such as Adam's moments.
        Optimizer = "optimizer",
        /// Any other model data.
        #[default]
        #[serde(other)]
        Other = "other",
    }
}

bytes_by! {
    /// Bytes of model data, indexed by [`Kind`].
    ///
    /// ```
    /// use highwater_status::{Kind, ModelBytes};
    ///
    /// let mut model = ModelBytes::default();
    /// model[Kind::Parameters] = 400;
    /// model[Kind::Optimizer] = 800;
    /// assert_eq!(model.total(), 1200);
    /// ```
    ModelBytes[Kind]
}

impl ModelBytes {
    /// These bytes, with the last kinds cut until the total is at most `limit`.
    #[inline]
    #[must_use]
    pub fn capped(mut self, mut limit: u64) -> Self {
        for &kind in Kind::ALL {
            self[kind] = self[kind].min(limit);
            limit -= self[kind];
        }
        self
    }
}

named_enum! {
    /// When a block of non-model data was allocated.
    Origin {
        /// Before the first step: usually untracked weights, buffers or a data set.
        Setup = "setup",
        /// In this step's forward pass: usually activations.
        Forward = "forward",
        /// In this step's backward pass: usually the gradients of activations.
        Backward = "backward",
        /// In this step's update: usually the optimizer's temporaries.
        Optimizer = "optimizer",
        /// In evaluation, since this step or the last one began.
        Eval = "eval",
        /// In no phase, since this step or the last one began.
        Other = "other",
        /// In or between earlier steps: usually a cache or a leak.
        Earlier = "earlier",
        /// In blocks that are too small to list, or by an allocator that reports no blocks.
        #[default]
        #[serde(other)]
        Unknown = "unknown",
    }
}

bytes_by! {
    /// Bytes of non-model data, indexed by [`Origin`].
    OriginBytes[Origin]
}

records! {
    /// Memory that the user has named, such as a KV cache. It is part of [`Kind::Other`].
    pub struct NamedBytes {
        /// The user's name for it.
        pub name: String,
        /// Its size.
        pub bytes: u64,
    }
}
