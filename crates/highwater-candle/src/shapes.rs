//! Tells Highwater the shapes of a step's tensors, and which of them grow with the batch.
//!
//! A graph shows neither its inputs nor its operations. So the batch size is the first dimension
//! that most nodes share, and a node grows unless it is made of weights alone.

use crate::allocation::Allocation;
use crate::plan::came_from;
use crate::setup_graphs;
use candle_core::{Tensor, TensorId};
use highwater::adapter::{self, Description};
use std::any::TypeId;
use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Plain,
    /// The step is described, and no scope has returned a tensor in it yet.
    Begun,
    Described,
}

thread_local! {
    static STEP: Cell<Step> = const { Cell::new(Step::Plain) };
}

/// The dtype and the shape, such as `f32 [8, 512, 50257]`.
pub(crate) fn describe(tensor: &Tensor) -> String {
    format!("{} {:?}", tensor.dtype().as_str(), tensor.dims())
}

pub(crate) fn begin_step() {
    let is_described = adapter::is_described();
    STEP.set(if is_described {
        setup_graphs::begin_step();
        Step::Begun
    } else {
        Step::Plain
    });
    adapter::note_likely_batch(None);
}

pub(crate) fn end_step() {
    STEP.set(Step::Plain);
}

/// Describes what a scope returns, if that is a tensor. A step that fails going forward leaves no
/// graph, so these are all that tells its shapes.
#[inline]
pub(crate) fn describe_output<T>(output: &T) {
    if typeid::of::<T>() != TypeId::of::<Tensor>() || STEP.get() == Step::Plain {
        return;
    }
    #[allow(unsafe_code)]
    // SAFETY: `T` is `Tensor` but for lifetimes, and `Tensor` has none.
    let output = unsafe { &*std::ptr::from_ref(output).cast::<Tensor>() };
    if output.rank() >= 2 && STEP.replace(Step::Described) == Step::Begun {
        adapter::note_likely_batch(Some(output.dims()[0] as u64));
    }
    describe_block(output, None);
}

/// Tells the graph's batch size, and in a described step its blocks. `nodes` are in the order of
/// candle's walk, and `is_weight` sees each of them in that order.
pub(crate) fn describe_graph(nodes: &[&Tensor], is_weight: impl FnMut(&Tensor) -> bool) {
    adapter::note_trained_batch(|| batch_size(nodes).map(|size| size as u64));
    if STEP.get() == Step::Plain {
        return;
    }
    let fixed = made_of_weights(nodes, is_weight);
    setup_graphs::check(nodes.iter().copied().filter(|it| !fixed.contains(&it.id())));
    let pairs = pairs_of_samples(nodes, &fixed);
    // A block keeps its last description, and a view comes after the node that it is a view of.
    for &node in nodes.iter().rev() {
        let is_growing = !fixed.contains(&node.id());
        let power = u8::from(is_growing) + u8::from(pairs.contains(&node.id()));
        describe_block(node, Some(power));
    }
}

fn describe_block(tensor: &Tensor, batch_power: Option<u8>) {
    let bytes = crate::device::bytes_of(tensor);
    let whole = Allocation::of(tensor).filter(|whole| whole.bytes == bytes);
    if let Some(block) = whole.and_then(Allocation::block) {
        let shape = tensor.dims().iter().map(|&size| size as u64);
        let description = Description::tensor(None, shape, tensor.dtype().as_str());
        block.describe(description.batch_power(batch_power));
    }
}

/// The smallest first dimension that many nodes have, if nearly all others are multiples of it.
fn batch_size(nodes: &[&Tensor]) -> Option<usize> {
    let mut counts = BTreeMap::<usize, usize>::new();
    // Views of weights are transposed or broadcast.
    for node in nodes {
        if node.rank() >= 2 && !node.is_variable() && node.is_contiguous() {
            *counts.entry(node.dims()[0]).or_default() += 1;
        }
    }
    let all: usize = counts.values().sum();
    // A weight that is reshaped to be broadcast, as a convolution's bias is, begins with a 1.
    let ones = counts.remove(&1).unwrap_or(0);
    if 2 * ones > all {
        return Some(1);
    }
    let (&size, _) = counts
        .iter()
        .find(|(_, count)| 10 * **count >= all - ones)?;
    let multiples = counts
        .iter()
        .filter(|(other, _)| other.is_multiple_of(size));
    (4 * multiples.map(|(_, count)| count).sum::<usize>() >= 3 * (all - ones)).then_some(size)
}

/// The weights, their views and casts, and what is computed from nothing else.
fn made_of_weights(
    nodes: &[&Tensor],
    mut is_weight: impl FnMut(&Tensor) -> bool,
) -> HashSet<TensorId> {
    let mut fixed = HashSet::new();
    // The nodes whose user is still to come. The walk shows an operand only with its first user.
    let mut waiting: Vec<&Tensor> = Vec::new();
    for &node in nodes {
        let operands = std::iter::from_fn(|| waiting.pop_if(|it| came_from(it, node)));
        let operands: Vec<_> = operands.collect();
        let is_fixed = |it: &&Tensor| fixed.contains(&it.id());
        let has_no_data = || node.sorted_nodes().iter().skip(1).all(is_fixed);
        let is_fixed = is_weight(node)
            || operands.iter().all(is_fixed)
                && match operands[..] {
                    [] => false,
                    [only] if Allocation::of(only) == Allocation::of(node) => true,
                    // A product with the data has a weight's size by chance, and takes it transposed.
                    [only] => {
                        only.dims() == node.dims()
                            && (only.dtype() != node.dtype()
                                || only.is_contiguous() && has_no_data())
                    }
                    _ => true,
                };
        fixed.extend(is_fixed.then(|| node.id()));
        waiting.push(node);
    }
    fixed
}

/// The nodes that have a value for each pair of samples, as a contrastive loss does.
fn pairs_of_samples(nodes: &[&Tensor], fixed: &HashSet<TensorId>) -> HashSet<TensorId> {
    let Some(batch) = batch_size(nodes) else {
        return HashSet::new();
    };
    // If a layer is as wide as the batch, only a transposed activation tells the two apart.
    let is_width = |node: &&Tensor| node.is_variable() && node.dims().contains(&batch);
    let is_transposed = |node: &Tensor| {
        matches!((node.dims(), node.stride()), (&[_, samples], &[1, width]) if samples == batch && width > 1)
            && !fixed.contains(&node.id())
    };
    let is_ambiguous = nodes.iter().any(is_width);
    let later = nodes
        .iter()
        .skip_while(|node| is_ambiguous && !is_transposed(node));
    let squares = later.filter(|node| node.dims() == [batch, batch] && !fixed.contains(&node.id()));
    squares.map(|node| node.id()).collect()
}
