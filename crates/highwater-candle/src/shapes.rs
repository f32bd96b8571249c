//! Telling Highwater the shapes of a graph's largest tensors, so that it can describe large blocks.

use crate::device::bytes_of;
use candle_core::Tensor;
use highwater::adapter::describe_tensor;

/// How many different sizes are described for each backward pass.
const SIZES: usize = 8;

/// The dtype and the shape, such as `f32 [8, 512, 50257]`.
pub(crate) fn describe(tensor: &Tensor) -> String {
    format!("{} {:?}", tensor.dtype().as_str(), tensor.dims())
}

/// Describes the earliest tensor of each of the largest sizes. `nodes` are in the forward order.
pub(crate) fn describe_largest(nodes: &[&Tensor]) {
    let mut largest: [(u64, Option<&Tensor>); SIZES] = [(0, None); SIZES];
    for &node in nodes {
        let bytes = bytes_of(node);
        let is_new = bytes > largest[0].0 && largest.iter().all(|&(other, _)| other != bytes);
        // A broadcast view has no memory of its size.
        if is_new && node.is_contiguous() {
            largest[0] = (bytes, Some(node));
            largest.sort_unstable_by_key(|&(bytes, _)| bytes);
        }
    }
    for (bytes, node) in largest {
        if let Some(node) = node {
            describe_tensor(bytes, || describe(node));
        }
    }
}
