//! The job, its steps and their phases.

use crate::shim::install;
use crate::weights;
use highwater::adapter::facts::Call;
use highwater::adapter::{ignore_cuda_pools, uncounted, update_facts};
use highwater::{Outcome, Phase};
use highwater_libtorch::{Backward, FirstUpdate, KeptBlocks, Step, builds_unused_graph, flow};
use std::fmt::{Debug, Display};
use std::panic::Location;
use tch::{TchError, Tensor};

/// Runs a job as [`highwater::run`] does, with libtorch's memory measured. See the
/// [crate's example](crate).
pub fn run<R: Outcome>(job: impl FnOnce() -> R) -> R {
    ignore_cuda_pools();
    highwater::run(|| {
        install();
        job()
    })
}

/// Runs `work` as one training step. It is in the forward phase until it calls [`backward`], and
/// again from the next [`scope`](crate::scope).
pub fn step<T, E: Display + Debug>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    install();
    weights::mark_changes();
    highwater::step(|| {
        let _step = Step::begin();
        work()
    })
}

/// Runs the backward pass from `loss`, with each operation in the scope that made it.
pub fn backward(loss: &Tensor) -> Result<(), TchError> {
    highwater::phase(Phase::Backward, || {
        let pass = Backward::begin();
        loss.f_backward().inspect_err(|_| pass.fail())
    })
}

/// Runs `update` as the optimizer's phase. tch doesn't show an optimizer's state, so the tensors
/// that `update` makes and keeps count as that.
pub fn optimize<T>(update: impl FnOnce() -> T) -> T {
    let is_first = weights::before_update();
    let _phase = highwater::enter_phase(Phase::Optimizer);
    let (first, kept) = (is_first.then(FirstUpdate::begin), KeptBlocks::begin());
    let result = update();
    kept.count_as_state(first);
    result
}

/// Runs `work` as evaluation, inside a step or between steps. It doesn't turn gradients off: use
/// [`tch::no_grad`] for that.
#[track_caller]
pub fn evaluate<T, E: Display + Debug>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    let caller = Location::caller();
    highwater::phase(Phase::Eval, || {
        flow::begin_pass(0, None);
        let (result, has_graph) = builds_unused_graph(work);
        if has_graph {
            let line = || format!("{}:{}", caller.file(), caller.line());
            uncounted(|| {
                update_facts(|facts| _ = facts.calls.insert(Call::GraphInEvaluation, line()))
            });
        }
        result
    })
}
