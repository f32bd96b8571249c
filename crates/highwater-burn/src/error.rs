//! The error that a GPU reports late.

use std::fmt;

/// Work of a step that the GPU couldn't do, nearly always because it refused an allocation.
///
/// burn itself tells of it only when a tensor that depends on that work is read. If the step has
/// updated the weights, they hold the error too, and must be loaded again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepError(pub(crate) String);

impl fmt::Display for StepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for StepError {}
