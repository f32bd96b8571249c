//! Frozen weights whose gradients are freed at once.
//!
//! candle removes a gradient from its store only when it passes the gradient on to an operation.
//! So the weight is made the result of an operation, which takes the gradient and drops it.

use crate::graft::graft;
use candle_core::{DType, Result, Tensor, Var};

/// A copy of `weight` whose gradient no `GradStore` keeps.
pub(crate) fn discard_gradient(weight: &Tensor) -> Result<Tensor> {
    if !weight.dtype().is_float() {
        return Ok(weight.detach());
    }
    // candle takes a tensor into the graph only if it comes from a variable.
    let anchor = Var::zeros((), DType::U8, weight.device())?;
    graft(weight, [&anchor, &anchor], |_, _| Ok((None, None)))
}

/// Whether `node` is the variable that a frozen weight comes from: a single `u8`, which nobody trains.
pub(crate) fn is_anchor(node: &Tensor) -> bool {
    node.is_variable() && node.dtype() == DType::U8 && node.rank() == 0
}
