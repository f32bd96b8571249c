//! The backward pass, cut into runs of operations that belong to one scope call.

use candle_core::Tensor;
use highwater::adapter::CallId;
use std::ops::Range;

/// Consecutive operations that one call of a scope owns.
pub(crate) struct Run {
    pub(crate) owner: Option<CallId>,
    /// A range of [`Plan::roots`]. A depth-first walk from these, in order, visits the run's operations as
    /// candle's own walk does, given that the earlier runs have been visited.
    pub(crate) roots: Range<usize>,
    /// The range of [`Plan::weights`] whose gradient exists once this run has gone backward.
    pub(crate) weights: Range<usize>,
}

/// Runs in the order of candle's walk. The backward pass takes them last to first.
#[derive(Default)]
pub(crate) struct Plan<'a> {
    pub(crate) runs: Vec<Run>,
    pub(crate) roots: Vec<&'a Tensor>,
    pub(crate) weights: Vec<&'a Tensor>,
}

/// Whether the walk came to `node` from `parent`.
///
/// candle keeps operands private, but `sorted_nodes` returns the very references that it followed,
/// and those lie inside the parent. A wrong "no", as for the operands of `cat`, which lie in a
/// `Vec`, only costs a link that wasn't needed.
pub(crate) fn came_from(node: &Tensor, parent: &Tensor) -> bool {
    let start = std::ptr::from_ref(&**parent).addr();
    (start..start + size_of_val(&**parent)).contains(&std::ptr::from_ref(node).addr())
}

impl<'a> Plan<'a> {
    /// `nodes` are the reverse of the loss's `sorted_nodes`, which is the order of candle's walk.
    pub(crate) fn new(
        nodes: &[&'a Tensor],
        mut owner_of: impl FnMut(&Tensor) -> Option<CallId>,
        mut is_weight: impl FnMut(&Tensor) -> bool,
    ) -> Self {
        let mut plan = Self::default();
        // The visited nodes whose parent is still to come, and whether each is a weight. Those from
        // the index `fresh` on are in the current run.
        let mut waiting: Vec<(&Tensor, bool)> = Vec::new();
        let mut fresh = 0;
        let mut current = None;
        for &node in nodes {
            // A weight's place in the order changes no sum, so it needs no link.
            if is_weight(node) {
                // An offloaded weight has an operand of its own, which is left out of the plan.
                waiting.pop_if(|(child, _)| came_from(child, node));
                waiting.push((node, true));
                continue;
            }
            let owner = owner_of(node);
            if let Some(ended) = current.replace(owner).filter(|&before| before != owner) {
                plan.end_run(ended, &waiting[fresh..]);
                fresh = waiting.len();
            }
            while let Some((child, weight)) = waiting.pop_if(|(child, _)| came_from(child, node)) {
                if weight {
                    plan.weights.push(child);
                }
            }
            fresh = fresh.min(waiting.len());
            waiting.push((node, false));
        }
        if let Some(owner) = current {
            plan.end_run(owner, &waiting[fresh..]);
        }
        // Weights whose parent stayed unknown have their gradient by the end, at the latest.
        let unplaced = waiting.iter().filter(|(_, weight)| *weight);
        plan.weights.extend(unplaced.map(|&(node, _)| node));
        plan
    }

    /// The call in which all weights were used, if that is the same one, or none, for all.
    pub(crate) fn only_owner_of_weights(&self) -> Option<Option<CallId>> {
        let with_weights = self.runs.iter().filter(|run| !run.weights.is_empty());
        let mut owners = with_weights.map(|run| run.owner);
        owners
            .next()
            .filter(|&first| owners.all(|owner| owner == first))
    }

    fn end_run(&mut self, owner: Option<CallId>, waiting: &[(&'a Tensor, bool)]) {
        let (roots, weights) = self
            .runs
            .last()
            .map_or((0, 0), |run| (run.roots.end, run.weights.end));
        let operations = waiting.iter().filter(|(_, weight)| !weight);
        self.roots.extend(operations.map(|&(node, _)| node));
        self.runs.push(Run {
            owner,
            roots: roots..self.roots.len(),
            weights: weights..self.weights.len(),
        });
    }
}
