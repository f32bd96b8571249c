//! The job, its steps and their phases.

use crate::shim::install;
use crate::weights;
use highwater::adapter::facts::Call;
use highwater::adapter::{ignore_cuda_pools, note_call};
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
#[track_caller]
pub fn backward(loss: &Tensor) -> Result<(), TchError> {
    note_call(Call::Backward, Location::caller());
    highwater::phase(Phase::Backward, || {
        let pass = Backward::begin();
        loss.f_backward().inspect_err(|_| pass.fail())
    })
}

/// Runs `update` as the optimizer's phase. tch doesn't show an optimizer's state, so the tensors
/// that `update` makes and keeps count as that.
#[track_caller]
pub fn optimize<T>(update: impl FnOnce() -> T) -> T {
    note_call(Call::Update, Location::caller());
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
    note_call(Call::Evaluate, caller);
    highwater::phase(Phase::Eval, || {
        flow::begin_pass(0, None);
        let (result, has_graph) = builds_unused_graph(work);
        if has_graph {
            note_call(Call::GraphInEvaluation, caller);
        }
        result
    })
}
