//! Finds the batch: in the model's inputs, or else in the first tensor that meets a weight.

use super::blocks::{Blocks, kind_of};
use super::operand::{Basis, Growth, Operand};
use super::rules::{Call, Input};
use highwater::Kind;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const RECURRENT: [&str; 4] = ["lstm", "gru", "rnn_tanh", "rnn_relu"];

/// Which dimension of the model's inputs is the batch. Some models take the sequence first.
static DIM: AtomicUsize = AtomicUsize::new(0);

fn dim_of(input: &Operand) -> usize {
    DIM.load(Relaxed).min(input.shape.len().saturating_sub(1))
}

/// The batch size that the model's first input shows. A vector of real numbers is one sample's features.
pub(super) fn size_of(input: &Operand) -> Option<u64> {
    if input.shape.len() == 1 && input.dtype.contains('f') {
        return None;
    }
    input
        .shape
        .get(dim_of(input))
        .copied()
        .filter(|&size| size > 0)
}

/// Makes a model's input a source of the batch, if it has that size. Images may come several to a sample.
pub(super) fn add_input(blocks: &mut Blocks, input: Operand) {
    let Input { operand, growth } = blocks.read(input);
    let axis = blocks.sizes.axis(&operand.shape, dim_of(&operand));
    let is_plain = |run| run == 1 || (operand.shape.len() > 3);
    let axis = axis.filter(|axis| is_plain(axis.run) && operand.strides[axis.dim] > 0);
    if let Some(axis) = axis.filter(|_| !growth.is_sure()) {
        let (axes, basis) = (vec![axis], Basis::Flow);
        blocks.set(&operand, &Growth { axes, basis }, None);
    }
}

/// Of an operation's inputs, the data that it combines with a weight.
pub(super) fn data_beside_weight(inputs: &[Operand]) -> Option<&Operand> {
    let is_weight = |input: &Operand| kind_of(input.block) == Some(Kind::Parameters);
    let is_data = |input: &&Operand| kind_of(input.block).is_none() && input.shape.len() > 1;
    (inputs.iter().find(is_data)).filter(|_| inputs.iter().any(is_weight))
}

/// Attention and recurrent layers show which dimension they take for the batch. If that has the
/// size of the input's second one, while its first runs along their sequence, later passes use the second.
pub(super) fn check_dim(call: &Call, model_input: &[u64]) {
    let seen = || {
        let Input { operand, growth } = call.inputs.first().filter(|it| it.growth.is_sure())?;
        let batch = match call.name.as_str() {
            "scaled_dot_product_attention" if growth.axes[0].dim == 2 => operand.shape[0],
            name if RECURRENT.contains(&name) => *call.inputs.get(1)?.operand.shape.get(1)?,
            _ => return None,
        };
        Some(batch).filter(|&batch| batch != operand.shape[growth.axes[0].dim])
    };
    if seen().is_some_and(|batch| model_input.get(1) == Some(&batch)) {
        DIM.store(1, Relaxed);
    }
}
