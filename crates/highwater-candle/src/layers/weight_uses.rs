//! When the forward pass used each named weight, as far as the graph tells.

use crate::plan::came_from;
use crate::{counter, weight_names};
use candle_core::{Storage, Tensor};
use std::sync::Arc;

/// An operation that made a view of a weight, or read one.
pub(super) struct WeightUse {
    /// The number of the operation's result.
    pub(super) number: u64,
    pub(super) weight: Arc<str>,
}

/// What all views of one tensor have in common.
pub(super) fn storage_address(tensor: &Tensor) -> usize {
    std::ptr::from_ref::<Storage>(&tensor.storage_and_layout().0).addr()
}

/// The uses in the order in which they ran. `nodes` are in the order of candle's walk, which shows
/// only one use of a weight that has several.
pub(super) fn weight_uses(nodes: &[&Tensor]) -> Vec<WeightUse> {
    let names = weight_names::all();
    let newest = names.last_key_value().map_or(0, |(&number, _)| number);
    let mut uses = Vec::new();
    // The visited nodes whose parent is still to come, each with the weight that it is a view of.
    let mut waiting: Vec<(&Tensor, Option<&Arc<str>>)> = Vec::new();
    for &node in nodes {
        let number = counter::number(node.id());
        let mut viewed = (number <= newest).then(|| names.get(&number)).flatten();
        while let Some((child, weight)) = waiting.pop_if(|(child, _)| came_from(child, node)) {
            let Some(weight) = weight else { continue };
            if storage_address(child) == storage_address(node) {
                viewed = Some(weight);
            }
            let weight = Arc::clone(weight);
            uses.push(WeightUse { number, weight });
        }
        waiting.push((node, viewed));
    }
    uses.sort_unstable_by_key(|used| used.number);
    uses
}
