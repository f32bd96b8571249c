//! Places in a trainer's work.

use crate::macros::{named_enum, records};

named_enum! {
    /// A part of a training step.
    Phase {
        /// The forward pass.
        Forward = "forward",
        /// The backward pass.
        Backward = "backward",
        /// The optimizer's update.
        Optimizer = "optimizer",
        /// Evaluation, inside or between steps.
        Eval = "eval",
        /// Everything else.
        #[default]
        #[serde(other)]
        Other = "other",
    }
}

records! {
    /// A place in a trainer's work.
    pub struct Location {
        /// The innermost scope's path, or empty outside all scopes.
        pub scope: String,
        /// The class of the layer, such as `GELU`, if its name is only a number.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub class: Option<String>,
        /// The phase.
        pub phase: Phase,
    }
}
