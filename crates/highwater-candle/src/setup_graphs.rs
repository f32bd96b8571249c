//! Notices that a step's graph goes on into one from before the first step, as a cached encoding's does.

use crate::counter;
use candle_core::Tensor;
use highwater::adapter::facts::Call;
use highwater::adapter::update_facts;
use std::cell::Cell;

thread_local! {
    /// The number of the first tensor of this thread's first step, and whether that step is over.
    static FIRST_STEP: Cell<Option<(u64, bool)>> = const { Cell::new(None) };
}

/// Call this as a described step begins.
pub(crate) fn begin_step() {
    FIRST_STEP.set(Some(match FIRST_STEP.get() {
        Some((first, _)) => (first, true),
        None => (counter::now(), false),
    }));
}

/// `activations` are the nodes of a described step's graph that come from its inputs.
pub(crate) fn check<'a>(mut activations: impl Iterator<Item = &'a Tensor>) {
    // The first step's own forward pass may have run before it.
    if let Some((first, true)) = FIRST_STEP.get()
        && activations.any(|node| counter::number(node.id()) < first)
    {
        update_facts(|facts| {
            let line = facts.calls.get(&Call::Backward).cloned();
            facts
                .calls
                .extend(line.map(|line| (Call::GraphFromSetup, line)));
        });
    }
}
