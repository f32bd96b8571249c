//! Scopes for a model that has none: from its `tracing` spans, or from its graph. Both take their
//! names from the weights.

pub(crate) mod inferred;
pub(crate) mod path;
pub(crate) mod span_model;
pub(crate) mod spans;
mod weight_uses;
